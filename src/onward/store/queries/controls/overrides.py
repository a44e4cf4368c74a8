"""Lists the numbers that operators have given to limits and rates."""

from collections.abc import Iterable

from onward.model.durations import utc
from onward.model.limits import LimitOverride
from onward.model.task_spec import TaskSpec
from onward.model.values import readable
from onward.store.concurrency import gates
from onward.store.db.transaction import Transaction

_PAGE = """
SELECT gate, key, size, set_at FROM onward_limit_overrides WHERE gate > ? AND listed = 1
ORDER BY gate LIMIT ? OFFSET ?
"""


def list_overrides(
    tx: Transaction, specs: Iterable[TaskSpec], count: int, after: str = "", skip: int = 0
) -> dict[str, LimitOverride]:
    """Returns `count` overrides by their gates, in the order of those, from after a gate or a position."""
    declared = {f"{limit.option}:{limit.name}": limit.size for spec in specs for limit in spec.gates}
    found = {}
    for gate, key, size, set_at in tx.query(_PAGE, after, count, skip):
        whole = gate if key is None else gates.whole_of(gate)
        kind, _, name = whole.partition(":")
        found[gate] = LimitOverride(name, kind, key and readable(key), size, declared.get(whole), utc(set_at))
    return found


def has_overrides(tx: Transaction, whole: str) -> bool:
    """Returns whether a limit or rate has an override, for all keys or for one."""
    sql = "SELECT 1 FROM onward_limit_overrides WHERE gate = ? OR (gate > ? AND gate < ?) LIMIT 1"
    return bool(tx.query(sql, whole, *gates.key_range(whole)))
