"""Who holds each limit, rate and lock, and how many jobs wait for it."""

from collections import defaultdict
from dataclasses import dataclass, field

from onward.model.task_spec import LimitSpec
from onward.store.db.transaction import Transaction
from onward.store.jobs import task_specs as tasks

MOST_KEYS = 20
MOST_LOCKS = 100
MOST_WAITING = 1000


@dataclass(slots=True)
class KeyUse:
    """One value of the `per` argument. Only its digest is stored, so it is known by its jobs."""

    used: int = 0
    holders: list[str] = field(default_factory=list)
    waiting: int = 0  # up to `MOST_WAITING`
    next_job: str | None = None


@dataclass(frozen=True, slots=True)
class LimitUse:
    name: str
    size: int
    seconds: float | None  # the window of a rate
    per: str | None
    tasks: list[str]
    keys: list[KeyUse]  # those that are in use, the busiest first


@dataclass(frozen=True, slots=True)
class LockUse:
    name: str
    holder: str  # a job, or the last job of a workflow
    waiting: int


def limits(tx: Transaction) -> list[LimitUse]:
    sharers: dict[str, set[str]] = defaultdict(set)
    gates = {}
    for spec in tasks.load_all(tx).values():
        for gate in spec.gates:
            name = f"{'limit' if gate.window is None else 'rate'}:{gate.name}"
            gates[name] = gate
            sharers[name].add(spec.name)
    return [
        LimitUse(gate.name, gate.size, gate.window, gate.per, sorted(sharers[name]), _keys(tx, name, gate))
        for name, gate in sorted(gates.items())
    ]


def _keys(tx: Transaction, name: str, gate: LimitSpec) -> list[KeyUse]:
    first, last = (name, name) if gate.per is None else (f"{name}:", f"{name};")
    keys: dict[str, KeyUse] = defaultdict(KeyUse)
    sql = f"SELECT name FROM onward_gates WHERE name >= ? AND name <= ? ORDER BY name LIMIT {MOST_KEYS}"
    for key in tx.column(sql, first, last):
        waiting = "SELECT id FROM onward_jobs WHERE gate = ? ORDER BY priority DESC, due_at, id"
        keys[key].next_job = tx.value(f"{waiting} LIMIT 1", key)
        keys[key].waiting = tx.value(f"SELECT count(*) FROM ({waiting} LIMIT {MOST_WAITING}) capped", key)
    held = "FROM onward_holds WHERE gate >= ? AND gate <= ? AND (until IS NULL OR until > ?)"
    sql = f"SELECT gate {held} GROUP BY gate ORDER BY count(*) DESC, gate LIMIT {MOST_KEYS}"
    for key in sorted({*keys, *tx.column(sql, first, last, tx.now)}):
        keys[key].used = tx.value(f"SELECT count(*) {held}", key, key, tx.now)
        if gate.window is None:
            keys[key].holders = tx.column(f"SELECT job_id {held} LIMIT 3", key, key, tx.now)
    return sorted(keys.values(), key=lambda use: (-use.waiting, -use.used))[:MOST_KEYS]


def locks(tx: Transaction) -> list[LockUse]:
    found: list[LockUse] = []
    following = "SELECT lock FROM onward_turns WHERE lock > ? ORDER BY lock LIMIT 1"
    line = f"SELECT 1 FROM onward_turns WHERE lock = ? LIMIT {MOST_WAITING + 1}"
    holder = "SELECT owner FROM onward_turns WHERE lock = ? AND granted = 1 ORDER BY since, owner LIMIT 1"
    name = ""
    while len(found) < MOST_LOCKS and (name := tx.value(following, name)) is not None:
        in_line = tx.value(f"SELECT count(*) FROM ({line}) capped", name)
        found.append(LockUse(name, tx.value(holder, name), in_line - 1))
    return sorted(found, key=lambda lock: -lock.waiting)
