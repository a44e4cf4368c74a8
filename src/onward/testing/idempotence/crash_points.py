"""Notes each place where a run could crash, and simulates a crash at one of them."""

import functools
import gc
import inspect
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import CodeType, FrameType, ModuleType
from typing import Any, cast

from onward.client import current
from onward.execution.attempt import AttemptReturn
from onward.execution.frames import awaiting_frames, running_frames
from onward.execution.line_tracer import LineTracer, OnLine, thread_tracer
from onward.execution.replay.state import enclosing_steps
from onward.execution.steps.kinds import Steps
from onward.model.claims import AttemptResult, Claim
from onward.model.failure import ErrorInfo
from onward.model.records import Record, RecordKind
from onward.model.states import Cause
from onward.testing.idempotence.held_locks import HeldLocks
from onward.testing.idempotence.results import Moment, Place
from onward.testing.inline_attempt import AttemptStore, InlineAttempt, SimulatedCrash

_KILLED = ErrorInfo("WorkerLost", "check_idempotent cut this attempt off")

Visit = tuple[tuple[object, ...], int]  # a place's key, and which time it is passed


class TracedCode:
    """The code whose lines are crash points: the task, its steps, and what `trace=` names."""

    def __init__(self, trace: Iterable[object]) -> None:
        self._modules: list[str] = []
        self._code: set[CodeType] = set()
        for item in [trace] if isinstance(trace, str | ModuleType) else trace:
            if isinstance(item, str) and item not in sys.modules:
                raise ValueError(f"trace names the module {item!r}, which is not imported")
            if isinstance(item, str | ModuleType):
                self._modules.append(f"{item if isinstance(item, str) else item.__name__}.")
            elif inspect.isfunction(item) or inspect.ismethod(item):
                self._add_code(inspect.unwrap(item).__code__)
            else:
                raise TypeError(f"trace takes modules, their names or functions, not {type(item).__name__}")

    def add(self, fn: object, is_users: Callable[[CodeType, dict[str, Any]], bool]) -> None:
        """Adds `fn` if it is the user's code, with what it wraps and the functions written inside it."""
        while fn is not None:
            if isinstance(fn, functools.partial):
                fn = fn.func
                continue
            plain = getattr(fn, "__func__", fn) if inspect.isroutine(fn) else type(fn).__call__
            if inspect.isfunction(plain) and is_users(plain.__code__, plain.__globals__):
                self._add_code(plain.__code__)
            fn = vars(plain).get("__wrapped__") if inspect.isfunction(plain) else None

    def _add_code(self, code: CodeType) -> None:
        if code not in self._code:
            self._code.add(code)
            for constant in code.co_consts:
                if isinstance(constant, CodeType):
                    self._add_code(constant)

    def contains(self, frame: FrameType) -> bool:
        """Whether the lines of this frame are crash points."""
        return frame.f_code in self._code or self.includes_module(frame.f_globals)

    def includes_module(self, module_globals: dict[str, Any]) -> bool:
        """Whether `trace=` names the module with these globals, or a package above it."""
        return f"{module_globals.get('__name__')}.".startswith(tuple(self._modules))


class CrashRun:
    """The crash points that one run of a job or workflow passes, over all its attempts.

    It crashes at `target`.
    """

    def __init__(self, scope: TracedCode, target: Visit | None = None) -> None:
        self.scope, self._target = scope, target
        self.visits: list[Visit] = []
        self.crash_place: Place | None = None  # where the run was crashed
        self.before: Place | None = None  # the last line that the crashed attempt ran
        self.saves_metadata = False
        self._passes = Counter[tuple[object, ...]]()

    def is_target(self, place: Place) -> bool:
        """Notes that the run passes `place`, and says whether it is to crash there now."""
        self._passes[place.key] += 1
        self.visits.append(visit := (place.key, self._passes[place.key]))
        return visit == self._target


class WatchedSteps(Steps):
    """Steps that add a crash point between each step's effect and its record."""

    async def step(self, name: str, fn: Callable[[], Any], *options: Any) -> Any:
        """Runs a step, with the lines of `fn` as crash points."""
        cast(WatchedAttempt, self._attempt).add_step_function(fn)
        return await super().step(name, fn, *options)

    async def transaction(self, name: str, fn: Callable[[Any], Any], *options: Any) -> Any:
        """Runs a transactional step, with the lines of `fn` as crash points."""
        cast(WatchedAttempt, self._attempt).add_step_function(fn)
        return await super().transaction(name, fn, *options)

    async def save(self, key: str, value: Any) -> None:
        """Saves metadata, and notes that the job does so, for the advice in a report."""
        cast(WatchedAttempt, self._attempt).watch.saves_metadata = True
        await super().save(key, value)

    def _reach(self, kind: str, name: str, style: str | None) -> tuple[Record, Record | None]:
        step, known = super()._reach(kind, name, style)
        if kind == RecordKind.STEP:
            cast(WatchedAttempt, self._attempt).note_step(step)
        return step, known

    def _encode_result(self, step: Record, value: Any) -> str:
        attempt = cast(WatchedAttempt, self._attempt)
        attempt.pass_crash_point(attempt.steps[step.name])
        return super()._encode_result(step, value)


class WatchedAttempt(InlineAttempt):
    """An attempt that reports each crash point that it passes to `watch`, and dies at the chosen one."""

    steps_class = WatchedSteps

    def __init__(self, worker: AttemptStore, claim: Claim, watch: CrashRun) -> None:
        super().__init__(worker, claim)
        self.watch = watch
        self.steps: dict[str, Place] = {}  # where each step's effect is done and not yet recorded
        self._last_place: Place | None = None
        self._latest_fn: object = None
        self._locks = HeldLocks(lambda frame: isinstance(frame.f_trace, LineTracer))
        self._has_ended = False
        watch.scope.add(self.task.fn, self.is_users_code)

    def add_step_function(self, fn: object) -> None:
        """Makes the lines of a step's function crash points."""
        self._latest_fn = fn
        self.watch.scope.add(fn, self.is_users_code)

    def note_step(self, step: Record) -> None:
        """Notes the line from which the task calls this step, to name the crash point before its record."""
        callers = [frame for frame in running_frames() if self.is_users(frame)]
        code = getattr(self._latest_fn, "__code__", None)
        if not callers and isinstance(code, CodeType):  # it is a task of its own, as under `gather`
            site = code.co_filename, code.co_firstlineno
        else:
            callers = callers or [f for f in awaiting_frames(self._main)[::-1] if self.is_users(f)]
            site = (callers[0].f_code.co_filename, callers[0].f_lineno) if callers else self._latest_line()
        self.steps[step.name] = Place(self.task.name, *site, Moment.BEFORE_RECORD, step.name, step.style)

    def _latest_line(self) -> tuple[str, int]:
        return (self._last_place.file, self._last_place.line) if self._last_place else ("<unknown>", 0)

    def pass_crash_point(self, place: Place) -> None:
        """Reports that the attempt has come to `place`, and crashes it if that is the target."""
        if self.dead:
            raise SimulatedCrash
        if self.watch.is_target(place):
            self.watch.crash_place, self.watch.before = place, self._last_place
            self.die(self.failed_result(Cause.WORKER_DIED, _KILLED))

    def is_users_code(self, code: CodeType, module_globals: dict[str, Any]) -> bool:
        """Whether `code` is the user's. Here that includes the modules that `trace=` names."""
        return super().is_users_code(code, module_globals) or self.watch.scope.includes_module(module_globals)

    def watcher_of(self, frame: FrameType) -> OnLine | None:
        """The function to call before each line of a new frame of the attempt, or of its threads."""
        if not self.is_users(frame):
            return None
        if (owner := current.attempt.get()) is self:
            if "acquire" in frame.f_code.co_names and not self._has_ended:
                sys.setprofile(self._locks.profile)
            return self.on_line
        # A plain thread dies with the task. It has no crash point of its own, as the task might wait for it.
        in_plain_thread = owner is None and threading.get_ident() != self.thread and not self._has_ended
        return self.on_line if in_plain_thread and self.watch.scope.contains(frame) else None

    def on_line(self, frame: FrameType) -> None:
        """Passes the crash point before a line, if that line is in scope."""
        super().on_line(frame)
        if self._has_ended or current.attempt.get() is not self or not self.watch.scope.contains(frame):
            return
        around = None
        if enclosing_keys := enclosing_steps.get():
            _, innermost_name = enclosing_keys[-1]
            around = self.steps.get(innermost_name)
        step = (around.step, around.style) if around else ()
        place = Place(self.task.name, frame.f_code.co_filename, frame.f_lineno, Moment.BEFORE_LINE, *step)
        self.pass_crash_point(place)
        self._last_place = place

    @contextmanager
    def hosted(self) -> Iterator[None]:
        """Traces this thread during the block, and every thread that starts meanwhile."""
        with ExitStack() as cleanup:
            cleanup.enter_context(super().hosted())
            cleanup.callback(setattr, self, "_over", True)
            cleanup.callback(sys.setprofile, sys.getprofile())
            cleanup.callback(threading.settrace, threading.gettrace())
            if gc.isenabled():  # so all that the attempt makes stays young, and is cheap to collect
                gc.collect(0)
                gc.disable()
                cleanup.callback(gc.enable)
            threading.settrace(functools.partial(self._enter_thread, threading.gettrace()))
            thread_tracer.add(self, self.watcher_of)
            yield

    def _enter_thread(self, earlier: Any, frame: FrameType, event: str, subject: object) -> Any:
        sys.settrace(earlier)
        tracer = earlier and earlier(frame, event, subject)
        thread_tracer.add(self, self.watcher_of)
        return tracer

    def release_resources(self) -> None:
        """Also releases the locks that the dead attempt held, as the end of a process would."""
        self._locks.release()
        super().release_resources()

    def final_result(self, result: AttemptReturn) -> str | AttemptResult:
        """Passes the last crash point, between the task's return and the commit of its result."""
        place = Place(self.task.name, *self._latest_line(), Moment.BEFORE_COMPLETION)
        suspends = isinstance(result, AttemptResult) and result.cause == Cause.SUSPENDED
        if self.forced_result is None and not suspends and self.watch.is_target(place):
            self.watch.crash_place, self.watch.before = place, self._last_place
            self.take_unstored_writes()  # they die with the worker
            return self.failed_result(Cause.WORKER_DIED, _KILLED)
        return super().final_result(result)
