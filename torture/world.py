"""The outside world as one attempt meets it. Every call to it is noted in the ledger."""

import asyncio
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from onward import Context
from torture import call_markers
from torture.ledger import Ledger

TICK = 0.1
QUICK = 0.004

FOLDER = Path(os.environ["TORTURE_FOLDER"])
ledger = Ledger(FOLDER / "ledger")


class AttemptRecorder:
    """Makes an attempt's calls to the outside world, and notes each in the ledger."""

    def __init__(self, ctx: Context, case: str) -> None:
        self._ctx, self._case = ctx, case

    def __enter__(self) -> Self:
        self.note("start")
        return self

    def __exit__(self, *_: object) -> None:
        self.note("left")

    def note(self, kind: str, name: str = "", value: Any = None) -> None:
        ledger.note(self._case, kind, name, value, self._ctx.job_id, self._ctx.attempt)

    def saw(self, name: str, value: Any) -> None:
        """Notes what a step returned, which Onward must have recorded by now."""
        self.note("saw", name, value)

    def look_up(self, name: str) -> str | None:
        return ledger.look_up(self._case, name)

    def call(self, name: str, seconds: float = QUICK, key: str | None = None) -> str:
        """Has an effect, and returns its receipt. Calls with one `key` make one effect between them."""
        for pause in self._in_flight(name, seconds):
            time.sleep(pause)
        receipt = self._take_effect(name, key)
        time.sleep(QUICK)
        return receipt

    def call_at_once(self, name: str, key: str | None = None) -> str:
        """Like `call`, but takes no time."""
        self.note("begin", name)
        return self._take_effect(name, key)

    async def acall(self, name: str, seconds: float = QUICK, key: str | None = None) -> str:
        for pause in self._in_flight(name, seconds):
            await asyncio.sleep(pause)
        receipt = self._take_effect(name, key)
        await asyncio.sleep(QUICK)
        return receipt

    def post(self, connection: Any, name: str) -> str:
        """A row in Onward's own database, with no constraint to stop a second one."""
        self.note("begin", name)
        receipt, mark = os.urandom(6).hex(), "?" if type(connection).__module__ == "sqlite3" else "%s"
        connection.execute(
            f"INSERT INTO postings VALUES ({mark}, {mark}, {mark})", (self._case, name, receipt)
        )
        call_markers.mark()
        time.sleep(QUICK / 4)
        return receipt

    def _in_flight(self, name: str, seconds: float) -> Iterator[float]:
        self.note("begin", name)
        call_markers.mark()
        while seconds > TICK:
            yield TICK
            seconds -= TICK
            self.note("busy", name)
        yield seconds

    def _take_effect(self, name: str, key: str | None) -> str:
        receipt = key or os.urandom(6).hex()
        self.note("effect", name, receipt)
        call_markers.mark()
        return receipt
