"""The `onward` command: wiring and printing only."""

import sys

import click

from onward.cli.worker import worker
from onward.model.errors import OnwardError


@click.group()
def onward() -> None:
    """Background jobs and workflows that survive failure."""


onward.add_command(worker)


def main() -> None:
    try:
        onward()
    except OnwardError as error:
        sys.exit(f"Error: {error}")
