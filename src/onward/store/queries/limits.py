"""Reads which jobs hold each limit, rate and lock, and how many wait for it.

Each list is ranked within a window of `MAX_RANKED` keys or locks, so that its cost does not grow with their
number. A page is addressed by its position, because a name may hold a redacted value.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from onward.model.failure import HIDDEN
from onward.model.task_spec import BreakerSpec, LimitSpec, TaskSpec
from onward.model.values import readable
from onward.store.concurrency import gates
from onward.store.db.transaction import Transaction
from onward.store.jobs import task_specs
from onward.store.queries.indexes import among
from onward.store.queries.redaction.redactors import redactors_of
from onward.store.queries.summaries import JobSummary, load_summaries

T = TypeVar("T")

MAX_RANKED = 2000
MAX_WAITING = 1000  # counting the jobs that wait for one key or lock stops here
MAX_HOLDERS = 10

_HELD = "(until IS NULL OR until > ?)"
_WAITING = f"SELECT count(*) FROM (SELECT 1 FROM onward_jobs WHERE gate = w.name LIMIT {MAX_WAITING}) capped"
_NEXT_JOB = (
    "SELECT id FROM onward_jobs WHERE gate = w.name ORDER BY priority DESC, tenant, due_at, id LIMIT 1"
)

# The keys at which jobs wait come before those that are only held.
_KEYS = f"""
SELECT name, ({_WAITING}), (SELECT count(*) FROM onward_holds WHERE gate = w.name AND {_HELD}), ({_NEXT_JOB})
FROM (
    SELECT name, 0 AS rank FROM onward_gates WHERE name >= ? AND name <= ?
    UNION ALL
    SELECT DISTINCT gate, 1 FROM onward_holds h WHERE gate >= ? AND gate <= ? AND {_HELD}
        AND NOT EXISTS (SELECT 1 FROM onward_gates WHERE name = h.gate)
    ORDER BY 2, 1 LIMIT {MAX_RANKED + 1} OFFSET ?
) w
"""

# Each step to the next lock is one look into the index, however many jobs wait for the last.
_LOCKS = f"""
WITH RECURSIVE locks (name) AS (
    SELECT min(lock) FROM onward_turns
    UNION ALL
    SELECT (SELECT min(lock) FROM onward_turns WHERE lock > name) FROM locks WHERE name IS NOT NULL
)
SELECT name,
    (SELECT count(*) FROM (SELECT 1 FROM onward_turns WHERE lock = w.name LIMIT {MAX_WAITING + 1}) capped)
FROM (SELECT name FROM locks WHERE name IS NOT NULL LIMIT {MAX_RANKED + 1} OFFSET ?) w
"""
_HOLDERS_OF_LOCKS = """
SELECT name, holder, (SELECT 1 FROM onward_workflows w WHERE w.id = holder AND w.lock = name), waiter FROM (
    SELECT value AS name,
        (SELECT owner FROM onward_turns WHERE lock = value AND granted = 1
            ORDER BY since, owner LIMIT 1) AS holder,
        (SELECT owner FROM onward_turns WHERE lock = value AND granted = 0
            ORDER BY since, owner LIMIT 1) AS waiter
    FROM {names} n
) held
"""
EACH_NAME = {"sqlite": "json_each(?)", "postgres": "(SELECT unnest(?::text[]) AS value)"}


@dataclass(slots=True)
class KeyUse:
    """The use of a limit for one value of its `per` argument, or of the whole limit if it has none."""

    used: int
    waiting: int  # up to `MAX_WAITING`
    next_job: str | None
    size: int = 0  # its override, or else that of the whole limit, or else the declared number
    holders: list[str] = field(
        default_factory=list
    )  # up to `MAX_HOLDERS`; for a rate, jobs that started lately
    key: Any = None  # the value, redacted. Only a digest is stored, so it is read from one of its jobs


@dataclass(frozen=True, slots=True)
class LimitUse:
    """A limit or rate, the tasks that share it, and its current use."""

    id: str  # `limit:NAME` or `rate:NAME`
    name: str
    size: int  # as declared
    override: int | None  # the number that was set at run time for all keys
    seconds: float | None  # the window of a rate
    per: str | None
    tasks: list[str]
    keys: list[KeyUse]  # those that are in use, the busiest first
    next: int | None  # the `start` of the next page of its keys, if there may be one


@dataclass(frozen=True, slots=True)
class LockUse:
    """A lock that is held, and how many wait for it."""

    name: str
    holder: str | None  # a job or a workflow
    held_by_workflow: bool
    waiting: int


@dataclass(frozen=True, slots=True)
class Ranked(Generic[T]):
    """One page of a ranked list."""

    items: list[T]
    next: int | None  # the `start` of the next page
    partial: bool  # there are more than `MAX_RANKED`, so a later page may have busier ones


def limits_in_use(tx: Transaction, size: int, only: str | None = None, start: int = 0) -> Ranked[LimitUse]:
    """Returns every limit and rate that a stored task declares, each with its `size` busiest keys.

    With `only`, which is a limit's id, it returns that one, with its keys from the position `start`.
    """
    specs = task_specs.load_all(tx)
    tasks: dict[str, set[str]] = defaultdict(set)
    declared = {}
    for spec in specs.values():
        for limit in spec.gates:
            if only in (None, limit_id := f"{limit.option}:{limit.name}"):
                declared[limit_id] = limit
                tasks[limit_id].add(spec.name)
    if not declared:
        return Ranked([], None, False)
    # A key is stored as `ID:DIGEST`, and ";" is the character after ":".
    bounds = min(declared), f"{max(declared)};"
    window_start = start - start % MAX_RANKED
    rows = tx.query(_KEYS, tx.now, *bounds, *bounds, tx.now, window_start)
    partial = len(rows) > MAX_RANKED
    ranked: dict[str, list[tuple[str, KeyUse]]] = defaultdict(list)
    for gate, waiting, used, next_job in sorted(
        rows[:MAX_RANKED], key=lambda row: (-row[1], -row[2], row[0])
    ):
        if waiting or used:
            limit_id = gate if gate in declared else gate.rpartition(":")[0]
            ranked[limit_id].append((gate, KeyUse(used, waiting, next_job)))
    first = start - window_start
    shown = {limit_id: dict(ranked[limit_id][first : first + size]) for limit_id in declared}
    _add_holders(tx, {gate: use for keys in shown.values() for gate, use in keys.items()})
    sizes = gates.ask_sizes(tx, [*declared, *(gate for keys in shown.values() for gate in keys)])()
    for limit_id, keys in shown.items():
        for gate, use in keys.items():
            use.size = sizes[gate].size if gate in sizes else declared[limit_id].size
    _add_keys(
        tx, specs, [(declared[limit_id], use) for limit_id in shown for use in shown[limit_id].values()]
    )
    limits = [
        LimitUse(
            id=limit_id,
            name=limit.name,
            size=limit.size,
            override=sizes[limit_id].size if limit_id in sizes else None,
            seconds=limit.window,
            per=limit.per,
            tasks=sorted(tasks[limit_id]),
            keys=list(shown[limit_id].values()),
            next=_next_start(start, size, len(ranked[limit_id]), partial and only is not None),
        )
        for limit_id, limit in sorted(declared.items())
    ]
    return Ranked(limits, None, partial or window_start > 0)


def _next_start(start: int, size: int, in_window: int, more_windows: bool) -> int | None:
    if start % MAX_RANKED + size < in_window:
        return start + size
    return start - start % MAX_RANKED + MAX_RANKED if more_windows else None


def _add_holders(tx: Transaction, keys: dict[str, KeyUse]) -> None:
    first = f"SELECT job_id FROM onward_holds WHERE gate = n.value AND {_HELD} LIMIT {MAX_HOLDERS}"
    sql = (
        f"SELECT n.value, j.id FROM {EACH_NAME[tx.dialect]} n "
        f"JOIN onward_jobs j ON {among(tx.dialect, 'j.id', first)} ORDER BY j.id"
    )
    for gate, job_id in tx.query(sql, list(keys), tx.now) if keys else ():
        keys[gate].holders.append(job_id)


def _add_keys(tx: Transaction, specs: dict[str, TaskSpec], uses: list[tuple[LimitSpec, KeyUse]]) -> None:
    samples = [
        (limit, use, use.next_job or next(iter(use.holders), None)) for limit, use in uses if limit.per
    ]
    jobs = {job.id: job for job in load_summaries(tx, [job_id for _, _, job_id in samples if job_id])}
    for limit, use, job_id in samples:
        if (job := jobs.get(job_id or "")) is not None and job.task in specs:
            # Each task that shares a limit has the argument in a place of its own.
            for own in specs[job.task].gates:
                if (own.option, own.name) == (limit.option, limit.name):
                    use.key = key_in(job, specs[job.task], own)


def key_in(job: JobSummary, task: TaskSpec, limit: LimitSpec | BreakerSpec) -> Any:
    """Returns a job's `per` argument, redacted, or None if its arguments are too large to list."""
    if any(name == limit.per for name, _ in task.redact):  # so that its default is hidden too
        return HIDDEN
    if job.args is None or job.kwargs is None:
        return None
    if limit.position is not None and limit.position < len(job.args):
        return job.args[limit.position]
    return job.kwargs.get(str(limit.per), readable(limit.default or "null"))


def locks_in_use(tx: Transaction, size: int, start: int = 0) -> Ranked[LockUse]:
    """Returns `size` held locks from the position `start`, those with the most waiters first."""
    window_start = start - start % MAX_RANKED
    rows = tx.query(_LOCKS, window_start)
    ranked = sorted(rows[:MAX_RANKED], key=lambda row: -row[1])
    contenders: dict[str, int] = dict(ranked[start - window_start :][:size])
    held = (
        tx.query(_HOLDERS_OF_LOCKS.format(names=EACH_NAME[tx.dialect]), list(contenders))
        if contenders
        else []
    )
    redactors = redactors_of(
        tx, [owner for _, holder, _, waiter in held for owner in (holder, waiter) if owner]
    )
    locks = []
    for name, holder, is_workflow, waiter in held:
        shown = name
        for owner in filter(None, (holder, waiter)):
            shown = redactors[owner].text(shown) if owner in redactors else HIDDEN
        locks.append(LockUse(shown, holder, bool(is_workflow), contenders[name] - bool(holder)))
    partial = len(rows) > MAX_RANKED
    return Ranked(locks, _next_start(start, size, len(ranked), partial), partial or window_start > 0)
