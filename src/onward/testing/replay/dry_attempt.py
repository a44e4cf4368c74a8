"""An attempt that only replays: it runs no step, stores nothing, and ends where the job's records do."""

from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

from onward.execution.replay.calls import RecordedCall
from onward.execution.steps import spawn_check
from onward.execution.steps.kinds import Steps
from onward.execution.steps.recorded_calls import Work
from onward.model.claims import AttemptResult, Claim, ReplayData
from onward.model.new_jobs import Submission
from onward.model.records import Record, RecordKind, RecordStatus
from onward.model.states import Cause
from onward.model.task_spec import dump_options, load_options
from onward.model.write_buffer import Write
from onward.store.queries.histories import History
from onward.testing.inline_attempt import InlineAttempt

if TYPE_CHECKING:
    from onward.app import App

TIMEOUT = 60.0  # seconds for the replay of one job


class _NoStore:
    """Takes an attempt's writes, and drops them."""

    def __init__(self, app: "App") -> None:
        self.app = app

    def write(self, claim: Claim, writes: list[Write]) -> bool:
        return True


class _DrySteps(Steps):
    """Gives recorded outcomes. A call that has none waits for ever."""

    async def _call(self, kind: str, name: str, style: str | None, run: Work) -> Any:
        attempt = cast(DryAttempt, self._attempt)
        try:
            value = await super()._call(kind, name, style, run)
        except Exception:
            attempt.end_if_all_reached()
            raise
        attempt.end_if_all_reached()
        return value

    async def _run(self, call: RecordedCall, known: Record | None, run: Work) -> Record:
        attempt, replay = cast(DryAttempt, self._attempt), self._replay
        if call.kind == RecordKind.METADATA:
            return await super()._run(call, known, run)  # the host drops the write
        if known is not None and known.status == RecordStatus.DONE:
            return known
        attempt.end_if_all_reached()
        if call.key not in replay.history.calls and call.key not in replay.log.earlier_keys:
            attempt.unrecorded.append(call.step)
        replay.order_in(call.scope).replaying.discard(call)
        return await self._suspend(call)

    async def _keep_timeouts(self, branches: object) -> bool:
        return False

    async def _require_same_call(self, name: str, new: Submission) -> None:
        known = self._replay.records.get((RecordKind.STEP.value, name)) if isinstance(name, str) else None
        if known is not None and spawn_check.is_comparable(known, new):  # the child itself is not here
            await super()._require_same_call(name, new)

    async def emit(self, value: Any) -> None:
        """Does nothing."""


class DryAttempt(InlineAttempt):
    """Replays one history. Afterwards `missed` and `unrecorded` say where the code departs from it."""

    steps_class = _DrySteps

    def __init__(self, app: "App", history: History) -> None:
        data = ReplayData(history.records, history.inputs, history.previous_result)
        options = dump_options({**load_options(history.options), "timeout": TIMEOUT})
        claim = Claim(
            history.id, 0, history.attempt + 1, history.task, "", 0, 0.0, history.args or "[]", options,
            failures=0, last_outcome=None, run_isolated=0, has_dependents=0, replay_data=tuple(data),
        )  # fmt: skip
        super().__init__(_NoStore(app), claim)
        self.unrecorded: list[Record] = []  # the calls that the code came to, and that have no record
        self._history = self.replay.history  # kept here, as a dead attempt drops its `replay`
        self._ahead = deque(self._history.calls.values())

    @property
    def missed(self) -> list[Record]:
        """The records that the code has not reached."""
        return [record for record in self._ahead if self._history.is_missed(record)]

    def end_if_all_reached(self) -> None:
        """Ends the attempt if no record lies ahead, before any more of the task's code runs."""
        with suppress(IndexError):
            while not self._history.is_missed(self._ahead[0]):
                self._ahead.popleft()
            return
        self.die(AttemptResult(self.claim.id, self.claim.token, Cause.SUSPENDED))
