"""Decides the result of an attempt that could not report its own: it was stopped, or its runner died."""

from collections.abc import Mapping

from onward.model.claims import AttemptResult, Claim
from onward.model.retry import DEFAULT
from onward.model.states import Cause
from onward.model.stopped_attempts import stopped_at, stopped_result, timed_out_result
from onward.model.task_spec import TaskSpec, load_options, retry_policy
from onward.worker.platform import posix
from onward.worker.pool.callbacks import RetryPolicyCall
from onward.worker.pool.runner_handle import RunnerHandle
from onward.worker.pool.stopping import stack_dumps
from onward.worker.pool.stopping.termination import StopRequest


def results_in_dead_runner(
    runner: RunnerHandle, exit_code: int, crashed: bool, tasks: Mapping[str, TaskSpec]
) -> dict[int, AttemptResult | RetryPolicyCall]:
    """Returns the result of each job that a dead runner had started, by its serial number."""
    dump = stack_dumps.user_frames(runner.process.read_stack_dump(), runner.attempt_file)
    results: dict[int, AttemptResult | RetryPolicyCall] = {}
    for serial, claim in runner.jobs.claims.items():
        if (request := runner.termination.requests.get(serial)) is not None:
            results[serial] = result_of_stopped(claim, request, tasks[claim.task], dump)
        elif crashed:
            results[serial] = _result_of_crashed(claim, exit_code, runner.is_shared, dump)
        else:
            results[serial] = stopped_result(
                claim, Cause.NEIGHBOUR, "its process was killed to stop another job"
            )
    return results


def result_of_stopped(
    claim: Claim, request: StopRequest, task: TaskSpec, dump: str = ""
) -> AttemptResult | RetryPolicyCall:
    """Returns the result of a job that was asked to stop, or the call of its retry policy that decides it."""
    if request.attempt_result is not None:
        return request.attempt_result
    if request.cause is Cause.TIMED_OUT and request.blocked_by_other and not request.stopped:
        return stopped_result(claim, Cause.SUSPECT, "another job held up its process; it will run alone")
    stack = stopped_at(request.stack) if request.stack else dump
    if request.cause is not Cause.TIMED_OUT:
        return stopped_result(claim, request.cause, request.reason, stack)
    try:
        policy = retry_policy(load_options(claim.options), task.retry)
    except (ValueError, TypeError):  # the job's row is corrupt
        policy = DEFAULT
    attempt_result = timed_out_result(claim, request.reason, stack, policy)
    return RetryPolicyCall(claim, attempt_result) if policy.is_custom else attempt_result


def _result_of_crashed(claim: Claim, exit_code: int, shared: bool, dump: str) -> AttemptResult:
    reason = f"its process {posix.describe_exit(exit_code)}"
    if shared:
        return stopped_result(
            claim, Cause.SUSPECT, f"{reason} while it ran other work too; it will run alone", dump
        )
    return stopped_result(claim, Cause.CRASHED, reason, dump)
