"""Steps and waits: the calls of a `Context` that are recorded."""

import json
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NoReturn

from onward import current, graphs
from onward.job import Job
from onward.model import names
from onward.model.durations import Duration, seconds
from onward.model.errors import Abort, JobInDoubt, StepMisuse, UnstorableValue
from onward.model.states import Cause
from onward.model.values import encode
from onward.model.work import Kind, Record, Status
from onward.runner import direct
from onward.runner.halts import Halt, Verdict
from onward.runner.recorder import Recorder
from onward.workflow import Call, follow_up

if TYPE_CHECKING:
    from onward.context import Errors, Lookup

_STEP, _DONE = Kind.STEP.value, Status.DONE.value
_NOT_YET = object()


class Steps(Recorder):
    async def save(self, key: str, value: Any) -> None:
        self._enter("ctx.save", even_if_stopping=True)
        stored = encode(
            value, f"metadata[{names.checked(key, 'a metadata key')!r}]", hints=self._attempt.app.annotations
        )
        await self._store(
            [*self._replay.caught_errors(), Record(Kind.METADATA.value, str(key), _DONE, stored)]
        )
        self._replay.metadata[key] = self._attempt.decoded(stored)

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
        step, known = self._reach(_STEP, name, "once" if once else "checked" if check else "plain")
        if known is not None and known.status == _DONE:
            return self._completed(known)
        armed = self._undo_record(step, undo)
        with self._running(step):
            await self._await_lease()
            if check is not None and (found := await self._look_up(step, check)) is not _NOT_YET:
                return await self._record(step, found, [*self._replay.caught_errors(), *armed])
            if known is not None and (check is None or known.status == Status.UNPROVEN):
                await self._doubt(step, None)
            intent = [step._replace(status=Status.INTENT.value)] if once else []
            await self._prepare(armed + intent)
            try:
                value = await self._mode.invoke(fn)
            except Exception as error:
                self._stay_halted(step)
                if check is None or (value := await self._look_up(step, check)) is _NOT_YET:
                    is_safe = isinstance(error, (Abort, *safe_errors))
                    await self._failed(step, error, is_safe, check is not None, armed, intent)
            except BaseException as cut:
                if once and self._attempt.verdict is None:
                    await self._settle_cut(step, check, cut)
                raise
            self._stay_halted(step)
            return await self._record(step, value)

    async def _settle_cut(self, step: Record, check: "Lookup | None", cut: BaseException) -> None:
        """The task cancelled a `once` step. What it began may still be under way, so only a yes counts."""
        if check is None or (found := await self._look_up(step, check)) is _NOT_YET:
            await self._doubt(step, cut)
        await self._store_result(step, found, [])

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
        step: Record,
        error: Exception,
        is_safe: bool,
        checked: bool,
        armed: list[Record],
        intent: list[Record],
    ) -> NoReturn:
        if intent and not (is_safe or checked):
            await self._doubt(step, error)
        if is_safe:
            self._replay.safe_errors.append(error)
        harmless = is_safe or self._attempt.policy.stops_on(error)
        await self._erase(intent + armed * harmless)
        self._replay.note_error(step, error)
        raise error

    async def _doubt(self, step: Record, cause: BaseException | None) -> NoReturn:
        doubt = JobInDoubt(self._attempt.claim.id, step.name)
        doubt.__cause__ = cause
        await self._halt_when_quiet(Verdict(Cause.DOUBT, doubt))

    async def _record(self, step: Record, value: Any, also: Iterable[Record] = ()) -> Any:
        return self._completed(await self._store_result(step, value, also))

    async def _store_result(self, step: Record, value: Any, also: Iterable[Record]) -> Record:
        also = [*self._replay.caught_errors(within=step), *also]
        try:
            step = step._replace(value=self._stored_result(step, value))
        except UnstorableValue as refusal:
            # It happened, so even a retry by hand must not run it again. That parks until given a result.
            known = self._replay.records.get((step.kind, step.name))
            if known is not None and known.status == Status.UNPROVEN:
                await self._doubt(step, refusal)
            await self._store([*also, step._replace(status=Status.UNPROVEN.value)])
            await self._fail(refusal.with_traceback(None))
        await self._store([*also, step])
        return step

    def _stored_result(self, step: Record, value: Any) -> str:
        return encode(value, f"the result of step {step.name!r}", hints=self._attempt.app.annotations)

    async def transaction(self, name: str, fn: Callable[[Any], Any], on: Any, undo: Call[Any] | None) -> Any:
        _require_functions(fn)
        step, known = self._reach(_STEP, name, "transaction")
        if known is not None and known.status == _DONE:
            return self._completed(known)
        armed = self._undo_record(step, undo)

        def result_of(call: Callable[..., Any], connection: Any) -> str:
            value = call(fn, connection)
            self._stay_halted(step)
            try:
                return self._stored_result(step, value)
            except UnstorableValue as refusal:
                self._attempt.fail(refusal.with_traceback(None))

        def transact(call: Callable[..., Any]) -> Record:
            done = direct.transact(self._attempt, step, on, lambda connection: result_of(call, connection))
            self._replay.remember([done])  # here, as it commits even if the task cancels its wait
            return done

        with self._running(step):
            if known is not None:  # it began as a `once` step, before the code was edited
                await self._doubt(step, None)
            await self._prepare(armed)
            try:
                done = await self._mode.offload(transact)
            except Exception as error:
                self._stay_halted(step)
                await self._erase(armed)  # it rolled back
                self._replay.note_error(step, error)
                raise
        return self._completed(done)

    async def spawn(self, name: str, call: Call[Any], detach: bool) -> Job[Any]:
        if not isinstance(detach, bool):
            raise TypeError(f"detach must be True or False, not {type(detach).__name__}")
        step, known = self._reach(_STEP, name, "detached" if detach else "spawn")
        duplicate = False
        if known is None or known.status != _DONE:
            new = graphs.submission(call, self._attempt.app)
            with self._running(step):
                if known is not None:
                    await self._doubt(step, None)
                await self._prepare([])
                known, duplicate = await self._mode.offload(lambda _: direct.spawn(self._attempt, step, new))
        return Job(self._attempt.app, self._completed(known), duplicate)

    async def sleep(self, name: str, duration: Duration) -> None:
        await self._wait(Kind.SLEEP, name, seconds(duration, "a sleep's duration"))

    async def receive(self, name: str, timeout: Duration | None) -> Any:
        return await self._wait(Kind.RECEIVE, name, None if timeout is None else seconds(timeout, "timeout"))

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
        return await self._wait(Kind.JOIN, job.id, None)

    async def _wait(self, kind: Kind, name: str, span: float | None) -> Any:
        if current.inside_step.get():
            raise StepMisuse(
                f"ctx.{kind} inside a step would run that step's start twice. Call it between steps."
            )
        wait, known = self._reach(kind.value, name, None)
        if known is not None and known.status == _DONE:
            return self._completed(known)
        wait = wait._replace(status=Status.WAITING.value)
        if kind is Kind.SLEEP and span and known is None:
            # It cannot be over yet, so there is nothing to ask, and its record can share a later commit.
            self._attempt.link.post(self._attempt.serial, [wait._replace(value=repr(span))])
            self._replay.remember([wait])
            return await self._suspend(wait)
        with self._running(wait):
            await self._store(self._replay.caught_errors())
            answer = await self._mode.offload(lambda _: direct.reach(self._attempt, wait, span))
        self._replay.remember([wait])
        if answer.value is not None:
            return self._completed(wait._replace(status=_DONE, value=answer.value))
        if answer.error is not None:
            self._replay.note_error(wait, answer.error)
            raise answer.error
        return await self._suspend(wait)

    async def _suspend(self, wait: Record) -> NoReturn:
        self._replay.awaited[wait.kind, wait.name] = None
        try:
            await self._halt_when_quiet(Verdict(Cause.SUSPENDED))
        except BaseException as interruption:
            if not isinstance(interruption, Halt) and self._attempt.verdict is None:
                self._replay.awaited.pop((wait.kind, wait.name), None)  # the task has cancelled this wait
            raise

    def _undo_record(self, step: Record, undo: Call[Any] | None) -> list[Record]:
        """Nothing if an earlier run stored it: that run may have had an effect, so it must stay."""
        if undo is None or (Kind.STEP_UNDO.value, step.name) in self._replay.records:
            return []
        call = follow_up(undo, "undo")
        if call.inputs:
            raise StepMisuse(
                "a step's undo cannot take an .output. It gets the step's result as ctx.undone_result."
            )
        stored = json.dumps(graphs.stored_follow_up(call))
        return [Record(Kind.STEP_UNDO.value, step.name, _DONE, stored, None, step.ordinal)]


def _require_functions(*given: object) -> None:
    for fn in given:
        if not callable(fn):
            raise StepMisuse(
                f"a step takes a function, not {type(fn).__name__}. "
                "Write `lambda: charge(...)`, not `charge(...)`."
            )


def _error_classes(safe: "Errors") -> tuple[type[Exception], ...]:
    classes = tuple(safe) if isinstance(safe, Iterable) else (safe,)
    if not all(isinstance(cls, type) and issubclass(cls, BaseException) for cls in classes):
        raise StepMisuse("safe= takes an exception class, or several")
    return classes
