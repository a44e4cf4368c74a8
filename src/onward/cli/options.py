"""Options that commands share.

@click.command()
@json_option
@with_app
def queues(app: "App", as_json: bool) -> None: ...
"""

import os
from collections.abc import Callable
from contextlib import closing
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from onward.app import App

F = TypeVar("F", bound=Callable[..., Any])

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")

version_option = click.option(
    "--if-version", "version", metavar="VERSION", help="Refuse unless it still has this version, as shown."
)
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first, as it does at a terminal.")


def _store_option(ctx: click.Context, option: click.Parameter, value: str | None) -> None:
    """Keeps an option's value in `ctx.meta`, which the group and its commands share."""
    if value is not None:
        ctx.meta[f"onward.{option.name}"] = value


def option_value(option: str) -> str | None:
    """Returns the value of `--url` or `--app`, whether it came before the command's name or after it."""
    value: str | None = click.get_current_context().meta.get(f"onward.{option}")
    return value


def database_options(command: F) -> F:
    """Adds `--url` and `--app` to a command. They are kept in the context, not passed as arguments."""
    for name, metavar, help_text in (
        ("--app", "MODULE:APP", "Load this app, and use its database."),
        ("--url", "URL", "The database.  [default: $ONWARD_URL, else sqlite:///onward.db]"),
    ):
        option = click.option(
            name, metavar=metavar, help=help_text, expose_value=False, callback=_store_option
        )
        command = option(command)
    return command


def app_from_options() -> "App":
    """Returns the app that `--app` names, or else one without tasks. `--url` wins over its own database."""
    from onward.app import App
    from onward.client.app_loader import load_app
    from onward.store.db.url import parse_url

    url, target = option_value("url"), option_value("app")
    app = App(url) if target is None else load_app(target)
    if url is not None:
        app._storage.use(parse_url(url))
    return app


def existing_app_from_options() -> "App":
    """Returns the app that the options name, unless that would be a default database that is missing.

    So a command that is run in the wrong folder does not create an empty database there.
    """
    app = app_from_options()
    is_named = option_value("url") or option_value("app") or os.environ.get("ONWARD_URL", "").strip()
    if not is_named and not os.path.exists(app.location.target):
        raise click.ClickException(
            f"there is no database at {app.location.target}. Name yours with --url, --app or "
            "$ONWARD_URL, or create this one with `onward migrate`."
        )
    return app


def with_app(command: Callable[..., None]) -> Callable[..., None]:
    """Adds `--url` and `--app`, and passes the `App` as the first argument."""

    @database_options
    @wraps(command)
    def run(**options: Any) -> None:
        with closing(existing_app_from_options()) as app:
            command(app, **options)

    return run
