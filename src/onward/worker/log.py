"""The worker's log: a line for each event, with no argument or result in it."""

import os
import queue
import threading
from collections import deque
from contextlib import suppress

from onward.model.claims import Claim, LoggedTransition, Success
from onward.model.durations import format_duration
from onward.model.failure import printable
from onward.model.states import Outcome, State
from onward.text.log_format import json_line, text_line

MOST_UNWRITTEN = 1000
_STDERR = 2
_LEVELS = dict.fromkeys(("error", "failed", "in_doubt", "crashed"), "error") | dict.fromkeys(
    ("warning", "outage", "retrying", "waiting", "timed_out", "interrupted"), "warning"
)


class WorkerLog:
    """A thread does the writing, so that a reader that has stalled cannot stall the worker."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._unwritten: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._dropped = 0
        self._said: deque[str] = deque(maxlen=20)
        self._writer = threading.Thread(target=self._write_all, name="onward-journal", daemon=True)
        self._writer.start()

    def say(self, word: str, text: str) -> None:
        line = (
            json_line(_LEVELS.get(word, "info"), word, message=text)
            if self._as_json
            else text_line(word, printable(text))
        )
        self._put(line + "\n")

    def once(self, word: str, text: str) -> None:
        """For a trouble that is met again and again."""
        if text not in self._said:
            self._said.append(text)
            self.say(word, text)

    def still_running(self, claim: Claim) -> None:
        self.changed(LoggedTransition(claim.id, claim.task, claim.queue, claim.attempt, State.RUNNING))

    def succeeded(self, successes: list[Success]) -> None:
        """As `changed` would, but fast enough for tens of thousands a second."""
        if self._as_json:
            changes = (
                LoggedTransition(
                    claim.id,
                    claim.task,
                    claim.queue,
                    claim.attempt,
                    State.SUCCEEDED,
                    Outcome.SUCCEEDED,
                    ended - began,
                )
                for claim, _, began, ended in successes
            )
            self._put("".join(map(self._line, changes)))
            return
        start = text_line("succeeded", "")
        self._put(
            "".join(
                [
                    f"{start}{claim[3]}  {claim[0]}  attempt {claim[2]}, "
                    f"{'<1 ms' if ended - began < 0.001 else format_duration(ended - began)}\n"
                    for claim, _, began, ended in successes
                ]
            )
        )

    def changed(self, *changes: LoggedTransition) -> None:
        self._put("".join(map(self._line, changes)))

    def _line(self, change: LoggedTransition) -> str:
        word, again = _word(change), change.state == State.QUEUED
        if self._as_json:
            facts = {
                name: getattr(change, name)
                for name in ("task", "queue", "job_id", "attempt", "outcome", "duration")
            }
            retry_in = change.delay if again else None
            return (
                json_line(_LEVELS.get(word, "info"), word, **facts, retry_in=retry_in, message=change.summary)
                + "\n"
            )
        took = "" if change.duration is None else f", {format_duration(change.duration)}"
        parts = [f"attempt {change.attempt}{took}" * bool(change.attempt), change.summary]
        if again:
            parts.append(
                f"next attempt in {format_duration(change.delay)}" if change.delay else "runs again at once"
            )
        return (
            text_line(word, printable(f"{change.task}  {change.job_id}  {'; '.join(filter(None, parts))}"))
            + "\n"
        )

    def close(self) -> None:
        self._unwritten.put(None)
        self._writer.join(2)

    def _put(self, text: str) -> None:
        if self._unwritten.qsize() >= MOST_UNWRITTEN:
            self._dropped += text.count("\n")
            return
        if self._dropped:
            dropped, self._dropped = self._dropped, 0
            self.say("warning", f"{dropped} lines were dropped, as nothing read the log")
        self._unwritten.put(text)

    def _write_all(self) -> None:
        while (text := self._unwritten.get()) is not None:
            data = memoryview(text.encode(errors="backslashreplace"))
            with suppress(OSError):
                while data:
                    data = data[os.write(_STDERR, data) :]


def _word(change: LoggedTransition) -> str:
    if change.state == State.QUEUED:
        return "retrying" if change.outcome == Outcome.FAILED else str(change.outcome)
    is_suspended = change.state == State.WAITING and change.outcome is not None
    return "suspended" if is_suspended else str(change.state)
