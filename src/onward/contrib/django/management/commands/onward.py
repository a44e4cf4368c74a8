"""`manage.py onward ...` is the `onward` command, on the project's app."""

import argparse
import os
import sys
from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from onward.cli import onward
from onward.cli.errors import reported
from onward.contrib.django.project import HOME


class Command(BaseCommand):
    help = "Run a worker, or any other onward command, on this project's tasks and database."
    requires_system_checks = ()

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER)

    def run_from_argv(self, argv: list[str]) -> None:
        # Django has acted on these two already, and all other options are Onward's.
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--settings")
        parser.add_argument("--pythonpath")
        self.handle(*parser.parse_known_args(argv[2:])[1])

    def handle(self, *args: str, **_: Any) -> None:
        words, target = ["--app", f"{HOME}:app", *args], f"{HOME}:app"
        if args and args[0].strip().lower() == "worker":
            words = ["worker", target, *args[1:]]
            _pass_on_the_path()
        with reported():
            status = onward.main(words if args else ["--help"], "manage.py onward", standalone_mode=False)
        if status:
            raise SystemExit(status)


def _pass_on_the_path() -> None:
    """Runners start afresh, without what manage.py has put on the path."""
    added = [os.path.abspath(path) for path in sys.path if not path.startswith((sys.prefix, sys.base_prefix))]
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, dict.fromkeys([sys.path[0], *added, *inherited])))
