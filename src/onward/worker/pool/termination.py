"""Stopping a job's code: ask, wait, take the stack, kill the group, reap it, and only then record."""

import os
import time

from onward.model.claims import AttemptResult, Claim
from onward.model.errors import JobTimeout
from onward.model.failure import ErrorInfo, is_onward_file, storable_text
from onward.model.retry import DEFAULT
from onward.model.states import Cause
from onward.model.task_spec import TaskSpec, load_options, retry_policy
from onward.worker import protocol
from onward.worker.platform import posix
from onward.worker.pool.callbacks import RetryPolicyCall
from onward.worker.pool.runner_handle import RunnerHandle, RunningJob

STOP_TIMEOUT = 2.0
DUMP_TIME = 0.5  # for a runner to write its stacks, after which it dies by itself
_ATTEMPT_FILE = f'{os.sep}attempt.py"'

_ERROR_TYPES = {
    Cause.TIMED_OUT: "JobTimeout",
    Cause.CANCELLED: "JobCancelled",
    Cause.CRASHED: "ProcessCrashed",
}


def ask(child: RunnerHandle, serial: int, cause: Cause, reason: str, patience: float = STOP_TIMEOUT) -> None:
    """From now on the runner gets no new job, so its neighbours drain while it waits."""
    now, watch = time.monotonic(), child.watches[serial]
    if child.kill_at is None:
        child.note_strays()
    if watch.cause is None:
        # Until the runner says otherwise: if it has not answered about an earlier job, that one has the GIL.
        watch.held_up = any(map(_lacks_a_stack, child.watches.values()))
        watch.cause, watch.reason, watch.insist_at = cause, reason, now + patience / 2
        child.send(protocol.STOP, serial, False)
    watch.kill_at = min(watch.kill_at or now + patience, now + patience)
    if not child.dumped:
        child.kill_at = min(child.kill_at or watch.kill_at, watch.kill_at)
    if not patience and not child.killed:
        child.kill()


def forget_ended(child: RunnerHandle) -> None:
    """A runner is reprieved once all the jobs that were to be stopped have ended."""
    child.watches = {serial: watch for serial, watch in child.watches.items() if serial in child.held}
    if not (child.dumped or child.killed):
        deadlines = [watch.kill_at for watch in child.watches.values() if watch.kill_at is not None]
        child.kill_at = min(deadlines, default=None)
        if not deadlines:
            child.escaped_groups = set()


def escalate(child: RunnerHandle, now: float) -> None:
    if child.kill_at is None or child.killed:
        return
    for serial, watch in child.watches.items():
        if watch.insist_at is not None and now >= watch.insist_at:
            watch.insist_at = None
            child.send(protocol.STOP, serial, True)
    all_stopped = bool(child.held) and all(
        serial in child.watches and child.watches[serial].stopped for serial in child.held
    )
    if now < child.kill_at and not (all_stopped and child.errand is None):
        return
    if child.dumped or all_stopped or not any(map(_lacks_a_stack, child.watches.values())):
        child.kill()
    else:
        child.kill_at = now + DUMP_TIME
        child.kill_with_stacks()


def _lacks_a_stack(watch: RunningJob) -> bool:
    return watch.cause in (Cause.TIMED_OUT, Cause.CANCELLED) and not watch.stack


def jobs_part_of(dump: str) -> str:
    """A `faulthandler` dump without Onward's own frames and idle threads."""
    kept = []
    for thread in dump.strip().split("\n\n"):
        lines = thread.splitlines()
        ours = [at for at, line in enumerate(lines) if is_onward_file(line.removeprefix('  File "'))]
        roots = [at for at in ours if _ATTEMPT_FILE in lines[at]]
        if roots or not ours:
            end = roots[-1] if roots else len(lines)
            kept.append("".join(f"{line}\n" for at, line in enumerate(lines[:end]) if at not in ours))
    return "\n".join(kept)


def may_spare(child: RunnerHandle) -> bool:
    """A stopped async job that has left no task, thread or process behind need not cost its neighbours."""
    return len(child.held) > 1 and not posix.descendants(child.pid, child.escaped_groups)


def ending_of_stopped(
    claim: Claim, watch: RunningJob, task: TaskSpec, dump: str = ""
) -> AttemptResult | RetryPolicyCall:
    if watch.attempt_result is not None:
        return watch.attempt_result
    if watch.cause is Cause.TIMED_OUT and watch.held_up and not watch.stopped:
        return _ending(claim, Cause.SUSPECT, "another job held up its process; it will run alone", "")
    cause = watch.cause or Cause.NEIGHBOUR
    reason = watch.reason or "its process was killed to stop another job"
    stack = (
        f"Stopped at (most recent call last):\n{watch.stack}" if watch.stack else dump if watch.cause else ""
    )
    attempt_result = _ending(claim, cause, reason, stack)
    if cause is not Cause.TIMED_OUT:
        return attempt_result
    try:
        policy = retry_policy(load_options(claim.options), task.retry)
    except (ValueError, TypeError):  # the row is corrupt
        policy = DEFAULT
    attempt_result = attempt_result._replace(delay=policy.after(claim.failures + 1, JobTimeout(reason)).delay)
    return RetryPolicyCall(claim, attempt_result) if policy.is_custom else attempt_result


def ending_of_crashed(claim: Claim, exit_code: int, shared: bool, dump: str) -> AttemptResult:
    reason = f"its process {posix.describe_exit(exit_code)}"
    if shared:
        return _ending(claim, Cause.SUSPECT, f"{reason} while it ran other work too; it will run alone", dump)
    return _ending(claim, Cause.CRASHED, reason, dump)


def _ending(claim: Claim, cause: Cause, reason: str, stack: str) -> AttemptResult:
    kind = _ERROR_TYPES.get(cause, "Interrupted")
    error = ErrorInfo(kind, reason, storable_text(f"{stack}{kind}: {reason}\n") if stack else "")
    return AttemptResult(claim.id, claim.token, cause, ended=time.monotonic(), error=error, summary=reason)
