"""`onward demo --dashboard`: the dashboard over a live workload in a scratch folder."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from onward.dashboard import server
from onward.demo import services, shop
from onward.demo.dashboard import workload
from onward.model.errors import DatabaseUnavailable

TICK_SECONDS = 0.4


def serve(folder: Path, port: int | None = None) -> None:
    """Runs the shop's services, a worker, customers and the dashboard, until SIGINT or SIGTERM.

    $ONWARD_URL must name the scratch database before this module is imported. It returns once the worker has
    exited.
    """
    app, log = shop.app, Path(folder, "worker.log")
    with ExitStack() as cleanup:
        listener = cleanup.enter_context(server.listen(port=port))
        cleanup.enter_context(closing(app))
        cleanup.enter_context(services.serving(services.UnreliableServices()))
        with _output_to(log):  # or the worker's lines would scroll the sign-in address away
            cleanup.enter_context(app.worker(processes=4, grace=1))
        workload.enqueue_examples()
        cleanup.enter_context(_customers())
        print(f"A made-up shop is trading until you press Ctrl-C. Its worker writes to {log}")
        server.serve(app, listener)


@contextmanager
def _output_to(path: Path) -> Iterator[None]:
    """Sends stdout and stderr to a file. Processes that start within the block keep writing there."""
    sys.stdout.flush()
    with ExitStack() as restore, path.open("ab") as file:
        for stream in (1, 2):
            restore.callback(os.close, original := os.dup(stream))
            restore.callback(os.dup2, original, stream)
            os.dup2(file.fileno(), stream)
        yield


@contextmanager
def _customers() -> Iterator[None]:
    """Enqueues jobs from a thread for the length of the block."""
    closed = threading.Event()

    def run() -> None:
        tick = 0
        while not closed.wait(TICK_SECONDS):
            with suppress(DatabaseUnavailable):
                workload.simulate_customers(tick := tick + 1)

    thread = threading.Thread(target=run, name="customers")
    thread.start()
    try:
        yield
    finally:
        closed.set()
        thread.join()
