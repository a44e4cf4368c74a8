"""`onward run-again`: enqueues a fresh copy of a finished job."""

import click

from onward.app import App
from onward.cli.options import json_option, with_app
from onward.cli.output import print_json, print_line, print_note


@click.command("run-again")
@click.argument("job_id", metavar="ID")
@json_option
@with_app
def run_again(app: App, job_id: str, as_json: bool) -> None:
    """Enqueue a fresh copy of a finished job or its workflow, and print its id.

    Unlike a retry, the copy has no recorded steps and new idempotency keys, so all its effects happen again.
    """
    job = app.job(job_id)
    copy = job.run_again()
    if as_json:
        print_json({"id": copy.id, "copy_of": job.id})
    else:
        print_line(copy.id)
        print_note(f"It is a copy of {job.id}, and does all its work again.")
