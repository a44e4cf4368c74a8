"""Limits and rates, enforced at claim time under the coordination lock.

A job that finds its gate full is parked as `waiting`, outside the claim index. Waking it reserves
nothing: it is checked again when it is claimed, so waking too many is harmless.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from onward.model.errors import UnreadableValue
from onward.model.specs import Options, TaskSpec
from onward.model.states import State
from onward.model.values import argument_fingerprint
from onward.store.rows import JobSet
from onward.store.transaction import Row, Transaction

# A rate's window runs from the job's start, which follows its claim by up to this long.
START_SLACK = 0.25
# Once the attempt has ended, the start is known to within this.
START_DOUBT = 0.05
CLOCK_DOUBT = 0.005
# A woken job may never come, if it is cancelled or its queue paused, so its gate is looked at again.
RECHECK = 1.0


class Need(NamedTuple):
    gate: str
    size: int
    window: float | None
    owner: str  # claims with one owner share one place


class Freed(NamedTuple):
    job_id: str
    token: int
    ran: bool
    started: float
    ended: float


def needs_of(
    task: TaskSpec, claim: str, args: str, options: Options, run: str, inputs: Sequence[str]
) -> list[Need]:
    """`claim` is unique to this claim, and `run` to the job's workflow or else the job."""
    needs = [Need(f"exclusive:{options['exclusive']}", 1, None, run)] if "exclusive" in options else []
    for gate in task.gates:
        name = f"{'limit' if gate.window is None else 'rate'}:{gate.name}"
        if gate.per is not None:
            try:
                name += ":" + argument_fingerprint(args, gate.per, gate.position, gate.default, inputs)
            except UnreadableValue:
                name += ":unreadable"  # its runner will fail it, and say why
        needs.append(Need(name, gate.size, gate.window, claim))
    return needs


class Admission:
    """One transaction's view of the gates."""

    def __init__(self, tx: Transaction) -> None:
        tx.coordinate()
        self._tx = tx
        self._owners: dict[str, set[str]] = {}
        self._holds: list[Row] = []
        self._full: dict[str, Need] = {}

    def look_up(self, needs: Iterable[Need]) -> None:
        unknown = {need.gate for need in needs} - self._owners.keys()
        self._owners |= {gate: set() for gate in unknown}
        sql = "SELECT gate, owner FROM onward_holds WHERE gate IN (?names) AND (until IS NULL OR until > ?)"
        for gate, owner in self._tx.query(sql, list(unknown), self._tx.now) if unknown else ():
            self._owners[gate].add(owner)

    def blocker(self, needs: list[Need]) -> str | None:
        for need in needs:
            owners = self._owners[need.gate]
            if len(owners) >= need.size and need.owner not in owners:
                self._full[need.gate] = need
                return need.gate
        return None

    def hold(self, job_id: str, token: int, needs: list[Need]) -> None:
        for need in needs:
            self._owners[need.gate].add(need.owner)
            until = None if need.window is None else self._tx.now + need.window + START_SLACK
            self._holds.append((job_id, token, need.gate, need.owner, need.window, until))
            if need.gate.startswith("exclusive:") and need.owner != job_id:
                self._tx.wakes_workers |= bool(self._tx.execute(_WAKE_SIBLINGS, need.owner, need.gate))

    def save(self) -> None:
        tx = self._tx
        tx.insert("onward_holds", "job_id, token, gate, owner, span, until", self._holds)
        full = [
            (gate, need.size, need.window and _next_vacancy(tx, gate)) for gate, need in self._full.items()
        ]
        conflict = "ON CONFLICT (name) DO UPDATE SET size = excluded.size, check_at = excluded.check_at"
        tx.insert("onward_gates", "name, size, check_at", full, conflict)
        tx.wakes_workers |= any(check_at for _, _, check_at in full)


_WAKE_SIBLINGS = "UPDATE onward_jobs SET state = 'queued', gate = NULL WHERE workflow = ? AND gate || '' = ?"


def free(jobs: JobSet, freed: list[Freed]) -> None:
    tx, by_claim = jobs.tx, {(claim.job_id, claim.token): claim for claim in freed}
    if not freed:
        return
    tx.coordinate()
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
    names = list({hold[2] for hold in holds})
    _open(jobs, tx.query("SELECT name, size FROM onward_gates WHERE name IN (?names)", names))


def open_due(jobs: JobSet) -> None:
    sql = "SELECT name, size FROM onward_gates WHERE check_at <= ? ORDER BY check_at LIMIT 200"
    if jobs.tx.query(sql, jobs.tx.now):
        jobs.tx.coordinate()
        _open(jobs, jobs.tx.query(sql, jobs.tx.now))


def _open(jobs: JobSet, gates: list[Row]) -> None:
    tx = jobs.tx
    for gate, size in gates:
        tx.execute("DELETE FROM onward_holds WHERE gate = ? AND until <= ?", gate, tx.now)
        vacant = max(
            0, size - tx.value("SELECT count(DISTINCT owner) FROM onward_holds WHERE gate = ?", gate)
        )
        sql = "SELECT id FROM onward_jobs WHERE gate = ? ORDER BY priority DESC, due_at, id LIMIT ?"
        waiting = tx.column(sql, gate, vacant + 1)
        for job in jobs.load(waiting[:vacant]):
            if job.state is State.WAITING and job.gate == gate:
                jobs.release(job)
        if len(waiting) <= vacant:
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
