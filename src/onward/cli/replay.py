"""`onward replay`: tells before a deploy what the new code would do to the jobs that are under way."""

from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import asdict

import click

from onward.app import App
from onward.cli.options import json_option, option_value, with_app
from onward.cli.output import Styled, print_json, print_line, print_note
from onward.store.db.database import Database
from onward.store.db.open import open_database
from onward.store.queries import histories
from onward.store.queries.histories import History
from onward.store.queries.workers import live_workers
from onward.testing.replay import check, history_files
from onward.testing.replay.check import Divergence
from onward.text.format import format_count

MAX_KINDS_SHOWN = 20
MAX_JOBS_IN_JSON = 1000


@click.command()
@click.option("--task", "tasks", multiple=True, help="Only the jobs of this task. It may be repeated.")
@click.option(
    "--export", "export_to", metavar="FILE", help="Replay nothing, and write the histories to FILE."
)
@click.option("--from", "source", metavar="FILE", help="Replay the histories in FILE, and use no database.")
@json_option
@with_app
def replay(
    app: App, tasks: tuple[str, ...], export_to: str | None, source: str | None, as_json: bool
) -> None:
    """Check this code against the jobs that are under way, before you deploy it.

    It runs each unfinished job that has records as far as those go. It runs no step and stores nothing,
    but the code between steps does run. It exits with 1 if a step would run in a job's past, or a record is
    no longer reached.
    """
    if option_value("app") is None:
        raise click.UsageError("replay needs the code to check: give --app MODULE:APP")
    wanted = {app.tasks[name].name if name in app.tasks else name for name in tasks}
    # A connection of its own, which never creates or upgrades a table.
    with closing(open_database(app.location, migrate=False)) as database:
        found = _of_this_app(app, database) if source is None else history_files.read(source)
        chosen = (each for each in found if not wanted or _current_name(app, each.task) in wanted)
        if export_to is None:
            _report(check.replay_all(app, chosen), as_json)
            return
        count = check.export(app, chosen, export_to)
    if as_json:
        print_json({"exported": count})
    else:
        print_line(f"Wrote {format_count(count, 'job')} to {export_to}, with arguments and step results.")


def _current_name(app: App, task: str) -> str:
    return app.tasks[task].name if task in app.tasks else task


def _of_this_app(app: App, database: Database) -> Iterable[History]:
    """The histories, but for those of tasks that this code lacks and another app's workers have."""
    workers = database.read(live_workers)
    foreign = {task for worker in workers if worker.app != app.identity for task in worker.tasks}
    return (
        each for each in histories.read_all(database) if each.task in app.tasks or each.task not in foreign
    )


def _report(outcomes: Iterable[Divergence | None], as_json: bool) -> None:
    """Prints the jobs that do not fit. Those whose code departs at the same place are shown as one."""
    checked, first_jobs = 0, list[Divergence]()
    counts, examples = Counter[object](), dict[object, Divergence]()
    for divergence in outcomes:
        checked += 1
        if divergence is not None:
            place = divergence.task, *divergence.would_run[:1], *divergence.not_reached[:1], divergence.error
            counts[place] += 1
            if len(examples) < MAX_KINDS_SHOWN:
                examples.setdefault(place, divergence)
            if len(first_jobs) < MAX_JOBS_IN_JSON:
                first_jobs.append(divergence)
    if as_json:
        print_json({"checked": checked, "diverging": counts.total(), "jobs": list(map(asdict, first_jobs))})
    else:
        for key, example in examples.items():
            others = f" and {format_count(counts[key] - 1, 'other job')}" if counts[key] > 1 else ""
            print_line(Styled(example.task, bold=True), f"  {example.job_id}{others}")
            for line in example.lines():
                print_line("  ", line)
        verdict = Styled(f"does not fit {counts.total():,}", "red") if counts else Styled("fits all", "green")
        print_line(f"Replayed {format_count(checked, 'job')}. This code ", verdict, " of them.")
    if counts:
        if not as_json:
            print_note("Put a new or removed step under ctx.patched, and give a renamed one aliases=.")
        raise SystemExit(1)
