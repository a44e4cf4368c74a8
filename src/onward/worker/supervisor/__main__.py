"""The process behind `with app.worker():`. It reads its options from one pipe and reports on another."""

import json
import os
import sys

from onward.model.errors import OnwardError
from onward.model.worker_config import WorkerConfig
from onward.worker.supervisor.main import run

from_parent, to_parent = map(int, sys.argv[1:3])
with open(from_parent, closefd=False) as stream:
    config = WorkerConfig(**json.loads(stream.readline()))
with open(to_parent, "w", buffering=1) as to_parent_stream:
    os.set_inheritable(to_parent, False)
    try:
        run(config, on_ready=lambda: print("ready", file=to_parent_stream), parent=from_parent)
    except OnwardError as error:
        print(json.dumps(str(error)), file=to_parent_stream)
        sys.exit(1)
