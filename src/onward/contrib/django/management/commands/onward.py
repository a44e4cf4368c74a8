"""`manage.py onward ...` is the `onward` command, on the project's app."""

import argparse
import os
import site
import sys
import sysconfig
from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from onward.cli import onward
from onward.cli.errors import reporting_errors
from onward.contrib.django import app, under_test
from onward.contrib.django.project import APP_MODULE


class Command(BaseCommand):
    """Runs the `onward` command line with the project's app."""

    help = "Run a worker, or any other onward command, on this project's tasks and database."
    requires_system_checks = ()

    def add_arguments(self, parser: CommandParser) -> None:
        """Accepts any arguments, for `call_command`. Onward's own parser checks them."""
        parser.add_argument("args", nargs=argparse.REMAINDER)

    def run_from_argv(self, argv: list[str]) -> None:
        """Passes the command line on without Django's parser, which would take options such as `--help`."""
        # Django has acted on these two already, and all other options are Onward's.
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--settings")
        parser.add_argument("--pythonpath")
        self.handle(*parser.parse_known_args(argv[2:])[1])

    def handle(self, *args: str, **_: Any) -> None:
        """Runs the `onward` command that `args` name, and exits with its status if it fails."""
        arguments, target = ["--app", f"{APP_MODULE}:app", *args], f"{APP_MODULE}:app"
        if args and args[0].strip().lower() == "worker":
            arguments = ["worker", target, *args[1:]]
            _export_python_path()
            if under_test.is_testing():
                app.counts()  # raises if the test may not use the database
                under_test.pass_test_databases_on()
        with reporting_errors():
            status = onward.main(arguments if args else ["--help"], "manage.py onward", standalone_mode=False)
        if status:
            raise SystemExit(status)


def _export_python_path() -> None:
    """Copies the project's part of `sys.path` into PYTHONPATH.

    The processes that run jobs start afresh, without what manage.py has put on the path.
    """
    # Python finds its own folders by itself. A project may be anywhere else, even below `sys.prefix`.
    library = sysconfig.get_path("stdlib")
    own = {library, sysconfig.get_config_var("DESTSHARED"), *site.getsitepackages()}
    added = [os.path.abspath(path) for path in sys.path if path not in own]
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, dict.fromkeys([sys.path[0], *added, *inherited])))
