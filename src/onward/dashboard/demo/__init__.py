"""`onward demo --dashboard`: the dashboard over a live workload in a scratch folder."""

import itertools
import os
import threading
from contextlib import closing, suppress
from pathlib import Path

from onward.dashboard import server
from onward.model.errors import DatabaseUnavailable

TICK = 0.4


def serve(folder: Path, port: int | None = None) -> None:
    """Returns on SIGINT or SIGTERM, once the worker has gone."""
    os.environ["ONWARD_URL"] = (
        f"sqlite:///{Path(folder).resolve() / 'onward.db'}"  # the workload's app reads it
    )
    from onward.dashboard.demo import workload

    closed = threading.Event()

    def trade() -> None:
        for tick in itertools.takewhile(lambda _: not closed.wait(TICK), itertools.count()):
            with suppress(DatabaseUnavailable):
                workload.trade(tick)

    customers = threading.Thread(target=trade, name="customers")
    with (
        server.listen(port=port) as listener,
        closing(workload.app),
        workload.app.worker(processes=4, grace=1),
    ):
        workload.open_shop()
        customers.start()
        try:
            server.serve(workload.app, listener)
        finally:
            closed.set()
            customers.join()
