"""`onward demo`."""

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

from onward.cli.options import given
from onward.cli.output import Styled, print_table, say
from onward.store.db.url import DatabaseUrl, parse_url

if TYPE_CHECKING:
    from onward.demo.narrator import Line
    from onward.demo.scenarios import Figure

_MOODS = {"good": "green", "bad": "yellow", "grave": "red"}
_VOICES = {"onward": "cyan", "demo": "magenta"}
_TO_READ_A_CAPTION, _TO_SEE_AN_EVENT = 0.5, 0.09


@click.command()
@click.option("--url", help="Run on this empty database, such as PostgreSQL.  [default: a scratch SQLite]")
@click.option("--keep", is_flag=True, help="Keep the scratch folder, to look around afterwards.")
@click.option("--dashboard", is_flag=True, help="Keep a varied workload running, and serve the dashboard.")
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="The dashboard's port.")
def demo(url: str | None, keep: bool, dashboard: bool, port: int | None) -> None:
    """Watch jobs survive an outage and a kill -9.

    It runs in a scratch folder against local stand-in services, and ignores $ONWARD_URL.
    """
    url = given("url") if url is None else url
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
        _judge(_perform(folder, location))
        if keep or url is not None:
            say("Look around: ", Styled(f"onward jobs --url {shlex.quote(str(location))}", bold=True))
        else:
            say("Next: ", Styled("onward demo --dashboard", bold=True), ", or --keep to look at these jobs.")


@contextmanager
def _scratch_folder(keep: bool) -> Iterator[Path]:
    if keep:
        yield Path(tempfile.mkdtemp(prefix="onward-demo-"))
        return
    with tempfile.TemporaryDirectory(prefix="onward-demo-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def _serve_dashboard(folder: Path, port: int | None) -> None:
    from onward.demo.dashboard import serve

    serve(folder, port)


def _perform(folder: Path, location: DatabaseUrl) -> list["Figure"]:
    # The demo's apps read $ONWARD_URL as they are imported.
    from onward.demo import scenarios, services
    from onward.demo.narrator import Stage

    scenarios.refuse_a_database_in_use()
    say(Styled("Onward", bold=True), ": real jobs and a real worker, against local stand-in services")
    say(Styled(f"Database: {location}", dim=True))
    with ExitStack() as cleanup:
        stage = Stage(_Terminal(), folder)
        stand_ins = services.Services(stage.overhear)
        os.environ["SHOP_SERVICES_PORT"] = str(cleanup.enter_context(services.serving(stand_ins)))
        cleanup.enter_context(closing(stage))
        return scenarios.Play(stage, stand_ins).perform()


def _judge(figures: list["Figure"]) -> None:
    say()
    say(Styled("The books, read back from each one's own records", bold=True))
    rows = [
        [
            source,
            what,
            str(found),
            Styled("✓", "green") if found == right else Styled(f"✗ not {right}", "red"),
        ]
        for source, what, found, right in figures
    ]
    print_table(["FROM", "FIGURE", "FOUND", ""], rows, indent="   ")
    say()
    if wrong := [figure for figure in figures if figure.found != figure.expected]:
        raise click.ClickException(f"the books are wrong: {', '.join(figure.what for figure in wrong)}")
    say(Styled("Every order was charged exactly once, and the three stores agree.", "green", bold=True))


class _Terminal:
    def __init__(self) -> None:
        self._scenes, self._began = 0, time.monotonic()

    def scene(self, title: str, *about: str) -> None:
        self._scenes += 1
        say()
        say(Styled(f"{self._scenes}. {title}", bold=True))
        for words in about:
            say("   ", Styled(words, dim=True))
        self._pause(_TO_READ_A_CAPTION * len(about))

    def event(self, line: "Line") -> None:
        who = Styled(f"{line.who:<9}", _VOICES.get(line.who, "blue"))
        say(
            Styled(f"{time.monotonic() - self._began:7.1f} s  ", dim=True),
            who,
            Styled(line.text, _MOODS.get(line.mood)),
        )
        self._pause(_TO_SEE_AN_EVENT)

    def _pause(self, seconds: float) -> None:
        if sys.stdout.isatty():
            time.sleep(seconds)
