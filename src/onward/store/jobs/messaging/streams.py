"""Stores the items that jobs emit.

An item travels as a record, so it is fenced and ordered like its attempt's other writes. The attempt numbers
its items itself, so storing one twice does no harm.
"""

import json
from collections.abc import Sequence

from onward.model.records import Fence, Record
from onward.store.db.transaction import Transaction

_COLUMNS = "job_id, position, bytes_before, attempt, step, replaces, superseded, emitted_at, value"
_SUPERSEDE = (
    "UPDATE onward_stream_items SET superseded = 1 "
    "WHERE job_id = ? AND position >= ? AND position < ? AND step = ? AND superseded = 0"
)


def append(tx: Transaction, items: Sequence[tuple[Fence, Record]]) -> None:
    """Stores items, and marks those that they replace. `StreamWriter` makes the records."""
    rows, replaced = [], []
    for fence, item in items:
        position, (bytes_before, replaces) = int(item.name), json.loads(item.detail or "")
        step = item.within_step or ""
        rows.append(
            (fence.job_id, position, bytes_before, fence.attempt, step, replaces, 0, tx.now, item.value)
        )
        if replaces is not None:
            replaced.append((fence.job_id, replaces, position, step))
    tx.insert("onward_stream_items", _COLUMNS, rows, "ON CONFLICT DO NOTHING")
    for parameters in replaced:  # once for each piece of work that is done again
        tx.execute_later(_SUPERSEDE, *parameters)
