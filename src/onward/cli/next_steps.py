"""Suggests the commands that a person can run next about a job, for `onward show`."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from onward.cli.resolve import steps_in_doubt
from onward.model.info import JobInfo, WorkflowInfo
from onward.model.states import ROLLING_BACK, Phase, State


class NextStep(NamedTuple):
    """A suggested command, and the reason to run it."""

    reason: str
    command: str  # without the leading "onward"


def next_steps(info: JobInfo, workflow: WorkflowInfo | None, queue_paused: bool) -> Iterator[NextStep]:
    """Yields the suggestions for a job, if it needs anything."""
    if steps_in_doubt(info) and (info.state is State.IN_DOUBT or info.state.finished):
        yield from _for_doubt(info)
    elif (
        workflow is not None
        and workflow.phase not in (Phase.OPEN, Phase.CLOSED)
        and not _is_queued_or_scheduled(info)
    ):
        yield from _for_rollback(workflow)
    elif info.state is State.QUEUED and queue_paused:
        yield NextStep("Resume its queue", f"resume {shlex.quote(info.queue)}")
    elif info.unserved:
        yield NextStep(f"Start a worker that has {info.task} and serves {info.queue!r}", "worker MODULE:APP")
    elif info.state is State.FAILED:
        yield NextStep("Once the cause is fixed, run it again; recorded steps are kept", f"retry {info.id}")
    elif workflow is not None and (step := _for_blocking_member(workflow, info)):
        yield step
    elif info.state is State.CANCELLED:
        yield NextStep("Run it after all", f"retry {info.id}")
    elif not info.state.finished:
        yield from _for_waits(info)


def _is_queued_or_scheduled(info: JobInfo) -> bool:
    return info.state in (State.QUEUED, State.SCHEDULED)


def _for_doubt(info: JobInfo) -> Iterator[NextStep]:
    for step in steps_in_doubt(info):
        command = f"resolve {info.id} {shlex.quote(step)}"
        seen = f"--if-version {info.version}"  # so that an old answer cannot settle a later doubt
        yield NextStep(
            f"Find out whether the step {step!r} took effect. If it did", f"{command} --happened {seen}"
        )
        yield NextStep("If it did not", f"{command} --not-happened {seen}")


def _for_rollback(workflow: WorkflowInfo) -> Iterator[NextStep]:
    for member in workflow.members:
        if member.undoes and member.state in (State.FAILED, State.CANCELLED):
            yield NextStep(
                f"The undo {member.task} holds up the rollback. Fix the cause, then", f"retry {member.id}"
            )
        elif workflow.phase in ROLLING_BACK and member.state is State.IN_DOUBT:
            yield NextStep(f"The rollback waits for {member.task}, which is in doubt", f"show {member.id}")


def _for_blocking_member(workflow: WorkflowInfo, info: JobInfo) -> NextStep | None:
    """Points to the member that failed or is in doubt, if this job waits or was cancelled."""
    blocking = (member for member in workflow.members if member.state in (State.FAILED, State.IN_DOUBT))
    if info.state in (State.WAITING, State.CANCELLED) and (member := next(blocking, None)):
        problem = "failed" if member.state is State.FAILED else "is in doubt"
        return NextStep(f"{member.task} {problem}; see why", f"show {member.id}")
    return None


def _for_waits(info: JobInfo) -> Iterator[NextStep]:
    waiting = [step for step in info.steps if step.status == "waiting"]
    for step in waiting:
        if step.kind == "receive":
            yield NextStep("Send the signal", f"signal {info.id} {shlex.quote(step.name)} [VALUE]")
        elif step.kind == "message":
            topic = shlex.quote(step.name.rpartition("#")[0])
            yield NextStep("Send a message", f"send {info.id} {topic} [VALUE]")
        elif step.kind == "join":
            yield NextStep("See the job that it waits for", f"show {step.name}")
    if info.state is State.SCHEDULED:
        yield NextStep("Run it now", f"retry {info.id}")
