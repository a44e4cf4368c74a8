"""Writes the databases of a format that is about to be released, from the `shop.py` in its folder.

Run it once: `pytest tests/formats/freeze.py`. It never overwrites a file.
"""

import re
import socket
import sqlite3
import subprocess
from pathlib import Path

from onward.store.db.migrations import VERSION
from tests.support.waiting import wait_until

FOLDER = Path(__file__).parent / f"format_{VERSION}"


def dump(url):
    if url.startswith("sqlite"):
        return "\n".join(sqlite3.connect(url.removeprefix("sqlite:///")).iterdump())
    command = ["pg_dump", "--inserts", "--no-owner", "--no-privileges", url]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return "\n".join(line for line in lines if line and not line.startswith(("--", "\\", "SET ", "SELECT ")))


def test_freeze(project):
    shop = project.write((FOLDER / "shop.py").read_text(), "shop", app=None)
    shop.enqueue_all()
    worker = project.worker("--lease", "1", app="shop:app", env={"SHOP_BROKEN": "1"})
    resting = {"waiting": 6, "scheduled": 3, "queued": 3, "running": 1, "in_doubt": 1, "failed": 3}
    wait_until(lambda: resting.items() <= shop.app.counts().items() and shop.app.counts()["succeeded"] == 5)
    wait_until(lambda: project.sql("SELECT 1 FROM onward_totals"))
    worker.kill()
    shop.cancel_one()
    text = dump(project.url).replace(str(project.folder), "/srv/shop")
    text = re.sub(r'File \\"[^"]*/src/onward/', r'File \\"onward/', text)
    text = re.sub(rf"(?<=['\s]){re.escape(socket.gethostname())}(?=['-])", "host", text)
    with open(FOLDER / f"{shop.app.location.dialect}.sql", "x") as file:
        print(text, file=file)
