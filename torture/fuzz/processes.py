"""Runs a search in a process of its own, so that its limits and its crashes concern nothing else."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from torture.fuzz.search import Result, Settings

_ROOT = Path(__file__).parents[2]


def run_search(settings: Settings) -> Result:
    """Returns the search's result. If its process dies, the input that it was trying is the one finding."""
    with tempfile.TemporaryFile() as current_input:
        process = subprocess.run(
            [sys.executable, "-X", "faulthandler", "-m", "torture.fuzz.search", str(current_input.fileno())],
            input=json.dumps(asdict(settings)),
            capture_output=True,
            text=True,
            cwd=_ROOT,
            env=os.environ | {"PYTHONHASHSEED": "0"},  # so that a seed gives the same inputs again
            pass_fds=[current_input.fileno()],
        )
        if process.returncode == 0:
            return Result(**json.loads(process.stdout))
        if not (line := current_input.readline()):
            raise RuntimeError(f"the search did not start:\n{process.stderr}")
    if process.returncode == -signal.SIGVTALRM:
        problem = "the input passed its limit of CPU time, in a call that could not be interrupted"
    else:
        problem = f"the process ended with the code {process.returncode}\n{process.stderr[:2000]}"
    return Result(findings=[{"input": json.loads(line), "problem": problem}])
