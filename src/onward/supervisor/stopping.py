"""Stopping a job's code: ask, wait, take the stack, kill the group, reap it, and only then record."""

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
DUMP_TIME = 0.1  # the end of that patience, in which the runner writes its stacks

_ERROR_TYPES = {
    Cause.TIMED_OUT: "JobTimeout",
    Cause.CANCELLED: "JobCancelled",
    Cause.CRASHED: "ProcessCrashed",
}


def ask(child: Child, serial: int, cause: Cause, reason: str, patience: float = PATIENCE) -> None:
    """From now on the runner gets no new job, so its neighbours drain while it waits."""
    now, watch = time.monotonic(), child.watches[serial]
    if watch.cause is None:
        watch.cause, watch.reason, watch.insist_at = cause, reason, now + patience / 2
        child.send(protocol.STOP, serial, False)
    child.kill_at = min(child.kill_at or now + patience, now + patience)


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
    if now >= child.kill_at or (all_stopped and child.errand is None):
        child.kill()
    elif now >= child.kill_at - DUMP_TIME and not child.dumped and _lacks_a_stack(child):
        child.kill_with_stacks()


def _lacks_a_stack(child: Child) -> bool:
    return any(watch.cause and not watch.stack for watch in child.watches.values())


def jobs_part_of(dump: str) -> str:
    """A `faulthandler` dump without Onward's own frames and idle threads."""
    kept = []
    for thread in dump.strip().split("\n\n"):
        lines = thread.splitlines()
        ours = [at for at, line in enumerate(lines) if is_ours(line.removeprefix('  File "'))]
        calls = [at for at in ours if lines[at].endswith((" in call", " in arun"))]
        if calls or not ours:
            end = calls[-1] if calls else len(lines)
            kept.append("".join(f"{line}\n" for at, line in enumerate(lines[:end]) if at not in ours))
    return "\n".join(kept)


def may_spare(child: Child) -> bool:
    """A stopped async job that has left no task, thread or process behind need not cost its neighbours."""
    return len(child.held) > 1 and not system.offspring(child.pid)


def ending_of_stopped(claim: Claim, watch: Watch, task: TaskSpec, dump: str = "") -> Ending | Judgement:
    if watch.ending is not None:
        return watch.ending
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
    except ValueError:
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
