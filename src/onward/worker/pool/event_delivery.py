"""A batch of events in a runner, as its supervisor follows it call by call."""

import itertools
import time
from dataclasses import dataclass, field
from typing import Any

from onward.model.claims import StoredEvent
from onward.model.deliveries import DeliveryKind, DeliveryNews, DeliveryResult, MissedCall
from onward.worker import protocol
from onward.worker.protocol import Message

_numbers = itertools.count()


@dataclass(slots=True)
class EventProgress:
    """Which listeners of one event are waiting, running, or have missed it."""

    stored_event: StoredEvent
    planned: bool = False  # the runner has named its listeners
    listeners: list[str] = field(default_factory=list)
    waiting: list[str] = field(default_factory=list)
    running: dict[str, float] = field(default_factory=dict)  # when each call started
    missed: list[MissedCall] = field(default_factory=list)

    @property
    def is_finished(self) -> bool:
        """Whether no call is waiting or running."""
        return self.planned and not self.waiting and not self.running

    @property
    def is_untouched(self) -> bool:
        """Whether no listener was called, so that the event can be handed back as it was."""
        return not self.planned or (
            self.stored_event.listener is None and self.waiting == self.listeners != []
        )

    def result(self) -> DeliveryResult:
        """What to store once the event is finished."""
        return DeliveryResult(self.stored_event, self.listeners, self.missed)


class Delivery:
    """Events of one kind that were claimed together. An event leaves `events` when its result is taken."""

    def __init__(self, kind: DeliveryKind, stored_events: list[StoredEvent]) -> None:
        self.kind, self.number = kind, next(_numbers)
        self.events = {stored_event.id: EventProgress(stored_event) for stored_event in stored_events}
        self.active_at = time.monotonic()

    def __str__(self) -> str:
        return "the delivery of events"

    def message(self) -> Message:
        """What to send to the runner."""
        stored_events = [tuple(event.stored_event) for event in self.events.values()]
        return protocol.NOTICES, self.number, int(self.kind), stored_events

    def note(self, news: int, *fields: Any) -> list[EventProgress]:
        """Applies a runner's report, and returns the events that it concerns."""
        self.active_at = time.monotonic()
        if news == DeliveryNews.PLANNED:
            for event_id, to_call, listeners in fields[0]:
                planned = self.events[event_id]
                planned.planned, planned.waiting, planned.listeners = True, list(to_call), listeners
            return list(self.events.values())
        if news == DeliveryNews.DISPATCHED or (event := self.events.get(fields[0])) is None:
            return []
        listener = fields[1]
        if news == DeliveryNews.STARTED:
            event.waiting.remove(listener)
            event.running[listener] = self.active_at
        elif news == DeliveryNews.POSTPONED:
            event.waiting.remove(listener)
            event.missed.append(MissedCall(listener))
        elif listener in event.running:  # or it has timed out, and this report is too late
            del event.running[listener]
            if (error := fields[2]) is not None:
                event.missed.append(MissedCall(listener, error))
        return [event]

    def running_calls(self) -> list[tuple[EventProgress, str]]:
        """Each with its listener's name."""
        return [(event, listener) for event in self.events.values() for listener in event.running]
