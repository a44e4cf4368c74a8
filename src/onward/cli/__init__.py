"""The `onward` command. Its modules only parse options, call the library and print."""

import atexit
import gc
import io
import sys
from importlib import import_module
from typing import Any

import click

from onward.cli.errors import reporting_errors
from onward.cli.options import database_options

# Each command's module, which loads only when it is asked for, so that a worker's supervisor stays small.
_COMMAND_MODULES = {
    "demo": "demo",
    "worker": "run_worker",
    "enqueue": "enqueue",
    "jobs": "jobs",
    "failures": "failures",
    "show": "show",
    "retry": "actions",
    "cancel": "actions",
    "delete": "actions",
    "resolve": "resolve",
    "signal": "signal",
    "send": "messages",
    "stream": "messages",
    "run-again": "run_again",
    "replay": "replay",
    "events": "events",
    "queues": "queues",
    "pause": "queues",
    "resume": "queues",
    "tenants": "controls",
    "limits": "controls",
    "breakers": "controls",
    "schedules": "schedules",
    "cron": "cron",
    "workers": "workers",
    "health": "workers",
    "dashboard": "dashboard",
    "doctor": "doctor",
    "migrate": "migrate",
    "copy": "copy",
    "reopen": "copy",
}


class _LazyCommandGroup(click.Group):
    """The group of all commands, which imports a command's module only when it is needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        """Returns the commands' names, in the order in which the help lists them."""
        return list(_COMMAND_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Imports and returns a command, or fails with a suggestion if there is none of that name."""
        name = cmd_name.strip().lower()
        if name not in _COMMAND_MODULES:
            from onward.model.names import suggestion

            if ctx.resilient_parsing or name.startswith("-"):
                return None
            ctx.fail(f"there is no command {cmd_name!r}.{suggestion(name, _COMMAND_MODULES)}")
        module = import_module(f"onward.cli.{_COMMAND_MODULES[name]}")
        command: click.Command = getattr(module, name.replace("-", "_"))
        return command


@click.group(
    cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@database_options
@click.version_option(package_name="onward", message="onward %(version)s")
def onward(**_: Any) -> None:
    """Background jobs and workflows that survive failure and are safe to run twice."""


def main() -> None:
    """Runs the command line, and exits with its status."""
    gc.set_threshold(20_000)  # most of a command's time goes on imports, which leave no garbage
    atexit.register(gc.freeze)  # nor need Python look for any as it exits
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with reporting_errors():
        raise SystemExit(onward.main(prog_name="onward", standalone_mode=False))
