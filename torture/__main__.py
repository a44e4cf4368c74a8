"""`python -m torture`: runs the torture test on each database, each in a process of its own."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from torture import hosts, settings
from torture.breakage import BREAKAGES, broken_copy
from torture.settings import RunPlan

DATABASES = ("sqlite", "postgres")
SHORT_PACE = 3  # for a run of up to 30 s


@click.command()
@click.option("--short", is_flag=True, help="About 30 s for both databases, instead of 20 minutes each.")
@click.option("--seconds", type=click.FloatRange(min=3), help="Inject faults for this long on each database.")
@click.option("--database", type=click.Choice(DATABASES, case_sensitive=False), help="[default: both]")
@click.option("--seed", default=1, show_default=True, help="Chooses the jobs and the faults.")
@click.option(
    "--break",
    "breakage",
    type=click.Choice(list(BREAKAGES), case_sensitive=False),
    help="Run a broken copy of Onward, and succeed only if the checker catches it.",
)
@click.option("--keep", is_flag=True, help="Keep the folder of a run that passed too.")
def main(
    short: bool, seconds: float | None, database: str | None, seed: int, breakage: str | None, keep: bool
) -> None:
    """Run a mixed workload under injected faults, and check every promise against a ledger."""
    broken = BREAKAGES.get(breakage)
    seconds = seconds or (settings.SHORT_SECONDS if short else broken and broken.seconds)
    min_jobs, min_faults = (1, 1) if seconds else (settings.FULL_JOBS, settings.FULL_FAULTS)
    seconds = seconds or settings.FULL_SECONDS
    pace, favoured = SHORT_PACE if seconds <= 30 else 1, broken.favoured if broken else ""
    # Hundreds of processes start, and none should have to compile its modules.
    bytecode = click.get_current_context().with_resource(tempfile.TemporaryDirectory())
    os.environ.setdefault("PYTHONPYCACHEPREFIX", bytecode)
    os.environ["PYTHONDONTWRITEBYTECODE"] = ""
    passed = []
    for name in [database] if database else broken.databases if broken else DATABASES:
        why_unavailable = hosts.why_unavailable() if name == "postgres" else None
        folder = tempfile.mkdtemp(prefix=f"onward-torture-{name}-")
        print(f"{name}: seed {seed}, at least {seconds:g} s of faults, in {folder}", flush=True)
        networked = name == "postgres" and not why_unavailable
        plan = RunPlan(name, folder, seed, seconds, min_jobs, min_faults, networked, pace, favoured)
        passed.append(_passes(plan, breakage))
        if why_unavailable:
            warning = f"!!! NO SEPARATE HOSTS AND NO PARTITIONS WERE TESTED: {why_unavailable} !!!"
            click.secho(warning, fg="red", bold=True, err=True)
        if passed[-1] and not keep:
            shutil.rmtree(folder)
        else:
            print(f"{'Passed' if passed[-1] else 'FAILED'}. The evidence is in {folder}", flush=True)
    sys.exit(0 if all(passed) else 1)


def _passes(plan: RunPlan, breakage: str | None) -> bool:
    folder = Path(plan.folder)
    if breakage:
        print(f"  On purpose, {BREAKAGES[breakage].what}.", flush=True)
        broken_copy(breakage, folder)
    path = [plan.folder, str(Path(__file__).parent.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    command = [
        *(hosts.PRIVATE if plan.networked else ()),
        sys.executable,
        "-m",
        "torture.run",
        json.dumps(plan),
    ]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(path), "TORTURE_FOLDER": plan.folder}
    # Not `run`, which on Ctrl-C would kill it before it has ended its workers.
    with subprocess.Popen(command, env=env) as run:
        run.wait()
    if run.returncode:
        return False
    broken = json.loads((folder / "broken.json").read_text())
    if not breakage:
        return not broken
    caught = any(rule in broken for rule in BREAKAGES[breakage].caught_by)
    print(f"The checker {'caught' if caught else 'MISSED'} the broken {breakage}.", flush=True)
    return caught


main(prog_name="python -m torture")
