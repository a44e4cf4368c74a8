"""The app, and what its tasks have in common."""

import importlib
import os
from functools import partial

from onward import App, Retry

app = App(name="torture")
task = partial(app.task, retry=Retry.fixed(0.1, retries=50))

# A runner imports these when a job first needs them. Importing them here spares that to each of the
# thousands of runners that are forked in a run.
importlib.import_module("onward.store.engine.admin")
importlib.import_module("onward.execution.steps.kinds")
if os.environ.get("ONWARD_URL", "").startswith("postgres"):
    importlib.import_module("onward.store.db.postgres.database")
