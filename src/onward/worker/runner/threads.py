"""Starts a runner's own threads, and ends the process if one of them fails.

A runner that lost one of them would hang, whereas a runner that dies is replaced.
"""

import os
import threading
import traceback
from collections.abc import Callable
from typing import NoReturn

PREFIX = "onward-"


def start(name: str, work: Callable[[], None]) -> threading.Thread:
    """Starts a daemon thread for `work`. If that raises, the process exits."""

    def run() -> None:
        try:
            work()
        except BaseException:
            die()

    thread = threading.Thread(target=run, name=PREFIX + name, daemon=True)
    thread.start()
    return thread


def die() -> NoReturn:
    """Prints the exception that is being handled, and ends the process at once."""
    try:
        traceback.print_exc()
    finally:
        os._exit(1)
