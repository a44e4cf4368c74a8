"""A small slice of `make fuzz`, and proof that the fuzzer sees each kind of fault."""

import json
import re
import sys

import pytest
from click.testing import CliRunner

from tests.fuzz.broken_target import FAULTS
from torture.fuzz.__main__ import main
from torture.fuzz.processes import run_search
from torture.fuzz.search import Settings
from torture.fuzz.targets import TARGETS

pytestmark = pytest.mark.slow
BROKEN = "tests.fuzz.broken_target"


def test_a_seeded_slice_of_each_target_finds_nothing(tmp_path):
    # Speed is for the full run to judge, so this limit only ends a hang.
    run = CliRunner().invoke(main, ["--inputs", "100", "--input-seconds", "60", "--findings", str(tmp_path)])
    assert run.exit_code == 0, run.output
    counts = re.findall(r"^(\w+): 100 inputs .*? (\d+) accepted", run.output, re.MULTILINE)
    assert [name for name, accepted in counts if 10 < int(accepted) < 100] == list(TARGETS), run.output


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit on memory")
def test_each_kind_of_fault_is_a_finding():
    result = run_search(Settings(BROKEN, 1, 60, 1 + len(FAULTS), input_seconds=0.1, memory_mib=256))
    problems = {finding["input"]: finding["problem"] for finding in result.findings}
    expected = {
        "wrong type": "TypeError",
        "not worded": "ValueError: year",
        "long message": "2,0.. characters",
        "control character": "control characters",
        "slow": "limit of CPU time",
        "large": "MemoryError",
    }
    assert problems.keys() == expected.keys()
    assert all(re.search(expected[text], problem) for text, problem in problems.items()), problems


@pytest.mark.parametrize(("text", "problem"), [("stuck in C", "limit of CPU time"), ("exit", "the code 7")])
def test_an_input_that_ends_the_process_is_a_finding(text, problem):
    [finding] = run_search(Settings(BROKEN, 1, 60, None, 0.05, 256, replay=text)).findings
    assert finding["input"] == text and problem in finding["problem"]


def test_a_finding_is_saved_and_can_be_replayed(tmp_path, monkeypatch):
    monkeypatch.setitem(TARGETS, "cron", BROKEN)
    run = CliRunner().invoke(main, ["--target", "cron", "--inputs", "2", "--findings", str(tmp_path)])
    [saved] = tmp_path.iterdir()
    assert run.exit_code == 1 and f"--replay {saved}" in run.output
    assert json.loads(saved.read_text())["input"] == "wrong type"
    replay = CliRunner().invoke(main, ["--replay", str(saved)])
    assert replay.exit_code == 1 and "must be seconds or a timedelta" in replay.output
