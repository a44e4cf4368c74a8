"""A runner process: loads the app, then does as its supervisor says."""

import gc
import importlib
import itertools
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from onward.app import App
from onward.client import tracing
from onward.client.app_loader import load_app
from onward.execution import callbacks
from onward.execution.attempt import Attempt
from onward.execution.progress_and_logs import JobLogHandler, LineFormatter, redact_log_records
from onward.listeners import Event
from onward.model.claims import StoredEvent
from onward.model.deliveries import DeliveryKind, DeliveryUpdate
from onward.model.errors import OnwardError
from onward.store.db.url import parse_url
from onward.worker import protocol
from onward.worker.platform import runner_setup
from onward.worker.protocol import LoadedSource, Manifest, Message, Setup
from onward.worker.runner import listener_delivery, loaded_sources, threads
from onward.worker.runner.channel import Channel
from onward.worker.runner.sync_executor import SyncExecutor
from onward.worker.runner.tickets import Tickets

if TYPE_CHECKING:
    from onward.worker.runner.async_executor import AsyncExecutor

_DELIVERY_REPORTS: dict[int, Callable[..., protocol.DeliveryReport]] = {
    DeliveryUpdate.PLANNED: protocol.DeliveryPlanned,
    DeliveryUpdate.STARTED: protocol.ListenerStarted,
    DeliveryUpdate.ENDED: protocol.ListenerEnded,
    DeliveryUpdate.POSTPONED: protocol.ListenerPostponed,
    DeliveryUpdate.DISPATCHED: protocol.DeliveryDispatched,
}


def main(descriptor: int) -> None:
    """Runs a runner until it is told to quit. `descriptor` is its socket to the supervisor."""
    runner_setup.ignore_shutdown_signals()
    channel = Channel(descriptor)
    messages = channel.messages()
    setup = next(messages)
    assert isinstance(setup, Setup)
    descriptors = runner_setup.RunnerDescriptors(*setup.descriptors)
    runner_setup.attach_to_supervisor(descriptor, descriptors)
    channel.set_reply_pipe(descriptors.replies)
    sys.path[:0] = setup.search_path
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    reporter = SourceReporter(channel)
    loaded_sources.watch_imports(reporter.on_load)
    tracing.name_this_instance()
    try:
        app = load_app(setup.target, setup.modules)
        if setup.url is not None:
            app._storage.use(parse_url(setup.url))
    except OnwardError as error:
        channel.send(protocol.LoadFailed(str(error)))
        return
    runner_setup.ignore_shutdown_signals()  # the app's module may have set handlers of its own
    _set_up_logging(setup.json_logs)
    app.listeners.notify(Event("process_started"))
    tracing.observe_queues(app)
    gc.freeze()  # all that is loaded stays, so no collection need look through it again
    Runner(app, setup, channel, Tickets(descriptors.tickets)).serve(messages, reporter)
    app.listeners.notify(Event("process_stopping"))


def _set_up_logging(as_json: bool) -> None:
    """Logs to stderr and to the running job. An app that set up logging keeps its level and handlers."""
    handler = logging.StreamHandler()
    handler.setFormatter(LineFormatter(as_json))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.getLogger().addHandler(JobLogHandler())
    redact_log_records()


class SourceReporter:
    """Tells the supervisor which sources this runner loads: first all at once, and then each as it comes.

    Nothing is told of an app that fails to import, so that the runners with the older code carry on.
    """

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._unsent: list[LoadedSource] | None = []
        self._lock = threading.RLock()  # the app may have threads that import while it loads

    def on_load(self, source: LoadedSource) -> None:
        """Reports one source, or keeps it until the runner is ready."""
        with self._lock:
            if self._unsent is None:
                self._channel.send(protocol.SourcesLoaded([source]))
            else:
                self._unsent.append(source)

    def send_ready(self, manifest: Manifest) -> None:
        """Says that the app has loaded, and from which sources."""
        with self._lock:
            attempt_file = os.path.basename(Attempt.run.__code__.co_filename)
            self._channel.send(protocol.RunnerReady(manifest.dump(), self._unsent or [], attempt_file))
            self._unsent = None


class Runner:
    """Passes each of the supervisor's messages to the executor or the thread that acts on it."""

    def __init__(self, app: App, setup: Setup, channel: Channel, tickets: Tickets) -> None:
        self._app, self._setup, self._channel = app, setup, channel
        self._tickets = tickets
        self._sync = SyncExecutor(app, channel, self._tickets, setup.threads)
        self._async: AsyncExecutor | None = None

    def serve(self, messages: Iterator[Message], reporter: SourceReporter) -> None:
        """Reports that the runner is ready, then runs sync jobs on this thread until it is told to quit."""
        app = self._app
        manifest = Manifest(
            app.identity,
            app.location.url,
            app.keep,
            app.migrate,
            app.tasks.specs(),
            app.schedules.definitions(),
        )
        if any(task.is_async for task in manifest.tasks):
            # Import asyncio now, so that the first async job starts at once.
            importlib.import_module("onward.worker.runner.async_executor")
        threads.start("listen", lambda: self._listen(messages))
        reporter.send_ready(manifest)
        self._sync.serve()

    def _listen(self, messages: Iterator[Message]) -> None:
        for message in messages:
            self._handle(message)
        runner_setup.kill_own_group()  # the supervisor is gone

    def _handle(self, message: Message) -> None:
        match message:
            case protocol.WriteReply():
                self._channel.handle_reply(message)
            case protocol.RunJobs():
                self._channel.extend_lease(message.lease_end)
                if message.waiting_list is not None:
                    self._tickets.note_starts_in(message.waiting_list)
                executor = self._async_executor() if message.is_async else self._sync
                executor.add_jobs(zip(itertools.count(message.first_serial), message.claims))
            case protocol.ExtendLease():
                self._channel.extend_lease(message.lease_end)
            case protocol.StopJob():
                self._sync.stop(message.serial, message.force)
                if self._async is not None:
                    self._async.stop(message.serial, message.force)
            case protocol.DeliverEvents():
                threads.start("listeners", lambda: self._deliver(message))
            case protocol.AskRetryPolicy():
                threads.start("policy", lambda: self._ask_retry_policy(message))
            case protocol.Quit():
                self._sync.quit()

    def _async_executor(self) -> "AsyncExecutor":
        if self._async is None:
            from onward.worker.runner.async_executor import AsyncExecutor

            self._async = AsyncExecutor(self._app, self._channel, self._tickets, self._setup.async_jobs)
        return self._async

    def _deliver(self, message: protocol.DeliverEvents) -> None:
        def send_report(report_kind: int, *fields: Any) -> None:
            self._channel.send(_DELIVERY_REPORTS[report_kind](message.delivery, *fields))

        stored_events = [StoredEvent(*fields) for fields in message.stored_events]
        listener_delivery.deliver(self._app, DeliveryKind(message.kind), stored_events, send_report)

    def _ask_retry_policy(self, message: protocol.AskRetryPolicy) -> None:
        delay = callbacks.retry_delay_after_timeout(
            self._app, message.task, message.failures, message.summary
        )
        self._channel.send(protocol.RetryPolicyAnswer(delay))
