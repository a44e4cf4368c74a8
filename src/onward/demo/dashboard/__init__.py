"""`onward demo --dashboard`: the dashboard over a live workload in a scratch folder."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from onward.dashboard import server
from onward.demo.dashboard import workload
from onward.model.errors import DatabaseUnavailable
from onward.store.db.url import parse_url

TICK = 0.4


def serve(folder: Path, port: int | None = None) -> None:
    """Returns on SIGINT or SIGTERM, once the worker has gone."""
    app, log = workload.app, Path(folder, "worker.log")
    app.use(parse_url(f"sqlite:///{Path(folder, 'onward.db')}"))
    with ExitStack() as cleanup:
        listener = cleanup.enter_context(server.listen(port=port))
        cleanup.enter_context(closing(app))
        with _output_to(log):  # or the worker's lines would scroll the sign-in address away
            cleanup.enter_context(app.worker(processes=4, grace=1))
        workload.open_shop()
        cleanup.enter_context(_customers())
        print(f"A made-up shop is trading until you press Ctrl-C. Its worker writes to {log}")
        server.serve(app, listener)


@contextmanager
def _output_to(path: Path) -> Iterator[None]:
    """Processes that start within the block keep writing there."""
    sys.stdout.flush()
    with ExitStack() as restore, path.open("ab") as file:
        for stream in (1, 2):
            restore.callback(os.close, original := os.dup(stream))
            restore.callback(os.dup2, original, stream)
            os.dup2(file.fileno(), stream)
        yield


@contextmanager
def _customers() -> Iterator[None]:
    closed = threading.Event()

    def trade() -> None:
        tick = 0
        while not closed.wait(TICK):
            with suppress(DatabaseUnavailable):
                workload.trade(tick := tick + 1)

    thread = threading.Thread(target=trade, name="customers")
    thread.start()
    try:
        yield
    finally:
        closed.set()
        thread.join()
