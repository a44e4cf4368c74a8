"""Fixtures for tests that run in a sandbox. A conftest.py imports them."""

import pytest

from onward import App
from onward.testing import Sandbox


@pytest.fixture
def app(tmp_path):
    """An app with default settings. Its own database is a file that a sandbox must leave alone."""
    return App(f"sqlite:///{tmp_path}/real.db")


@pytest.fixture(params=["sqlite", "postgres"])
def box(request, app):
    """A `Sandbox` for `app` on each database in turn."""
    url = request.getfixturevalue("postgres_url") if request.param == "postgres" else None
    with Sandbox(app, url) as box:
        yield box


@pytest.fixture
def log():
    """A list to which a test's tasks append what they really did."""
    return []
