"""Pages, a JSON API and Prometheus metrics over an app's database. None of it needs the tasks' code."""

from collections.abc import Iterable
from importlib.util import find_spec
from typing import TYPE_CHECKING

from onward.model.errors import ConfigurationError

if not all(map(find_spec, ("starlette", "jinja2", "uvicorn", "prometheus_client"))):
    raise ConfigurationError("the dashboard needs more libraries: pip install 'onward[dashboard]'")

from starlette.types import ASGIApp

from onward.dashboard import routes
from onward.dashboard.auth import READ_ONLY, AccessPolicy, Authorize

if TYPE_CHECKING:
    from onward.app import App

__all__ = ["READ_ONLY", "create"]


def create(
    app: "App", *, authorize: Authorize, read_only: bool = False, hosts: Iterable[str] = ()
) -> ASGIApp:
    """Returns the dashboard of `app` as an ASGI app, which can be mounted under any path.

    `authorize(request)`, a `def` or an `async def`, is asked about every request. It returns whether to let
    it in, or `READ_ONLY`, or a `Response` to send instead, such as a redirect to your own sign-in page.
    `hosts` names the hosts under which people reach it.
    """
    if not callable(authorize):
        raise TypeError("authorize must be a function that takes a request and says whether to let it in")
    return routes.build(app, AccessPolicy(authorize, read_only, hosts))
