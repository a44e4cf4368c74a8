"""Gets spans out of a runner, which may be killed long before a batching exporter would send them."""

import atexit
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from opentelemetry import metrics, trace

from onward.contrib.otel.gauges import Gauges

ROUND = 0.25
STUCK_AFTER = 1.0  # of the 2 s between a request to stop and the kill
LAST_WAIT = 0.5


class Watched(Protocol):
    @property
    def stop_asked(self) -> bool: ...

    def end_as_stopped(self) -> None: ...


class Courier:
    """Its thread runs only while attempts do, and no job waits for an exporter unless it is being stopped."""

    def __init__(self, gauges: Gauges) -> None:
        self._gauges = gauges
        self._asked_at: dict[Watched, float | None] = {}
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._sender = threading.Thread()
        self._unsent = False
        atexit.register(self._at_exit)

    def watch(self, attempt: Watched) -> None:
        with self._lock:
            self._asked_at[attempt] = None
            if self._thread is None or not self._thread.is_alive():  # it does not survive a fork
                self._thread = _in_thread(self._make_rounds)

    def forget(self, attempt: Watched) -> None:
        with self._lock:
            self._unsent = True
            self._asked_at.pop(attempt, None)

    def note_span(self) -> None:
        self._unsent = True

    def send_before_kill(self) -> None:
        """Exporters may ignore a time limit, so the wait is for a thread."""

        def send() -> None:
            _flush(trace.get_tracer_provider())
            self._gauges.frozen = True
            _flush(metrics.get_meter_provider())
            self._gauges.frozen = False

        if (sender := _in_thread(send)).is_alive():
            sender.join(LAST_WAIT)

    def _at_exit(self) -> None:
        if self._unsent or self._sender.is_alive():
            _flush(trace.get_tracer_provider())

    def _make_rounds(self) -> None:
        while True:
            time.sleep(ROUND)
            if stuck := self._stuck():
                for attempt in stuck:
                    attempt.end_as_stopped()
                self.send_before_kill()
            if self._unsent and not self._sender.is_alive():
                self._unsent = False
                self._sender = _in_thread(lambda: _flush(trace.get_tracer_provider()))
            with self._lock:
                if not self._asked_at and not self._unsent:
                    self._thread = None
                    return

    def _stuck(self) -> list[Watched]:
        now = time.monotonic()
        with self._lock:
            for attempt, since in self._asked_at.items():
                if since is None and attempt.stop_asked:
                    self._asked_at[attempt] = now
            return [a for a, since in self._asked_at.items() if since and now - since >= STUCK_AFTER]


def _flush(provider: object) -> None:
    if (flush := getattr(provider, "force_flush", None)) is not None:
        with suppress(Exception):  # the SDK has logged it
            flush()


def _in_thread(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name="onward-telemetry", daemon=True)
    with suppress(RuntimeError):  # the interpreter is exiting
        thread.start()
    return thread
