"""A runner process: loads the app, then does as its supervisor says."""

import faulthandler
import gc
import importlib
import itertools
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from onward.app import App
from onward.client import tracing
from onward.client.app_loader import load_app
from onward.execution import callbacks, listener_calls
from onward.execution.progress_and_logs import JobLogHandler, LineFormatter, redact_log_records
from onward.listeners import Event
from onward.model.claims import StoredEvent
from onward.model.deliveries import DeliveryKind
from onward.model.errors import OnwardError
from onward.store.db.url import parse_url
from onward.worker import protocol
from onward.worker.platform import posix
from onward.worker.protocol import LoadedSource, Manifest, Message, Setup
from onward.worker.runner import loaded_sources, threads
from onward.worker.runner.channel import Channel
from onward.worker.runner.sync_executor import SyncExecutor
from onward.worker.runner.tickets import Tickets

if TYPE_CHECKING:
    from onward.worker.runner.async_executor import AsyncExecutor


def main(descriptor: int) -> None:
    _leave_shutdown_to_the_supervisor()
    channel = Channel(descriptor)
    messages = channel.messages()
    setup = Setup(*next(messages))
    _attach(setup, descriptor)
    channel.replies = setup.replies
    reporter = SourceReporter(channel)
    loaded_sources.watch_imports(reporter.on_load)
    try:
        app = load_app(setup.target, setup.modules)
        if setup.url is not None:
            app.use(parse_url(setup.url))
    except OnwardError as error:
        channel.send(protocol.BROKEN, str(error))
        return
    _leave_shutdown_to_the_supervisor()  # the app's module may have set handlers of its own
    _set_up_logging(setup.json_logs)
    app.listeners.tell(Event("process_started"))
    tracing.serving(app)
    gc.freeze()  # all that is loaded stays, so no collection need look through it again
    Runner(app, setup, channel).serve(messages, reporter)
    app.listeners.tell(Event("process_stopping"))


def _leave_shutdown_to_the_supervisor() -> None:
    # A handler and not SIG_IGN, which the programs that a job starts would inherit.
    for number in posix.SHUTDOWN_SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, posix.SHUTDOWN_SIGNALS)


def _restore_signals() -> None:
    for number in posix.SHUTDOWN_SIGNALS:
        signal.signal(number, signal.SIG_DFL)


def _attach(setup: Setup, channel: int) -> None:
    posix.kill_group_on_hangup(setup.lifeline, os.getpid())
    for descriptor in (
        channel,
        setup.tickets,
        setup.lifeline,
        setup.inherited_fds,
        setup.stacks,
        setup.replies,
    ):
        os.set_inheritable(descriptor, False)
    os.register_at_fork(after_in_child=_restore_signals)
    faulthandler.enable(setup.stacks)
    # The signal then ends the process. It may have cut a C call short, and the job must not go on from there.
    faulthandler.register(posix.STACK_SIGNAL, setup.stacks, chain=True)
    sys.path[:0] = setup.search_path
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]


def _set_up_logging(as_json: bool) -> None:
    """An app that has set up logging by itself keeps its own level and handlers."""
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
                self._channel.send(protocol.LOADED, [source])
            else:
                self._unsent.append(source)

    def send_ready(self, manifest: Manifest) -> None:
        """Says that the app has loaded, and from which sources."""
        with self._lock:
            self._channel.send(protocol.READY, manifest.dump(), self._unsent)
            self._unsent = None


class Runner:
    def __init__(self, app: App, setup: Setup, channel: Channel) -> None:
        self._app, self._setup, self._channel = app, setup, channel
        self._tickets = Tickets(setup.tickets)
        self._sync = SyncExecutor(app, channel, self._tickets, setup.threads)
        self._async: AsyncExecutor | None = None

    def serve(self, messages: Iterator[Message], reporter: SourceReporter) -> None:
        app = self._app
        manifest = Manifest(
            app.identity,
            app.location.url,
            app.keep,
            app.migrate,
            app.task_specs(),
            list(app.schedules.declared.values()),
        )
        if any(task.is_async for task in manifest.tasks):
            importlib.import_module(
                "onward.worker.runner.async_executor"
            )  # now, so that the first job starts at once
        threads.start("listen", lambda: self._listen(messages))
        reporter.send_ready(manifest)
        self._sync.serve()

    def _listen(self, messages: Iterator[Message]) -> None:
        for tag, *fields in messages:
            self._obey(tag, *fields)
        os.killpg(os.getpid(), signal.SIGKILL)  # the supervisor is gone

    def _obey(self, tag: int, *fields: Any) -> None:
        if tag == protocol.REPLY:
            self._channel.answer(*fields)
        elif tag == protocol.JOBS:
            first, claims, is_async, self._channel.lease_end = fields
            (self._event_loop() if is_async else self._sync).hand(zip(itertools.count(first), claims))
        elif tag == protocol.LEASE:
            (self._channel.lease_end,) = fields
        elif tag == protocol.STOP:
            self._sync.stop(*fields)
            if self._async is not None:
                self._async.stop(*fields)
        elif tag == protocol.NOTICES:
            threads.start("listeners", lambda: self._deliver(*fields))
        elif tag == protocol.JUDGE:
            threads.start(
                "policy",
                lambda: self._channel.send(protocol.JUDGED, callbacks.judge_timeout(self._app, *fields)),
            )
        elif tag == protocol.QUIT:
            self._sync.quit()

    def _event_loop(self) -> "AsyncExecutor":
        if self._async is None:
            from onward.worker.runner.async_executor import AsyncExecutor

            self._async = AsyncExecutor(self._app, self._channel, self._tickets, self._setup.async_jobs)
        return self._async

    def _deliver(self, number: int, kind: int, stored_events: list[Message]) -> None:
        send = partial(self._channel.send, protocol.HEARD, number)
        listener_calls.deliver(
            self._app,
            DeliveryKind(kind),
            [StoredEvent(*stored_event) for stored_event in stored_events],
            send,
        )
