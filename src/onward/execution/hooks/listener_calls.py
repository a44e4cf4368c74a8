"""Calls the listeners of stored events, in a runner or in the Sandbox."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from onward.listeners import Event, Listener, call_listener, log_failure, with_details
from onward.model.claims import StoredEvent
from onward.model.deliveries import DeliveryResult, MissedCall
from onward.model.errors import OnwardError
from onward.model.failure import HIDDEN, ErrorInfo, describe_error, dump_error, load_error, storable_text
from onward.model.job_details import JobDetails
from onward.store.queries.job_details import DetailsReader
from onward.store.queries.redaction.redactors import redactors_of

if TYPE_CHECKING:
    from onward.app import App

MAX_ERROR_BYTES = 8192  # for each stored part of a listener's error
UNKNOWN_LISTENER = "unknown"  # the event was stored for a listener that this code does not have


def calls_for(app: "App", stored_events: Sequence[StoredEvent]) -> list["EventCalls"]:
    """Returns the calls for each event of a batch. Their jobs are read together, if a listener needs them."""
    job_ids = [event.job_id for event in stored_events if event.job_id]
    reader = DetailsReader(app.database, job_ids, any(task.spec.redact for task in app.tasks.values()))
    return [EventCalls(app, stored_event, reader) for stored_event in stored_events]


class EventCalls:
    """One stored event, and the listeners in this process that are to be called with it."""

    def __init__(self, app: "App", stored_event: StoredEvent, reader: DetailsReader) -> None:
        self._app, self.stored_event, self._reader = app, stored_event, reader
        task = app.tasks[stored_event.task].name if stored_event.task in app.tasks else stored_event.task
        breaker = app.tasks[task].spec.breaker if task in app.tasks else None
        self._event = Event(
            stored_event.kind,
            stored_event.job_id or "",
            task,
            stored_event.queue,
            stored_event.attempt,
            load_error(stored_event.error),
            breaker=breaker.name if breaker and stored_event.kind.startswith("breaker_") else "",
        )
        self._hooks = app.listeners.by_name(self._event)
        earlier: list[str] = json.loads(stored_event.listeners)
        self.to_call = self._choose(earlier)
        self.listeners = list(dict.fromkeys([*earlier, *self.to_call]))

    def _choose(self, earlier: list[str]) -> list[str]:
        """The names of the listeners to call. `earlier` names those that the event was first meant for.

        If the listener of a retry is gone, those that are new since then are called, since it may have been
        renamed.
        """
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
        """Whether this code listens for the event's name and task.

        `queue=` may still leave it with no listener.
        """
        return self._event.name in self._app.listeners.stored_events_for(self._event.task)

    def call(self, listener: str) -> str | None:
        """Calls one listener. Returns its error in stored form, or None if it succeeded."""
        if (error := self._error_of(listener, self._hooks.get(listener))) is None:
            return None
        log_failure(listener, self._event, error)
        parts = (
            storable_text(text, MAX_ERROR_BYTES) for text in (error.type, error.message, error.traceback)
        )
        return dump_error(ErrorInfo(*parts))

    def call_all(self) -> DeliveryResult:
        """Calls the listeners one after another in this thread, and reports which of them failed."""
        errors = {listener: self.call(listener) for listener in self.to_call}
        missed = [MissedCall(listener, error) for listener, error in errors.items() if error is not None]
        return DeliveryResult(self.stored_event, self.listeners, missed)

    def _error_of(self, listener: str, hook: Listener | None) -> ErrorInfo | None:
        if hook is None:
            return ErrorInfo(
                "ListenerNotFound",
                f"this worker's code lacks the listener ({listener}) for this event. "
                "Restore it, or discard the event.",
            )
        try:
            hook = hook._replace(fn=self._app.listeners.for_stored_event(hook.fn))
            # Each call gets an event of its own, so that what it reads is freed when it returns.
            shown_queue = self.stored_event.shown_queue or self._event.queue
            event = with_details(self._event, shown_queue, self._read_details)
            call_listener(hook, event, self._app.listeners.run_on_lifespans_loop)
        except (Exception, SystemExit) as error:
            return self._redacted(error)
        return None

    def _read_details(self) -> JobDetails:
        if not self._event.job_id:
            return JobDetails()
        details, task = self._reader.get(self._event.job_id), self._app.tasks.get(self._event.task)
        # The job may have succeeded since an earlier event.
        result = details.result if self._event.name == "succeeded" else None
        return details._replace(result=result, redact=task.spec.redact if task else None)

    def _redacted(self, error: BaseException) -> ErrorInfo:
        """Describes a listener's error without the job's redacted arguments.

        If the job is gone or cannot be read, and its task redacts arguments, all the text is hidden.
        """
        if (job_id := self.stored_event.job_id) is None:
            return describe_error(error)
        with suppress(OnwardError):
            found = self._app.database.read(lambda tx: redactors_of(tx, [job_id]))
            if job_id in found:
                return describe_error(error, found[job_id].secrets)
        task = self._app.tasks.get(self.stored_event.task)
        if task is not None and not task.spec.redact:
            return describe_error(error)
        return ErrorInfo(describe_error(error).type, HIDDEN)
