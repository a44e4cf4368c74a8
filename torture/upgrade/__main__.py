"""`python -m torture.upgrade`: upgrades each database from 0.1.0 under load, and checks the ledger."""

import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import click

from tests.support import programs
from tests.support.servers import Postgres
from torture.upgrade.run import ROOT, Upgrade

OLD_COMMIT = "689a3d9"  # 0.1.0
DATABASES = ("sqlite", "postgres")
MAX_SHOWN = 20


@click.command()
@click.option("--database", type=click.Choice(DATABASES, case_sensitive=False), help="[default: both]")
@click.option(
    "--seconds",
    type=click.FloatRange(min=0),
    default=10,
    show_default=True,
    help="How long the load runs before the upgrade, and again after it.",
)
@click.option("--stored", type=click.IntRange(min=0), default=0, help="Store this many other jobs first.")
@click.option("--keep", is_flag=True, help="Keep the folder of a run that passed too.")
def main(database: str | None, seconds: float, stored: int, keep: bool) -> None:
    """Upgrade from 0.1.0 while its workers and its client run a mixed load."""
    has_failed = False
    for name in [database] if database else DATABASES:
        folder = Path(tempfile.mkdtemp(prefix=f"onward-upgrade-{name}-"))
        print(f"{name}: {stored:,} stored jobs, in {folder}", flush=True)
        old_source = _extract_old_release(folder)
        with ExitStack() as stack:
            url = f"sqlite:///{folder / 'onward.db'}" if name == "sqlite" else _start_postgres(stack)
            problems = stack.enter_context(closing(Upgrade(url, folder, old_source))).run(seconds, stored)
        for problem in problems[:MAX_SHOWN]:
            print(f"  {problem}")
        print(f"  FAILED, with {len(problems)} problems" if problems else "  Nothing was lost or repeated")
        has_failed |= bool(problems)
        if not problems and not keep:
            shutil.rmtree(folder)
    sys.exit(has_failed)


def _extract_old_release(folder: Path) -> Path:
    archive = folder / "old.zip"
    if subprocess.run(["git", "archive", "--output", archive, OLD_COMMIT, "src"], cwd=ROOT).returncode:
        raise click.ClickException(f"this needs a clone that has commit {OLD_COMMIT}: git fetch --unshallow")
    shutil.unpack_archive(archive, folder / "old")
    return folder / "old/src"


def _start_postgres(stack: ExitStack) -> str:
    if (program := programs.find("postgres")) is None:
        raise click.ClickException(programs.advice("postgres"))
    return stack.enter_context(Postgres(program, durable=True)).url


main(prog_name="python -m torture.upgrade")
