"""A batch of events in a runner, as its supervisor follows it call by call."""

import itertools
from dataclasses import dataclass, field

from onward.model.claims import StoredEvent
from onward.model.deliveries import DeliveryKind, DeliveryResult, MissedCall
from onward.worker import protocol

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
        if not self.planned:
            return True
        is_retry = self.stored_event.listener is not None
        return not is_retry and bool(self.waiting) and self.waiting == self.listeners

    def result(self) -> DeliveryResult:
        """Returns what to store once the event is finished."""
        return DeliveryResult(self.stored_event, self.listeners, self.missed)


class Delivery:
    """Events of one kind that were claimed together. An event leaves `events` when its result is taken."""

    def __init__(self, kind: DeliveryKind, stored_events: list[StoredEvent], now: float) -> None:
        self.kind, self.number = kind, next(_numbers)
        self.events = {stored_event.id: EventProgress(stored_event) for stored_event in stored_events}
        self.active_at = now  # when it was claimed, sent to a runner or last reported on

    def __str__(self) -> str:
        return "the delivery of events"

    def message(self) -> protocol.DeliverEvents:
        """Returns what to send to the runner."""
        stored_events = [tuple(event.stored_event) for event in self.events.values()]
        return protocol.DeliverEvents(self.number, int(self.kind), stored_events)

    def apply(self, report: protocol.DeliveryReport, now: float) -> list[EventProgress]:
        """Applies a runner's report, and returns the events that it concerns."""
        self.active_at = now
        if isinstance(report, protocol.DeliveryPlanned):
            for event_id, to_call, listeners in report.events:
                planned = self.events[event_id]
                planned.planned, planned.waiting, planned.listeners = True, list(to_call), listeners
            return list(self.events.values())
        if isinstance(report, protocol.DeliveryDispatched) or report.event_id not in self.events:
            return []
        event, listener = self.events[report.event_id], report.listener
        if isinstance(report, protocol.ListenerStarted):
            event.waiting.remove(listener)
            event.running[listener] = now
        elif isinstance(report, protocol.ListenerPostponed):
            event.waiting.remove(listener)
            event.missed.append(MissedCall(listener))
        elif listener in event.running:  # otherwise it has timed out, and this report is too late
            del event.running[listener]
            if report.error is not None:
                event.missed.append(MissedCall(listener, report.error))
        return [event]

    def running_calls(self) -> list[tuple[EventProgress, str]]:
        """Returns the event and the listener's name of each call that is running."""
        return [(event, listener) for event in self.events.values() for listener in event.running]
