"""What each kind of step does (plain, checked, `once`, transaction and spawn), and `save`."""

import json
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from onward import drafts
from onward.client import workflow_builder
from onward.client.aio import in_thread
from onward.execution.interrupts import StopReason
from onward.execution.replay.call_log import enclosing_call
from onward.execution.replay.calls import RecordedCall
from onward.execution.steps import direct_writes, spawn_check, transactional
from onward.execution.steps.waits import Waits
from onward.job import Job
from onward.model import names
from onward.model.errors import Abort, JobInDoubt, StepMisuse, UnstorableValue
from onward.model.new_jobs import Submission
from onward.model.records import Record, RecordKind, RecordStatus
from onward.model.retry import members
from onward.model.states import Cause
from onward.model.values import encode
from onward.workflow import Call, checked_follow_up, refuse_connection

if TYPE_CHECKING:
    from onward.context import Errors, Lookup

_STEP, _DONE = RecordKind.STEP.value, RecordStatus.DONE.value
_NOT_YET = object()  # what a step's check gives if the effect has not happened

# Runs a function of a connection in a transaction, records its result as the step's, and returns that record.
_Commit = Callable[[Record, Callable[[Any], str]], Record]


class Steps(Waits):
    """Implements the methods of `Context` that have the same names, for both their sync and async forms.

    Each checks its arguments and passes its work to `_call`, which skips that work if its outcome is
    recorded.
    """

    async def save(self, key: str, value: Any) -> None:
        """Stores a value in the job's metadata, and waits until it is on disk."""
        stored = encode(
            value,
            f"metadata[{names.checked(key, 'a metadata key')!r}]",
            hints=self._attempt.app.tasks.annotations,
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
        """Runs `fn` and records its result, or returns the result that is recorded.

        A `once` step stores its intent before it begins. A rerun that finds only that intent puts the job in
        doubt, unless `check` can tell what happened.
        """
        _require_function(fn)
        if check is not None:
            _require_function(check)
        safe_errors = _error_classes(safe)

        async def run(call: RecordedCall, known: Record | None) -> Record:
            step = call.step
            undo_records = self._undo_records(step, undo)
            with self._running(step):
                await self._await_lease()
                if check is not None and (found := await self._run_check(step, check)) is not _NOT_YET:
                    return await self._store_result(call, found, undo_records)
                # An earlier run began this step. UNPROVEN means that a "no" from its check cannot be trusted.
                if known is not None and (check is None or known.status == RecordStatus.UNPROVEN):
                    await self._stop_in_doubt(step, None)
                intent = [step._replace(status=RecordStatus.INTENT.value)] if once else []
                await self._prepare(undo_records + intent)
                try:
                    value = await self._mode.invoke(fn)
                except Exception as error:
                    self._raise_if_step_stopped(step)
                    if check is None or (value := await self._run_check(step, check)) is _NOT_YET:
                        is_safe = _is_among(error, (Abort, *safe_errors))
                        await self._handle_error(
                            call, error, is_safe, check is not None, undo_records, intent
                        )
                except BaseException as cancellation:
                    if once and self._attempt.stop_reason is None:
                        await self._handle_cancelled_once_step(call, check, cancellation)
                    raise
                self._raise_if_step_stopped(step)
                return await self._store_result(call, value)

        if once:
            return await self._call(_STEP, name, "once", run)
        return await self._call(_STEP, name, "checked" if check else "plain", run)

    async def _handle_cancelled_once_step(
        self, call: RecordedCall, check: "Lookup | None", cancellation: BaseException
    ) -> None:
        """Records the result of a `once` step that the task has cancelled, or puts the job in doubt.

        What the step began may still be under way, so its check is believed only if it finds the effect.
        """
        if check is None or (found := await self._run_check(call.step, check)) is _NOT_YET:
            # If the doubt is resolved as "did not happen", the step runs again with its timeout afresh,
            # unless it had lost a race: starting last lets the winner cancel it first.
            call.starts_last = call.concurrent
            self._replay.log.forget_unused_timeouts(call.scope)
            self._replay.log.changed(call)
            await self._stop_in_doubt(call.step, cancellation)
        await self._store_result(call, found)

    async def _run_check(self, step: Record, check: "Lookup") -> Any:
        """Calls the step's `check`.

        Returns the step's result if the effect has happened, or else `_NOT_YET`.
        """
        try:
            found = await self._mode.invoke(check)
            is_empty = not found
        except Exception as error:  # were the task to catch it, a fallback could run beside the effect
            await self._fail(error, final=False)
        self._raise_if_step_stopped(step)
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

    async def _handle_error(
        self,
        call: RecordedCall,
        error: Exception,
        is_safe: bool,
        checked: bool,
        undo_records: list[Record],
        intent: list[Record],
    ) -> NoReturn:
        """Raises a step's error, after erasing its intent.

        Its undo goes too if the error proves that it had no effect, and a `once` step that may have had one
        puts the job in doubt instead.
        """
        if intent and not (is_safe or checked):
            await self._stop_in_doubt(call.step, error)
        if is_safe:
            self._replay.safe_errors.append(error)
        had_no_effect = is_safe or self._attempt.policy.stops_on(error)
        call.may_have_effect = not (had_no_effect or checked)
        await self._erase(intent + undo_records if had_no_effect else intent)
        raise error

    async def _stop_in_doubt(self, step: Record, cause: BaseException | None) -> NoReturn:
        """Ends the attempt with the job in doubt, until a person says whether the step happened."""
        doubt = JobInDoubt(self._attempt.claim.id, step.name)
        doubt.__cause__ = cause
        if cause is not None and (call := enclosing_call.get()) is not None:
            self._replay.end_with(cause, call.id)  # its function may run again once the doubt is resolved
        await self._stop_when_idle(StopReason(Cause.DOUBT, doubt))

    async def _store_result(self, call: RecordedCall, value: Any, also: Sequence[Record] = ()) -> Record:
        """Stores `value` as the step's result, behind the records in `also`, and returns its record."""
        step = call.step
        try:
            step = step._replace(value=self._encode_result(step, value))
        except UnstorableValue as refusal:
            # It happened, so even a manual retry must not run it again. That puts the job in doubt instead.
            known = self._replay.records.get((step.kind, step.name))
            if known is not None and known.status == RecordStatus.UNPROVEN:
                await self._stop_in_doubt(step, refusal)
            await self._store([*also, step._replace(status=RecordStatus.UNPROVEN.value)])
            await self._fail(refusal.with_traceback(None))
        self._replay.order_in(call.scope).note_result(call)
        await self._store([*also, step])
        return step

    def _encode_result(self, step: Record, value: Any) -> str:
        return encode(value, f"the result of step {step.name!r}", hints=self._attempt.app.tasks.annotations)

    async def transaction(self, name: str, fn: Callable[[Any], Any], on: Any, undo: Call[Any] | None) -> Any:
        """Runs `fn` in a transaction that also records its result, in the database `on` or Onward's own."""
        if on is None:
            return await self._transaction(name, fn, partial(transactional.transact, self._attempt), undo)
        from onward.execution.steps import external_transactions  # few jobs need it, and it is slow to import

        target, fn = external_transactions.resolve(on, fn, self._mode.is_async)
        commit = partial(external_transactions.transact, self._attempt, target)
        value = await self._transaction(name, fn, commit, undo)
        if self._mode.is_async:
            await in_thread(external_transactions.sweep, self._attempt, target)
        else:
            external_transactions.sweep(self._attempt, target)
        return value

    async def _transaction(
        self, name: str, fn: Callable[[Any], Any], commit: _Commit, undo: Call[Any] | None
    ) -> Any:
        _require_function(fn)
        return await self._call(_STEP, name, "transaction", partial(self._transact, fn, commit, undo))

    async def _transact(
        self,
        fn: Callable[[Any], Any],
        commit: _Commit,
        undo: Call[Any] | None,
        call: RecordedCall,
        known: Record | None,
    ) -> Record:
        step = call.step
        undo_records = self._undo_records(step, undo)

        def result_of(invoke: Callable[..., Any], connection: Any) -> str:
            value = invoke(fn, connection)
            self._raise_if_step_stopped(step)
            try:
                return self._encode_result(step, value)
            except UnstorableValue as refusal:
                self._attempt.fail(refusal.with_traceback(None))

        def transact(invoke: Callable[..., Any]) -> Record:
            done = commit(step, lambda connection: result_of(invoke, connection))
            self._replay.remember([done])  # here, as it commits even if the task cancels its wait
            return done

        with self._running(step):
            if known is not None:  # it began as a `once` step, before the code was edited
                await self._stop_in_doubt(step, None)
            await self._prepare_direct_write(call, undo_records)
            try:
                return await self._mode.offload(transact)
            except Exception:
                self._raise_if_step_stopped(step)
                call.may_have_effect = False  # it rolled back
                await self._erase(undo_records)
                raise

    async def spawn(self, name: str, call: Call[Any], detach: bool) -> Job[Any]:
        """Enqueues `call` together with the step's record, and returns its job."""
        refuse_connection(call, "ctx.spawn")
        if not isinstance(detach, bool):
            raise TypeError(f"detach must be True or False, not {type(detach).__name__}")
        new, duplicate = workflow_builder.build_submission(call, self._attempt.app), False
        await self._require_same_call(name, new)

        def enqueue(step: Record) -> Record:
            nonlocal duplicate
            done, duplicate = direct_writes.spawn(self._attempt, step, new)
            self._replay.remember([done])  # here, as it commits even if the task cancels its wait
            return done

        async def run(recorded: RecordedCall, known: Record | None) -> Record:
            step = recorded.step._replace(detail=spawn_check.detail_of(new))
            with self._running(step):
                if known is not None:
                    await self._stop_in_doubt(step, None)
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

    def _undo_records(self, step: Record, undo: Call[Any] | None) -> list[Record]:
        """The records that store a step's undo before the step runs, and that are erased if it has no effect.

        There are none if an earlier run stored the undo. That run may have had an effect, so its record must
        stay.
        """
        if undo is None or (RecordKind.STEP_UNDO.value, step.name) in self._replay.records:
            return []
        call = checked_follow_up(undo, "undo")
        if call.inputs:
            raise StepMisuse(
                "a step's undo cannot take an .output. It gets the step's result as ctx.undone_result."
            )
        follow_up = workflow_builder.stored_follow_up(call)
        stored = json.dumps(drafts.prepare_follow_up(self._attempt.app, follow_up, self._attempt.options))
        return [Record(RecordKind.STEP_UNDO.value, step.name, _DONE, stored, ordinal=step.ordinal)]


def _require_function(fn: object) -> None:
    if not callable(fn):
        raise StepMisuse(
            f"a step takes a function, not {type(fn).__name__}. "
            "Write `lambda: charge(...)`, not `charge(...)`."
        )


def _is_among(error: Exception, classes: tuple[type[Exception], ...]) -> bool:
    """Whether `error` is of one of these classes. An exception group counts if all its members do."""
    return isinstance(error, classes) or all(isinstance(member, classes) for member in members(error))


def _error_classes(safe: "Errors") -> tuple[type[Exception], ...]:
    classes = tuple(safe) if isinstance(safe, Iterable) else (safe,)
    if not all(isinstance(cls, type) and issubclass(cls, BaseException) for cls in classes):
        raise StepMisuse("safe= takes an exception class, or several")
    return classes
