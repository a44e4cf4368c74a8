"""`onward show`: a job's whole story."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import partial
from itertools import zip_longest
from typing import Any

import click

from onward.app import App
from onward.cli import next_steps, tree
from onward.cli.options import given, json_option, with_app
from onward.cli.output import Styled, print_json, print_table, say, shortened, status, width
from onward.model.durations import format_duration
from onward.model.failure import ErrorInfo, printable
from onward.model.info import AttemptInfo, JobInfo, MemberInfo, Progress, StepInfo, WorkflowInfo
from onward.model.states import Phase, State
from onward.model.task_spec import GROUP_TASK
from onward.model.values.plain_json import to_plain_json
from onward.store.jobs import task_specs
from onward.store.queries import job_info, queues
from onward.text.format import format_relative_time, format_value

_MOST_ITEMS, _MOST_CHARS, _MOST_LINES = 20, 1000, 30
_BAR = 20
_PAGE = 200
_PHASES = {
    Phase.UNWINDING: "rolling back, once what runs has ended",
    Phase.UNDOING: "rolling back",
    Phase.STUCK: "its rollback is stuck",
    Phase.ROLLED_BACK: "rolled back",
    Phase.ABANDONED: "partly rolled back, as an undo was deleted",
}


@click.command()
@click.argument("job_id", metavar="ID")
@click.option("--full", is_flag=True, help="Shorten nothing: every value, traceback, log line and member.")
@json_option
@with_app
def show(app: App, job_id: str, full: bool, as_json: bool) -> None:
    """Tell a job's whole story, and draw its workflow."""
    job = app.job(job_id)
    info, flow = job.info(), job.workflow()
    if as_json:
        print_json(
            {**to_plain_json(info), "workflow": flow and {**to_plain_json(flow), "progress": flow.progress}}
        )
    else:
        _Story(app, info, flow, full).tell()


class _Story:
    def __init__(self, app: App, info: JobInfo, flow: WorkflowInfo | None, full: bool) -> None:
        self._app, self._info, self._flow, self._full = app, info, flow, full
        self._left_out = False

    def tell(self) -> None:
        info = self._info
        self._facts()
        self._values("Arguments", self._arguments())
        self._attempts()
        self._steps()
        self._values("Metadata", info.metadata.items())
        self._values("Signals", info.signals.items())
        self._logs()
        if info.state is State.SUCCEEDED:
            _heading("Result")
            say("  ", self._value(info.result))
        elif info.error and info.error not in [attempt.error for attempt in info.attempts]:
            _heading("Error")
            self._error(info.error, "  ")
        if self._flow is not None:
            self._workflow(self._flow)
        self._advise()

    def _facts(self) -> None:
        info = self._info
        say(Styled(info.task, bold=True), "  ", status(info.state))
        scheduled_for = f", for {_time(info.scheduled_for)}" if info.scheduled_for else ""
        facts = {
            "Id": info.id,
            "Waits for": info.waiting_for,
            "Cancelled" if info.state.finished else "Stopping": info.cancel_reason,
            "Progress": info.progress and _bar(info.progress),
            "Queue": f"{info.queue}{f', priority {info.priority}' * bool(info.priority)}",
            "Labels": ", ".join(info.labels),
            "Schedule": info.schedule and f"{info.schedule}{scheduled_for}",
            "Parent": info.parent_id,
            "Undoes": info.undoes,
            "Enqueued": _time(info.created_at),
            "Due": info.state is State.SCHEDULED and _time(info.due_at),
            "Expires": info.expires_at and not info.attempts and _time(info.expires_at),
            "Ended": info.ended_at and _time(info.ended_at),
        }
        for name, fact in facts.items():
            if fact:
                say("  ", Styled(f"{name:<11}", dim=True), fact)

    def _arguments(self) -> list[tuple[str, Any]]:
        info = self._info
        spec = self._app.database.read(lambda tx: task_specs.load(tx, [info.task])).get(info.task)
        names = (
            [name for name, kind, _ in spec.parameters if kind <= 1] if spec else []
        )  # the positional ones
        named = [
            (names[at] if at < len(names) else f"#{at + 1}", value) for at, value in enumerate(info.args)
        ]
        return [*named, *info.kwargs.items()]

    def _values(self, title: str, pairs: Iterable[tuple[str, Any]]) -> None:
        if listed := list(pairs):
            _heading(title)
        for name, value in self._latest(listed):
            say("  ", name, Styled(" = ", dim=True), self._value(value))

    def _value(self, value: Any) -> str:
        if self._full:
            return format_value(value)
        text = self._text(format_value(value, _MOST_ITEMS))
        self._left_out |= ", …" in text
        return text

    def _text(self, text: str) -> str:
        if self._full or len(text) <= _MOST_CHARS:
            return text
        self._left_out = True
        return f"{text[:_MOST_CHARS]}…"

    def _latest(self, entries: Sequence[Any], margin: str = "  ") -> Sequence[Any]:
        if self._full or len(entries) <= _MOST_LINES:
            return entries
        self._left_out = True
        say(margin, Styled(f"… {len(entries) - _MOST_LINES:,} earlier", dim=True))
        return entries[-_MOST_LINES:]

    def _attempts(self) -> None:
        if not self._info.attempts:
            return
        _heading("Attempts")
        attempts, seen = self._latest(self._info.attempts), dict[ErrorInfo, int]()
        for attempt, following in zip_longest(attempts, attempts[1:]):
            _attempt(attempt)
            if attempt.error and (first := seen.setdefault(attempt.error, attempt.number)):
                if first == attempt.number or self._full:
                    self._error(attempt.error, "      ")
                else:
                    say(
                        "      ",
                        self._text(str(attempt.error)),
                        Styled(f" (as in attempt {first})", dim=True),
                    )
            if following and attempt.ended_at:
                wait = max(0, (following.started_at - attempt.ended_at).total_seconds())
                say("      ", Styled(f"waited {format_duration(wait)}", dim=True))

    def _error(self, error: ErrorInfo, margin: str) -> None:
        trace = error.traceback.rstrip()
        lines = trace.splitlines() if error.message in error.traceback else [str(error), *trace.splitlines()]
        for line in self._latest(lines or [str(error)], margin):
            names_it = not line.startswith(" ") and error.type in line.partition(":")[0]
            say(margin * bool(line), Styled(self._text(line.expandtabs()), "red" if names_it else None))

    def _steps(self) -> None:
        if not self._info.steps:
            return
        _heading("Steps")
        rows = [
            [step.name, step.kind, status(step.status), step.attempt, self._outcome(step)]
            for step in self._latest(self._info.steps)
        ]
        shrink = [] if self._full else ["RESULT"]
        print_table(["NAME", "KIND", "STATUS", "ATTEMPT", "RESULT"], rows, shrink=shrink, indent="  ")

    def _outcome(self, step: StepInfo) -> str:
        if step.status == "waiting" and step.until:
            return f"until {_time(step.until)}"
        return "" if step.result is None else self._value(step.result)

    def _logs(self) -> None:
        if self._info.logs:
            _heading("Logs")
        for log in self._latest(self._info.logs):
            colour = {"WARNING": "yellow", "ERROR": "red", "CRITICAL": "red"}.get(log.level)
            first, *more = self._text(log.message).splitlines() or [""]
            when = Styled(f"{log.at.astimezone():%H:%M:%S} #{log.attempt} ", dim=True)
            say("  ", when, Styled(f"{log.level:<8}", colour), first)
            for line in more:
                say("      ", line.expandtabs())

    def _workflow(self, flow: WorkflowInfo) -> None:
        work, undos = tree.draw(flow, self._info.id, self._full)
        jobs = [member for member in flow.members if member.undoes is None and member.task != GROUP_TASK]
        _heading(f"Workflow {flow.id}")
        finished = _bar(Progress(sum(member.state.finished for member in jobs), len(jobs)))
        say("  ", finished, " finished", *([", ", _phase(flow.phase)] if flow.phase in _PHASES else []))
        if len(states := Counter(member.state for member in jobs)) > 1:
            say("  ", tree.tallied(states))
        if flow.lock:
            say("  ", Styled("Lock ", dim=True), flow.lock)
        self._tree(work)
        if undos:
            _heading("Undos, in the order in which they run")
            self._tree(undos)

    def _tree(self, rows: list[tree.Row]) -> None:
        calls = self._calls([what.id for _, what in rows if isinstance(what, MemberInfo)])
        labels = [calls.get(what.id, what.task) if isinstance(what, MemberInfo) else "" for _, what in rows]
        widest = max((len(row.lines + label) for row, label in zip(rows, labels, strict=True)), default=0)
        room = min(widest, width() - len(f"    succeeded  {self._info.id}"))
        for (lines, what), label in zip(rows, labels, strict=True):
            if isinstance(what, str):
                self._left_out |= what.startswith("…")
                say("  ", Styled(lines + what, dim=True))
                continue
            mine = what.id == self._info.id
            name = Styled(shortened(label, max(room - len(lines), 8), padded=True), bold=mine)
            state = status(what.state)._replace(text=f"{what.state:<9}")
            say("▸ " if mine else "  ", Styled(lines, dim=True), name, "  ", state, "  ", what.id)

    def _calls(self, ids: list[str]) -> dict[str, str]:
        calls = {}
        for start in range(0, len(ids), _PAGE):
            for info in self._app.database.read(
                partial(job_info.load_job_info, ids=ids[start : start + _PAGE])
            ):
                named = (f"{name}={format_value(value, 3)}" for name, value in info.kwargs.items())
                arguments = ", ".join([*(format_value(value, 3) for value in info.args), *named])
                calls[info.id] = printable(f"{info.task}({shortened(arguments[:100], 40)})")
        return calls

    def _advise(self) -> None:
        paused = self._info.queue in self._app.database.read(queues.paused_queues)
        if steps := list(next_steps.next_steps(self._info, self._flow, paused)):
            _heading("What next")
        for why, command in steps:
            say("  ", why, ":")
            say("    ", Styled(f"onward {command}", bold=True))
        if steps and (named := [f"--{option}" for option in ("url", "app") if given(option)]):
            say("  ", Styled(f"Add the same {' and '.join(named)}.", dim=True))
        if self._left_out:
            say()
            say(Styled("Some of this is shortened. --full shows it all.", dim=True))


def _heading(title: str) -> None:
    say()
    say(Styled(title, bold=True))


def _phase(phase: Phase) -> Styled:
    return status(phase)._replace(text=_PHASES[phase])


def _time(moment: datetime) -> str:
    local = moment.astimezone() if 1 < moment.year < 9999 else moment  # at the ends, a shift can overflow
    return f"{local:%Y-%m-%d %H:%M:%S %Z} ({format_relative_time(moment)})"


def _bar(progress: Progress) -> str:
    done, total = (f"{number or 0:,.10g}" for number in progress)
    if not progress.total:
        return done
    filled = int(_BAR * min(1, max(0, progress.done / progress.total)))
    return f"{'█' * filled}{'░' * (_BAR - filled)} {done} of {total}"


def _attempt(attempt: AttemptInfo) -> None:
    took = format_duration(
        max(0, ((attempt.ended_at or datetime.now(UTC)) - attempt.started_at).total_seconds())
    )
    say(
        f"  {attempt.number:<3} ",
        status(attempt.outcome or "running"),
        f" {'after' if attempt.ended_at else 'for'} {took}",
        Styled(f", from {attempt.started_at.astimezone():%b %d %H:%M:%S} on {attempt.worker}", dim=True),
    )
