"""`onward doctor`: prints the findings of `onward.doctor`."""

import click

from onward.app import App
from onward.cli.options import json_option, option_value, with_app
from onward.cli.output import Styled, print_json, print_line
from onward.doctor import OLD_AFTER, Finding, Status, examine
from onward.text.format import format_count

_COLOURS = {Status.OK: "green", Status.WARNING: "yellow", Status.PROBLEM: "red"}
_INDENT = " " * 23


@click.command()
@click.option("--queues", metavar="A,B", help="Check only the jobs of these queues.  [default: all]")
@click.option(
    "--old-after",
    type=click.FloatRange(0, 1e9),
    default=OLD_AFTER,
    metavar="S",
    help=f"Seconds after which an open transaction is a problem.  [default: {OLD_AFTER:g}]",
)
@json_option
@with_app
def doctor(app: App, queues: str | None, old_after: float, as_json: bool) -> None:
    """Check the database, and that --app can run what is stored.

    It changes nothing, and exits with status 1 on a problem, so it can gate a deploy.
    """
    queue_names = None if queues is None else {name.strip() for name in queues.split(",")} - {""}
    if queue_names == set():
        raise click.UsageError("--queues is empty. Name at least one, or leave it out to check all.")
    findings = list(
        examine(app, has_code=option_value("app") is not None, queues=queue_names, old_after=old_after)
    )
    statuses = [finding.status for finding in findings]
    problems, warnings = statuses.count(Status.PROBLEM), statuses.count(Status.WARNING)
    if as_json:
        print_json({"database": str(app.location), "ok": not problems, "findings": findings})
    else:
        print_line(Styled(str(app.location), bold=True))
        for finding in findings:
            _print_finding(finding)
        summary = format_count(problems, "problem") if problems else "No problems"
        print_line(
            Styled(summary + (f", {format_count(warnings, 'warning')}." if warnings else "."), bold=True)
        )
    if problems:
        raise SystemExit(1)


def _print_finding(finding: Finding) -> None:
    status = Styled(f"{finding.status:<9}", _COLOURS.get(finding.status))
    print_line(status, f"{finding.check:<14}", finding.message)
    if finding.examples:
        more = (finding.count or 0) - len(finding.examples)
        print_line(
            _INDENT, Styled(", ".join(finding.examples) + (f" and {more:,} more" if more else ""), dim=True)
        )
    if finding.fix:
        print_line(_INDENT, finding.fix)
