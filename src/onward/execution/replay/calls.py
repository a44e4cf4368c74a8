"""One call of a step or wait, and its stored form.

A step's own record holds its result. What else the task saw is kept in a record for each call: an error or
a cancellation, and the call's place among calls that ran at the same time. A call that ran alone and
returned a result, as most do, needs no such record.
"""

import json
import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from onward.model.records import WAIT_KINDS, Record, RecordKind, RecordStatus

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
class StoredCall:
    """The fields of a call that outlast its attempt. Their names are the keys of its record's JSON.

    A position is a number that puts the starts and ends of all the job's calls in order.
    """

    # Which call it is
    scope: str  # the id of the call whose function makes this one; empty for the task's own function
    kind: str
    name: str
    number: int  # how many calls of this kind and name came before it in the scope

    # What the task got from it, and when
    outcome: str | None = None  # a `CallOutcome`
    error: str | None = None  # in stored form
    start: int = 0  # the position at which the task made the call
    end: int = 0  # the position at which the task got the outcome, or 0

    # How a rerun is to treat it
    concurrent: bool = False  # another call was under way beside it, so its positions matter
    expected: bool = True  # a rerun makes this call again, so others may wait for it
    acted_on: bool = False  # after its error or cancellation, the task began another step or wait
    seconds: float = 0.0  # how long its attempt had run by its latest position
    saved_after: bool = False  # after its error or cancellation, the task saved metadata
    starts_last: bool = False  # it is to run again, but may have lost a race, so the other calls go first


_STORED_FIELDS = tuple(stored.name for stored in fields(StoredCall))


@dataclass(eq=False)
class RecordedCall(StoredCall):
    """A call as one attempt sees it. None of the fields that this class adds is stored."""

    # What earlier attempts knew of it
    is_new: bool = True  # no earlier attempt recorded it
    is_repeat: bool = False  # its outcome is the one that an earlier attempt got
    acted_on_earlier: bool = False  # `acted_on` was set when this attempt began

    # What `CallLog` needs to store it
    step: Record = Record("", "")  # noqa: RUF009  # the record of its step or wait, without a result
    stored: bool = False  # the database has, or is being sent, a record of the call
    status_sent: bool = False  # the step's own record shows its failure
    result_to_post: Record | None = None  # a wait's result that is stored only once the task gets it

    # What `CallLog` needs to decide whether a failed call may run again
    raised: BaseException | None = None  # the error or cancellation that the task got
    failed_at: int = 0  # the position at which the task got it
    cancelled_by: Collection[
        str
    ] = ()  # the names of the timeouts around it that fired before it was cancelled
    may_have_effect: bool = False  # it began its work, and nothing proves that it changed nothing
    saved_inside: bool = False  # its function has saved metadata
    outer: "RecordedCall | None" = None  # the call whose function makes this one
    inner: list["RecordedCall"] = field(default_factory=list)  # the calls that its function has begun

    # What `CallOrder` needs to queue it
    can_wait: bool = True  # false for a blocking call in the job's main thread, which would hold up the rest
    answered_at: float = math.inf  # for a wait: when it ended, by the database's clock
    wake: Callable[[], None] | None = None  # tells it that it has become first in the queue

    # What `CallRunner` needs to postpone a cancellation in an async job
    task: Any = None  # the asyncio task that made it
    branches: "Branches | None" = None  # the tasks and timers of the code that made it
    cancellation: BaseException | None = None  # one that is held back until the call is next in order
    timers_fired_before: int = 0  # `branches.fired_count` when the call was made
    cancel_requests_before: int = 0  # `task.cancelling()` when the call was made

    @property
    def key(self) -> RecordKey:
        """The kind and name of its step or wait."""
        return self.kind, self.name

    @property
    def id(self) -> str:
        """The name of its record. It is a hash, because nested names could outgrow an index entry."""
        import hashlib

        identity = json.dumps([self.scope, self.kind, self.name, self.number])
        return hashlib.sha256(identity.encode()).hexdigest()[:32]

    @property
    def is_wait(self) -> bool:
        """Whether it is a wait, such as a sleep or a join, and not a step or a save."""
        return self.kind in WAIT_KINDS

    @property
    def failed(self) -> bool:
        """Whether it raised or was cancelled."""
        return self.outcome in (CallOutcome.ERROR, CallOutcome.CANCELLED)

    @property
    def awaits_cancellation(self) -> bool:
        """Whether an earlier attempt cancelled it, and this one has yet to do so."""
        return self.is_repeat and self.outcome == CallOutcome.CANCELLED and self.cancellation is None

    def name_timeouts_around(self) -> None:
        """Lends its id to the new timeouts around it. A save's id may be another save's in a rerun."""
        if self.branches is not None and self.branches.unnamed and self.kind != RecordKind.METADATA:
            self.branches.name_timeouts_around(self.task, self.id)

    def may_have_acted(self) -> bool:
        """Whether it, or a step or save inside it, may have had an effect."""
        return self.may_have_effect or self.saved_inside or any(call.may_have_acted() for call in self.inner)

    def forget_outcome(self) -> None:
        """Makes the call run again. Only the position of its start is kept."""
        self.outcome, self.error, self.end = None, None, 0
        self.acted_on = self.saved_after = self.is_repeat = False
        if self.kind == RecordKind.TIMER:
            self.concurrent = False

    def record(self) -> Record:
        """Its stored form, which erases the record if there is nothing to keep."""
        if not (self.concurrent or self.failed):
            return Record(RecordKind.CALL.value, self.id, RecordStatus.ERASED.value)
        value = json.dumps({name: getattr(self, name) for name in _STORED_FIELDS}, separators=(",", ":"))
        return Record(RecordKind.CALL.value, self.id, RecordStatus.DONE.value, value)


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
