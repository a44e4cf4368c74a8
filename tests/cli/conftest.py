"""Runs `onward` commands inside the test's process."""

import json
import sys
from typing import NamedTuple

import pytest

from onward.cli import main


class CommandResult(NamedTuple):
    """A command's exit status, stdout and stderr."""

    code: int
    out: str
    err: str

    @property
    def json(self):
        """The output, parsed as strict JSON."""
        return json.loads(self.out, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))

    def refused(self, words):
        """Asserts that the command failed with one error line that holds `words`, and returns True."""
        assert self.code != 0
        assert self.err.startswith("Error: ") and self.err.count("\n") == 1, self.err
        assert words in self.err
        return True


@pytest.fixture
def onward(monkeypatch, capsys):
    """Runs a command in this process, in 80 columns. `project.cli` starts a real one."""
    monkeypatch.setenv("COLUMNS", "80")

    def run(*args):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["onward", *map(str, args)])
        with pytest.raises(SystemExit) as ended:
            main()
        return CommandResult(ended.value.code or 0, *capsys.readouterr())

    return run
