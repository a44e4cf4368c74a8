"""Watches the jobs in the runners, and stops those that are overdue or unwanted."""

import time
from collections.abc import Callable, Mapping

from onward.model.claims import AttemptResult, Claim
from onward.model.durations import format_duration
from onward.model.states import Cause
from onward.model.task_spec import TaskSpec, load_options
from onward.worker.log import WorkerLog
from onward.worker.pool import termination
from onward.worker.pool.callbacks import RetryPolicyCall
from onward.worker.pool.dispatcher import RECALL_AFTER, Dispatcher
from onward.worker.pool.runner_handle import RunnerHandle, RunningJob

ANNOUNCE_AFTER = 0.25  # a shorter job's only line in the log is that of its end
DEAF_AFTER = 2.0
STALL = 1.0


class TimeoutMonitor:
    def __init__(self, tasks: Mapping[str, TaskSpec], dispatcher: Dispatcher, log: WorkerLog) -> None:
        self._tasks, self._dispatcher, self._log = tasks, dispatcher, log

    def watch(self, child: RunnerHandle, serial: int) -> RunningJob:
        if serial not in child.watches:
            claim = child.held[serial]
            timeout = self._tasks[claim.task].timeout_for(load_options(claim.options))
            readable = isinstance(timeout, int | float) and 0 < timeout < 1e12  # the row may be corrupt
            child.watches[serial] = RunningJob(time.monotonic(), timeout if readable else None)
        return child.watches[serial]

    def oversee(self, child: RunnerHandle, now: float, leased: bool) -> None:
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
                self._log.still_running(child.held[serial])
            if watch.timeout and watch.cause is None and now - watch.seen_at > watch.timeout:
                reason = f"it ran past its timeout of {format_duration(watch.timeout)}"
                self.stop(child, serial, Cause.TIMED_OUT, reason)

    def stop(
        self,
        child: RunnerHandle,
        serial: int,
        cause: Cause,
        reason: str,
        patience: float = termination.STOP_TIMEOUT,
    ) -> None:
        self._dispatcher.recall(child)
        self.watch(child, serial)
        termination.ask(child, serial, cause, reason, patience)

    def stop_where(
        self, child: RunnerHandle, wanted: Callable[[Claim], bool], cause: Cause, reason: str, patience: float
    ) -> None:
        if any(map(wanted, child.held.values())):
            self._dispatcher.recall(child)
            for serial in [serial for serial, claim in child.held.items() if wanted(claim)]:
                self.stop(child, serial, cause, reason, patience)

    def ending_of_stopped(
        self, child: RunnerHandle, serial: int, dump: str = ""
    ) -> AttemptResult | RetryPolicyCall:
        claim = child.held[serial]
        return termination.ending_of_stopped(claim, self.watch(child, serial), self._tasks[claim.task], dump)

    def endings_in_dead(
        self, child: RunnerHandle, crashed: bool
    ) -> dict[int, AttemptResult | RetryPolicyCall]:
        dump, shared = termination.jobs_part_of(child.stacks()), child.is_shared
        return {
            serial: termination.ending_of_crashed(claim, child.process.returncode, shared, dump)
            if crashed and self.watch(child, serial).cause is None
            else self.ending_of_stopped(child, serial, dump)
            for serial, claim in child.held.items()
        }
