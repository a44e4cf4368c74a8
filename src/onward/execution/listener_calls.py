"""Calls the listeners of stored events, in a runner or in the Sandbox."""

import json
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from onward.listeners import Event, Hook, call_listener, log_failure
from onward.model.claims import StoredEvent
from onward.model.deliveries import DeliveryKind, DeliveryNews, DeliveryResult, MissedCall
from onward.model.errors import OnwardError
from onward.model.failure import HIDDEN, ErrorInfo, describe_error, dump_error, load_error, storable_text
from onward.store.queries.redactors import redactors_of
from onward.worker.runner import threads

if TYPE_CHECKING:
    from onward.app import App

# Seconds after which the next call starts beside one that has not returned. New events wait longer,
# because they are promised in order.
OVERTAKE_AFTER = {DeliveryKind.NEW: 2.0, DeliveryKind.RETRY: 0.1, DeliveryKind.ISOLATED_RETRY: None}
MAX_ERROR_BYTES = 8192
UNKNOWN_LISTENER = "unknown"  # the event was stored for a listener that this code does not have


class EventCalls:
    """One stored event, and the listeners in this code that are to hear it."""

    def __init__(self, app: "App", stored_event: StoredEvent) -> None:
        self._app, self.stored_event = app, stored_event
        task = app.tasks[stored_event.task].name if stored_event.task in app.tasks else stored_event.task
        self._event = Event(
            stored_event.kind,
            stored_event.job_id or "",
            task,
            stored_event.queue,
            stored_event.attempt,
            load_error(stored_event.error),
        )
        self._hooks = app.listeners.by_name(self._event)
        earlier: list[str] = json.loads(stored_event.listeners)
        self.to_call = self._choose(earlier)
        self.listeners = list(dict.fromkeys([*earlier, *self.to_call]))

    def _choose(self, earlier: list[str]) -> list[str]:
        """If a retry's listener is gone, those that are new since then hear it: it may have been renamed."""
        wanted = self.stored_event.listener
        if wanted is None:
            # It must not be dropped: in a rolling deploy, another worker has the listener.
            return list(self._hooks) if self._is_listened_for() else [UNKNOWN_LISTENER]
        if wanted in self._hooks:
            return [wanted]
        if wanted == UNKNOWN_LISTENER and self._is_listened_for():
            return list(self._hooks)
        added = [name for name in self._hooks if name not in earlier]
        moved = [name for name in added if name.partition(":")[2] == wanted.partition(":")[2]]
        return moved or added or [wanted]

    def _is_listened_for(self) -> bool:
        """Events are stored by name and task, so `queue=` may still leave this one without a listener."""
        return self._event.name in self._app.listeners.stored_events_for(self._event.task)

    def call(self, listener: str) -> str | None:
        """Calls one listener. Returns its error in stored form, or None if it has heard the event."""
        if (error := self._error_of(listener, self._hooks.get(listener))) is None:
            return None
        log_failure(listener, self._event, error)
        parts = (
            storable_text(text, MAX_ERROR_BYTES) for text in (error.type, error.message, error.traceback)
        )
        return dump_error(ErrorInfo(*parts))

    def call_all(self) -> DeliveryResult:
        """Calls each listener in turn, in this thread."""
        errors = {listener: self.call(listener) for listener in self.to_call}
        missed = [MissedCall(listener, error) for listener, error in errors.items() if error is not None]
        return DeliveryResult(self.stored_event, self.listeners, missed)

    def _error_of(self, listener: str, hook: Hook | None) -> ErrorInfo | None:
        if hook is None:
            return ErrorInfo(
                "ListenerNotFound",
                f"this worker's code lacks the listener ({listener}) for this event. "
                "Restore it, or discard the event.",
            )
        try:
            call_listener(hook, self._event)
        except (Exception, SystemExit) as error:
            return self._redacted(error)
        return None

    def _redacted(self, error: BaseException) -> ErrorInfo:
        """If the job is gone or cannot be read, and its task redacts arguments, all the text is hidden."""
        if (job_id := self.stored_event.job_id) is None:
            return describe_error(error)
        with suppress(OnwardError):
            found = self._app.database.read(lambda tx: redactors_of(tx, [job_id], [self.stored_event.task]))
            if job_id in found:
                return describe_error(error, found[job_id].secrets)
        task = self._app.tasks.get(self.stored_event.task)
        if task is not None and not task.spec.redact:
            return describe_error(error)
        return ErrorInfo(describe_error(error).type, HIDDEN)


class _CallingThread:
    """Makes calls one after another, so that a batch shares thread-local state such as a connection."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._returned = threading.Semaphore(0)
        threads.start("listener", self._serve)

    def _serve(self) -> None:
        while (call := self._calls.get()) is not None:
            call()
            self._returned.release()

    def run(self, call: Callable[[], None], timeout: float | None) -> bool:
        """Returns False if the call is still running after `timeout` seconds."""
        self._calls.put(call)
        return self._returned.acquire(timeout=timeout)

    def close(self) -> None:
        """The thread ends once its current call has."""
        self._calls.put(None)


def deliver(
    app: "App", kind: DeliveryKind, stored_events: list[StoredEvent], send: Callable[..., None]
) -> None:
    """Delivers a batch and reports each call, so that the supervisor knows who has heard what in a crash.

    A slow call is left running. That listener's other new events are postponed and come back as retries,
    so that the other listeners wait for it only once.
    """

    def report(news: DeliveryNews, *fields: Any) -> None:
        send(int(news), *fields)

    def call(event: EventCalls, listener: str) -> None:
        report(DeliveryNews.STARTED, event.stored_event.id, listener)
        report(DeliveryNews.ENDED, event.stored_event.id, listener, event.call(listener))

    events = [EventCalls(app, stored_event) for stored_event in stored_events]
    report(
        DeliveryNews.PLANNED, [(event.stored_event.id, event.to_call, event.listeners) for event in events]
    )
    thread, slow_listeners = _CallingThread(), set()
    for event in events:
        for listener in event.to_call:
            if kind is DeliveryKind.NEW and listener in slow_listeners:
                report(DeliveryNews.POSTPONED, event.stored_event.id, listener)
            elif not thread.run(partial(call, event, listener), OVERTAKE_AFTER[kind]):
                slow_listeners.add(listener)
                thread.close()
                thread = _CallingThread()
    thread.close()
    report(DeliveryNews.DISPATCHED)
