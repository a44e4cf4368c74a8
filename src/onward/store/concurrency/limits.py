"""Limits and rates, enforced at claim time under the coordination lock.

A job that finds its gate full is parked as `waiting`, outside the claim index. Waking it reserves
nothing: it is checked again when it is claimed, so waking too many is harmless.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from onward.model.errors import UnreadableValue
from onward.model.states import State
from onward.model.task_spec import JobOptions, TaskSpec
from onward.model.values import argument_fingerprint
from onward.store.concurrency import schedule_overlap
from onward.store.db.transaction import Row, Transaction
from onward.store.jobs.unit_of_work import UnitOfWork

# A rate's window runs from the job's start, which follows its claim by up to this long at first.
START_SLACK = 0.25
# Once the attempt has ended, the start is known to within this.
START_DOUBT = 0.05
CLOCK_DOUBT = 0.005
# A woken job may never come, if it is cancelled or its queue paused, so its gate is looked at again.
RECHECK = 1.0
# Where a vacancy was not taken up, so many more are woken, in case their limit no longer applies.
SPARE = 100


class SlotRequest(NamedTuple):
    gate: str
    size: int
    window: float | None
    owner: str  # claims with one owner share one place
    narrow: bool = False  # it is one value's gate, among many of a `per`


class ReleasedSlot(NamedTuple):
    job_id: str
    token: int
    ran: bool
    started: float
    ended: float


def needs_of(
    task: TaskSpec, claim: str, args: str, options: JobOptions, run: str, inputs: Sequence[str]
) -> list[SlotRequest]:
    """`claim` is unique to this claim, and `run` to the job's workflow or else the job."""
    needs = (
        [SlotRequest(schedule_overlap.PREFIX + options["exclusive"], 1, None, run)]
        if "exclusive" in options
        else []
    )
    for gate in task.gates:
        name = f"{gate.option}:{gate.name}"
        if gate.per is not None:
            try:
                name += ":" + argument_fingerprint(args, gate.per, gate.position, gate.default, inputs)
            except UnreadableValue:
                name += ":unreadable"  # its runner will fail it, and say why
        needs.append(SlotRequest(name, gate.size, gate.window, claim, gate.per is not None))
    return needs


class Admission:
    """One transaction's view of the gates."""

    def __init__(self, jobs: UnitOfWork, start_slack: float) -> None:
        self._start_slack = start_slack
        jobs.tx.take_global_lock()
        self._jobs, self._tx = jobs, jobs.tx
        self._taken: Counter[str] = Counter()
        self._owners: dict[str, str] = {}  # one at each gate, which is all that a schedule's has
        self._leaders: dict[str, str | None] = {}
        self._giving_way: set[str] = set()  # backfilled runs, which even a later leader goes before
        self._holds: list[Row] = []
        self._held: dict[str, int] = {}  # the size of each gate that was passed
        self._full: dict[str, SlotRequest] = {}
        self._forgone: set[SlotRequest] = set()

    def look_up(self, needs: Iterable[SlotRequest]) -> None:
        needs = list(needs)
        if unknown := [need for need in needs if need.gate not in self._taken]:
            self._load_gates(unknown)
        runs = defaultdict(set)
        for need in needs:
            if self._leaders.get(need.gate) not in (None, need.owner):
                runs[need.gate.removeprefix(schedule_overlap.PREFIX)].add(need.owner)
        self._giving_way |= schedule_overlap.giving_way(self._tx, runs)

    def _load_gates(self, unknown: list[SlotRequest]) -> None:
        names = list({need.gate for need in unknown})
        self._taken.update(dict.fromkeys(names, 0))
        sql = (
            "SELECT gate, count(*), min(owner) FROM onward_holds "
            "WHERE gate IN (?names) AND (until IS NULL OR until > ?) GROUP BY gate"
        )
        for gate, count, owner in self._tx.query(sql, names, self._tx.now):
            self._taken[gate], self._owners[gate] = count, owner
        runs = defaultdict(set)
        for need in unknown:
            if need.gate.startswith(schedule_overlap.PREFIX):
                runs[need.gate.removeprefix(schedule_overlap.PREFIX)].add(need.owner)
        self._leaders |= {
            schedule_overlap.PREFIX + name: run
            for name, run in schedule_overlap.leaders(self._tx, runs).items()
        }

    def blocker(self, needs: list[SlotRequest]) -> str | None:
        if (full := next(filter(self._is_shut, needs), None)) is None:
            return None
        self._full[full.gate] = full
        if full.narrow:  # it may have been woken for a vacancy that jobs with other values can use
            self._forgone.update(need for need in needs if not need.narrow and need.gate not in self._leaders)
        return full.gate

    def _is_shut(self, need: SlotRequest) -> bool:
        leader = self._leaders.get(need.gate)
        if leader is not None and (leader < need.owner or need.owner in self._giving_way):
            return True
        return self._taken[need.gate] >= need.size and self._owners[need.gate] != need.owner

    def hold(self, job_id: str, token: int, needs: list[SlotRequest]) -> None:
        for need in needs:
            self._taken[need.gate] += 1
            self._owners[need.gate] = need.owner
            self._held[need.gate] = need.size
            until = None if need.window is None else self._tx.now + need.window + self._start_slack
            self._holds.append((job_id, token, need.gate, need.owner, need.window, until))

    def save(self) -> None:
        tx = self._tx
        tx.insert("onward_holds", "job_id, token, gate, owner, span, until", self._holds)
        tx.update("onward_gates", "name, size", list(self._held.items()))  # a deploy may have changed it
        full = [
            (gate, need.size, need.window and _next_vacancy(tx, gate)) for gate, need in self._full.items()
        ]
        conflict = "ON CONFLICT (name) DO UPDATE SET size = excluded.size, check_at = excluded.check_at"
        tx.insert("onward_gates", "name, size, check_at", full, conflict)
        vacant = {need.gate: tx.now for need in self._forgone if not self._is_shut(need)}
        tx.update("onward_gates", "name, check_at", list(vacant.items()))
        tx.wakes_workers |= any(check_at for _, _, check_at in full)
        self._jobs.contested.update(
            gate.removeprefix(schedule_overlap.PREFIX) for gate in self._full if gate in self._leaders
        )


def free(jobs: UnitOfWork, freed: list[ReleasedSlot]) -> None:
    tx, by_claim = jobs.tx, {(claim.job_id, claim.token): claim for claim in freed}
    if not freed:
        return
    tx.take_global_lock()
    sql = "SELECT job_id, token, gate, span FROM onward_holds WHERE job_id IN (?ids)"
    holds = [hold for hold in tx.query(sql, [claim.job_id for claim in freed]) if hold[:2] in by_claim]
    if not holds:
        return
    tx.execute(
        "DELETE FROM onward_holds WHERE job_id IN (?ids) AND span IS NULL", [hold[0] for hold in holds]
    )
    for job_id, token, gate, span in holds:
        if span is not None:
            claim = by_claim[job_id, token]
            until = min(claim.ended, claim.started + START_DOUBT) + span + CLOCK_DOUBT if claim.ran else 0.0
            sql = "UPDATE onward_holds SET until = ? WHERE job_id = ? AND token = ? AND gate = ?"
            tx.execute(sql, until, job_id, token, gate)
    if names := list({hold[2] for hold in holds if not hold[2].startswith(schedule_overlap.PREFIX)}):
        _open(jobs, tx.query("SELECT name, size FROM onward_gates WHERE name IN (?names)", names), spare=0)


def open_due(jobs: UnitOfWork) -> None:
    sql = "SELECT name, size FROM onward_gates WHERE check_at <= ? ORDER BY check_at LIMIT 200"
    if jobs.tx.query(sql, jobs.tx.now):
        jobs.tx.take_global_lock()
        _open(jobs, jobs.tx.query(sql, jobs.tx.now), SPARE)


def _open(jobs: UnitOfWork, gates: list[Row], spare: int) -> None:
    tx = jobs.tx
    for gate, size in gates:
        lapsed = tx.execute("DELETE FROM onward_holds WHERE gate = ? AND until <= ?", gate, tx.now)
        vacant = max(0, size - tx.value("SELECT count(*) FROM onward_holds WHERE gate = ?", gate))
        woken = vacant + spare if vacant and not lapsed else vacant
        sql = "SELECT id FROM onward_jobs WHERE gate = ? ORDER BY priority DESC, due_at, id LIMIT ?"
        waiting = tx.column(sql, gate, woken + 1)
        for job in jobs.load(waiting[:woken]):
            if job.state is State.WAITING and job.gate == gate:
                jobs.release(job)
        if len(waiting) <= woken:
            tx.execute("DELETE FROM onward_gates WHERE name = ?", gate)
            continue
        times = [_next_vacancy(tx, gate), tx.now + RECHECK if vacant else None]
        tx.execute(
            "UPDATE onward_gates SET check_at = ? WHERE name = ?",
            min(filter(None, times), default=None),
            gate,
        )


def _next_vacancy(tx: Transaction, gate: str) -> float | None:
    sql = "SELECT min(until) FROM onward_holds WHERE gate = ? AND until > ?"
    moment: float | None = tx.value(sql, gate, tx.now)
    return moment
