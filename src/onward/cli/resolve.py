"""`onward resolve` and `onward signal`: what a person tells a job."""

import click

from onward.app import App
from onward.cli.options import json_option, with_app
from onward.cli.output import print_json, say
from onward.cli.param_types import TakesValues
from onward.model.info import JobInfo
from onward.model.states import State
from onward.text.parse import parse_value


def steps_in_doubt(info: JobInfo) -> list[str]:
    return [step.name for step in info.steps if step.status == "in_doubt"]


@click.command()
@click.argument("job_id", metavar="ID")
@click.argument("step", required=False)
@click.option("--happened", is_flag=True, help="It took effect: go on without running it again.")
@click.option("--not-happened", is_flag=True, help="It had no effect: run it again.")
@click.option("--result", metavar="VALUE", help="With --happened: what the step returns, as JSON or a word.")
@json_option
@with_app
def resolve(
    app: App,
    job_id: str,
    step: str | None,
    happened: bool,
    not_happened: bool,
    result: str | None,
    as_json: bool,
) -> None:
    """Say whether a step that is in doubt took effect.

    STEP can be left out when only one is in doubt.
    """
    if happened == not_happened:
        raise click.UsageError("give either --happened or --not-happened")
    job = app.job(job_id)
    step = _only_doubt(job.info()) if step is None else step
    job.resolve(step, happened, None if result is None else parse_value(result, "--result"))
    left = steps_in_doubt(job.info())
    if as_json:
        print_json({"id": job.id, "step": step, "happened": happened, "in_doubt": left})
        return
    rest = f"Still in doubt: {', '.join(map(repr, left))}." if left else "The job goes on."
    say(f"Step {step!r} {'is recorded as done' if happened else 'will run again'}. {rest}")


def _only_doubt(info: JobInfo) -> str:
    doubted = steps_in_doubt(info)
    if info.state is not State.IN_DOUBT or not doubted:
        raise click.ClickException(f"job {info.id} is {info.state}, so it has no step to settle")
    if len(doubted) > 1:
        raise click.ClickException(f"name the step to settle: {' or '.join(map(repr, doubted))}")
    return doubted[0]


@click.command(cls=TakesValues)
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
        say(f"Sent {name!r} to {job.id}")
    else:
        instead = f" It is waiting for {' and '.join(map(repr, awaited))}." if awaited else ""
        say(f"Kept {name!r} for {job.id}, which has not asked for it.{instead}")
