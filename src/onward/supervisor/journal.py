"""The worker's log: a line for each event, with no argument or result in it."""

import os
import queue
import threading
import time
from contextlib import suppress

from onward.model.durations import spoken
from onward.model.failure import printable
from onward.model.states import Outcome, State
from onward.model.work import Change, Claim, Success

MOST_UNWRITTEN = 1000
_STDERR = 2


class Journal:
    """A thread does the writing, so that a reader that has stalled cannot stall the worker."""

    def __init__(self) -> None:
        self._unwritten: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._dropped = 0
        self._writer = threading.Thread(target=self._write_all, name="onward-journal", daemon=True)
        self._writer.start()

    def say(self, word: str, text: str) -> None:
        self._put(f"{time.strftime('%H:%M:%S')} {word:<11} {printable(text)}\n")

    def still_running(self, claim: Claim) -> None:
        self.say("running", f"{claim.task}  {claim.id}  attempt {claim.attempt}")

    def succeeded(self, successes: list[Success]) -> None:
        start = f"{time.strftime('%H:%M:%S')} succeeded   "
        self._put(
            "".join(
                [
                    f"{start}{claim[3]}  {claim[0]}  attempt {claim[2]}, "
                    f"{'<1 ms' if ended - began < 0.001 else spoken(ended - began)}\n"
                    for claim, _, began, ended in successes
                ]
            )
        )

    def changed(self, change: Change) -> None:
        facts = (
            [f"attempt {change.attempt}, {spoken(change.duration)}"] if change.duration is not None else []
        )
        facts += [change.summary] * bool(change.summary)
        word = change.state
        if change.state == State.QUEUED:
            word = "retrying" if change.outcome == Outcome.FAILED else str(change.outcome)
            facts.append(f"next attempt in {spoken(change.delay)}" if change.delay else "runs again at once")
        elif change.state == State.WAITING:
            word = "suspended"
        self.say(word, f"{change.task}  {change.job_id}  {'; '.join(facts)}")

    def close(self) -> None:
        self._unwritten.put(None)
        self._writer.join(2)

    def _put(self, text: str) -> None:
        if self._unwritten.qsize() >= MOST_UNWRITTEN:
            self._dropped += text.count("\n")
            return
        if self._dropped:
            text, self._dropped = f"({self._dropped} lines were dropped, as nothing read the log)\n{text}", 0
        self._unwritten.put(text)

    def _write_all(self) -> None:
        while (text := self._unwritten.get()) is not None:
            data = memoryview(text.encode(errors="backslashreplace"))
            with suppress(OSError):
                while data:
                    data = data[os.write(_STDERR, data) :]
