"""What all steps and waits share: looking up their record, storing records, and ending the attempt."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import islice
from typing import TYPE_CHECKING, NoReturn

from onward.client import current, tracing
from onward.execution.attempt_state import AttemptState
from onward.execution.frames import traceback_here
from onward.execution.interrupts import AttemptStopped, StopReason
from onward.execution.mode import Mode
from onward.execution.replay.call_log import enclosing_call
from onward.execution.replay.calls import RecordedCall, RecordKey
from onward.execution.replay.state import Replay, enclosing_steps
from onward.model import names
from onward.model.errors import JobInDoubt
from onward.model.records import Record, RecordKind, RecordStatus
from onward.model.states import Cause

if TYPE_CHECKING:
    from onward.execution.replay.branches import Branches

Aliases = str | Iterable[str]  # a call's earlier names, oldest first
MAX_ALIASES = 100


class _RunningStep:
    """Marks a step as running during a `with` block. Every step uses it, and a generator would be slower."""

    def __init__(self, replay: Replay, key: RecordKey) -> None:
        self._replay, self._key = replay, key

    def __enter__(self) -> None:
        self._replay.running.add(self._key)
        self._replay.failure_counts.entering(self._replay.running)
        self._inside_token = current.inside_step.set(True)
        self._enclosing_token = enclosing_steps.set((*enclosing_steps.get(), self._key))

    def __exit__(self, *_: object) -> None:
        enclosing_steps.reset(self._enclosing_token)
        current.inside_step.reset(self._inside_token)
        self._replay.running.discard(self._key)


@contextmanager
def _traced(running: _RunningStep, telemetry: tracing.TelemetryHooks, step: Record) -> Iterator[None]:
    with running, telemetry.stepping(step):
        yield


class StepBase:
    """The base of `Steps`. An instance is made for each call of a `Context` method."""

    def __init__(self, attempt: AttemptState, mode: Mode) -> None:
        self._attempt, self._replay, self._mode = attempt, attempt.replay, mode

    def _enter(self, what: str, even_if_stopping: bool = False) -> None:
        """Raises unless the call that `what` describes may start now."""
        attempt = self._attempt
        attempt.app.database.refuse_inside_transaction(what)
        steps = enclosing_steps.get()
        if self._replay.closed and self._replay.running.isdisjoint(steps):
            raise AttemptStopped
        # A step that is left to finish may need steps of its own, and a stopped task may save metadata.
        finishing = bool(steps) and self._replay.stopped_steps.isdisjoint(steps)
        may_go_on = even_if_stopping if attempt.stop_asked else finishing
        if not may_go_on:
            attempt.raise_if_stopped()

    def _reach(self, kind: str, name: str, style: str | None) -> tuple[Record, Record | None]:
        """Checks a call's name. Returns a blank record for it, and the record that it already has, if any."""
        is_save = kind == RecordKind.METADATA
        self._enter("ctx.save" if is_save else f"the {kind} {name!r}", even_if_stopping=is_save)
        name = names.checked(name, f"a {kind}'s name")
        known = self._replay.reach((kind, name))
        history = self._replay.history
        if is_save:
            ordinal = max(history.last_ordinal, history.checkpoint_ordinal or 0)
            return Record(kind, name, style=style, ordinal=ordinal), known
        # A call that failed keeps its place, so that the records behind it still count as lying ahead.
        earlier = known or history.calls.get((kind, name))
        ordinal = earlier.ordinal if earlier and earlier.ordinal else self._replay.next_ordinal()
        steps = enclosing_steps.get()
        history.note_reached(ordinal, steps, is_new=earlier is None)
        within_step = "\n".join(outer for _, outer in steps) if steps else ""
        return Record(kind, name, style=style, ordinal=ordinal, within_step=within_step), known

    def _recorded_name(self, kind: str, name: str, aliases: Aliases) -> str:
        """The name under which this job knows a step or wait that may have had other names before."""
        if not (earlier_names := checked_aliases(aliases)):
            return name
        name = names.checked(name, f"a {kind}'s name")
        if kind == RecordKind.STEP:
            self._attempt.step_keys.add_aliases(name, earlier_names)
        return self._replay.history.recorded_name(kind, name, earlier_names)

    def _running(self, step: Record) -> AbstractContextManager[None]:
        """Marks the step as running during the block, and traces it."""
        running = _RunningStep(self._replay, (step.kind, step.name))
        return running if (telemetry := tracing.telemetry()) is None else _traced(running, telemetry, step)

    def _raise_if_step_stopped(self, step: Record) -> None:
        """Stops again if the step's function has swallowed a stop.

        What it then returns or raises does not count.
        """
        if (step.kind, step.name) in self._replay.stopped_steps:
            self._attempt.raise_if_stopped()

    def _raise_if_cut_short(self, step: Record) -> None:
        """Stops if the step's function may have returned early because of a stop. That is not its result."""
        self._raise_if_step_stopped(step)
        if (step.kind, step.name) in self._replay.steps_told_to_stop:
            self._attempt.raise_if_stopped()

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
        self._replay.settle_stream()
        if call.concurrent:
            self._replay.log.require_write()
        await self._prepare(records)

    async def _await_lease(self) -> None:
        """Waits until it is certain that no other worker has taken the job, or the attempt is stopped."""
        while not self._attempt.host.leased() and not self._attempt.stop_asked:
            await self._mode.pause()
        if self._attempt.stop_asked:
            self._attempt.raise_if_stopped()

    async def _erase(self, records: list[Record]) -> None:
        await self._store(_erasures(records))

    async def _store(self, records: list[Record]) -> None:
        """Stores the records behind any changes to the call log, and waits until they are on disk."""
        log = self._replay.log
        if not records and not log.needs_write:
            return
        with log.lock:  # so that threads send their writes in the order in which they took them
            everything, number = self._replay.take_writes(records)
            stored = self._mode.store(everything)
        if not await stored():
            self._attempt.stop_for_lost_claim()
        log.confirm(number)

    async def _store_pending_spawns(self) -> None:
        """Stores the spawns that were waiting to share a transaction."""
        if not (pending := self._replay.pending_spawns):
            return
        try:
            with self._replay.busy():
                await self._mode.offload(lambda _: pending.store())
        except Exception as error:  # those spawns have returned, so the task cannot handle it
            await self._fail(error, final=False)

    async def _stop_in_doubt(self, step: Record, cause: BaseException | None) -> NoReturn:
        """Ends the attempt with the job in doubt, until a person says whether the step happened."""
        known = self._replay.records.get((step.kind, step.name))
        reason = known.detail if known is not None and known.style == "once" else None
        doubt = JobInDoubt(self._attempt.claim.id, step.name, reason)
        doubt.__cause__ = cause
        if cause is not None and (call := enclosing_call.get()) is not None:
            self._replay.end_with(cause, call.id)  # its function may run again once the doubt is resolved
        await self._stop_when_idle(StopReason(Cause.DOUBT, doubt))

    async def _fail(self, error: BaseException, final: bool = True) -> NoReturn:
        """Ends the attempt with an error that the task cannot catch, once its other steps have finished."""
        if error.__traceback__ is None:
            error = error.with_traceback(traceback_here())
        await self._stop_when_idle(StopReason(Cause.RAISED, error, final))

    async def _stop_when_idle(self, stop_reason: StopReason) -> NoReturn:
        """Ends the attempt once none of its other steps is running or about to start.

        Raising at once would make a `TaskGroup` cancel the steps that run beside this one.
        """
        self._attempt.set_stop_reason(stop_reason)
        await self._wait_until_idle()
        self._stop(stop_reason)

    async def _wait_until_idle(
        self, branches: "Branches | None" = None, gives_up: Callable[[], Awaitable[bool]] | None = None
    ) -> bool:
        """Waits until no other step is running or about to start. False if `gives_up` said so before that.

        A suspension passes the `branches` of the code that waits, whose timeouts are to go on.
        """
        while not self._attempt.stop_asked and not self._mode.blocks_event_loop:
            if gives_up is not None and await gives_up():
                return False
            call_count, was_idle = self._replay.call_count, self._is_idle()
            await self._mode.let_others_run()
            if not self._is_idle():
                await self._mode.pause()
            elif (
                was_idle and call_count == self._replay.call_count and not await self._keep_timeouts(branches)
            ):
                break
        return True

    def _stop(self, stop_reason: StopReason) -> NoReturn:
        """Ends the attempt, with all its branches."""
        if self._replay.closed and stop_reason.cause is Cause.SUSPENDED:
            raise AttemptStopped  # the task has ended meanwhile, and its result or error stands
        if self._attempt.stop_reason is None and self._mode.is_async:
            from onward.execution.steps import join_sets

            self._replay.join_sets = join_sets.find(self._replay.order_in("").suspended)
        self._attempt.set_stop_reason(stop_reason)
        self._attempt.cancel_other_branches()
        self._attempt.stop(stop_reason)

    async def _keep_timeouts(self, branches: "Branches | None") -> bool:
        """Stores or fires the asyncio timeouts around a suspension. True if the caller has to look again."""
        if (
            branches is None
            or not any(timer.is_timeout for timer in branches.timers)
            or self._attempt.stop_reason is not None
            or self._replay.closed
        ):
            return False
        from onward.execution.steps import durable_timeouts

        return await durable_timeouts.fire_or_store(self._attempt, self._mode, branches)

    def _is_idle(self) -> bool:
        """Whether no step is running, but for those being stopped, and no call waits for its outcome."""
        replay, order = self._replay, self._replay.order_in("")
        return replay.running <= replay.stopped_steps and not (
            replay.busy_calls or order.has_queue or order.watch.with_news
        )


def checked_aliases(aliases: Aliases) -> list[str]:
    """Returns `aliases=` as a list of names, or raises."""
    if aliases == ():
        return []
    if not isinstance(aliases, Iterable) or isinstance(aliases, set | frozenset):
        raise TypeError(f"aliases= takes a list of earlier names, oldest first, not {type(aliases).__name__}")
    listed = [aliases] if isinstance(aliases, str) else list(islice(aliases, MAX_ALIASES + 1))
    if len(listed) > MAX_ALIASES:
        raise ValueError(f"aliases= takes at most {MAX_ALIASES} names")
    return [names.checked(alias, "an alias") for alias in listed]


def _erasures(records: list[Record]) -> list[Record]:
    return [Record(record.kind, record.name, RecordStatus.ERASED.value) for record in records]
