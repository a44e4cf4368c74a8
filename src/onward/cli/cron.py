"""`onward cron`: what an expression means, and when it fires."""

import json
from datetime import UTC, datetime, tzinfo
from itertools import islice

import click

from onward import triggers
from onward.model.durations import format_duration


@click.command()
@click.argument("expr", nargs=-1, required=True, metavar="EXPR")
@click.option("--tz", default="UTC", show_default=True, metavar="ZONE", help="A zone, such as Europe/Berlin.")
@click.option(
    "--dialect",
    type=click.Choice(["unix", "quartz"], case_sensitive=False),
    help="Sunday is 0 or 7 in unix, and 1 in quartz.",
)
@click.option(
    "--count", "-n", type=click.IntRange(1, 1000), default=5, show_default=True, help="Firings to show."
)
@click.option(
    "--after", metavar="TIME", help="An ISO 8601 time, in --tz unless it has an offset. Default: now."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
def cron(
    expr: tuple[str, ...], tz: str, dialect: str | None, count: int, after: str | None, as_json: bool
) -> None:
    """Explain a cron expression and preview its firings.

    Put it in quotes: onward cron "30 2 * * MON-FRI" --tz Europe/Berlin
    """
    if len(expr) > 1:
        raise click.ClickException('put the expression in quotes, or the shell expands it: "30 2 * * *"')
    try:
        trigger = triggers.cron(expr[0], tz, dialect)
        since = datetime.now(UTC) if after is None else _parse_time(after, trigger.zone)
        timetable = triggers.Timetable(trigger)
        timetable.check()
        timetable.check(since)
    except ValueError as error:
        raise click.ClickException(str(error)) from error
    firings = list(islice(timetable.between(since), count))
    if as_json:
        definition = {name: trigger.spec()[name] for name in ("expr", "dialect", "tz")}
        times = [firing.astimezone(trigger.zone).isoformat() for firing in firings]
        click.echo(json.dumps({**definition, "description": trigger.describe(), "next": times}, indent=2))
    else:
        _print_firings(trigger, firings, since, exhausted=len(firings) < count)


def _parse_time(text: str, zone: tzinfo) -> datetime:
    """Parses the value of `--after`. A time without an offset is in `zone`."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise ValueError(f"--after must be a time such as 2030-01-31T09:00, not {text[:60]!r}") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=zone)


def _print_firings(
    trigger: triggers.Trigger, firings: list[datetime], since: datetime, *, exhausted: bool
) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    console = Console(markup=False, highlight=False)
    description = trigger.describe()
    console.print(description[0].upper() + description[1:], style="bold", soft_wrap=True)
    is_local_zone = trigger.zone is not UTC
    table = Table(str(trigger.zone), *(["UTC"] if is_local_zone else []), "Wait", box=box.SIMPLE_HEAD)
    for earlier, firing in zip([since, *firings], firings, strict=False):
        in_utc = [f"{firing:%Y-%m-%d %H:%M:%S}"] if is_local_zone else []
        wait = format_duration((firing - earlier).total_seconds())
        table.add_row(f"{firing.astimezone(trigger.zone):%a %Y-%m-%d %H:%M:%S %Z}", *in_utc, wait)
    console.print(table)
    if exhausted:
        console.print("There are no more firings.")
