"""A runner process: loads the app, then does as its supervisor says."""

import gc
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from onward.app import App
from onward.client import tracing
from onward.client.app_loader import describe_failure, load_app
from onward.execution.attempt import Attempt
from onward.execution.hooks import callbacks
from onward.execution.hooks.lifespans import Lifespans
from onward.execution.logs import failure_log
from onward.model.claims import FailedAttempt, StoredEvent
from onward.model.deliveries import DeliveryKind, DeliveryUpdate
from onward.model.errors import OnwardError
from onward.model.failure import ErrorInfo
from onward.store.db.url import parse_url
from onward.worker import protocol
from onward.worker.platform import runner_setup
from onward.worker.platform.runner_setup import RunnerDescriptors
from onward.worker.protocol import LoadedSource, Manifest, Message, Setup
from onward.worker.runner import greenlets, loaded_sources, threads
from onward.worker.runner.channel import Channel
from onward.worker.runner.connections import RunnerConnections
from onward.worker.runner.log_setup import app_hears_failures, set_up_logging
from onward.worker.runner.process_state import ProcessState
from onward.worker.runner.sync_executor import Pause, SyncExecutor
from onward.worker.runner.tickets import Tickets

if TYPE_CHECKING:
    from onward.worker.runner.async_executor import AsyncExecutor
    from onward.worker.runner.event_loop import EventLoop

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
    channel, messages, setup, descriptors = _connect(descriptor)
    sys.path[:0] = setup.search_path
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    state, reporter = ProcessState(), SourceReporter()
    if setup.is_template:
        from onward.worker.runner.preload import fork_safety, template

        opened_before = set(fork_safety.open_files().values())
    loaded_sources.watch_imports(reporter.on_load)
    tracing.name_this_instance()
    try:
        app = load_app(setup.target, setup.modules)
        if setup.is_template:  # the rest runs in each process that is forked from it
            forked = template.fork_runners(channel, descriptors, opened_before)
            channel, messages, setup, descriptors = _connect(forked, descriptors)
        if setup.url is not None:
            app._storage.use(parse_url(setup.url))
        app._storage.settle()
    except OnwardError as error:
        channel.send(protocol.LoadFailed(str(error)))
        return
    set_up_logging(setup.json_logs, channel)
    greenlets.pass_interrupts_to_the_job()
    Runner(app, setup, channel, Tickets(descriptors.tickets), state).serve(messages, reporter)


def _connect(
    descriptor: int, descriptors: RunnerDescriptors | None = None
) -> tuple[Channel, Iterator[Message], Setup, RunnerDescriptors]:
    """Reads the runner's options from its socket, and ties it to its supervisor."""
    channel = Channel(descriptor)
    messages = channel.messages()
    setup = next(messages)
    assert isinstance(setup, Setup)
    descriptors = descriptors or RunnerDescriptors(*setup.descriptors)
    runner_setup.attach_to_supervisor(descriptor, descriptors)
    channel.set_reply_pipe(descriptors.replies)
    return channel, messages, setup, descriptors


class SourceReporter:
    """Tells the supervisor which sources this runner loads: first all at once, and then each as it comes.

    Nothing is told of an app that fails to import, so that the runners with the older code carry on.
    """

    def __init__(self) -> None:
        self._channel: Channel | None = None  # once the runner is ready
        self._pid = 0  # likewise
        self._unsent: list[LoadedSource] = []
        self._lock = threading.RLock()  # the app may have threads that import while it loads

    def on_load(self, source: LoadedSource) -> None:
        """Reports one source, or keeps it until the runner is ready."""
        if self._pid not in (0, os.getpid()):  # a job has forked this process
            return
        with self._lock:
            if self._channel is not None:
                self._channel.send(protocol.SourcesLoaded([source]))
            else:
                self._unsent.append(source)

    def send_ready(self, channel: Channel, manifest: Manifest) -> None:
        """Says that the app has loaded, and from which sources."""
        with self._lock:
            attempt_file = os.path.basename(Attempt.run.__code__.co_filename)
            channel.send(protocol.RunnerReady(manifest.dump(), self._unsent, attempt_file))
            self._channel, self._pid, self._unsent = channel, os.getpid(), []


class Runner:
    """Passes each of the supervisor's messages to the executor or the thread that acts on it."""

    _sync: SyncExecutor

    def __init__(
        self, app: App, setup: Setup, channel: Channel, tickets: Tickets, state: ProcessState
    ) -> None:
        self._app, self._setup, self._channel = app, setup, channel
        self._tickets, self._state = tickets, state
        self._async: AsyncExecutor | None = None
        self._connections = RunnerConnections(channel.send)
        self._pause: Pause | None = None  # of the sync jobs, while the latest jobs are async

    @cached_property
    def _event_loop(self) -> "EventLoop":
        from onward.worker.runner.event_loop import EventLoop  # asyncio is slow to import

        return EventLoop(self._setup.async_jobs)

    def serve(self, messages: Iterator[Message], reporter: SourceReporter) -> None:
        """Starts the app's lifespans, and runs jobs on this thread until the runner is told to quit."""
        listeners = self._app.listeners
        lifespans = Lifespans(listeners, lambda work: self._event_loop.run(work), self._on_lifespan_error)
        try:
            lifespans.start()
        except BaseException as error:
            self._on_lifespan_error(lifespans.starting, error)
            return
        if lifespans.has_async and self._event_loop.runs_in_background:
            listeners.run_on_lifespans_loop = self._event_loop.run_from_other_thread
        runner_setup.ignore_shutdown_signals()  # the app may have set handlers of its own
        manifest = self._prepare_for_jobs()
        threads.start("listen", lambda: self._listen(messages))
        self._app._storage.when_opened(self._connections.govern)  # only now can a permit arrive
        reporter.send_ready(self._channel, manifest)
        self._sync.serve(self._run_async_jobs)
        lifespans.stop()

    def _on_lifespan_error(self, name: str, error: BaseException) -> None:
        self._channel.send(protocol.LoadFailed(f"the lifespan {name} {describe_failure(error)}"))

    def _prepare_for_jobs(self) -> Manifest:
        """Makes the executors, whose jobs start in the state that the process has now."""
        app, setup, parts = self._app, self._setup, (self._app, self._channel, self._tickets)
        manifest = Manifest(
            app.identity,
            app.location.url,
            app.keep,
            app.migrate,
            app.tasks.specs(),
            app.schedules.definitions(),
            app_hears_failures(),
        )
        tracing.observe_queues(app)
        if any(task.is_async for task in manifest.tasks):
            from onward.worker.runner.async_executor import AsyncExecutor

            self._async = AsyncExecutor(*parts, setup.async_jobs, self._state, self._event_loop)
        self._state.start(setup.threads)
        self._sync = SyncExecutor(*parts, setup.threads, self._state)
        gc.freeze()  # all that is loaded stays, so no collection need look through it again
        return manifest

    def _run_async_jobs(self, pause: Pause) -> None:
        assert self._async is not None
        self._async.serve(pause)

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
                self._add_jobs(message)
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
            case protocol.LogFailures():
                threads.start("log", lambda: self._log_failures(message))
            case protocol.GrantConnection() | protocol.ShareConnections():
                self._connections.handle(message)
            case protocol.Quit():
                self._end_pause()
                self._sync.quit()

    def _add_jobs(self, message: protocol.RunJobs) -> None:
        """Queues jobs, and turns the main thread to their kind. A runner has only one kind at a time."""
        jobs = zip(itertools.count(message.first_serial), message.claims)
        if message.is_async:
            assert self._async is not None
            self._async.add_jobs(jobs)
            self._pause = self._pause or self._sync.pause()
        else:
            self._end_pause()
            self._sync.add_jobs(jobs)

    def _end_pause(self) -> None:
        if self._pause is not None:
            self._pause.end()
            self._pause = None
            self._event_loop.wake()

    def _log_failures(self, message: protocol.LogFailures) -> None:
        for *fields, error in message.failures:
            failure_log.log_failure(FailedAttempt._make([*fields, ErrorInfo(*error)]))
        self._channel.send(protocol.FailuresLogged())

    def _deliver(self, message: protocol.DeliverEvents) -> None:
        from onward.worker.runner import listener_delivery

        def send_report(report_kind: int, *fields: Any) -> None:
            self._channel.send(_DELIVERY_REPORTS[report_kind](message.delivery, *fields))

        stored_events = [StoredEvent(*fields) for fields in message.stored_events]
        listener_delivery.deliver(self._app, DeliveryKind(message.kind), stored_events, send_report)

    def _ask_retry_policy(self, message: protocol.AskRetryPolicy) -> None:
        delay = callbacks.retry_delay_after_timeout(
            self._app, message.task, message.failures, message.summary
        )
        self._channel.send(protocol.RetryPolicyAnswer(delay))
