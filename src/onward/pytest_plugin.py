"""Onward's pytest fixtures, which pytest finds through an entry point.

pytest loads this module for every test run, so each fixture imports what it needs only when it is used.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from onward.app import App
    from onward.testing import Sandbox


@pytest.fixture
def onward_app() -> "App":
    """The app that `onward_sandbox` runs: the only one that has tasks, unless you override this fixture."""
    from onward.client.apps import apps_with_tasks

    apps: list[App] = apps_with_tasks()
    if len(apps) != 1:
        pytest.fail(
            f"onward_sandbox found {len(apps)} apps with tasks. Import yours in the test module, "
            "or define a fixture named onward_app that returns it.",
            pytrace=False,
        )
    return apps[0]


@pytest.fixture
def onward_url() -> str | None:
    """The scratch database of `onward_sandbox`: a temporary SQLite file, unless you override this fixture."""
    return None


@pytest.fixture
def onward_sandbox(onward_app: "App", onward_url: str | None) -> Iterator["Sandbox"]:
    """An open `onward.testing.Sandbox`, which runs the app's jobs in the test's own process."""
    from onward.testing import Sandbox

    with Sandbox(onward_app, onward_url) as box:
        yield box
