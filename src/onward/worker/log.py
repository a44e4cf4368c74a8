"""The worker's log: a line for each event, with no argument or result in it."""

import os
import queue
import threading
from collections import deque
from contextlib import suppress

from onward.model.breakers import SPARED
from onward.model.claims import Claim, LoggedTransition, Success
from onward.model.durations import format_duration
from onward.model.failure import printable
from onward.model.states import Outcome, State
from onward.text.log_format import json_line, text_line, text_lines

MAX_UNWRITTEN = 1000
MAX_UNWRITTEN_CHARS = 4 * 1024 * 1024
_STDERR = 2
_LEVELS = dict.fromkeys(("error", "failed", "in_doubt", "crashed"), "error") | dict.fromkeys(
    ("warning", "outage", "retrying", "waiting", "timed_out", "interrupted"), "warning"
)


class WorkerLog:
    """Writes the log to stderr, as text or JSON.

    A thread does the writing, so that a stalled reader cannot stall the worker. Lines are dropped instead.
    """

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._unwritten: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._dropped = 0
        self._chars_queued = self._chars_written = 0  # each is changed by one side alone
        self._recent: deque[str] = deque(maxlen=20)
        self._writer = threading.Thread(target=self._write_all, name="onward-log", daemon=True)
        self._writer.start()

    def write(self, label: str, text: str) -> None:
        """Logs a message. Its label, such as "warning", starts the line and sets the level."""
        line = (
            json_line(_LEVELS.get(label, "info"), label, message=text)
            if self._as_json
            else text_line(label, printable(text))
        )
        self._put(line + "\n")

    def write_once(self, label: str, text: str) -> None:
        """Logs a message unless it was logged recently, for a problem that keeps recurring."""
        if text not in self._recent:
            self._recent.append(text)
            self.write(label, text)

    def traceback(self, task: str, job_id: str, level: str, text: str) -> None:
        """Logs the traceback of a failed attempt, if it has one."""
        if not (text := text.rstrip()):
            return
        if self._as_json:
            self._put(json_line(level, "traceback", task=task, job_id=job_id, message=text) + "\n")
        else:
            self._put(text_lines("traceback", f"{task}  {job_id}\n{text}") + "\n")

    def still_running(self, claim: Claim) -> None:
        """Logs that a job is running."""
        self.transitions(
            LoggedTransition(claim.id, claim.task, claim.shown_queue, claim.attempt, State.RUNNING)
        )

    def succeeded(self, successes: list[Success]) -> None:
        """Logs jobs that succeeded, as `transitions` would, but fast enough for many thousands a second."""
        if self._as_json:
            transitions = (
                LoggedTransition(
                    claim.id,
                    claim.task,
                    claim.shown_queue,
                    claim.attempt,
                    State.SUCCEEDED,
                    Outcome.SUCCEEDED,
                    ended - started,
                )
                for claim, _, started, ended in successes
            )
            self._put("".join(map(self._line, transitions)))
            return
        prefix = text_line("succeeded", "")
        self._put(
            "".join(
                [
                    f"{prefix}{claim.task}  {claim.id}  attempt {claim.attempt}, "
                    f"{'<1 ms' if ended - started < 0.001 else format_duration(ended - started)}\n"
                    for claim, _, started, ended in successes
                ]
            )
        )

    def transitions(self, *transitions: LoggedTransition) -> None:
        """Logs changes in the states of jobs."""
        self._put("".join(map(self._line, transitions)))

    def _line(self, transition: LoggedTransition) -> str:
        label, is_requeued = _label(transition), transition.state == State.QUEUED
        if self._as_json:
            fields = {
                name: getattr(transition, name)
                for name in ("task", "queue", "job_id", "attempt", "outcome", "duration")
            }
            retry_in = transition.delay if is_requeued and not transition.is_spared else None
            return (
                json_line(
                    _LEVELS.get(label, "info"), label, **fields, retry_in=retry_in, message=transition.summary
                )
                + "\n"
            )
        duration = "" if transition.duration is None else f", {format_duration(transition.duration)}"
        parts = [f"attempt {transition.attempt}{duration}" if transition.attempt else "", transition.summary]
        if is_requeued and transition.is_spared:
            parts.append(SPARED)
        elif is_requeued:
            parts.append(
                f"next attempt in {format_duration(transition.delay)}"
                if transition.delay
                else "runs again at once"
            )
        return (
            text_line(
                label, printable(f"{transition.task}  {transition.job_id}  {'; '.join(filter(None, parts))}")
            )
            + "\n"
        )

    def close(self) -> None:
        """Writes what is left, waiting at most two seconds for the reader."""
        self._unwritten.put(None)
        self._writer.join(2)

    def _put(self, text: str) -> None:
        unwritten_chars = self._chars_queued - self._chars_written
        if self._unwritten.qsize() >= MAX_UNWRITTEN or unwritten_chars >= MAX_UNWRITTEN_CHARS:
            self._dropped += text.count("\n")
            return
        if self._dropped:
            dropped, self._dropped = self._dropped, 0
            self.write("warning", f"{dropped} lines were dropped, as nothing read the log")
        self._chars_queued += len(text)
        self._unwritten.put(text)

    def _write_all(self) -> None:
        while (text := self._unwritten.get()) is not None:
            data = memoryview(text.encode(errors="backslashreplace"))
            with suppress(OSError):
                while data:
                    data = data[os.write(_STDERR, data) :]
            self._chars_written += len(text)


def _label(transition: LoggedTransition) -> str:
    if transition.state == State.QUEUED:
        return "retrying" if transition.outcome == Outcome.FAILED else str(transition.outcome)
    is_suspended = transition.state == State.WAITING and transition.outcome is not None
    return "suspended" if is_suspended else str(transition.state)
