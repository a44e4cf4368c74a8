"""A runner's own threads. One that lost any would hang, whereas one that dies is replaced."""

import os
import threading
import traceback
from collections.abc import Callable
from typing import NoReturn

PREFIX = "onward-"


def start(name: str, work: Callable[[], None]) -> threading.Thread:
    def run() -> None:
        try:
            work()
        except BaseException:
            die()

    thread = threading.Thread(target=run, name=PREFIX + name, daemon=True)
    thread.start()
    return thread


def die() -> NoReturn:
    try:
        traceback.print_exc()
    finally:
        os._exit(1)
