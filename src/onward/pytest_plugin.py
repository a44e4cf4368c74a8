"""Fixtures that pytest finds by itself. They load the engine only for a test that asks for them."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from onward.app import App
    from onward.testing import Sandbox


@pytest.fixture
def onward_app() -> "App":
    """The app that `onward_sandbox` runs: the only one that has tasks, unless you override this fixture."""
    from onward.app import App

    apps = [app for app in App._all if app.tasks]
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
    """An open `onward.testing.Sandbox`."""
    from onward.testing import Sandbox

    with Sandbox(onward_app, onward_url) as box:
        yield box
