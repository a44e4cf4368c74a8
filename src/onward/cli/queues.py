"""`onward queues`, `pause` and `resume`."""

from collections.abc import Callable

import click

from onward.app import App
from onward.cli.errors import print_error
from onward.cli.options import json_option, with_app
from onward.cli.output import Styled, print_json, print_line, print_note, print_table
from onward.client.job_options import queue_name
from onward.model.info import QueueInfo
from onward.model.names import suggestion
from onward.model.states import State
from onward.text.format import format_relative_time

_queue_names_argument = click.argument("names", nargs=-1, required=True, metavar="QUEUE...")


@click.command()
@json_option
@with_app
def queues(app: App, as_json: bool) -> None:
    """List queues, with their jobs and workers.

    LATER counts scheduled and waiting jobs. OLDEST is the longest that a queued job has been due.
    """
    found = app.queues()
    if as_json:
        print_json(found)
    elif found:
        headers = ["QUEUE", "WORKERS", "RUNNING", "QUEUED", "LATER", "IN DOUBT", "FAILED", "OLDEST"]
        print_table(headers, map(_row, found), shrink=["QUEUE"])
        for queue in found:
            if queue.workers and queue.unserved_tasks:
                print_note(f"No worker can run {', '.join(queue.unserved_tasks)} in {queue.name}.")
    else:
        print_line(f"There are no queues in {app.location} yet.")


def _row(queue: QueueInfo) -> list[object]:
    counts = queue.counts
    return [
        queue.name,
        Styled("paused", "yellow") if queue.paused else queue.workers or Styled("none", "red"),
        counts[State.RUNNING],
        counts[State.QUEUED],
        counts[State.SCHEDULED] + counts[State.WAITING],
        counts[State.IN_DOUBT],
        counts[State.FAILED],
        queue.oldest_due_at and format_relative_time(queue.oldest_due_at).removesuffix(" ago"),
    ]


@click.command()
@_queue_names_argument
@json_option
@with_app
def pause(app: App, names: tuple[str, ...], as_json: bool) -> None:
    """Stop starting jobs from a queue. Those that are running finish."""
    _pause_or_resume(app, app.pause, names, as_json, "paused", "is paused already")


@click.command()
@_queue_names_argument
@json_option
@with_app
def resume(app: App, names: tuple[str, ...], as_json: bool) -> None:
    """Start jobs from a paused queue again."""
    _pause_or_resume(app, app.resume, names, as_json, "resumed", "is not paused")


def _pause_or_resume(
    app: App, act: Callable[[str], bool], typed: tuple[str, ...], as_json: bool, past_tense: str, refusal: str
) -> None:
    """Calls `act` on each queue and reports what changed. It exits with 1 if nothing did."""
    names = list(dict.fromkeys(queue_name(name.strip()) for listed in typed for name in listed.split(",")))
    known = [queue.name for queue in app.queues()]
    changed = [name for name in names if act(name)]
    if as_json:
        print_json({past_tense: changed})
    for name in names:
        did_you_mean = "" if name in known else suggestion(name, known)
        if name not in changed:
            print_error(f"the queue {name!r} {refusal}.{did_you_mean}")
            continue
        if not as_json:
            print_line(f"{past_tense.title()} {name}")
        if name not in known:
            print_note(f"No task or unfinished job uses {name!r} yet.{did_you_mean}")
    if not changed:
        raise click.exceptions.Exit(1)
