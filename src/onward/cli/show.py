"""`onward show`: prints everything that is stored about one job."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import partial
from inspect import Parameter
from itertools import zip_longest
from typing import Any

import click

from onward.app import App
from onward.cli import next_steps, tree
from onward.cli.options import json_option, option_value, with_app
from onward.cli.output import Styled, print_json, print_line, print_table, status, terminal_width, truncate
from onward.model.durations import format_duration
from onward.model.failure import ErrorInfo, printable
from onward.model.info import AttemptInfo, JobInfo, MemberInfo, Progress, StepInfo, WorkflowInfo
from onward.model.states import State, Verdict
from onward.model.task_spec import GROUP_TASK
from onward.model.values.plain_json import to_plain_json
from onward.store.jobs import task_specs
from onward.store.queries import workers
from onward.store.queries.summaries import load_summaries
from onward.text.format import format_count, format_relative_time, format_value

_MAX_ITEMS, _MAX_CHARS, _MAX_LINES = 20, 1000, 30
_BAR_WIDTH = 20
_JOBS_PER_QUERY = 200
_VERDICT_DESCRIPTIONS = {
    Verdict.STUCK: "its rollback is stuck",
    Verdict.PARTLY_UNDONE: "partly rolled back, as an undo was deleted",
}


@click.command()
@click.argument("job_id", metavar="ID")
@click.option("--full", is_flag=True, help="Shorten nothing: every value, traceback, log line and member.")
@json_option
@with_app
def show(app: App, job_id: str, full: bool, as_json: bool) -> None:
    """Show a job with its attempts and steps, and draw its workflow."""
    job = app.job(job_id)
    info, workflow = job.info(), job.workflow()
    if as_json:
        print_json(
            {
                **to_plain_json(info),
                "workflow": workflow and {**to_plain_json(workflow), "progress": workflow.progress},
            }
        )
    else:
        _JobPrinter(app, info, workflow, full).print_all()


class _JobPrinter:
    """Prints a job section by section. Unless `full`, it shortens long values and lists, and says so."""

    def __init__(self, app: App, info: JobInfo, workflow: WorkflowInfo | None, full: bool) -> None:
        self._app, self._info, self._workflow_info, self._full = app, info, workflow, full
        self._shortened = False

    def print_all(self) -> None:
        """Prints every section that has something in it."""
        info = self._info
        self._print_summary()
        self._print_values("Arguments", self._named_arguments())
        self._print_attempts()
        self._print_steps()
        self._print_values("Headers", info.headers.items())
        self._print_values("Metadata", info.metadata.items())
        self._print_values("Signals", info.signals.items())
        self._print_messages()
        self._print_logs()
        if info.state is State.SUCCEEDED:
            _print_heading("Result")
            print_line("  ", self._format_value(info.result))
        elif info.error and info.error not in [attempt.error for attempt in info.attempts]:
            _print_heading("Error")
            self._print_error(info.error, "  ")
        if self._workflow_info is not None:
            self._print_workflow(self._workflow_info)
        self._print_next_steps()

    def _print_summary(self) -> None:
        info = self._info
        print_line(Styled(info.task, bold=True), "  ", status(info.state))
        scheduled_for = f", for {_format_time(info.scheduled_for)}" if info.scheduled_for else ""
        fields = {
            "Id": info.id,
            "Version": info.version,
            "Waits for": info.waiting_for,
            "Cancelled" if info.state.finished else "Stopping": info.cancel_reason,
            "Progress": info.progress
            and f"{_progress_bar(info.progress)}  {info.progress.message or ''}".rstrip(),
            "Queue": f"{info.queue}, priority {info.priority}" if info.priority else info.queue,
            "Tenant": info.tenant,
            "Labels": ", ".join(info.labels),
            "Schedule": info.schedule and f"{info.schedule}{scheduled_for}",
            "Run": info.run > 1 and f"{info.run:,}, after ctx.restart",
            "Stream": info.stream_length and format_count(info.stream_length, "item"),
            "Copy of": info.copy_of,
            "Run again": ", ".join(info.copies),
            "Parent": info.parent_id,
            "Undoes": info.undoes,
            "Enqueued": _format_time(info.created_at),
            "Due": info.state is State.SCHEDULED and _format_time(info.due_at),
            "Expires": info.expires_at and not info.attempts and _format_time(info.expires_at),
            "Ended": info.ended_at and _format_time(info.ended_at),
        }
        for name, value in fields.items():
            if value:
                print_line("  ", Styled(f"{name:<11}", dim=True), value)

    def _named_arguments(self) -> list[tuple[str, Any]]:
        """Returns each argument with its parameter's name, or with its position if no name is stored."""
        info = self._info
        spec = self._app.database.read(lambda tx: task_specs.load(tx, [info.task])).get(info.task)
        parameters = spec.parameters if spec else []
        names = [name for name, kind, _ in parameters if kind <= Parameter.POSITIONAL_OR_KEYWORD]
        named = [
            (names[index] if index < len(names) else f"#{index + 1}", value)
            for index, value in enumerate(info.args)
        ]
        return [*named, *info.kwargs.items()]

    def _print_values(self, title: str, pairs: Iterable[tuple[str, Any]]) -> None:
        if listed := list(pairs):
            _print_heading(title)
        for name, value in self._latest(listed):
            print_line("  ", name, Styled(" = ", dim=True), self._format_value(value))

    def _format_value(self, value: Any) -> str:
        if self._full:
            return format_value(value)
        text = self._truncate(format_value(value, _MAX_ITEMS))
        self._shortened |= ", …" in text
        return text

    def _truncate(self, text: str) -> str:
        if self._full or len(text) <= _MAX_CHARS:
            return text
        self._shortened = True
        return f"{text[:_MAX_CHARS]}…"

    def _latest(self, entries: Sequence[Any], margin: str = "  ") -> Sequence[Any]:
        """Returns the last entries that fit, after printing how many earlier ones are left out."""
        if self._full or len(entries) <= _MAX_LINES:
            return entries
        self._shortened = True
        print_line(margin, Styled(f"… {len(entries) - _MAX_LINES:,} earlier", dim=True))
        return entries[-_MAX_LINES:]

    def _print_attempts(self) -> None:
        if not self._info.attempts:
            return
        _print_heading("Attempts")
        attempts, first_attempt_with = self._latest(self._info.attempts), dict[ErrorInfo, int]()
        for attempt, following in zip_longest(attempts, attempts[1:]):
            _print_attempt_line(attempt)
            for name in attempt.failed_steps:
                print_line("      ", Styled(f"in the step {name!r}", dim=True))
            for answer in (each for each in self._info.resolutions if each.attempt == attempt.number):
                said = "happened" if answer.happened else "did not happen"
                print_line("      ", f"{_format_time(answer.at)}: a person said that {answer.step!r} {said}")
            if attempt.error and (first := first_attempt_with.setdefault(attempt.error, attempt.number)):
                if first == attempt.number or self._full:
                    self._print_error(attempt.error, "      ")
                else:
                    print_line(
                        "      ",
                        self._truncate(str(attempt.error)),
                        Styled(f" (as in attempt {first})", dim=True),
                    )
            if following and attempt.ended_at:
                wait = max(0, (following.started_at - attempt.ended_at).total_seconds())
                print_line("      ", Styled(f"waited {format_duration(wait)}", dim=True))

    def _print_error(self, error: ErrorInfo, margin: str) -> None:
        trace = error.traceback.rstrip()
        lines = trace.splitlines() if error.message in error.traceback else [str(error), *trace.splitlines()]
        for line in self._latest(lines or [str(error)], margin):
            is_error_line = not line.startswith(" ") and error.type in line.partition(":")[0]
            print_line(
                margin if line else "",
                Styled(self._truncate(line.expandtabs()), "red" if is_error_line else None),
            )

    def _print_steps(self) -> None:
        if not self._info.steps:
            return
        _print_heading("Steps")
        rows = [
            [step.name, step.kind, status(step.status), step.attempt, self._step_result(step)]
            for step in self._latest(self._info.steps)
        ]
        shrink = [] if self._full else ["RESULT"]
        print_table(["NAME", "KIND", "STATUS", "ATTEMPT", "RESULT"], rows, shrink=shrink, indent="  ")

    def _step_result(self, step: StepInfo) -> str:
        if step.status == "waiting" and step.until:
            return f"until {_format_time(step.until)}"
        if step.error is not None:
            return self._truncate(str(step.error))
        return "" if step.result is None else self._format_value(step.result)

    def _print_messages(self) -> None:
        info = self._info
        if not info.unread_messages:
            return
        _print_heading("Unread messages")
        shown = 0
        for message in self._app.job(info.id).messages() if self._full else info.messages[:_MAX_LINES]:
            value = (
                f"({message.size:,} bytes)" if message.value_omitted else self._format_value(message.value)
            )
            print_line("  ", message.topic, Styled(": ", dim=True), value)
            self._shortened |= message.value_omitted
            shown += 1
        if shown < info.unread_messages and not self._full:
            self._shortened = True
            print_line("  ", Styled(f"… {info.unread_messages - shown:,} more", dim=True))

    def _print_logs(self) -> None:
        if self._info.logs:
            _print_heading("Logs")
        for log in self._latest(self._info.logs):
            colour = {"WARNING": "yellow", "ERROR": "red", "CRITICAL": "red"}.get(log.level)
            first, *more = self._truncate(log.message).splitlines() or [""]
            when = Styled(f"{log.at.astimezone():%H:%M:%S} #{log.attempt} ", dim=True)
            print_line("  ", when, Styled(f"{log.level:<8}", colour), first)
            for line in more:
                print_line("      ", line.expandtabs())

    def _print_workflow(self, workflow: WorkflowInfo) -> None:
        work, undos = tree.draw(workflow, self._info.id, self._full)
        jobs = [member for member in workflow.members if member.undoes is None and member.task != GROUP_TASK]
        _print_heading(f"Workflow {workflow.id}")
        finished = _progress_bar(Progress(sum(member.state.finished for member in jobs), len(jobs)))
        print_line(
            "  ",
            finished,
            " finished",
            *([", ", _verdict(workflow.verdict)] if workflow.verdict is not Verdict.IN_PROGRESS else []),
        )
        if len(states := Counter(member.state for member in jobs)) > 1:
            print_line("  ", tree.format_state_counts(states))
        if workflow.lock:
            print_line("  ", Styled("Lock ", dim=True), workflow.lock)
        self._print_tree(work)
        if undos:
            _print_heading("Undos, in the order in which they run")
            self._print_tree(undos)

    def _print_tree(self, rows: list[tree.TreeRow]) -> None:
        calls = self._load_call_labels([content.id for _, content in rows if isinstance(content, MemberInfo)])
        labels = [
            calls.get(content.id, content.task) if isinstance(content, MemberInfo) else ""
            for _, content in rows
        ]
        widest = max((len(row.prefix + label) for row, label in zip(rows, labels, strict=True)), default=0)
        label_width = min(widest, terminal_width() - len(f"    succeeded  {self._info.id}"))
        for (prefix, content), label in zip(rows, labels, strict=True):
            if isinstance(content, str):
                self._shortened |= content.startswith("…")
                print_line("  ", Styled(prefix + content, dim=True))
                continue
            is_shown_job = content.id == self._info.id
            name = Styled(truncate(label, max(label_width - len(prefix), 8), padded=True), bold=is_shown_job)
            state = status(content.state)._replace(text=f"{content.state:<9}")
            print_line(
                "▸ " if is_shown_job else "  ", Styled(prefix, dim=True), name, "  ", state, "  ", content.id
            )

    def _load_call_labels(self, ids: list[str]) -> dict[str, str]:
        """Returns a short `task(arguments)` label for each job, by id."""
        calls = {}
        for start in range(0, len(ids), _JOBS_PER_QUERY):
            some = ids[start : start + _JOBS_PER_QUERY]
            for job in self._app.database.read(partial(load_summaries, ids=some)):
                named = (f"{name}={format_value(value, 3)}" for name, value in (job.kwargs or {}).items())
                given = ", ".join([*(format_value(value, 3) for value in job.args or ()), *named])
                arguments = "…" if job.args is None else truncate(given[:100], 40)
                calls[job.id] = printable(f"{job.task}({arguments})")
        return calls

    def _print_next_steps(self) -> None:
        paused = self._info.queue in self._app.database.read(workers.paused_queues)
        if steps := list(next_steps.next_steps(self._info, self._workflow_info, paused)):
            _print_heading("What next")
        for reason, command in steps:
            print_line("  ", reason, ":")
            print_line("    ", Styled(f"onward {command}", bold=True))
        if steps and (named := [f"--{option}" for option in ("url", "app") if option_value(option)]):
            print_line("  ", Styled(f"Add the same {' and '.join(named)}.", dim=True))
        if self._shortened:
            print_line()
            print_line(Styled("Some of this is shortened. --full shows it all.", dim=True))


def _print_heading(title: str) -> None:
    print_line()
    print_line(Styled(title, bold=True))


def _verdict(verdict: Verdict) -> Styled:
    return status(verdict)._replace(text=_VERDICT_DESCRIPTIONS.get(verdict, verdict.replace("_", " ")))


def _format_time(moment: datetime) -> str:
    local = moment.astimezone() if 1 < moment.year < 9999 else moment  # at the ends, a shift can overflow
    return f"{local:%Y-%m-%d %H:%M:%S %Z} ({format_relative_time(moment)})"


def _progress_bar(progress: Progress) -> str:
    done, total = (f"{number or 0:,.10g}" for number in progress)
    if not progress.total:
        return done
    filled = int(_BAR_WIDTH * min(1, max(0, progress.done / progress.total)))
    return f"{'█' * filled}{'░' * (_BAR_WIDTH - filled)} {done} of {total}"


def _print_attempt_line(attempt: AttemptInfo) -> None:
    took = format_duration(
        max(0, ((attempt.ended_at or datetime.now(UTC)) - attempt.started_at).total_seconds())
    )
    print_line(
        f"  {attempt.number:<3} ",
        status(attempt.outcome or "running"),
        f" {'after' if attempt.ended_at else 'for'} {took}",
        Styled(f", from {attempt.started_at.astimezone():%b %d %H:%M:%S} on {attempt.worker}", dim=True),
    )
