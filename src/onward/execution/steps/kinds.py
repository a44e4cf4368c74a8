"""Steps and waits: the calls of a `Context` that are recorded."""

import json
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from onward.client import current, workflow_builder
from onward.execution.interrupts import AttemptStopped, StopReason
from onward.execution.replay.call_log import enclosing_call
from onward.execution.replay.calls import RecordedCall
from onward.execution.steps import spawn_check, transactional
from onward.execution.steps.recorded_calls import CallRunner
from onward.job import Job
from onward.model import names
from onward.model.claims import Record, RecordKind, RecordStatus
from onward.model.durations import Duration, seconds
from onward.model.errors import Abort, JobInDoubt, StepMisuse, UnstorableValue
from onward.model.new_jobs import Submission
from onward.model.retry import members
from onward.model.states import Cause
from onward.model.values import encode
from onward.store.workflows.waits import WaitResult
from onward.workflow import Call, follow_up

if TYPE_CHECKING:
    from onward.context import Errors, Lookup

_STEP, _DONE = RecordKind.STEP.value, RecordStatus.DONE.value
_NOT_YET = object()


class Steps(CallRunner):
    async def save(self, key: str, value: Any) -> None:
        stored = encode(
            value, f"metadata[{names.checked(key, 'a metadata key')!r}]", hints=self._attempt.app.annotations
        )

        async def run(call: RecordedCall, _: object) -> Record:
            saved = call.step._replace(value=stored)
            with self._replay.busy():
                await self._store([saved])
            return saved

        self._replay.metadata[key] = await self._call(RecordKind.METADATA.value, str(key), None, run)

    async def step(
        self,
        name: str,
        fn: Callable[[], Any],
        check: "Lookup | None",
        once: bool,
        safe: "Errors",
        undo: Call[Any] | None,
    ) -> Any:
        _require_functions(fn, *[check] * (check is not None))
        safe_errors = _error_classes(safe)

        async def run(call: RecordedCall, known: Record | None) -> Record:
            step = call.step
            armed = self._undo_record(step, undo)
            with self._running(step):
                await self._await_lease()
                if check is not None and (found := await self._look_up(step, check)) is not _NOT_YET:
                    return await self._store_result(call, found, armed)
                if known is not None and (check is None or known.status == RecordStatus.UNPROVEN):
                    await self._doubt(step, None)
                intent = [step._replace(status=RecordStatus.INTENT.value)] if once else []
                await self._prepare(armed + intent)
                try:
                    value = await self._mode.invoke(fn)
                except Exception as error:
                    self._stay_halted(step)
                    if check is None or (value := await self._look_up(step, check)) is _NOT_YET:
                        is_safe = _is_among(error, (Abort, *safe_errors))
                        await self._failed(call, error, is_safe, check is not None, armed, intent)
                except BaseException as cut:
                    if once and self._attempt.verdict is None:
                        await self._settle_cut(call, check, cut)
                    raise
                self._stay_halted(step)
                return await self._store_result(call, value)

        return await self._call(_STEP, name, "once" if once else "checked" if check else "plain", run)

    async def _settle_cut(self, call: RecordedCall, check: "Lookup | None", cut: BaseException) -> None:
        """The task cancelled a `once` step. What it began may still be under way, so only a yes counts."""
        if check is None or (found := await self._look_up(call.step, check)) is _NOT_YET:
            call.starts_last = call.concurrent
            self._replay.log.forget_unused_timeouts(call.scope)
            self._replay.log.changed(call)
            await self._doubt(call.step, cut)
        await self._store_result(call, found)

    async def _look_up(self, step: Record, check: "Lookup") -> Any:
        try:
            found = await self._mode.invoke(check)
            is_empty = not found
        except Exception as error:  # were the task to catch it, a fallback could run beside the effect
            await self._fail(error, final=False)
        self._stay_halted(step)
        if found is None or found is False:
            return _NOT_YET
        if is_empty:
            fix = "Return None if it has not happened, and True or its result if it has."
            await self._fail(
                StepMisuse(
                    f"the check of step {step.name!r} gave an empty or zero {type(found).__name__}, "
                    f"which is ambiguous. {fix}"
                )
            )
        return None if found is True else found

    async def _failed(
        self,
        call: RecordedCall,
        error: Exception,
        is_safe: bool,
        checked: bool,
        armed: list[Record],
        intent: list[Record],
    ) -> NoReturn:
        if intent and not (is_safe or checked):
            await self._doubt(call.step, error)
        if is_safe:
            self._replay.safe_errors.append(error)
        harmless = is_safe or self._attempt.policy.stops_on(error)
        call.may_have_effect = not (harmless or checked)
        await self._erase(intent + armed if harmless else intent)
        raise error

    async def _doubt(self, step: Record, cause: BaseException | None) -> NoReturn:
        doubt = JobInDoubt(self._attempt.claim.id, step.name)
        doubt.__cause__ = cause
        if cause is not None and (call := enclosing_call.get()) is not None:
            self._replay.end_with(cause, call.id)  # its function may run again once the doubt is resolved
        await self._halt_when_quiet(StopReason(Cause.DOUBT, doubt))

    async def _store_result(self, call: RecordedCall, value: Any, also: Sequence[Record] = ()) -> Record:
        step = call.step
        try:
            step = step._replace(value=self._stored_result(step, value))
        except UnstorableValue as refusal:
            # It happened, so even a retry by hand must not run it again. That parks until given a result.
            known = self._replay.records.get((step.kind, step.name))
            if known is not None and known.status == RecordStatus.UNPROVEN:
                await self._doubt(step, refusal)
            await self._store([*also, step._replace(status=RecordStatus.UNPROVEN.value)])
            await self._fail(refusal.with_traceback(None))
        self._replay.order_in(call.scope).note_result(call)
        await self._store([*also, step])
        return step

    def _stored_result(self, step: Record, value: Any) -> str:
        return encode(value, f"the result of step {step.name!r}", hints=self._attempt.app.annotations)

    async def transaction(self, name: str, fn: Callable[[Any], Any], on: Any, undo: Call[Any] | None) -> Any:
        _require_functions(fn)
        return await self._call(_STEP, name, "transaction", partial(self._transact, fn, on, undo))

    async def _transact(
        self,
        fn: Callable[[Any], Any],
        on: Any,
        undo: Call[Any] | None,
        call: RecordedCall,
        known: Record | None,
    ) -> Record:
        step = call.step
        armed = self._undo_record(step, undo)

        def result_of(invoke: Callable[..., Any], connection: Any) -> str:
            value = invoke(fn, connection)
            self._stay_halted(step)
            try:
                return self._stored_result(step, value)
            except UnstorableValue as refusal:
                self._attempt.fail(refusal.with_traceback(None))

        def transact(invoke: Callable[..., Any]) -> Record:
            done = transactional.transact(
                self._attempt, step, on, lambda connection: result_of(invoke, connection)
            )
            self._replay.remember([done])  # here, as it commits even if the task cancels its wait
            return done

        with self._running(step):
            if known is not None:  # it began as a `once` step, before the code was edited
                await self._doubt(step, None)
            await self._prepare_direct_write(call, armed)
            try:
                return await self._mode.offload(transact)
            except Exception:
                self._stay_halted(step)
                call.may_have_effect = False  # it rolled back
                await self._erase(armed)
                raise

    async def spawn(self, name: str, call: Call[Any], detach: bool) -> Job[Any]:
        if not isinstance(detach, bool):
            raise TypeError(f"detach must be True or False, not {type(detach).__name__}")
        new, duplicate = workflow_builder.submission(call, self._attempt.app), False
        await self._require_same_call(name, new)

        def enqueue(step: Record) -> Record:
            nonlocal duplicate
            done, duplicate = transactional.spawn(self._attempt, step, new)
            self._replay.remember([done])  # here, as it commits even if the task cancels its wait
            return done

        async def run(recorded: RecordedCall, known: Record | None) -> Record:
            step = recorded.step._replace(detail=spawn_check.detail_of(new))
            with self._running(step):
                if known is not None:
                    await self._doubt(step, None)
                await self._prepare_direct_write(recorded, [])
                done = await self._mode.offload(lambda _: enqueue(step))
            await self._require_same_call(name, new)  # an earlier attempt's spawn may have committed late
            return done

        job_id = await self._call(_STEP, name, "detached" if detach else "spawn", run)
        return Job(self._attempt.app, job_id, duplicate)

    async def _require_same_call(self, name: str, new: Submission) -> None:
        """Fails the job if this name has spawned another call than `new`."""
        known = self._replay.records.get((_STEP, name)) if isinstance(name, str) else None
        if known is None or known.status != _DONE or spawn_check.matches(known, new):
            return
        self._enter(f"the step {name!r}")
        with self._replay.busy():
            misuse = await self._mode.offload(lambda _: spawn_check.find_misuse(self._attempt, known, new))
        if misuse is not None:
            await self._fail(misuse)

    async def sleep(self, name: str, duration: Duration) -> None:
        await self._wait(RecordKind.SLEEP, name, seconds(duration, "a sleep's duration"))

    async def receive(self, name: str, timeout: Duration | None) -> Any:
        return await self._wait(
            RecordKind.RECEIVE, name, None if timeout is None else seconds(timeout, "timeout")
        )

    async def join(self, job: Job[Any]) -> Any:
        if not isinstance(job, Job):
            raise StepMisuse(
                f"ctx.join takes a job, not {type(job).__name__}. Get one from ctx.spawn(name, call)."
            )
        if job.id in self._replay.loose_jobs:
            raise StepMisuse(
                "this attempt enqueued that job outside a step, so the rerun after the wait would enqueue "
                "another. Use ctx.spawn(name, task.bind(...))."
            )
        return await self._wait(RecordKind.JOIN, job.id, None)

    async def _wait(self, kind: RecordKind, name: str, span: float | None) -> Any:
        if current.inside_step.get():
            raise StepMisuse(
                f"ctx.{kind} inside a step would run that step's start twice. Call it between steps."
            )
        return await self._call(kind.value, name, None, partial(self._ask, span))

    async def _ask(self, span: float | None, call: RecordedCall, known: Record | None) -> Record:
        """Asks the database whether a wait is over, and suspends the job if it is not."""
        wait, order = call.step._replace(status=RecordStatus.WAITING.value), self._replay.order_in(call.scope)
        if wait.kind == RecordKind.SLEEP and span and known is None:
            # It cannot be over yet, so there is nothing to ask, and its record can share a later commit.
            self._replay.post([wait._replace(value=repr(span))])
            await self._suspend(call)

        def ask(_: object) -> WaitResult:
            answer = transactional.reach(self._attempt, wait, span, call.concurrent)
            done = wait._replace(status=_DONE, value=answer.value)
            self._replay.remember([wait if answer.value is None else done])  # even if the task cancels it
            return answer

        order.asking.add(call)
        try:
            with self._running(wait):
                await self._prepare_direct_write(call, [])
                answer = await self._mode.offload(ask)
        finally:
            order.asking.discard(call)
        if answer.value is None and answer.error is None:
            await self._suspend(call)
        call.answered_at = answer.at
        if answer.error is not None:
            call.may_have_effect = False
            raise answer.error
        return wait._replace(status=_DONE, value=answer.value)

    async def _suspend(self, call: RecordedCall) -> NoReturn:
        order = self._replay.order_in(call.scope)
        self._replay.awaited[call.key] = None
        order.note_no_result(call)
        order.suspended.add(call)
        try:
            if order.is_behind(call):  # the job's other branches first get as far as they did before
                await self._wait_for_turn(call)
            if call.cancellation is not None:
                raise call.cancellation
            await self._halt_when_quiet(StopReason(Cause.SUSPENDED), call.branches)
        except BaseException as interruption:
            if not isinstance(interruption, AttemptStopped) and self._attempt.verdict is None:
                self._replay.awaited.pop(call.key, None)  # the task has cancelled this wait
            raise
        finally:
            order.suspended.discard(call)

    def _undo_record(self, step: Record, undo: Call[Any] | None) -> list[Record]:
        """Nothing if an earlier run stored it: that run may have had an effect, so it must stay."""
        if undo is None or (RecordKind.STEP_UNDO.value, step.name) in self._replay.records:
            return []
        call = follow_up(undo, "undo")
        if call.inputs:
            raise StepMisuse(
                "a step's undo cannot take an .output. It gets the step's result as ctx.undone_result."
            )
        stored = json.dumps(workflow_builder.stored_follow_up(call))
        return [Record(RecordKind.STEP_UNDO.value, step.name, _DONE, stored, None, step.ordinal)]


def _require_functions(*given: object) -> None:
    for fn in given:
        if not callable(fn):
            raise StepMisuse(
                f"a step takes a function, not {type(fn).__name__}. "
                "Write `lambda: charge(...)`, not `charge(...)`."
            )


def _is_among(error: Exception, classes: tuple[type[Exception], ...]) -> bool:
    """An exception group counts if all its members do."""
    return isinstance(error, classes) or all(isinstance(member, classes) for member in members(error))


def _error_classes(safe: "Errors") -> tuple[type[Exception], ...]:
    classes = tuple(safe) if isinstance(safe, Iterable) else (safe,)
    if not all(isinstance(cls, type) and issubclass(cls, BaseException) for cls in classes):
        raise StepMisuse("safe= takes an exception class, or several")
    return classes
