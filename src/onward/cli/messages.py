"""`onward send` and `onward stream`: what goes into and out of a job while it runs."""

import json

import click

from onward.app import App
from onward.cli.options import json_option, with_app
from onward.cli.output import Styled, print_json, print_line, print_note
from onward.cli.param_types import DURATION, NegativeNumbersCommand
from onward.client.operations.confirmation import SeenJob
from onward.model.values.plain_json import to_plain_json
from onward.text.format import format_value
from onward.text.parse import parse_value


@click.command(cls=NegativeNumbersCommand)
@click.argument("job_id", metavar="ID")
@click.argument("topic")
@click.argument("value", required=False)
@click.option("--key", help="Send nothing if the job has had a message with this key.")
@json_option
@with_app
def send(app: App, job_id: str, topic: str, value: str | None, key: str | None, as_json: bool) -> None:
    """Send a job a message, for ctx.message(TOPIC).

    VALUE is JSON or a plain word.
    """
    job = SeenJob(app, job_id, None)
    sent = job.send(topic, None if value is None else parse_value(value, "the value"), key=key)
    if as_json:
        print_json({"id": job.id, "topic": topic, "sent": sent})
    elif sent:
        print_line(f"Sent a message on {topic!r} to {job.id}")
    else:
        print_line(f"Nothing was sent: {job.id} has had a message with that key")


@click.command()
@click.argument("job_id", metavar="ID")
@click.option("--after", type=click.IntRange(0), default=0, metavar="POSITION", help="Start after this item.")
@click.option("--timeout", type=DURATION, help="Give up after waiting this long for the next item.")
@json_option
@with_app
def stream(app: App, job_id: str, after: int, timeout: float | None, as_json: bool) -> None:
    """Print what a job emits, until it has finished. With --json, each line is one item."""
    for item in app.job(job_id).stream(after, timeout):
        if as_json:
            click.echo(json.dumps(to_plain_json(item)))
            continue
        if item.replaces is not None:
            print_note(f"the work from item {item.replaces} on was cut off, and is done again")
        print_line(
            Styled(f"{item.position:>4}  ", dim=True), Styled(format_value(item.value), dim=item.superseded)
        )
