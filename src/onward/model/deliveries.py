"""The results of delivering events to listeners, and the rule for retrying a failed delivery."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum
from typing import NamedTuple

from onward.model.claims import StoredEvent
from onward.model.failure import ErrorInfo

MAX_TRIES = 20  # with the delays below, about two hours
FIRST_DELAY = 2.0
MAX_DELAY = 600.0


def retry_delay(tries: int) -> float | None:
    """Returns the seconds to wait after a listener has failed `tries` times, or None to give up."""
    if tries >= MAX_TRIES:
        return None
    return min(FIRST_DELAY * 2.0 ** (tries - 1), MAX_DELAY)


class DeliveryKind(IntEnum):
    """Whether a delivery is a first try or a retry.

    Workers claim and deliver each kind separately, so that none waits behind another.
    """

    NEW = 0
    RETRY = 1
    ISOLATED_RETRY = 2  # the last call may have crashed its process, so the next runs beside no job


class DeliveryUpdate(IntEnum):
    """The kinds of message that a runner sends its supervisor while it delivers a batch of events.

    The comments give the fields of each message.
    """

    PLANNED = 1  # for each event: its id, the listeners to call, and all its listeners
    STARTED = 2  # event id, listener
    ENDED = 3  # event id, listener, the stored error or None
    POSTPONED = 4  # event id, listener: not called, because that listener is slow
    DISPATCHED = 5  # no call is left to start; slow ones may still be running


class MissedCall(NamedTuple):
    """A listener that has not received an event. Without an error, the call does not count as a try."""

    listener: str
    error: str | None = None
    isolate: bool = False  # whether the retry must run beside no job


class DeliveryResult(NamedTuple):
    """An event, the names of all its listeners, and those of them that have yet to receive it."""

    stored_event: StoredEvent
    listeners: list[str]
    missed: list[MissedCall]


@dataclass(frozen=True, slots=True)
class UndeliveredEvent:
    """An event that one listener has not received. It is kept even if its job is deleted."""

    id: str
    name: str
    listener: str
    job_id: str | None  # None for a schedule's `missed` event
    task: str
    queue: str
    attempt: int
    error: ErrorInfo | None = field(repr=False)  # the job's, as in `Event.error`
    tries: int
    last_error: ErrorInfo | None = field(repr=False)  # the listener's
    since: datetime  # when the listener first missed it
    retry_at: datetime | None  # None once it is given up


class UndeliveredCounts(NamedTuple):
    """How many undelivered events will be tried again, and how many wait for an operator."""

    retrying: int
    given_up: int
