"""Tells what the current code would do to the jobs that are under way."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field

from onward.app import App
from onward.listeners import Listeners
from onward.model.claims import AttemptResult
from onward.model.records import Record, RecordKind
from onward.model.task_spec import Redaction
from onward.store.queries import histories as stored_histories
from onward.store.queries.histories import MAX_JOB_BYTES, History
from onward.testing.executor import off_the_loop
from onward.testing.replay import history_files
from onward.testing.replay.dry_attempt import DryAttempt
from onward.testing.replay.history_files import FilePath
from onward.testing.sandbox import Sandbox
from onward.text.format import format_count

MAX_NAMES = 5  # of the calls that one line names
MAX_JOBS_DESCRIBED = 10


@dataclass(frozen=True, slots=True)
class Divergence:
    """How the code departs from one job's history. Calls are named as in `step 'charge'`."""

    job_id: str
    task: str
    would_run: list[str] = field(default_factory=list)  # calls that the code makes in the job's past
    not_reached: list[str] = field(default_factory=list)  # records that it did not come to
    error: str | None = None  # what ended the replay early, if anything did

    def lines(self) -> list[str]:
        """What is wrong, in words."""
        found = {
            "would run in the job's past": _some_of(self.would_run),
            "not reached": _some_of(self.not_reached),
            "error": self.error,
        }
        return [f"{label}: {text}" for label, text in found.items() if text]


class ReplayMismatch(AssertionError):
    """The code does not fit the histories of some jobs. `divergences` has one entry for each of those."""

    def __init__(self, divergences: list[Divergence]) -> None:
        self.divergences = divergences
        lines = [f"this code does not fit {format_count(len(divergences), 'job')} under way"]
        for divergence in divergences[:MAX_JOBS_DESCRIBED]:
            lines += [f"{divergence.task} {divergence.job_id}", *(f"  {line}" for line in divergence.lines())]
        super().__init__("\n".join(lines))


def check_replay(app: App, histories: FilePath | None = None) -> int:
    """Replays jobs that are under way against the app's code, and returns how many it has checked.

    `histories` is a file from `onward replay --export` or `export_histories`. Without it, the jobs are those
    of the app's database, which in a `Sandbox` is the sandbox's. No step runs and nothing is stored, but the
    code between steps does run.

    Raises `ReplayMismatch` if a step would run in a job's past, or a record is no longer reached.
    """
    __tracebackhide__ = True
    if not isinstance(app, App):
        raise TypeError(f"check_replay takes an App, not {type(app).__name__}")
    source = stored_histories.read_all(app.database) if histories is None else history_files.read(histories)
    outcomes = off_the_loop(lambda: list(replay_all(app, source)))
    if divergences := [outcome for outcome in outcomes if outcome is not None]:
        raise ReplayMismatch(divergences)
    return len(outcomes)


def export_histories(app: App, path: FilePath) -> int:
    """Writes the histories of the app's unfinished jobs to a file, and returns how many there are.

    The file holds their arguments and their steps' results, but for what `redact` hides.
    """
    return export(app, stored_histories.read_all(app.database), path)


def export(app: App, histories: Iterable[History], path: FilePath) -> int:
    """Writes these histories to a file, redacted."""
    return history_files.write(
        path, (history_files.redacted(each, _redaction(app, each)) for each in histories)
    )


def replay_all(app: App, histories: Iterable[History]) -> Iterator[Divergence | None]:
    """Replays each history, and yields how the code departs from it, or None.

    Meanwhile the app has no listeners and a scratch database, so that what the code between steps enqueues
    goes nowhere.
    """
    with ExitStack() as cleanup:
        box = cleanup.enter_context(Sandbox(app))
        cleanup.callback(setattr, app, "listeners", app.listeners)
        app.listeners = Listeners()
        for history in histories:
            yield _replay(box, history)


def _replay(box: Sandbox, history: History) -> Divergence | None:
    if history.task not in box.app.tasks:
        return Divergence(
            history.id, history.task, error="this code has no such task; keep its name in aliases="
        )
    if history.args is None:
        return Divergence(history.id, history.task, error=f"its history is over {MAX_JOB_BYTES >> 20} MiB")
    attempt = DryAttempt(box.app, history)
    result = attempt.final_result(box.engine.executor.run(attempt))
    if attempt.error_for_test is not None:
        raise attempt.error_for_test
    error = result.summary if isinstance(result, AttemptResult) and result.error else None
    if not (missed := attempt.missed) and error is None:
        return None
    redactor = history_files.redactor_for(history, _redaction(box.app, history))
    return Divergence(
        history.id,
        history.task,
        [redactor.text(_describe(call)) for call in attempt.unrecorded],
        [redactor.text(_describe(record)) for record in missed],
        error,
    )


def _redaction(app: App, history: History) -> Redaction:
    return app.tasks[history.task].spec.redact if history.task in app.tasks else []


def _describe(call: Record) -> str:
    kind = (
        "once step" if call.style == "once" else "spawn" if call.style in ("spawn", "detached") else call.kind
    )
    return f"join of {call.name}" if call.kind == RecordKind.JOIN else f"{kind} {call.name!r}"


def _some_of(calls: list[str]) -> str:
    more = f", and {len(calls) - MAX_NAMES:,} more" if len(calls) > MAX_NAMES else ""
    return ", ".join(calls[:MAX_NAMES]) + more
