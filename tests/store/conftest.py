"""A sandbox on each database, for tests of the store. It starts at a fixed time, and keeps no finished job.

tests/support/sandboxes.py has the other `app` and `box`, with the defaults that a user would have.
"""

import pytest

from onward import App
from onward.testing import Sandbox
from tests.support.driving import START, SandboxStoreDriver


@pytest.fixture
def app():
    """An app whose finished jobs go at the next pruning."""
    return App(name="tests", keep=0)


@pytest.fixture
def box(app, url):
    """A `Sandbox` for `app` on each database in turn, with its clock at `START`."""
    with Sandbox(app, url if url.startswith("postgres") else None, start=START) as box:
        yield box


@pytest.fixture
def box_driver(box):
    """A `SandboxStoreDriver`, which claims and ends the jobs in `box` without running their code."""
    return SandboxStoreDriver(box)
