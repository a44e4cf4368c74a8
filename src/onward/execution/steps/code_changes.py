"""What keeps a job safe while its code changes: `patched`, `restart`, and the guard for `once` steps."""

import json
import math
import time
from typing import Any, NoReturn

from onward.execution.interrupts import StopReason
from onward.execution.replay.call_order import MISSING_CALL_TIMEOUT
from onward.execution.replay.calls import RecordedCall
from onward.execution.replay.state import enclosing_steps
from onward.execution.steps.waits import Waits
from onward.model import names
from onward.model.errors import StepMisuse
from onward.model.records import Record, RecordKind, RecordStatus
from onward.model.states import Cause

# For how long a `once` step waits for a branch that is busy outside any step to reach its recorded steps.
MAX_CATCH_UP_TIME = 30.0


class CodeChanges(Waits):
    """Implements the methods of `Context` that have the same names."""

    async def patched(self, name: str) -> bool:
        """False if the job had gone past this point before the call existed. The first answer is recorded."""
        key = RecordKind.PATCH.value, names.checked(name, "a patch's name")
        self._enter("ctx.patched")
        with self._replay.log.lock:
            if key not in self._replay.records:
                is_new_code = not self._replay.history.has_gone_further(enclosing_steps.get())
                self._replay.post([Record(*key, value=json.dumps(is_new_code))])
        return self._replay.records[key].value == "true"

    async def restart(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> NoReturn:
        """Ends the attempt once its running steps have finished, and has the task start afresh."""
        if enclosing_steps.get():
            raise StepMisuse(
                "ctx.restart inside a step would leave that step half done. Call it between steps."
            )
        self._enter("ctx.restart")
        call = self._attempt.task._bind(args, kwargs)
        if call.inputs:
            raise StepMisuse("ctx.restart takes values, not an .output. Get the result with ctx.join first.")
        for key, record in list(self._replay.records.items()):
            if (
                record.status in (RecordStatus.INTENT, RecordStatus.UNPROVEN)
                and key not in self._replay.running
            ):
                await self._stop_in_doubt(record, None)  # a restart would forget that
        self._attempt.next_arguments = self._attempt.next_arguments or call.stored_args
        await self._stop_when_idle(StopReason(Cause.RESTARTED))

    async def _refuse_if_renamed(self, call: RecordedCall) -> None:
        """Puts the job in doubt if this `once` step may be a recorded one under a new name.

        Each recorded step that has gone from the code does so once.
        """
        asked_key = RecordKind.UNMATCHED.value, call.name
        if asked_key in self._replay.records or (missed := await self._missed_once_step(call)) is None:
            return
        self._replay.history.note_asked_about(missed)
        reason = (
            f"it has not run, but this code no longer reaches the once step {missed.name!r} before it, "
            f"so it may be that step renamed. If so, deploy it with aliases=[{missed.name!r}]. If it is new, "
            "put it under ctx.patched."
        )
        unproven = call.step._replace(status=RecordStatus.UNPROVEN.value, detail=reason)
        await self._store([Record(*asked_key, value=json.dumps(missed.name)), unproven])
        await self._stop_in_doubt(call.step, None)

    async def _missed_once_step(self, call: RecordedCall) -> Record | None:
        """A recorded `once` step that the rerun does not reach, once its other branches have caught up."""
        replay, enclosing = self._replay, enclosing_steps.get()[:-1]  # the steps inside this one come later
        began = moved_at = time.monotonic()
        call_count = replay.call_count
        while (missed := replay.history.missed_once_step(enclosing)) is not None:
            now = time.monotonic()
            if call_count != replay.call_count:
                moved_at, call_count = now, replay.call_count
            if not self._others_may_catch_up(call, now - moved_at) or now - began > MAX_CATCH_UP_TIME:
                return missed
            await self._mode.pause()
            if self._is_over():
                self._attempt.raise_if_stopped()
        return None

    def _others_may_catch_up(self, call: RecordedCall, still_for: float) -> bool:
        """Whether another thread or asyncio task of the job may yet come to a step."""
        while call.outer is not None and not (call.branches and call.branches.tasks):
            call = call.outer
        if not call.can_wait or (call.branches is not None and not call.branches.tasks):
            return False
        if still_for < MISSING_CALL_TIMEOUT:
            return True
        in_calls = {other.task for other in list(self._replay.under_way.values())}
        return call.branches is not None and call.branches.may_move(in_calls, -math.inf)
