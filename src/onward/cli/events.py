"""`onward events`, which lists, resends and discards the events that could not be delivered to a listener."""

import sys
from collections.abc import Iterator
from contextlib import closing
from itertools import islice

import click

from onward.app import App
from onward.cli.errors import print_error
from onward.cli.options import database_options, existing_app_from_options, json_option, with_app, yes_option
from onward.cli.output import (
    Styled,
    print_json,
    print_json_list,
    print_line,
    print_note,
    print_table,
    terminal_width,
)
from onward.client.bulk import PAST_TENSE
from onward.client.operations import confirmation
from onward.model.deliveries import UndeliveredEvent
from onward.model.names import suggestion
from onward.store.jobs.undelivered_events import EventAction
from onward.store.queries import undelivered_events
from onward.text.format import format_count, format_relative_time

_PAGE_SIZE = 100
_MIN_WIDTH_FOR_JOB_COLUMNS = 170

_listener_option = click.option("--listener", metavar="MODULE:NAME", help="Only this listener's events.")


@click.group(invoke_without_command=True, context_settings={"token_normalize_func": str.lower})
@_listener_option
@click.option("--limit", "-n", type=click.IntRange(min=1), metavar="N", help="How many.  [default: 100]")
@click.option("--before", metavar="ID", help="Start after this event, for the next page.")
@click.option("--all", "everything", is_flag=True, help="List them all.")
@json_option
@database_options
@click.pass_context
def events(
    ctx: click.Context,
    listener: str | None,
    limit: int | None,
    before: str | None,
    everything: bool,
    as_json: bool,
) -> None:
    """List undelivered events, newest first, or resend or discard them."""
    if ctx.invoked_subcommand is not None:
        if listener is not None or limit or before or everything or as_json:
            raise click.UsageError(f"put the options after `{ctx.invoked_subcommand}`")
        return
    max_events = limit or (None if everything else _PAGE_SIZE)
    with closing(existing_app_from_options()) as app:
        found = _stream(app, listener, before)
        if as_json:
            print_json_list(islice(found, max_events))
        elif shown := list(islice(found, max_events)):
            _print_events([_row(event) for event in shown])
            if next(found, None) is not None:
                print_note(f"There are more. Use --before {shown[-1].id}, --limit or --all.")
        else:
            print_line(_no_match_message(app, listener, before))


def _stream(app: App, listener: str | None, before: str | None) -> Iterator[UndeliveredEvent]:
    while page := app.undelivered_events(listener=listener, limit=_PAGE_SIZE, before=before):
        yield from page
        before = page[-1].id


def _row(event: UndeliveredEvent) -> list[object]:
    next_try = Styled("given up", "red") if event.retry_at is None else format_relative_time(event.retry_at)
    error = Styled(str(event.last_error or "").partition("\n")[0][:200], dim=True)
    return [event.id, event.name, event.listener, event.tries, next_try, error, event.task, event.job_id]


def _print_events(rows: list[list[object]]) -> None:
    headers = ["ID", "EVENT", "LISTENER", "TRIES", "NEXT TRY", "LAST ERROR", "TASK", "JOB"]
    shown = len(headers) if terminal_width() >= _MIN_WIDTH_FOR_JOB_COLUMNS else 6
    print_table(headers[:shown], [row[:shown] for row in rows], shrink=["LISTENER", "LAST ERROR"])


def _no_match_message(app: App, listener: str | None, before: str | None = None) -> str:
    if before is not None:
        return "There are no older undelivered events."
    if listener is None:
        return f"There are no undelivered events in {app.location}."
    known = [row.listener for row in app.database.read(undelivered_events.counts_by_listener)]
    return f"The listener {listener!r} has no undelivered events.{suggestion(listener, known)}"


def _add_subcommand(action: EventAction, description: str) -> None:
    @events.command(action, help=description)
    @click.argument("ids", nargs=-1, metavar="[ID]...")
    @_listener_option
    @click.option("--all", "everything", is_flag=True, help="Every undelivered event.")
    @yes_option
    @json_option
    @with_app
    def command(
        app: App, ids: tuple[str, ...], listener: str | None, everything: bool, yes: bool, as_json: bool
    ) -> None:
        if [bool(ids), listener is not None, everything].count(True) != 1:
            raise click.UsageError("give ids, or --listener, or --all")
        if not ids and not yes and sys.stdin.isatty():
            whose = "" if listener is None else f" of {listener}"
            count, version = confirmation.events_version(app, listener and listener.strip())
            click.confirm(
                f"{action.title()} {format_count(count, 'undelivered event')}{whose}?", err=True, abort=True
            )
            done = confirmation.act_on_seen_events(app, action, listener and listener.strip(), version)
        else:
            act = app.resend_events if action == "resend" else app.discard_events
            done = act(*ids, listener=listener, all=everything)
        if as_json:
            print_json({"done": done})
        elif done:
            print_line(f"{PAST_TENSE[action]} {format_count(done, 'event')}")
        if (missing := len({text.strip().lower() for text in ids}) - done) > 0:
            print_error(
                f"{format_count(missing, 'id')} not found: delivered or discarded already, or not an event's"
            )
        elif not done:
            print_error(f"there is nothing to {action}. {_no_match_message(app, listener)}")
        if missing > 0 or not done:
            raise click.exceptions.Exit(1)


_add_subcommand("resend", "Send undelivered events again now, with all their tries ahead of them.")
_add_subcommand("discard", "Delete undelivered events. Their listener will never hear them.")
