"""Stores the numbers that operators give to limits and rates at run time. `gates` reads them."""

from onward.store.concurrency import gate_wakeups
from onward.store.db.lock_order import LockKind
from onward.store.db.transaction import Transaction
from onward.store.jobs.unit_of_work import UnitOfWork

_COLUMNS = "gate, listed, key, size, set_at"
_OVERWRITE = (
    "ON CONFLICT (gate) DO UPDATE SET listed = excluded.listed, key = excluded.key, size = excluded.size, "
    "set_at = excluded.set_at"
)


def lock_size(tx: Transaction, names: list[str]) -> int | None:
    """Locks the gates from `gates.names_for_key`, and returns their override, if they have one."""
    tx.lock(LockKind.GATE, names)
    size: int | None = tx.value("SELECT size FROM onward_limit_overrides WHERE gate = ?", names[0])
    return size


def put(jobs: UnitOfWork, whole: str, names: list[str], shown_key: str | None, size: int | None) -> None:
    """Sets the size of locked gates, or with None resets it, and wakes the jobs that now fit."""
    tx = jobs.tx
    if size is None:
        tx.execute_later("DELETE FROM onward_limit_overrides WHERE gate IN (?names)", names)
    else:
        rows = [(gate, int(gate == names[0]), shown_key, size, tx.now) for gate in names]
        tx.insert("onward_limit_overrides", _COLUMNS, rows, _OVERWRITE)
    jobs.freed_gates |= dict.fromkeys(names, True)
    if names == [whole]:
        gate_wakeups.check_keys_later(tx, whole)
