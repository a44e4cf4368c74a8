"""Decides which tests `make quick` runs, and keeps those tests from starting processes.

A test is quick unless it uses one of `SLOW_FIXTURES`, has "postgres" as a parameter, or is marked
`@pytest.mark.slow`. So a new test is in the quick run without anyone having to add it.
"""

import os
import subprocess
from contextlib import contextmanager
from multiprocessing.process import BaseProcess

import pytest

# The fixtures that start a server or a process. One that builds on these, such as `project`, counts too.
SLOW_FIXTURES = {"postgres_server", "own_postgres", "project_at", "browser", "serve"}

_PROCESS_STARTERS = [
    (subprocess.Popen, "__init__"),
    (BaseProcess, "start"),
    (os, "fork"),
    (os, "posix_spawn"),
    (os, "system"),
]
_ADVICE = "This test starts a process, which a test in `make quick` must not. Mark it @pytest.mark.slow."


def is_quick(item):
    """Returns whether a collected test belongs in the quick run."""
    # `url` and `box` ask for a server only as they run, so it shows in their parameter alone.
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    on_postgres = any(isinstance(value, str) and value == "postgres" for value in parameters)
    return not (on_postgres or SLOW_FIXTURES & set(item.fixturenames) or item.get_closest_marker("slow"))


@contextmanager
def forbidding_processes():
    """Fails the test if the block tries to start a process, even if it catches the error."""
    attempts = []

    def refuse(*args, **kwargs):
        attempts.append(args)
        pytest.fail(_ADVICE)

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in _PROCESS_STARTERS:
            patch.setattr(owner, name, refuse)
        yield
    if attempts:
        pytest.fail(_ADVICE, pytrace=False)
