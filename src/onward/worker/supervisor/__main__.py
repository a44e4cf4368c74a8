"""The process behind `with app.worker():`. It reads its options from one pipe and reports on another."""

import json
import os
import sys

from onward.model.errors import OnwardError
from onward.worker.config import WorkerConfig
from onward.worker.supervisor.main import run

orders, reports = map(int, sys.argv[1:3])
with open(orders, closefd=False) as stream:
    config = WorkerConfig(**json.loads(stream.readline()))
with open(reports, "w", buffering=1) as report:
    os.set_inheritable(reports, False)
    try:
        run(config, on_ready=lambda: print("ready", file=report), parent=orders)
    except OnwardError as error:
        print(json.dumps(str(error)), file=report)
        sys.exit(1)
