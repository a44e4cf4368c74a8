"""Stops jobs that run past their timeout, and takes back those that wait too long in a runner."""

from collections.abc import Mapping

from onward.model.claims import Claim
from onward.model.states import Cause
from onward.model.stopped_attempts import STOP_TIMEOUT, timeout_reason
from onward.model.task_spec import TaskSpec, load_options
from onward.worker.clock import Clock
from onward.worker.log import WorkerLog
from onward.worker.pool.dispatcher import Dispatcher
from onward.worker.pool.runner_handle import RunnerHandle

LOG_RUNNING_AFTER = 0.25  # a shorter job's only line in the log is that of its end
UNRESPONSIVE_AFTER = 2.0  # a runner that starts none of its jobs for this long is replaced
PAUSE_AFTER_RECALL = 1.0
MAX_TIMEOUT = 1e12  # a larger one can only come from a corrupt row


class TimeoutMonitor:
    """Checks how long each runner's jobs have run or waited."""

    def __init__(
        self, tasks: Mapping[str, TaskSpec], dispatcher: Dispatcher, log: WorkerLog, clock: Clock
    ) -> None:
        self._tasks, self._dispatcher, self._log, self._clock = tasks, dispatcher, log, clock

    def check(self, runner: RunnerHandle, has_lease: bool) -> None:
        """Acts on the deadlines of one runner's jobs. A timeout counts from the first check of a job."""
        now, jobs = self._clock.now(), runner.jobs
        started = jobs.started()
        if (since := jobs.waiting_since()) is not None:
            if now - since > self._dispatcher.recall_after and (started or not has_lease):
                # A prefetched job is stuck behind a slow one, so this runner gets no more ahead of time.
                jobs.mark_slow()
                jobs.pause(PAUSE_AFTER_RECALL)
                self._dispatcher.recall(runner)
            elif now - since > UNRESPONSIVE_AFTER:  # it is frozen, or busy with what an earlier job left
                self._dispatcher.retire(runner)
        for serial in started:  # a serial is the number under which a runner was handed a job
            if jobs.awaits_start(serial):  # its timeout counts from when its code begins
                continue
            claim = jobs.claims[serial]
            running = jobs.timing(serial) or jobs.start_timing(serial, self._timeout_of(claim))
            elapsed = now - running.seen_at
            if not running.logged and elapsed > LOG_RUNNING_AFTER:
                running.logged = True
                self._log.still_running(claim)
            if running.timeout and elapsed > running.timeout and serial not in runner.termination.requests:
                reason = timeout_reason(running.timeout)
                self.stop(runner, serial, Cause.TIMED_OUT, reason)

    def stop(
        self, runner: RunnerHandle, serial: int, cause: Cause, reason: str, timeout: float = STOP_TIMEOUT
    ) -> None:
        """Stops a job that has started. The jobs queued in its runner are recalled, as it may be killed."""
        self._dispatcher.recall(runner)
        runner.termination.stop_job(serial, cause, reason, timeout)

    def _timeout_of(self, claim: Claim) -> float | None:
        timeout = self._tasks[claim.task].timeout_for(load_options(claim.options))
        return timeout if isinstance(timeout, int | float) and 0 < timeout < MAX_TIMEOUT else None
