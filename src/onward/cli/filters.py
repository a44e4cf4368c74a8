"""The filters that `jobs` shares with the commands that act on many jobs."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from onward.cli.param_types import NAME, ParsedType
from onward.model.states import State
from onward.store.queries.search import JobFilter
from onward.text.parse import parse_past_time

_STATES = ParsedType(lambda text: [State.parse(word) for word in text.split(",")], "state")
_PAST_TIME = ParsedType(parse_past_time, "when")
_OPTIONS = (
    click.option("--state", type=_STATES, multiple=True, help=f"One or more of: {', '.join(State)}."),
    click.option("--task", type=NAME, multiple=True, help="The task's whole name."),
    click.option("--queue", type=NAME, multiple=True, help="In this queue."),
    click.option("--label", type=NAME, multiple=True, help="With this label."),
    click.option("--error", metavar="TEXT", multiple=True, help="With this text in its error."),
    click.option("--cause", type=NAME, multiple=True, help="With this cause, as `onward failures` lists it."),
    click.option("--since", type=_PAST_TIME, multiple=True, help="Enqueued since: 2h, or 2030-01-31T09:00."),
    click.option("--until", type=_PAST_TIME, multiple=True, help="Enqueued before: 7d, or 2030-01-31."),
)


def with_filter(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the filter options to a command, and passes their values to it as `job_filter`."""

    @wraps(command)
    def run(state: tuple[list[State], ...], **options: Any) -> None:
        states = tuple(dict.fromkeys(each for listed in state for each in listed))
        given = {
            name: options.pop(name) for name in ("task", "queue", "label", "error", "cause", "since", "until")
        }
        for name, values in given.items():
            if len(values) > 1:  # keeping only the last would act on jobs that were not meant
                raise click.UsageError(f"give --{name} only once")
        command(
            job_filter=JobFilter(states, **{name: values[0] for name, values in given.items() if values}),
            **options,
        )

    decorated: Callable[..., None] = run
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
