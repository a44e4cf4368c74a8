"""`onward resolve`: records whether a step that is in doubt took effect."""

import click

from onward.app import App
from onward.cli.options import json_option, version_option, with_app
from onward.cli.output import print_json, print_line
from onward.client.operations.confirmation import SeenJob
from onward.model.info import JobInfo
from onward.text.parse import parse_value


def steps_in_doubt(info: JobInfo) -> list[str]:
    """Returns the names of the job's steps that are in doubt."""
    return [step.name for step in info.steps if step.status == "in_doubt"]


@click.command()
@click.argument("job_id", metavar="ID")
@click.argument("step", required=False)
@click.option("--happened", is_flag=True, help="It took effect: go on without running it again.")
@click.option("--not-happened", is_flag=True, help="It had no effect: run it again.")
@click.option("--result", metavar="VALUE", help="With --happened: what the step returns, as JSON or a word.")
@version_option
@json_option
@with_app
def resolve(
    app: App,
    job_id: str,
    step: str | None,
    happened: bool,
    not_happened: bool,
    result: str | None,
    version: str | None,
    as_json: bool,
) -> None:
    """Say whether a step that is in doubt took effect.

    STEP can be left out when only one is in doubt.
    """
    if happened == not_happened:
        raise click.UsageError("give either --happened or --not-happened")
    info = app.job(job_id).info()
    job = SeenJob(app, info.id, info.version if version is None else version)
    step = _only_step_in_doubt(info) if step is None else step
    job.resolve(job.stored_name(step), happened, None if result is None else parse_value(result, "--result"))
    remaining = steps_in_doubt(job.info())
    if as_json:
        print_json({"id": job.id, "step": step, "happened": happened, "in_doubt": remaining})
        return
    if info.state.finished:
        print_line(
            f"Step {step!r} is recorded as {'done' if happened else 'not done'}. The job stays {info.state}."
        )
        return
    rest = f"Still in doubt: {', '.join(map(repr, remaining))}." if remaining else "The job goes on."
    print_line(f"Step {step!r} {'is recorded as done' if happened else 'will run again'}. {rest}")


def _only_step_in_doubt(info: JobInfo) -> str:
    steps = steps_in_doubt(info)
    if not steps:
        raise click.ClickException(f"job {info.id} is {info.state}, so it has no step to settle")
    if len(steps) > 1:
        raise click.ClickException(f"name the step to settle: {' or '.join(map(repr, steps))}")
    return steps[0]
