"""`onward demo`: sets up a scratch folder, runs `onward.demo` in it, and prints what happens."""

import os
import shlex
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from onward.cli.options import option_value
from onward.cli.output import Styled, print_line, print_table
from onward.store.db.url import DatabaseUrl, parse_url

if TYPE_CHECKING:
    from onward.demo.narrator import NarrationLine
    from onward.demo.scenarios import Check

_COLOUR_BY_TONE = {"success": "green", "warning": "yellow", "error": "red"}
_COLOUR_BY_SOURCE = {"onward": "cyan", "demo": "magenta"}
_CAPTION_PAUSE, _EVENT_PAUSE = 0.5, 0.09  # seconds, so that a person at a terminal can follow


@click.command()
@click.option("--url", help="Run on this empty database, such as PostgreSQL.  [default: a scratch SQLite]")
@click.option("--keep", is_flag=True, help="Keep the scratch folder, to look around afterwards.")
@click.option("--dashboard", is_flag=True, help="Keep a varied workload running, and serve the dashboard.")
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="The dashboard's port.")
def demo(url: str | None, keep: bool, dashboard: bool, port: int | None) -> None:
    """Watch jobs survive an outage and a kill -9.

    It runs in a scratch folder against local stand-in services, and ignores $ONWARD_URL.
    """
    url = option_value("url") if url is None else url
    if port is not None and not dashboard:
        raise click.UsageError("--port goes with --dashboard")
    if url is not None and dashboard:
        raise click.UsageError("--dashboard runs on a scratch SQLite file, and takes no --url")
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with _scratch_folder(keep) as folder:
        location = parse_url(f"sqlite:///{folder / 'onward.db'}" if url is None else url)
        os.environ.update(
            ONWARD_URL=location.url, ONWARD_RUN_DIR=str(folder / "run"), THREE_STORES=str(folder / "stores")
        )
        if dashboard:
            _serve_dashboard(folder, port)
            return
        _report_checks(_run_scenarios(folder, location))
        if keep or url is not None:
            print_line("Look around: ", Styled(f"onward jobs --url {shlex.quote(str(location))}", bold=True))
        else:
            print_line(
                "Next: ", Styled("onward demo --dashboard", bold=True), ", or --keep to look at these jobs."
            )


@contextmanager
def _scratch_folder(keep: bool) -> Iterator[Path]:
    if keep:
        yield Path(tempfile.mkdtemp(prefix="onward-demo-"))
        return
    with tempfile.TemporaryDirectory(prefix="onward-demo-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def _serve_dashboard(folder: Path, port: int | None) -> None:
    # The demo's app reads $ONWARD_URL as it is imported.
    from onward.demo.dashboard import serve

    serve(folder, port)


def _run_scenarios(folder: Path, location: DatabaseUrl) -> list["Check"]:
    # The demo's apps read $ONWARD_URL as they are imported.
    from onward.demo import scenarios, services
    from onward.demo.narrator import Narrator

    scenarios.refuse_a_database_in_use()
    print_line(Styled("Onward", bold=True), ": real jobs and a real worker, against local stand-in services")
    print_line(Styled(f"Database: {location}", dim=True))
    with ExitStack() as cleanup:
        narrator = Narrator(_TerminalDisplay(), folder)
        stand_ins = services.Services(narrator.queue_service_line)
        cleanup.enter_context(services.serving(stand_ins))
        cleanup.enter_context(closing(narrator))
        return scenarios.Scenarios(narrator, stand_ins).run()


def _report_checks(checks: list["Check"]) -> None:
    """Prints the checks as a table, and fails the command if any is wrong."""
    print_line()
    print_line(Styled("The books, read back from each one's own records", bold=True))
    rows = [
        [
            source,
            what,
            str(found),
            Styled("✓", "green") if found == expected else Styled(f"✗ not {expected}", "red"),
        ]
        for source, what, found, expected in checks
    ]
    print_table(["FROM", "FIGURE", "FOUND", ""], rows, indent="   ")
    print_line()
    if wrong := [check for check in checks if check.found != check.expected]:
        raise click.ClickException(f"the books are wrong: {', '.join(check.what for check in wrong)}")
    print_line(
        Styled("Every order was charged exactly once, and the three stores agree.", "green", bold=True)
    )


class _TerminalDisplay:
    """Prints the demo's scenarios and events, in colour and with the time since the start."""

    def __init__(self) -> None:
        self._scenario_number, self._started_at = 0, time.monotonic()

    def start_scenario(self, title: str, *captions: str) -> None:
        """Prints a numbered title and its captions."""
        self._scenario_number += 1
        print_line()
        print_line(Styled(f"{self._scenario_number}. {title}", bold=True))
        for caption in captions:
            print_line("   ", Styled(caption, dim=True))
        self._pause(_CAPTION_PAUSE * len(captions))

    def show_line(self, line: "NarrationLine") -> None:
        """Prints one event."""
        source = Styled(f"{line.source:<9}", _COLOUR_BY_SOURCE.get(line.source, "blue"))
        print_line(
            Styled(f"{time.monotonic() - self._started_at:7.1f} s  ", dim=True),
            source,
            Styled(line.text, _COLOUR_BY_TONE.get(line.tone)),
        )
        self._pause(_EVENT_PAUSE)

    def _pause(self, seconds: float) -> None:
        if sys.stdout.isatty():
            time.sleep(seconds)
