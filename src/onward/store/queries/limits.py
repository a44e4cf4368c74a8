"""Reads which jobs hold each limit, rate and lock, and how many wait for it."""

from collections import defaultdict
from dataclasses import dataclass, field

from onward.model.task_spec import LimitSpec
from onward.store.db.transaction import Transaction
from onward.store.jobs import task_specs

MAX_KEYS = 20
MAX_LOCKS = 100
MAX_WAITING = 1000


@dataclass(slots=True)
class KeyUse:
    """The use of a limit for one value of its `per` argument, or of the whole limit if it has none.

    Only a digest of the value is stored, so people recognise it by its jobs.
    """

    used: int = 0
    holders: list[str] = field(default_factory=list)
    waiting: int = 0  # up to `MAX_WAITING`
    next_job: str | None = None


@dataclass(frozen=True, slots=True)
class LimitUse:
    """A limit or rate, the tasks that share it, and its current use."""

    name: str
    size: int
    seconds: float | None  # the window of a rate
    per: str | None
    tasks: list[str]
    keys: list[KeyUse]  # those that are in use, the busiest first


@dataclass(frozen=True, slots=True)
class LockUse:
    """A lock that is held, and how many wait for it."""

    name: str
    holder: str  # a job, or the last job of a workflow
    waiting: int


def limits_in_use(tx: Transaction) -> list[LimitUse]:
    """Returns every limit and rate that a stored task declares."""
    tasks: dict[str, set[str]] = defaultdict(set)
    by_name = {}
    for spec in task_specs.load_all(tx).values():
        for limit in spec.gates:
            name = f"{'limit' if limit.window is None else 'rate'}:{limit.name}"
            by_name[name] = limit
            tasks[name].add(spec.name)
    return [
        LimitUse(
            limit.name,
            limit.size,
            limit.window,
            limit.per,
            sorted(tasks[name]),
            _busiest_keys(tx, name, limit),
        )
        for name, limit in sorted(by_name.items())
    ]


def _busiest_keys(tx: Transaction, name: str, limit: LimitSpec) -> list[KeyUse]:
    # A key is stored as `NAME:DIGEST`, and ";" is the character after ":".
    first, last = (name, name) if limit.per is None else (f"{name}:", f"{name};")
    keys: dict[str, KeyUse] = defaultdict(KeyUse)
    sql = f"SELECT name FROM onward_gates WHERE name >= ? AND name <= ? ORDER BY name LIMIT {MAX_KEYS}"
    for key in tx.column(sql, first, last):
        waiting = "SELECT id FROM onward_jobs WHERE gate = ? ORDER BY priority DESC, due_at, id"
        keys[key].next_job = tx.value(f"{waiting} LIMIT 1", key)
        keys[key].waiting = tx.value(f"SELECT count(*) FROM ({waiting} LIMIT {MAX_WAITING}) capped", key)
    held = "FROM onward_holds WHERE gate >= ? AND gate <= ? AND (until IS NULL OR until > ?)"
    sql = f"SELECT gate {held} GROUP BY gate ORDER BY count(*) DESC, gate LIMIT {MAX_KEYS}"
    for key in sorted({*keys, *tx.column(sql, first, last, tx.now)}):
        keys[key].used = tx.value(f"SELECT count(*) {held}", key, key, tx.now)
        if limit.window is None:
            keys[key].holders = tx.column(f"SELECT job_id {held} LIMIT 3", key, key, tx.now)
    return sorted(keys.values(), key=lambda use: (-use.waiting, -use.used))[:MAX_KEYS]


def locks_in_use(tx: Transaction) -> list[LockUse]:
    """Returns up to `MAX_LOCKS` held locks, those with the most waiters first."""
    found: list[LockUse] = []
    next_lock = "SELECT lock FROM onward_turns WHERE lock > ? ORDER BY lock LIMIT 1"
    contenders = f"SELECT 1 FROM onward_turns WHERE lock = ? LIMIT {MAX_WAITING + 1}"
    holder = "SELECT owner FROM onward_turns WHERE lock = ? AND granted = 1 ORDER BY since, owner LIMIT 1"
    name = ""
    while len(found) < MAX_LOCKS and (name := tx.value(next_lock, name)) is not None:
        contender_count = tx.value(f"SELECT count(*) FROM ({contenders}) capped", name)
        found.append(LockUse(name, tx.value(holder, name), contender_count - 1))
    return sorted(found, key=lambda lock: -lock.waiting)
