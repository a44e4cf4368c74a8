"""Stopping a job's code: ask, wait, take the stack, kill the group, reap it, and only then record."""

import os
import time

from onward import protocol, system
from onward.model.errors import JobTimeout
from onward.model.failure import ErrorInfo, is_ours, storable_text
from onward.model.retry import DEFAULT
from onward.model.specs import TaskSpec, load_options, retry_policy
from onward.model.states import Cause
from onward.model.work import Claim, Ending
from onward.supervisor.child import Child, Watch
from onward.supervisor.errands import Judgement

PATIENCE = 2.0
DUMP_TIME = 0.5  # for a runner to write its stacks, after which it dies by itself
_ATTEMPT_FILE = f'{os.sep}attempt.py"'

_ERROR_TYPES = {
    Cause.TIMED_OUT: "JobTimeout",
    Cause.CANCELLED: "JobCancelled",
    Cause.CRASHED: "ProcessCrashed",
}


def ask(child: Child, serial: int, cause: Cause, reason: str, patience: float = PATIENCE) -> None:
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


def forget_ended(child: Child) -> None:
    """A runner is reprieved once all the jobs that were to be stopped have ended."""
    child.watches = {serial: watch for serial, watch in child.watches.items() if serial in child.held}
    if not (child.dumped or child.killed):
        deadlines = [watch.kill_at for watch in child.watches.values() if watch.kill_at is not None]
        child.kill_at = min(deadlines, default=None)
        if not deadlines:
            child.strays = set()


def escalate(child: Child, now: float) -> None:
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


def _lacks_a_stack(watch: Watch) -> bool:
    return watch.cause in (Cause.TIMED_OUT, Cause.CANCELLED) and not watch.stack


def jobs_part_of(dump: str) -> str:
    """A `faulthandler` dump without Onward's own frames and idle threads."""
    kept = []
    for thread in dump.strip().split("\n\n"):
        lines = thread.splitlines()
        ours = [at for at, line in enumerate(lines) if is_ours(line.removeprefix('  File "'))]
        roots = [at for at in ours if _ATTEMPT_FILE in lines[at]]
        if roots or not ours:
            end = roots[-1] if roots else len(lines)
            kept.append("".join(f"{line}\n" for at, line in enumerate(lines[:end]) if at not in ours))
    return "\n".join(kept)


def may_spare(child: Child) -> bool:
    """A stopped async job that has left no task, thread or process behind need not cost its neighbours."""
    return len(child.held) > 1 and not system.offspring(child.pid, child.strays)


def ending_of_stopped(claim: Claim, watch: Watch, task: TaskSpec, dump: str = "") -> Ending | Judgement:
    if watch.ending is not None:
        return watch.ending
    if watch.cause is Cause.TIMED_OUT and watch.held_up and not watch.stopped:
        return _ending(claim, Cause.SUSPECT, "another job held up its process; it will run alone", "")
    cause = watch.cause or Cause.NEIGHBOUR
    reason = watch.reason or "its process was killed to stop another job"
    stack = (
        f"Stopped at (most recent call last):\n{watch.stack}" if watch.stack else dump if watch.cause else ""
    )
    ending = _ending(claim, cause, reason, stack)
    if cause is not Cause.TIMED_OUT:
        return ending
    try:
        policy = retry_policy(load_options(claim.options), task.retry)
    except (ValueError, TypeError):  # the row is corrupt
        policy = DEFAULT
    ending = ending._replace(delay=policy.after(claim.failures + 1, JobTimeout(reason)).delay)
    return Judgement(claim, ending) if policy.is_custom else ending


def ending_of_crashed(claim: Claim, exit_code: int, shared: bool, dump: str) -> Ending:
    reason = f"its process {system.describe_exit(exit_code)}"
    if shared:
        return _ending(claim, Cause.SUSPECT, f"{reason} while it ran other work too; it will run alone", dump)
    return _ending(claim, Cause.CRASHED, reason, dump)


def _ending(claim: Claim, cause: Cause, reason: str, stack: str) -> Ending:
    kind = _ERROR_TYPES.get(cause, "Interrupted")
    error = ErrorInfo(kind, reason, storable_text(f"{stack}{kind}: {reason}\n") if stack else "")
    return Ending(claim.id, claim.token, cause, ended=time.monotonic(), error=error, summary=reason)
