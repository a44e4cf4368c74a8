"""`python -m torture.fuzz`."""

import json
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from torture.fuzz.processes import run_search
from torture.fuzz.search import Result, Settings
from torture.fuzz.targets import TARGETS

_POSITIVE = click.FloatRange(min=0, min_open=True)


@click.command(context_settings={"show_default": True})
@click.option(
    "--target",
    "targets",
    multiple=True,
    type=click.Choice(list(TARGETS), case_sensitive=False),
    help="Fuzz this target. It can be repeated.  [default: all]",
)
@click.option("--seconds", default=600.0, type=_POSITIVE, help="CPU time for each target.")
@click.option("--inputs", type=click.IntRange(min=1), help="Stop each target after so many inputs.")
@click.option("--seed", default=1, help="The same seed gives the same inputs.")
@click.option("--parallel", default=2, type=click.IntRange(min=1), help="Targets at once.")
@click.option("--input-seconds", default=3.0, type=_POSITIVE, help="The limit of CPU time for one input.")
@click.option("--memory", default=512, type=click.IntRange(min=128), help="MiB for each target's process.")
@click.option(
    "--findings",
    "folder",
    default="fuzz-findings",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder in which findings are saved.",
)
@click.option(
    "--replay",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Try only the input of this saved finding.",
)
def main(targets, seconds, inputs, seed, parallel, input_seconds, memory, folder, replay) -> None:
    """Check that any input to a parser gives a value or a clear error, quickly."""
    names, text = targets or list(TARGETS), None
    if replay:
        names, text = _load(replay)

    def fuzz(name: str) -> Result:
        return run_search(Settings(TARGETS[name], seed, seconds, inputs, input_seconds, memory, text))

    passed = True
    with ThreadPoolExecutor(parallel) as pool:
        for name, result in zip(names, pool.map(fuzz, names), strict=True):
            print(_summary(name, result), flush=True)
            for finding in result.findings:
                print(f"\nInput: {finding['input']!a:.400}\n{finding['problem'].rstrip()}")
                path = replay or _save(folder, name, finding)
                print(f"To run it again: python -m torture.fuzz --replay {path}\n", flush=True)
            passed = passed and not result.findings
    sys.exit(not passed)


def _summary(name: str, result: Result) -> str:
    if not result.inputs:
        return f"{name}: its process died."
    return (
        f"{name}: {result.inputs:,} inputs in {result.seconds:.0f} s of CPU time, "
        f"{result.accepted:,} accepted, {result.edges:,} edges, {result.peak_mib} MiB at most. "
        f"Findings: {len(result.findings)}.\n"
        f"  The slowest input took {result.slowest_seconds:.2f} s: {result.slowest_input!a:.200}"
    )


def _save(folder: Path, name: str, finding: dict[str, str]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}-{zlib.crc32(ascii(finding['input']).encode()):08x}.json"
    path.write_text(json.dumps({"target": name, **finding}, indent=2) + "\n")
    return path


def _load(path: Path) -> tuple[list[str], str]:
    try:
        saved = json.loads(path.read_bytes())
    except ValueError:
        saved = None
    match saved:
        case {"target": str(name), "input": str(text)} if name in TARGETS:
            return [name], text
    raise click.ClickException(f"{path} is not a finding, which is JSON with a target and an input")


if __name__ == "__main__":
    main(prog_name="python -m torture.fuzz")
