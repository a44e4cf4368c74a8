"""Strict mypy and pyright accept the documented API, and report each mistake in its use."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent / "typed"
FILES = ["accepted.py", "refused.py"]


def run(*command):
    done = subprocess.run([sys.executable, "-m", *command], cwd=FOLDER, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    return done.stdout


def mypy(cache):
    output = run(
        "mypy", "--strict", "--config-file=", "--follow-imports=silent", f"--cache-dir={cache}", *FILES
    )
    return re.findall(r"^(\w+\.py):(\d+): error: (.*)", output, re.MULTILINE)


def pyright(_):
    found = json.loads(run("pyright", "--outputjson", "--pythonpath", sys.executable))["generalDiagnostics"]
    return [(Path(item["file"]).name, item["range"]["start"]["line"] + 1, item["message"]) for item in found]


@pytest.mark.slow
@pytest.mark.parametrize("checker", [mypy, pyright])
def test_only_the_wrong_lines_are_reported(checker, tmp_path):
    wrong = {
        (name, number)
        for name in FILES
        for number, line in enumerate((FOLDER / name).read_text().splitlines(), 1)
        if line.endswith("# wrong")
    }
    reported = {(name, int(number)): message for name, number, message in checker(tmp_path)}
    assert {place: message for place, message in reported.items() if place not in wrong} == {}
    assert wrong - reported.keys() == set()
