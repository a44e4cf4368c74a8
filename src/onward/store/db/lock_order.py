"""What a transaction can lock, and the one order in which it should.

A transaction locks only what it changes. It asks for kinds in the order of `LockKind`, and for the keys of
one kind in sorted order, so two that keep to the order cannot deadlock. What a change leads to is not always
known beforehand. A request that is out of order therefore waits only briefly. If that is not enough, the
transaction is run again, and first takes in order all that it asked for.
"""

from collections import defaultdict
from enum import IntEnum


class LockKind(IntEnum):
    """A kind of thing that can be locked, in the order in which to lock."""

    DEFINITIONS = 1  # of schedules
    WORKFLOW = 2  # a workflow's row, which also guards its edges; its keys are the ids of any of its jobs
    JOB = 3
    SCHEDULE = 4
    LOCK = 5  # the line of jobs for one name of `lock=`
    GATE = 6  # the slots and waiting jobs of a limit, a rate, or a schedule without overlap


class LockRequests:
    """The locks that one transaction has asked for."""

    def __init__(self) -> None:
        self.keys: defaultdict[LockKind, set[str]] = defaultdict(set)
        self.gave_up_early = False  # a request may have been refused without its full wait
        self.tries = 1  # of the transaction, this one included
        self._last: tuple[int, str] = (0, "")

    def add(self, kind: LockKind, keys: set[str], waits: bool = True) -> bool:
        """Notes a request, and returns whether it keeps to the order. One that does not wait always does."""
        new = keys - self.keys[kind]
        self.keys[kind] |= keys
        if not new:
            return True
        in_order = not waits or (kind, min(new)) >= self._last
        self._last = max(self._last, (kind, max(new)))
        return in_order
