"""What a person can do next about a job."""

import shlex
from collections.abc import Iterator

from onward.cli.resolve import steps_in_doubt
from onward.model.info import JobInfo, WorkflowInfo
from onward.model.states import ROLLING_BACK, Phase, State

Advice = tuple[str, str]  # why, and the command


def next_steps(info: JobInfo, flow: WorkflowInfo | None, paused: bool) -> Iterator[Advice]:
    if info.state is State.IN_DOUBT:
        yield from _doubts(info)
    elif flow is not None and flow.phase not in (Phase.OPEN, Phase.CLOSED) and not _is_waiting(info):
        yield from _rollback(flow)
    elif info.state is State.QUEUED and paused:
        yield "Resume its queue", f"resume {shlex.quote(info.queue)}"
    elif info.unserved:
        yield f"Start a worker that has {info.task} and serves {info.queue!r}", "worker MODULE:APP"
    elif info.state is State.FAILED:
        yield "Once the cause is fixed, run it again; recorded steps are kept", f"retry {info.id}"
    elif flow is not None and (trouble := _trouble(flow, info)):
        yield trouble
    elif info.state is State.CANCELLED:
        yield "Run it after all", f"retry {info.id}"
    elif not info.state.finished:
        yield from _waits(info)


def _is_waiting(info: JobInfo) -> bool:
    return info.state in (State.QUEUED, State.SCHEDULED)


def _doubts(info: JobInfo) -> Iterator[Advice]:
    for step in steps_in_doubt(info):
        command = f"resolve {info.id} {shlex.quote(step)}"
        yield f"Find out whether the step {step!r} took effect. If it did", f"{command} --happened"
        yield "If it did not", f"{command} --not-happened"


def _rollback(flow: WorkflowInfo) -> Iterator[Advice]:
    for member in flow.members:
        if member.undoes and member.state in (State.FAILED, State.CANCELLED):
            yield f"The undo {member.task} holds up the rollback. Fix the cause, then", f"retry {member.id}"
        elif flow.phase in ROLLING_BACK and member.state is State.IN_DOUBT:
            yield f"The rollback waits for {member.task}, which is in doubt", f"show {member.id}"


def _trouble(flow: WorkflowInfo, info: JobInfo) -> Advice | None:
    troubled = (member for member in flow.members if member.state in (State.FAILED, State.IN_DOUBT))
    if info.state in (State.WAITING, State.CANCELLED) and (member := next(troubled, None)):
        fate = "failed" if member.state is State.FAILED else "is in doubt"
        return f"{member.task} {fate}; see why", f"show {member.id}"
    return None


def _waits(info: JobInfo) -> Iterator[Advice]:
    waiting = [step for step in info.steps if step.status == "waiting"]
    for step in waiting:
        if step.kind == "receive":
            yield "Send the signal", f"signal {info.id} {shlex.quote(step.name)} [VALUE]"
        elif step.kind == "join":
            yield "See the job that it waits for", f"show {step.name}"
    if info.state is State.SCHEDULED:
        yield "Run it now", f"retry {info.id}"
