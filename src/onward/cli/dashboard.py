"""`onward dashboard`: serves the dashboard from this process."""

import os
from typing import TYPE_CHECKING

import click

from onward.cli.options import option_value, with_app

if TYPE_CHECKING:
    from onward.app import App


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="[default: 8765, else any free one]")
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", help="Where to listen.  [default: 127.0.0.1]")
@click.option("--allow-host", multiple=True, metavar="NAME", help="A name under which people reach it.")
@click.option("--read-only", is_flag=True, help="Refuse every change.")
@with_app
def dashboard(app: "App", port: int | None, host: str, allow_host: tuple[str, ...], read_only: bool) -> None:
    """Serve the dashboard, its JSON API and /metrics.

    It prints an address to sign in with. The token is $ONWARD_TOKEN, or else random.
    """
    from onward.dashboard import server

    # An empty dashboard of a new file would look as if all jobs were gone.
    is_file = app.location.dialect.capabilities.local_file
    if is_file and option_value("app") is None and not os.path.exists(app.location.target):
        raise click.ClickException(
            f"there is no database at {app.location.target}. Check the URL, "
            "or create it with `onward migrate`."
        )
    with server.listen(host.strip(), port) as listener:
        server.serve(app, listener, read_only, allow_host)
