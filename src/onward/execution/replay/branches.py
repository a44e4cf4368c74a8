"""The asyncio tasks and timers that a job's code starts, which `CallOrder` needs to know on a rerun.

They are the job's branches: the parts of it that run side by side. `loop_hooks.py` reports them here.
"""

import asyncio
import itertools
import weakref
from collections import Counter
from collections.abc import Callable, Container, Iterable
from contextvars import Context, ContextVar, copy_context
from typing import Any, Protocol

from onward.execution.frames import awaiting_frames
from onward.execution.replay.anchors import Anchor, anchor
from onward.execution.replay.awaiters import awaiters_of

MAX_TASK_DEPTH = 16  # of the tasks that started each other, how many an anchor names
HELD_TIMER_PAUSE = 0.005  # seconds after which a timeout that was held back tries to fire again

# A timer whose callback is in one of these modules is a timeout. The callback of a sleep is in another.
_ASYNCIO_TIMEOUTS = ("asyncio.tasks", "asyncio.timeouts")
_ASYNCIO_WAITS = ("asyncio.tasks", "asyncio.taskgroups", "asyncio.locks", "asyncio.queues")

# Where new tasks and timers are noted: with the innermost recorded call, or else with the attempt.
current: ContextVar["Branches | None"] = ContextVar("onward_branches", default=None)


class TimerOrder(Protocol):
    """What a timer needs of `CallOrder`."""

    def is_replaying(self) -> bool:
        """Whether the task is still getting outcomes that an earlier attempt got."""

    def name_timeouts(self) -> None:
        """Has the timeouts named that were set around calls which were already under way."""

    def timeout_fired(self, name: str) -> None:
        """Notes that the timeout of this name fires now."""


class Branches:
    """The tasks and timers that were started directly by a task's function, or by one step's function."""

    def __init__(self) -> None:
        self.owner = asyncio.current_task()
        self.tasks: set[asyncio.Future[Any]] = set()
        self.timers: weakref.WeakSet[Timer] = weakref.WeakSet()  # a cancelled timer drops out by itself
        self.fired_count = 0  # how many timeouts have fired
        self._fired: list[Timer] = []  # those of them that have a name, in order
        self.order: TimerOrder | None = None  # the order of this code's calls, once it has made one
        # The timeouts that surround no call yet, by the task that set them.
        self.unnamed: weakref.WeakKeyDictionary[Any, weakref.WeakSet[Timer]] = weakref.WeakKeyDictionary()
        self._names_given: Counter[str] = Counter()
        self._tasks_started: Counter[Anchor] = Counter()
        self._serials = itertools.count()

    def next_task_anchor(self) -> Anchor:
        """The anchor for the asyncio task that the running code is about to start."""
        here = anchor.get()
        self._tasks_started[here] += 1
        return here._replace(tasks=(*here.tasks[-MAX_TASK_DEPTH:], self._tasks_started[here]))

    def add_task(self, task: "asyncio.Future[Any]") -> None:
        """Tracks an asyncio task until it ends."""
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    def add_timer(
        self,
        task: Any,
        length: float,
        callback: Callable[..., Any],
        args: tuple[Any, ...],
        context: Context | None,
    ) -> "Timer":
        """Wraps the callback of a new timer of `length` seconds. The caller schedules what this returns."""
        timer = Timer(self, length, lambda: callback(*args), copy_context() if context is None else context)
        self.timers.add(timer)
        timer.task, timer.serial = task, next(self._serials)
        timer.is_timeout = getattr(callback, "__module__", None) in _ASYNCIO_TIMEOUTS
        if timer.is_timeout and timer.task is not None:
            self.unnamed.setdefault(timer.task, weakref.WeakSet()).add(timer)
        return timer

    def name_timeouts_around(self, task: Any, call_id: str) -> None:
        """Names each timeout after the first call that it surrounds, so it has one name in every attempt."""
        awaiters = awaiters_of(task)
        timers = {timer for each in awaiters if each in self.unnamed for timer in self.unnamed.pop(each)}
        timers.update(timer for timer in _timers_among(awaiters) if not timer.name)
        for timer in sorted(timers, key=lambda timer: timer.serial):
            if timer.is_pending and not timer.name:
                self._names_given[call_id] += 1
                timer.name = f"{call_id}.{self._names_given[call_id]}"

    def fire_early(self, name: str) -> bool:
        """Fires the timeout of this name now. False if it has not been set."""
        return _fire_first(timer for timer in self.timers if timer.name == name)

    def timeouts_around(self, tasks: Iterable[Any]) -> list["Timer"]:
        """The named timeouts that would stop the wait for one of these tasks."""
        awaiters = set[object]().union(*map(awaiters_of, tasks))
        return [
            timer
            for timer in self.timers
            if timer.name and timer.is_pending and (timer.task in awaiters or timer.handle in awaiters)
        ]

    def note_fired(self, timeout: "Timer") -> None:
        """Counts a timeout that fires now."""
        self.fired_count += 1
        timeout.fired_number = self.fired_count
        if timeout.name:
            self._fired.append(timeout)

    def fired_around(self, task: Any, fired_before: int) -> set[str]:
        """The names of the timeouts around `task` that have fired since `fired_count` was `fired_before`."""
        recent = list(
            itertools.takewhile(lambda timer: timer.fired_number > fired_before, reversed(self._fired))
        )
        awaiters = awaiters_of(task) if recent else set()
        return {timer.name for timer in recent if timer.task in awaiters}

    def fire_held(self, even_around_calls: bool) -> bool:
        """Fires a timeout that has passed and was held back for the replay. False if there is none."""
        return _fire_first(
            timer for timer in self.timers if timer.is_held and (even_around_calls or not timer.name)
        )

    def may_move(self, blocked: Container[object], within: float) -> bool:
        """Whether I/O, or a timer of at most `within` seconds, may wake a task that is not `blocked`."""
        tasks = self.tasks | {self.owner}
        return any(timer.length <= within for timer in self.timers) or any(
            task not in blocked and not _waits_for_other_tasks(task, tasks) for task in tasks
        )


def _timers_among(awaiters: Iterable[object]) -> list["Timer"]:
    """The timers whose handles these include. That is how the timeout of `as_completed` shows."""
    callbacks = (
        getattr(each, "_callback", None) for each in awaiters if isinstance(each, asyncio.TimerHandle)
    )
    return [callback for callback in callbacks if isinstance(callback, Timer)]


def _fire_first(timers: Iterable["Timer"]) -> bool:
    """Fires the pending timer that is due first. False if none is pending."""
    if pending := [timer for timer in timers if timer.is_pending]:
        min(pending, key=lambda timer: timer.handle.when()).fire_now()
    return bool(pending)


def _waits_for_other_tasks(task: Any, others: Container[object]) -> bool:
    """Whether it waits in `gather`, `wait`, a `TaskGroup`, a lock or a queue. If unsure, False."""
    awaited = getattr(task, "_fut_waiter", None)
    if awaited is None or awaited.done() or not (frames := awaiting_frames(task)):
        return False
    if awaited in others or type(awaited).__name__ == "_GatheringFuture":
        return True
    return frames[-1].f_globals.get("__name__") in _ASYNCIO_WAITS and frames[-1].f_code.co_name != "sleep"


class Timer:
    """A callback given to `loop.call_at`, wrapped so that its firing is noted."""

    handle: asyncio.TimerHandle
    task: Any  # the asyncio task that set it
    serial = 0  # rises in the order in which timers are set
    fired_number = 0  # for a timeout that has fired: how many had, itself included
    is_timeout = False  # and not a sleep or a callback
    name = ""  # only a timeout around a step or wait has one
    is_stored = False  # its deadline is in the database, so it outlasts a suspension
    is_held = False  # it is due, and is held back until the replay is over

    def __init__(self, branches: Branches, length: float, run: Callable[[], Any], context: Context) -> None:
        self._branches, self.length, self._run, self.context = branches, length, run, context

    @property
    def is_pending(self) -> bool:
        """Whether it has neither fired nor been cancelled."""
        return self in self._branches.timers and not self.handle.cancelled()

    def __call__(self) -> None:
        """Fires the timer now that it is due, unless it is a timeout and the job is still replaying."""
        if not self.is_pending:
            return
        # A slow replay must not let a timeout pass that did not pass the first time.
        if self.is_timeout and self._branches.order and self._branches.order.is_replaying():
            self.is_held = True
            self.context.copy().run(self._call_again_soon)
        else:
            self._fire()

    def _call_again_soon(self) -> None:
        current.set(None)  # so that the next timer is not taken for one of the job's
        asyncio.get_running_loop().call_later(HELD_TIMER_PAUSE, self, context=self.context)

    def _fire(self) -> None:
        if self.is_timeout and (order := self._branches.order) is not None:
            if not self.name:
                order.name_timeouts()
            if self.name:
                order.timeout_fired(self.name)
            self._branches.note_fired(self)
        self._branches.timers.discard(self)
        self._run()

    def fire_now(self) -> None:
        """Fires the timer ahead of its time, unless it has fired or been cancelled."""
        if self.is_pending:
            self.context.run(self._fire)
            self.handle.cancel()
