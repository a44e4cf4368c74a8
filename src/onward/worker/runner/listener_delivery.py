"""Delivers a batch of stored events to their listeners, in threads of a runner."""

import queue
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from onward.execution.hooks.listener_calls import EventCalls, calls_for
from onward.model.claims import StoredEvent
from onward.model.deliveries import DeliveryKind, DeliveryUpdate
from onward.worker.platform import native
from onward.worker.runner import threads

if TYPE_CHECKING:
    from onward.app import App

# Seconds after which the next call starts beside one that has not returned. New events wait longer,
# because they are promised in order.
OVERTAKE_AFTER = {DeliveryKind.NEW: 2.0, DeliveryKind.RETRY: 0.1, DeliveryKind.ISOLATED_RETRY: None}


class _CallingThread:
    """Makes calls one after another, so that a batch shares thread-local state such as a connection."""

    def __init__(self) -> None:
        self._calls: native.SimpleQueue[Callable[[], None] | None] = native.SimpleQueue()
        self._returned: native.SimpleQueue[bool] = native.SimpleQueue()
        threads.start("listener", self._serve)

    def _serve(self) -> None:
        while (call := self._calls.get()) is not None:
            call()
            self._returned.put(True)

    def run(self, call: Callable[[], None], timeout: float | None) -> bool:
        """Has the thread make the call, and waits. False if it is still running after `timeout` seconds."""
        self._calls.put(call)
        try:
            return self._returned.get(timeout=timeout)
        except queue.Empty:
            return False

    def close(self) -> None:
        """Lets the thread end once its current call has returned."""
        self._calls.put(None)


def deliver(
    app: "App", kind: DeliveryKind, stored_events: list[StoredEvent], send: Callable[..., None]
) -> None:
    """Delivers a batch and reports each call, so that after a crash the supervisor knows which were made.

    A slow call is left running. That listener's other new events are postponed and come back as retries, so
    that the other listeners wait for it only once.
    """

    def report(news: DeliveryUpdate, *fields: Any) -> None:
        send(int(news), *fields)

    def call(event: EventCalls, listener: str) -> None:
        report(DeliveryUpdate.STARTED, event.stored_event.id, listener)
        report(DeliveryUpdate.ENDED, event.stored_event.id, listener, event.call(listener))

    events = calls_for(app, stored_events)
    report(
        DeliveryUpdate.PLANNED, [(event.stored_event.id, event.to_call, event.listeners) for event in events]
    )
    thread, slow_listeners = _CallingThread(), set()
    for event in events:
        for listener in event.to_call:
            if kind is DeliveryKind.NEW and listener in slow_listeners:
                report(DeliveryUpdate.POSTPONED, event.stored_event.id, listener)
            elif not thread.run(partial(call, event, listener), OVERTAKE_AFTER[kind]):
                slow_listeners.add(listener)
                thread.close()
                thread = _CallingThread()
    thread.close()
    report(DeliveryUpdate.DISPATCHED)
