"""One call of a step or wait, and its stored form.

A step's own record holds its result. What else the task saw is kept in a record for each call: an error or
a cancellation, and the call's place among calls that ran at the same time. A call that ran alone and
returned a result, as most do, needs no such record.
"""

import hashlib
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from onward.model.claims import Record, RecordKind, RecordStatus

if TYPE_CHECKING:
    from onward.execution.replay.branches import Branches

RecordKey = tuple[str, str]  # a record's kind and name

# The scope of a call from format 1, which did not record one.
ANY_SCOPE = "*"


class CallOutcome(StrEnum):
    """What the task got from a call."""

    RESULT = "result"
    ERROR = "error"
    CANCELLED = "cancelled"
    FIRED = "fired"  # an asyncio timeout that passed while calls were under way is logged as a call too


@dataclass(eq=False)
class RecordedCall:
    """The nth call of one name. Its positions count the starts and ends of all the job's calls."""

    scope: str  # the id of the call whose function makes this one, or empty
    kind: str
    name: str
    number: int
    outcome: str | None = None
    error: str | None = None  # in stored form
    start: int = 0  # the position at which the task made the call
    end: int = 0  # the position at which the task got the outcome, or 0
    concurrent: bool = False  # another call was under way beside it, so its positions matter
    expected: bool = True  # a rerun makes this call again, so others may wait for it
    acted_on: bool = False  # after its error or cancellation, the task began another step or wait
    seconds: float = 0.0  # how long its attempt had run by its latest position
    saved_after: bool = False  # after its error or cancellation, the task saved metadata
    starts_last: bool = False  # it is to run again, but may have lost a race

    # The rest is not stored. It is about this attempt only.
    step: Record = Record("", "")  # noqa: RUF009
    stored: bool = False  # the database has, or is being sent, a record of it
    status_sent: bool = False  # the step's own record shows its failure
    is_new: bool = True  # no earlier attempt recorded it
    is_repeat: bool = False  # its outcome is the one that an earlier attempt got
    acted_on_earlier: bool = False
    can_wait: bool = True  # false in the job's main thread, where blocking would stop the other calls too
    may_have_effect: bool = False
    outer: "RecordedCall | None" = None
    inner: list["RecordedCall"] = field(default_factory=list)  # the calls that its function has begun
    answered_at: float = math.inf  # for a wait: when it ended, by the database's clock
    failed_at: int = 0  # the position at which this attempt got its error or cancellation
    timers_fired_before: int = 0
    cancel_requests_before: int = 0
    raised: BaseException | None = None
    cancellation: BaseException | None = None  # one that is held back until the call's turn
    task: Any = None  # the asyncio task that made it
    branches: "Branches | None" = None  # the tasks and timers of the code that made it
    wake: Callable[[], None] | None = None

    @property
    def key(self) -> RecordKey:
        """The kind and name of its step or wait."""
        return self.kind, self.name

    @property
    def id(self) -> str:
        """The name of its record. It is a hash, because nested names could outgrow an index entry."""
        identity = json.dumps([self.scope, self.kind, self.name, self.number])
        return hashlib.sha256(identity.encode()).hexdigest()[:32]

    @property
    def is_wait(self) -> bool:
        """Whether it is a sleep, a receive or a join, and not a step or a save."""
        return self.kind in (RecordKind.SLEEP, RecordKind.RECEIVE, RecordKind.JOIN)

    @property
    def failed(self) -> bool:
        """Whether it raised or was cancelled."""
        return self.outcome in (CallOutcome.ERROR, CallOutcome.CANCELLED)

    @property
    def awaits_cancellation(self) -> bool:
        """Whether an earlier attempt cancelled it, and this one has yet to."""
        return self.is_repeat and self.outcome == CallOutcome.CANCELLED and self.cancellation is None

    def may_have_acted(self) -> bool:
        """Whether it, or a step inside it, may have had an effect."""
        return self.may_have_effect or any(call.may_have_acted() for call in self.inner)

    def forget_outcome(self) -> None:
        """Makes it run again, and keeps only where it started."""
        self.outcome, self.error, self.end = None, None, 0
        self.acted_on = self.saved_after = self.is_repeat = False
        if self.kind == RecordKind.TIMER:
            self.concurrent = False

    def record(self) -> Record:
        """Its stored form, which erases the record if there is nothing to keep."""
        if not (self.concurrent or self.failed):
            return Record(RecordKind.CALL.value, self.id, RecordStatus.ERASED.value)
        value = json.dumps({name: getattr(self, name) for name in _STORED}, separators=(",", ":"))
        return Record(RecordKind.CALL.value, self.id, RecordStatus.DONE.value, value)


_STORED = (
    *("scope", "kind", "name", "number", "outcome", "error", "start", "end"),
    *("concurrent", "expected", "acted_on", "seconds", "saved_after", "starts_last"),
)


def calls_in(record: Record) -> Iterator[RecordedCall]:
    """The calls that a stored record describes."""
    if record.kind == RecordKind.CALL:
        yield RecordedCall(**json.loads(record.value or ""), stored=True)
    elif record.status == RecordStatus.ERROR and record.value is not None:
        # Format 1 kept a caught error in the step's own record, with the number of calls that had raised.
        for number in range(json.loads(record.value).get("tries", 1)):
            yield RecordedCall(
                ANY_SCOPE, record.kind, record.name, number, CallOutcome.ERROR, record.value, acted_on=True
            )
