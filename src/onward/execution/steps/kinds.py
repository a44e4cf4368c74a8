"""What each kind of step does (plain, checked, `once` and transaction), and `save`."""

import json
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from onward import drafts
from onward.client import current, workflow_builder
from onward.client.aio import in_thread
from onward.execution.replay.anchors import anchor
from onward.execution.replay.calls import RecordedCall
from onward.execution.steps import transactional
from onward.execution.steps.base import Aliases
from onward.execution.steps.children import Children
from onward.execution.steps.code_changes import CodeChanges
from onward.execution.steps.messages import Messages
from onward.execution.steps.policies import StepPolicies
from onward.model import names
from onward.model.durations import Duration
from onward.model.errors import Abort, StepMisuse, UnstorableValue
from onward.model.records import Record, RecordKind, RecordStatus
from onward.model.retry import Retry, members
from onward.model.values import encode
from onward.model.values.checksums import checksum
from onward.workflow import Call, checked_follow_up

if TYPE_CHECKING:
    from onward.context import Errors, Lookup

_STEP, _DONE = RecordKind.STEP.value, RecordStatus.DONE.value
_NOT_YET = object()  # what a step's check gives if the effect has not happened

# Runs a function of a connection in a transaction, records its result as the step's, and returns that record.
_Commit = Callable[[Record, Callable[[Any], str]], Record]


class _StepOptions(NamedTuple):
    """The checked arguments of one call of `ctx.step`."""

    name: str  # in today's code, which may not be the name of its record
    fn: Callable[[], Any]
    check: "Lookup | None"
    once: bool
    safe: tuple[type[Exception], ...]
    undo: Call[Any] | None
    retry: Retry | None
    timeout: float | None


class Steps(StepPolicies, Children, Messages, CodeChanges):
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

        if (where := anchor.get()).save is None and not current.inside_step.get():
            anchor.set(where._replace(save=checksum(stored, key)))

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
        retry: Retry | None = None,
        timeout: Duration | None = None,
        aliases: Aliases = (),
    ) -> Any:
        """Runs `fn` and records its result, or returns the result that is recorded."""
        _require_function(fn)
        if check is not None:
            _require_function(check)
        policy, span = self._checked_policies(retry, timeout)
        options = _StepOptions(name, fn, check, once, _error_classes(safe), undo, policy, span)
        name, run = self._recorded_name(_STEP, name, aliases), partial(self._try_step, options)
        style = "once" if once else "checked" if check else "plain"
        if policy is not None:
            run = partial(self._with_retries, policy, run)
        try:
            return await self._call(_STEP, name, style, run)
        except BaseException as error:
            if policy is not None and isinstance(error, Exception):
                self._replay.spent_errors.append(error)
            self._store_timeout_error()
            raise

    async def _try_step(self, options: _StepOptions, call: RecordedCall, known: Record | None) -> Record:
        """Runs a step's function once, unless its check finds the effect.

        A `once` step stores its intent before it begins. A rerun that finds only that intent puts the job in
        doubt, unless `check` can tell what happened.
        """
        step, check, once = call.step, options.check, options.once
        undo_records = self._undo_records(step, options.undo)
        if "step_keys" in vars(self._attempt):
            await self._require_stable_key(options.name)
        with self._running(step):
            try:
                await self._await_lease()
                found = _NOT_YET if check is None else await self._run_check(step, check)
            except self._mode.cancellations as cancellation:
                if known is not None and self._attempt.stop_reason is None:  # an earlier run began it
                    await self._handle_cancelled_once_step(call, check, cancellation)
                raise
            if found is not _NOT_YET:
                return await self._store_result(call, found, undo_records)
            timed_out = self._take_earlier_timeout(step)
            # An earlier run began this step. UNPROVEN means that a "no" from its check cannot be trusted.
            if known is not None and (known.status == RecordStatus.UNPROVEN or not (check or timed_out)):
                await self._stop_in_doubt(step, None)
            if once and known is None:
                await self._refuse_if_renamed(call)
            intent = [step._replace(status=RecordStatus.INTENT.value)] if once else []
            await self._prepare(undo_records + intent)
            try:
                if timed_out is not None:
                    raise timed_out
                if options.timeout is None:
                    value = await self._mode.invoke(options.fn)
                else:
                    value = await self._invoke_with_timeout(step, options.fn, options.timeout)
            except Exception as error:
                self._raise_if_step_stopped(step)
                if check is None or (value := await self._run_check(step, check)) is _NOT_YET:
                    await self._handle_error(call, error, options, undo_records, intent)
            except BaseException as cancellation:
                if once and self._attempt.stop_reason is None:
                    await self._handle_cancelled_once_step(call, check, cancellation)
                raise
            self._raise_if_cut_short(step)
            return await self._store_result(call, value)

    async def _require_stable_key(self, name: str) -> None:
        """Fails the job if a renamed step is about to run with another idempotency key than it had before."""
        if self._attempt.step_keys.was_given_too_early(name):
            await self._fail(
                StepMisuse(
                    f"ctx.idempotency_key({name!r}) was called before that step named its aliases, so the "
                    "key is not the one that it had. Call it inside the step's function, or with the oldest "
                    "name."
                )
            )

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
        options: _StepOptions,
        undo_records: list[Record],
        intent: list[Record],
    ) -> NoReturn:
        """Raises a step's error, after erasing its intent.

        Its undo goes too if the error proves that it had no effect, and a `once` step that may have had one
        puts the job in doubt instead.
        """
        is_safe, checked = _is_among(error, (Abort, *options.safe)), options.check is not None
        if intent and not (is_safe or checked):
            await self._stop_in_doubt(call.step, error)
        if is_safe:
            self._replay.safe_errors.append(error)
        had_no_effect = is_safe or (options.retry or self._attempt.policy).stops_on(error)
        call.may_have_effect = not (had_no_effect or checked)
        await self._erase(intent + undo_records if had_no_effect else intent)
        raise error

    async def _store_result(self, call: RecordedCall, value: Any, also: Sequence[Record] = ()) -> Record:
        """Stores `value` as the step's result, behind the records in `also`, and returns its record."""
        step = call.step
        try:
            step = step.with_value(self._encode_result(step, value))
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

    async def transaction(
        self, name: str, fn: Callable[[Any], Any], on: Any, undo: Call[Any] | None, aliases: Aliases = ()
    ) -> Any:
        """Runs `fn` in a transaction that also records its result, in the database `on` or Onward's own."""
        name = self._recorded_name(_STEP, name, aliases)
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
            self._raise_if_cut_short(step)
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
        return [
            Record(
                RecordKind.STEP_UNDO.value,
                step.name,
                _DONE,
                stored,
                ordinal=step.ordinal,
                within_step=step.within_step,
            )
        ]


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
    if safe == ():
        return ()
    classes = tuple(safe) if isinstance(safe, Iterable) else (safe,)
    if not all(isinstance(cls, type) and issubclass(cls, BaseException) for cls in classes):
        raise StepMisuse("safe= takes an exception class, or several")
    return classes
