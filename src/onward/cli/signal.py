"""`onward signal`: sends a job the value that its `ctx.receive` waits for."""

import click

from onward.app import App
from onward.cli.options import json_option, version_option, with_app
from onward.cli.output import print_json, print_line
from onward.cli.param_types import NegativeNumbersCommand
from onward.client.operations.confirmation import SeenJob
from onward.text.parse import parse_value


@click.command(cls=NegativeNumbersCommand)
@click.argument("job_id", metavar="ID")
@click.argument("name")
@click.argument("value", required=False)
@version_option
@json_option
@with_app
def signal(app: App, job_id: str, name: str, value: str | None, version: str | None, as_json: bool) -> None:
    """Send a job the signal that ctx.receive(NAME) waits for.

    VALUE is JSON or a plain word. A signal that comes early is kept, and the first of a name wins.
    """
    job = SeenJob(app, job_id, version)
    info = job.info()
    if not job.signal(job.stored_name(name), None if value is None else parse_value(value, "the value")):
        raise click.ClickException(job.why_not_accepted(name))
    awaited = [step.name for step in info.steps if step.kind == "receive" and step.status == "waiting"]
    if as_json:
        print_json({"id": job.id, "signal": name, "awaited": name in awaited})
    elif name in awaited:
        print_line(f"Sent {name!r} to {job.id}")
    else:
        instead = f" It is waiting for {' and '.join(map(repr, awaited))}." if awaited else ""
        print_line(f"Kept {name!r} for {job.id}, which has not asked for it.{instead}")
