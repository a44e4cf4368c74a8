"""Writes the databases of a format that is about to be released, from the `shop.py` in its folder.

Run it once: `pytest tests/formats/freeze.py`. It never overwrites a file. For the next format, adapt what it
waits for and what it interrupts.
"""

import re
import socket
import sqlite3
import subprocess
from functools import partial
from pathlib import Path

from onward.store.db import sealing
from onward.store.db.migrations import VERSION
from tests.formats.format_2 import interrupted
from tests.formats.loading import job_by_label
from tests.support.waiting import wait_until

FOLDER = Path(__file__).parent / f"format_{VERSION}"
# The labels of the jobs that must have come to rest in each state before the worker is killed.
RESTING = {
    "succeeded": ["values", "carried", "redacted", "secret", "within rate"],
    "failed": ["tripped 1", "tripped 2"],
    "in_doubt": ["renamed", "resolved"],
    "running": ["running"],
    "scheduled": ["renewed", "step retry"],
    "waiting": [
        "chat",
        "race",
        "gather",
        "nest",
        "mismatch",
        "limited",
        "beyond rate",
        "shut",
        "paused tenant",
    ],
}
SEAL = sealing.Seal("copy-1", "postgresql://shop@host/shop", "1600000000.0000", 1)


def dump(url):
    if url.startswith("sqlite"):
        return "\n".join(sqlite3.connect(url.removeprefix("sqlite:///")).iterdump())
    command = ["pg_dump", "--inserts", "--no-owner", "--no-privileges", url]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return "\n".join(line for line in lines if line and not line.startswith(("--", "\\", "SET ", "SELECT ")))


def write(name, text, project):
    """Writes a file of the fixture, without the paths and the name of this machine."""
    text = text.replace(project.url.removeprefix("sqlite:///"), "/srv/shop/onward.db")
    text = text.replace(str(project.folder), "/srv/shop")
    text = re.sub(r'File \\+"[^"]*/(?:src|lib)/', lambda found: found[0].partition("/")[0], text)
    text = re.sub(rf"(?<=['\s]){re.escape(socket.gethostname())}(?=['-])", "host", text)
    with open(FOLDER / name, "x") as file:
        print(text, file=file)


def test_freeze(project, monkeypatch):
    shop = project.write((FOLDER / "shop.py").read_text(), "shop", app=None)
    app, job = shop.app, partial(job_by_label, shop.app)
    shop.enqueue_all()
    worker = project.worker("--lease", "1", "--processes", "4", app="shop:app", env={"SHOP_BROKEN": "1"})
    wait_until(app.schedules.list)
    app.schedules.backfill("daily", shop.DAYS[0], shop.DAYS[1])
    app.schedules.run_now("yearly")
    for state, labels in RESTING.items():
        for label in labels:
            wait_until(partial(app.jobs, state, label=label), 15, f"{label!r} to be {state}")
    wait_until(lambda: app.jobs("running", task="shop.report"))
    wait_until(lambda: project.sql("SELECT 1 FROM onward_records WHERE kind = 'step_timeout'"), 10)
    wait_until(lambda: len(app.undelivered_events()) == 4 and project.sql("SELECT 1 FROM onward_totals"), 10)
    worker.kill()
    interrupted.act_as_operator(shop, job)
    interrupted.leave_cascades(shop, job, monkeypatch)
    interrupted.leave_what_contention_leaves(shop, job)

    # `onward copy` leaves a row in both databases. In a file it stops all writes, so it is kept apart.
    if app.location.dialect == "postgres":
        app.database.write(lambda tx: tx.insert("onward_copies", ", ".join(SEAL._fields), [SEAL]))
    write(f"{app.location.dialect}.sql", text := dump(project.url), project)
    if app.location.dialect == "sqlite":
        app.database.write(lambda tx: sealing.seal(tx, app.location, SEAL))
        added = [line for line in dump(project.url).splitlines() if line not in text]
        write("sqlite-seal.sql", "\n".join(added), project)
