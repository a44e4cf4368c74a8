"""Starts a runner's own threads, and ends the process if one of them fails.

A runner that lost one of them would hang, whereas a runner that dies is replaced.
"""

import os
import threading
import traceback
from collections.abc import Callable
from contextvars import copy_context
from typing import NoReturn

from onward.worker.platform import native

PREFIX = "onward-"


def start(name: str, work: Callable[[], None]) -> Callable[[], object]:
    """Starts a daemon thread for `work`, in a copy of the caller's context. If it raises, the process exits.

    Returns a function that waits for the thread.
    """
    context, running = copy_context(), native.Lock()
    running.acquire()

    def run() -> None:
        try:
            context.run(work)
        except BaseException:
            die()
        running.release()

    if native.is_patched():
        native.start_thread(run, ())
    else:
        threading.Thread(target=run, name=PREFIX + name, daemon=True).start()
    return running.acquire


def die() -> NoReturn:
    """Prints the exception that is being handled, and ends the process at once."""
    try:
        traceback.print_exc()
    finally:
        os._exit(1)
