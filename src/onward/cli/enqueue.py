"""`onward enqueue`: enqueues a job from arguments typed on the command line."""

from collections.abc import Iterable
from typing import Any

import click

from onward.app import App
from onward.cli.options import json_option, with_app
from onward.cli.output import print_json, print_line, print_note
from onward.cli.param_types import DURATION, NAME, NegativeNumbersCommand, ParsedType
from onward.client.operations.typed_arguments import TaskParameters, Typed
from onward.model.errors import UnknownTask
from onward.model.names import suggestion
from onward.model.retry import Retry
from onward.store.jobs import task_specs
from onward.text.parse import parse_deadline, parse_due_time, parse_value


@click.command(cls=NegativeNumbersCommand)
@click.argument("task", type=NAME, metavar="TASK")
@click.argument("words", nargs=-1, metavar="[VALUE]... [NAME=VALUE]...")
@click.option("--queue", type=NAME, help="Instead of the task's own.")
@click.option("--priority", type=int, metavar="N", help="Higher runs first.")
@click.option("--retries", type=click.IntRange(min=0), metavar="N", help="Retries, with the default waits.")
@click.option("--timeout", type=DURATION, help="The most that one attempt may take: 30s, 5m, 1h30m.")
@click.option("--delay", type=DURATION, help="Run after this long.")
@click.option(
    "--at", type=ParsedType(parse_due_time, "time"), help="Run at a time with a zone: 2030-01-31T09:00Z."
)
@click.option(
    "--expires", type=ParsedType(parse_deadline, "when"), help="Cancel it if it has not started by then."
)
@click.option("--label", "labels", type=NAME, multiple=True, help="To search by. Can be repeated.")
@click.option(
    "--header", "headers", multiple=True, metavar="NAME=VALUE", help="For ctx.headers. Can be repeated."
)
@click.option("--key", help="While a job with this key is stored, return it instead.")
@click.option("--unique", help="While a job that holds this is unfinished, return it instead.")
@click.option("--replace", help="Overwrite the job that holds this, if it has not started.")
@click.option("--lock", help="Take turns with the jobs that have the same lock.")
@click.option("--tenant", type=NAME, help="Whose job it is.")
@json_option
@with_app
def enqueue(
    app: App, task: str, words: tuple[str, ...], retries: int | None, as_json: bool, **flags: Any
) -> None:
    """Enqueue a job, and print its id.

    Each value is JSON or a plain word, and is fitted to the task's annotations:

    \b
      onward enqueue shop.ship 42 express=true 'address={"city": "Oslo"}'

    It needs --app only for a task that no worker has run with yet.
    """
    options = {name: value for name, value in flags.items() if value not in (None, ())}
    if "headers" in options:
        options["headers"] = dict(map(_parse_header, options["headers"]))
    if retries is not None:
        options["retry"] = Retry.exponential(retries=retries) if retries else None
    name = _full_task_name(app, task)
    job = app.enqueue_json(name, *TaskParameters(app, name).fit(*_split_words(words)), **options)
    if as_json:
        print_json({"id": job.id, "duplicate": job.duplicate})
        return
    print_line(job.id)
    if job.duplicate:
        print_note(
            "It replaced the one that was waiting." if "replace" in options else "That job already existed."
        )


def _parse_header(word: str) -> tuple[str, Any]:
    """Parses one typed `NAME=VALUE`, whose value is JSON or a plain word."""
    name, equals, text = word.partition("=")
    if not equals:
        raise ValueError("--header takes NAME=VALUE, such as --header locale=de")
    return name.strip(), parse_value(text, f"the header {name.strip()}")


def _full_task_name(app: App, typed: str) -> str:
    """Returns the name of the task that was typed. Its module can be left off if only one task matches."""
    if typed in app.tasks:
        return typed
    known = {*app.tasks, *app.database.read(task_specs.load_all)}
    if typed in known:
        return typed
    matches = sorted(name for name in known if f".{name}".casefold().endswith(f".{typed}".casefold()))
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise UnknownTask(f"{typed!r} could be {' or '.join(matches)}. Give the whole name.")
    advice = suggestion(typed, known) or " Name its app with --app, or start a worker that has it."
    raise UnknownTask(f"there is no task named {typed!r}.{advice}")


def _split_words(words: Iterable[str]) -> tuple[list[Typed], dict[str, Typed]]:
    """Sorts the typed `VALUE` and `NAME=VALUE` words into positional and keyword arguments."""
    args, kwargs = [], {}
    for word in words:
        name, equals, text = word.partition("=")
        name = name.strip().replace("-", "_")
        if not (equals and name.isidentifier()):
            args.append(Typed(word))
        elif name in kwargs:
            raise ValueError(f"the argument {name} is given twice")
        else:
            kwargs[name] = Typed(text)
    return args, kwargs
