"""Gets spans out of a runner, which may be killed long before a batching exporter would send them."""

import atexit
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from opentelemetry import metrics, trace

from onward.contrib.otel.gauges import Gauges

FLUSH_INTERVAL = 0.25  # seconds
STUCK_AFTER = 1.0  # seconds after a request to stop; the runner is killed after two
FINAL_FLUSH_TIMEOUT = 0.5  # seconds


class FlushedAttempt(Protocol):
    """What `Flusher` needs of a traced attempt."""

    @property
    def stop_asked(self) -> bool:
        """Whether the attempt has been asked to stop, so that its runner may soon be killed."""

    def end_as_stopped(self) -> None:
        """Ends the attempt's open spans, although its code is still running."""


class Flusher:
    """Exports spans soon after they end, from a thread that runs only while attempts do.

    No job waits for an exporter unless it is being stopped.
    """

    def __init__(self, gauges: Gauges) -> None:
        self._gauges = gauges
        self._stop_asked_at: dict[FlushedAttempt, float | None] = {}  # for each running attempt
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._sender = threading.Thread()
        self._unsent = False  # a span has ended since the last flush
        atexit.register(self._at_exit)

    def watch(self, attempt: FlushedAttempt) -> None:
        """Starts to check whether a running attempt is stuck after a request to stop."""
        with self._lock:
            self._stop_asked_at[attempt] = None
            if self._thread is None or not self._thread.is_alive():  # a thread does not survive a fork
                self._thread = _start_thread(self._flush_loop)

    def forget(self, attempt: FlushedAttempt) -> None:
        """Notes that the attempt's span has ended."""
        with self._lock:
            self._unsent = True
            self._stop_asked_at.pop(attempt, None)

    def note_span(self) -> None:
        """Notes that a span has ended, and is to be exported."""
        self._unsent = True

    def flush_before_kill(self) -> None:
        """Exports spans and metrics now, and waits briefly.

        The export runs in another thread, because exporters may ignore a time limit.
        """

        def send() -> None:
            _flush(trace.get_tracer_provider())
            self._gauges.frozen = True
            _flush(metrics.get_meter_provider())
            self._gauges.frozen = False

        if (sender := _start_thread(send)).is_alive():
            sender.join(FINAL_FLUSH_TIMEOUT)

    def _at_exit(self) -> None:
        if self._unsent or self._sender.is_alive():
            _flush(trace.get_tracer_provider())

    def _flush_loop(self) -> None:
        while True:
            time.sleep(FLUSH_INTERVAL)
            if stuck := self._stuck_attempts():
                for attempt in stuck:
                    attempt.end_as_stopped()
                self.flush_before_kill()
            if self._unsent and not self._sender.is_alive():
                self._unsent = False
                self._sender = _start_thread(lambda: _flush(trace.get_tracer_provider()))
            with self._lock:
                if not self._stop_asked_at and not self._unsent:
                    self._thread = None
                    return

    def _stuck_attempts(self) -> list[FlushedAttempt]:
        now = time.monotonic()
        with self._lock:
            for attempt, since in self._stop_asked_at.items():
                if since is None and attempt.stop_asked:
                    self._stop_asked_at[attempt] = now
            return [a for a, since in self._stop_asked_at.items() if since and now - since >= STUCK_AFTER]


def _flush(provider: object) -> None:
    if (flush := getattr(provider, "force_flush", None)) is not None:
        with suppress(Exception):  # the SDK has logged it
            flush()


def _start_thread(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name="onward-telemetry", daemon=True)
    with suppress(RuntimeError):  # the interpreter is exiting
        thread.start()
    return thread
