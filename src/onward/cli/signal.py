"""`onward signal`: sends a job the value that its `ctx.receive` waits for."""

import click

from onward.app import App
from onward.cli.options import json_option, with_app
from onward.cli.output import print_json, print_line
from onward.cli.param_types import NegativeNumbersCommand
from onward.text.parse import parse_value


@click.command(cls=NegativeNumbersCommand)
@click.argument("job_id", metavar="ID")
@click.argument("name")
@click.argument("value", required=False)
@json_option
@with_app
def signal(app: App, job_id: str, name: str, value: str | None, as_json: bool) -> None:
    """Send a job the signal that ctx.receive(NAME) waits for.

    VALUE is JSON or a plain word. A signal that comes early is kept, and the first of a name wins.
    """
    job = app.job(job_id)
    info = job.info()
    if not job.signal(name, None if value is None else parse_value(value, "the value")):
        if name in job.info().signals:
            raise click.ClickException(f"job {job.id} already has a signal {name!r}, and the first one wins")
        raise click.ClickException(
            f"job {job.id} has stopped waiting for {name!r}, so the signal came too late"
        )
    awaited = [step.name for step in info.steps if step.kind == "receive" and step.status == "waiting"]
    if as_json:
        print_json({"id": job.id, "signal": name, "awaited": name in awaited})
    elif name in awaited:
        print_line(f"Sent {name!r} to {job.id}")
    else:
        instead = f" It is waiting for {' and '.join(map(repr, awaited))}." if awaited else ""
        print_line(f"Kept {name!r} for {job.id}, which has not asked for it.{instead}")
