"""Watches the jobs in the runners, and stops those that are overdue or unwanted."""

import time
from collections.abc import Callable, Mapping

from onward.model.durations import spoken
from onward.model.specs import TaskSpec, load_options
from onward.model.states import Cause
from onward.model.work import Claim, Ending
from onward.supervisor import stopping
from onward.supervisor.child import Child, Watch
from onward.supervisor.dispatch import RECALL_AFTER, Dispatcher
from onward.supervisor.errands import Judgement
from onward.supervisor.journal import Journal

ANNOUNCE_AFTER = 0.25  # a shorter job's only line in the log is that of its end
DEAF_AFTER = 2.0
STALL = 1.0


class Warden:
    def __init__(self, tasks: Mapping[str, TaskSpec], dispatcher: Dispatcher, journal: Journal) -> None:
        self._tasks, self._dispatcher, self._journal = tasks, dispatcher, journal

    def watch(self, child: Child, serial: int) -> Watch:
        if serial not in child.watches:
            claim = child.held[serial]
            timeout = self._tasks[claim.task].timeout_for(load_options(claim.options))
            readable = isinstance(timeout, int | float) and 0 < timeout < 1e12  # the row may be corrupt
            child.watches[serial] = Watch(time.monotonic(), timeout if readable else None)
        return child.watches[serial]

    def oversee(self, child: Child, now: float, leased: bool) -> None:
        started = child.started()
        if (since := child.waiting_since()) is not None:
            if now - since > RECALL_AFTER and (started or not leased):
                child.quick, child.stalled_until = False, now + STALL
                self._dispatcher.recall(child)
            elif now - since > DEAF_AFTER:  # it is frozen, or busy with what an earlier job left behind
                self._dispatcher.retire(child)
        for serial in started:
            if child.awaits_start(serial):  # its timeout counts from when its code begins
                continue
            watch = self.watch(child, serial)
            if not watch.announced and now - watch.seen_at > ANNOUNCE_AFTER:
                watch.announced = True
                self._journal.still_running(child.held[serial])
            if watch.timeout and watch.cause is None and now - watch.seen_at > watch.timeout:
                reason = f"it ran past its timeout of {spoken(watch.timeout)}"
                self.stop(child, serial, Cause.TIMED_OUT, reason)

    def stop(
        self, child: Child, serial: int, cause: Cause, reason: str, patience: float = stopping.PATIENCE
    ) -> None:
        self._dispatcher.recall(child)
        self.watch(child, serial)
        stopping.ask(child, serial, cause, reason, patience)

    def stop_where(
        self, child: Child, wanted: Callable[[Claim], bool], cause: Cause, reason: str, patience: float
    ) -> None:
        if any(map(wanted, child.held.values())):
            self._dispatcher.recall(child)
            for serial in [serial for serial, claim in child.held.items() if wanted(claim)]:
                self.stop(child, serial, cause, reason, patience)

    def ending_of_stopped(self, child: Child, serial: int, dump: str = "") -> Ending | Judgement:
        claim = child.held[serial]
        return stopping.ending_of_stopped(claim, self.watch(child, serial), self._tasks[claim.task], dump)

    def endings_in_dead(self, child: Child, crashed: bool) -> dict[int, Ending | Judgement]:
        dump, shared = stopping.jobs_part_of(child.stacks()), child.is_shared
        return {
            serial: stopping.ending_of_crashed(claim, child.process.returncode, shared, dump)
            if crashed and self.watch(child, serial).cause is None
            else self.ending_of_stopped(child, serial, dump)
            for serial, claim in child.held.items()
        }
