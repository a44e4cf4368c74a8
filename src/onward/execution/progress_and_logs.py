"""Progress and log lines, which are kept with the job but never waited for."""

import json
import threading
import time

from onward.execution.host import HostedAttempt
from onward.model.failure import redact, storable_text
from onward.model.records import Record, RecordKind, RecordStatus

FIRST_LINES = LAST_LINES = 100  # how many of its first and of its last log lines an attempt keeps
ATTEMPTS_WITH_LINES = 25  # beyond this many, a later attempt's lines overwrite an earlier one's
LINE_BYTES = 4096  # the most that is kept of one line
MESSAGE_BYTES = 1000  # the most that is kept of a progress message
MAX_IMMEDIATE_REPORTS = 1000  # an attempt's later reports are collected, and sent together
REPORT_INTERVAL = 0.05  # seconds for which they are collected


class ProgressAndLogs:
    """Sends one attempt's progress and log lines to its host."""

    def __init__(self, attempt: HostedAttempt) -> None:
        self._attempt = attempt
        self._unsent: dict[str, Record] = {}
        self._report_count = self._line_count = 0
        self._closed = False
        self._lock = threading.RLock()  # several threads of a job may report at once
        self._timer: threading.Timer | None = None

    def progress(self, done: float, total: float | None, message: str | None = None) -> None:
        """Reports how much of its work the job has done. It replaces the previous report."""
        for number in (done, 0 if total is None else total):
            if not isinstance(number, int | float) or not 0 <= number < 1e300:
                raise ValueError(f"progress takes numbers of zero or more, not {number!r}")
        if not isinstance(message, str | None):
            raise TypeError(f"a progress message must be a string, not {type(message).__name__}")
        report: list[object] = [done, total]
        if message is not None:
            report.append(storable_text(redact(self._attempt.secrets, message), MESSAGE_BYTES))
        self._report(
            Record(RecordKind.PROGRESS.value, "progress", RecordStatus.DONE.value, json.dumps(report))
        )

    def log(self, level: str, logger: str, message: str) -> None:
        """Keeps one log line. After the first lines, new ones overwrite the oldest of the last lines."""
        with self._lock:
            number, self._line_count = self._line_count, self._line_count + 1
        slot = number if number < FIRST_LINES else FIRST_LINES + number % LAST_LINES
        line = json.dumps([storable_text(text, LINE_BYTES) for text in (level, logger, message)])
        name = f"{self._attempt.claim.attempt % ATTEMPTS_WITH_LINES}.{slot}"
        self._report(
            Record(
                RecordKind.LOG.value,
                name,
                RecordStatus.DONE.value,
                line,
                ordinal=min(number, 2**31 - 1),
                until=time.time(),
            )
        )

    def _report(self, record: Record) -> None:
        """Sends a record.

        A job that reports in a tight loop is sampled, by a timer that fires even if it hangs.
        """
        with self._lock:
            if self._closed:
                return
            self._unsent[record.name] = record
            self._report_count += 1
            if self._report_count <= MAX_IMMEDIATE_REPORTS:
                self._send()
            elif self._timer is None:
                self._timer = threading.Timer(REPORT_INTERVAL, self._send)
                self._timer.daemon = True
                self._timer.start()

    def _send(self) -> None:
        with self._lock:
            unsent, self._unsent, self._timer = self._unsent, {}, None
            if unsent:
                self._attempt.host.post(self._attempt.serial, list(unsent.values()))

    def close(self) -> None:
        """Sends what is left, and ignores later reports."""
        with self._lock:
            self._closed = True
            self._send()
