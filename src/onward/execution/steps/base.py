"""What all the recorded calls of a `Context` share: coming to a name, storing, and ending the attempt."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, NoReturn

from onward.client import current, tracing
from onward.execution.interrupts import AttemptStopped, StopReason
from onward.execution.replay.calls import RecordedCall
from onward.execution.replay.state import enclosing
from onward.execution.steps import transactional
from onward.execution.sync_async import Mode, traceback_here
from onward.model import names
from onward.model.claims import Record, RecordKind, RecordStatus
from onward.model.states import Cause

if TYPE_CHECKING:
    from onward.execution.attempt import Attempt
    from onward.execution.replay.branches import Branches


class Recorder:
    def __init__(self, attempt: "Attempt", mode: Mode) -> None:
        self._attempt, self._replay, self._mode = attempt, attempt.replay, mode

    def _enter(self, what: str, even_if_stopping: bool = False) -> None:
        attempt = self._attempt
        attempt.app.database.refuse_inside_transaction(what)
        steps = enclosing.get()
        if self._replay.closed and self._replay.running.isdisjoint(steps):
            raise AttemptStopped
        # A step that is left to finish may need steps of its own, and a stopped task may save its place.
        finishing = bool(steps) and self._replay.halted.isdisjoint(steps)
        if not (even_if_stopping if attempt.stop_asked else finishing):
            attempt.check_halt()

    def _reach(self, kind: str, name: str, style: str | None) -> tuple[Record, Record | None]:
        is_save = kind == RecordKind.METADATA
        self._enter("ctx.save" if is_save else f"the {kind} {name!r}", even_if_stopping=is_save)
        name = names.checked(name, f"a {kind}'s name")
        known = self._replay.reach((kind, name))
        ordinal = 0 if is_save else known.ordinal if known else self._replay.next_ordinal()
        return Record(kind, name, RecordStatus.DONE.value, None, style, ordinal), known

    @contextmanager
    def _running(self, step: Record) -> Iterator[None]:
        name = step.kind, step.name
        self._replay.running.add(name)
        self._replay.failure_counts.entering(self._replay.running)
        outside, around = current.inside_step.set(True), enclosing.set((*enclosing.get(), name))
        try:
            with telemetry.stepping(step) if (telemetry := tracing.telemetry()) else nullcontext():
                yield
        finally:
            enclosing.reset(around)
            current.inside_step.reset(outside)
            self._replay.running.discard(name)

    def _stay_halted(self, step: Record) -> None:
        """What a function returns or raises after it has swallowed a halt is not the step's outcome."""
        if (step.kind, step.name) in self._replay.halted:
            self._attempt.check_halt()

    async def _prepare(self, records: list[Record]) -> None:
        """Stores what must be on disk before an effect, and makes sure that the effect may still start."""
        try:
            await self._store(records)
            await self._await_lease()
        except BaseException:
            if erased := _erasures(records):
                self._replay.post(erased)
            raise

    async def _prepare_direct_write(self, call: RecordedCall, records: list[Record]) -> None:
        """As `_prepare`, for a step whose result commits over the runner's own connection.

        That commit cannot carry the call log, so all of the log is stored first.
        """
        self._replay.order_in(call.scope).note_result(call)
        if call.concurrent:
            self._replay.log.require_write()
        await self._prepare(records)

    async def _await_lease(self) -> None:
        while not self._attempt.link.leased() and not self._attempt.stop_asked:
            await self._mode.pause()
        if self._attempt.stop_asked:
            self._attempt.check_halt()

    async def _erase(self, records: list[Record]) -> None:
        await self._store(_erasures(records))

    async def _store(self, records: list[Record]) -> None:
        """Stores the records behind any changes to the call log, and waits until they are on disk."""
        log = self._replay.log
        if not records and not log.needs_write:
            return
        with log.lock:  # so that threads send their writes in the order in which they took them
            unsent, number = log.take_unsent()
            self._replay.remember(unsent + records)  # first, as cancelling the wait does not cancel the write
            stored = self._mode.store(unsent + records)
        if not await stored():
            transactional.lose(self._attempt)
        log.confirm(number)

    async def _fail(self, error: BaseException, final: bool = True) -> NoReturn:
        if error.__traceback__ is None:
            error = error.with_traceback(traceback_here())
        await self._halt_when_quiet(StopReason(Cause.RAISED, error, final))

    async def _halt_when_quiet(self, verdict: StopReason, branches: "Branches | None" = None) -> NoReturn:
        """Raising at once would make a `TaskGroup` cancel the steps that run beside this one.

        A suspension passes the `branches` of the code that waits, whose timeouts are to go on.
        """
        if verdict.error is not None:
            self._attempt.decide(verdict)
        while not self._attempt.stop_asked and not self._mode.starves_others:
            calls, was_quiet = self._replay.calls, self._is_quiet()
            await self._mode.let_others_run()
            if not self._is_quiet():
                await self._mode.pause()
            elif was_quiet and calls == self._replay.calls and not await self._keep_timeouts(branches):
                break
        if self._replay.closed and verdict.error is None:
            raise AttemptStopped  # the task has ended meanwhile, and its result or error stands
        self._attempt.decide(verdict)
        self._attempt.cancel_other_branches()
        self._attempt.halt(verdict)

    async def _keep_timeouts(self, branches: "Branches | None") -> bool:
        if (
            branches is None
            or not branches.timers
            or self._attempt.verdict is not None
            or self._replay.closed
        ):
            return False
        from onward.execution.steps import durable_timeouts

        return await durable_timeouts.fire_or_store(self._attempt, self._mode, branches)

    def _is_quiet(self) -> bool:
        replay = self._replay
        return replay.running <= replay.halted and not (replay.busy_calls or replay.order_in("").has_queue)


def _erasures(records: list[Record]) -> list[Record]:
    return [Record(record.kind, record.name, RecordStatus.ERASED.value) for record in records]
