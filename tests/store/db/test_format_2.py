"""The databases of format 2 hold every kind of row, and their jobs finish rightly."""

import json
import re
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from onward import ConfigurationError, InvalidState, JobCancelled, JobFailed, State
from onward.model.records import RecordKind
from onward.model.task_spec import JobOptions
from onward.store.db.migrations import VERSION, m0002_production
from onward.store.jobs.deferred import DeferredKind
from onward.store.workflows.cascades import Cascade
from tests.formats.loading import FOLDER, contents, job_by_label, load, open_shop
from tests.support.driving import leftovers
from tests.support.marks import only_sqlite

GATES = {"limit", "rate", "breaker", "tenant", "turn", "exclusive", "code", "cascade", "restart"}
# The first two are as in format 1, and the third is never stored.
OPTIONS_LEFT_OUT = {"recover", "trace", "abridged"}


def add_seal(url):
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
        connection.executescript((FOLDER / "format_2/sqlite-seal.sql").read_text())


@pytest.mark.skipif(VERSION > 2, reason="a later format's fixture must hold what has been added since")
def test_it_has_a_row_of_every_kind(url):
    """If this fails for something new, that needs a new format: workers of format 2 would misread it."""
    load(2, url)
    if url.startswith("sqlite"):
        add_seal(url)
    tables = contents(url)

    def found(table, column):
        return {row[column] for row in tables[f"onward_{table}"] if row[column]}

    migration = "\n".join(m0002_production.statements("sqlite"))
    new_columns = re.findall(r"ALTER TABLE onward_(\w+) ADD COLUMN (\w+)", migration)
    for table in re.findall(r"CREATE TABLE (?:IF NOT EXISTS )?onward_(\w+)", migration):
        new_columns += [(table, column) for row in tables[f"onward_{table}"][:1] for column in row]
    if url.startswith("sqlite"):
        new_columns.remove(("mailboxes", "last_sender"))  # Only PostgreSQL sets it.
    options = {name for text in found("jobs", "options") for name in json.loads(text)}
    missing = {
        "tables": {name for name, rows in tables.items() if not rows},
        "columns": {each for each in new_columns if not found(*each)},
        "states": set(State) - found("jobs", "state"),
        "records": set(RecordKind) - found("records", "kind") - {RecordKind.STREAM_ITEM},
        "options": JobOptions.__annotations__.keys() - options - OPTIONS_LEFT_OUT,
        "gates": GATES - {gate.partition(":")[0] for gate in found("jobs", "gate")},
        "deferred work": {*DeferredKind, *Cascade} - found("deferred", "kind"),
    }
    assert {what: names for what, names in missing.items() if names} == {}


def test_the_fixtures_name_no_path_of_the_machine_that_wrote_them():
    for path in FOLDER.glob("format_*/*.sql"):
        assert set(re.findall(r"(?<![\w/.])/\w+/\w+", path.read_text())) <= {"/srv/shop"}, path


@only_sqlite
def test_a_copied_file_can_be_read_but_not_written(project):
    shop = open_shop(2, project)
    add_seal(project.url)
    assert job_by_label(shop.app, "values").result(0) == shop.VALUES
    with pytest.raises(ConfigurationError, match="onward reopen"):
        shop.echo.enqueue()


def test_it_opens_whole_and_finishes(project):
    shop = open_shop(2, project)
    app = shop.app
    infos = {info.labels[0]: info for info in app.jobs(limit=None) if info.labels}  # the oldest of each
    job = {label: app.job(info.id) for label, info in infos.items()}
    assert list(map(repr, job["values"].result(0))) == list(map(repr, shop.VALUES))
    assert shop.echo.using(key="k").enqueue(shop.VALUES) == job["values"]
    assert shop.echo.using(unique="u").enqueue() == job["paused tenant"]
    assert shop.echo.using(replace="r").enqueue("replaced") == job["delayed"]
    assert "4242 4242" not in repr(infos) and "pin 1234" not in repr(infos)
    assert infos["chat"].progress.message == "half" and infos["renewed"].run == 2
    assert not job["chat"].send("words", "hello", key="first")
    with pytest.raises(InvalidState):
        job["chat"].send("closed")
    assert (app.tenants.get("acme").weight, app.tenants.get("paused").paused) == (3, True)
    assert [(each.key, each.n) for each in app.limits.list()] == [("acme", 1)]
    assert {each.key for each in app.breakers.list() if each.state == "open"} == {"down", "shut"}
    (job["copy"],) = map(app.job, infos["values"].copies)

    app.breakers.close("hooks")
    app.limits.set("exports", 2, key="acme")
    app.tenants.resume("paused")
    assert len(app.undelivered_events()) == 4
    app.resend_events(all=True)
    for label in ("renewed", "step retry", "tripped 1", "tripped 2"):
        job[label].retry()
    job["renamed"].resolve("new name", True, "the same")
    job["race"].signal("late", 2)
    assert len(app.schedules.backfill("daily", shop.DAYS[0], shop.DAYS[2])) == 1  # the cancelled one
    app.resume("paused")
    app.resume("slow")
    project.drain("--processes", "2", app="shop:app")

    for label, error, rolled_back in [
        ("rolled back", JobFailed, True),
        ("nest", JobCancelled, True),
        ("given", JobFailed, False),
        ("too large", JobFailed, False),
        *((label, JobCancelled, False) for label in ("stopped", "held child", "cancelled")),
    ]:
        with pytest.raises(error) as raised:
            job.pop(label).result(0)
        assert bool(raised.value.rolled_back) == rolled_back, label
    assert not app.jobs(label="deleted")
    job.pop("deleted", None)
    assert {label: handle.result(0) for label, handle in job.items()} == {
        "values": shop.VALUES,
        "copy": shop.VALUES,
        "delayed": "replaced",
        "paused tenant": "resumed",
        "carried": ("gold", "request 17", "acme"),
        "redacted": True,
        "secret": "4242 4242",
        "chat": ("hello", [], "goodbye"),
        "race": ("fallback", 1, 2),
        "locked": "locked",
        "gather": [0, 1],
        "renewed": (2, "fee"),
        "step retry": "answer",
        "step timeout": "timed out",
        "renamed": "the same",
        "resolved": "wired",
        "receipt": "booked",
        "mismatch": 3,
        "running": "charge acme",
        "limited": "charge globex",
        "within rate": "acme",
        "beyond rate": "acme",
        "tripped 1": "down",
        "tripped 2": "down",
        "shut": "shut",
        "edges": [1] * 5,
        "workflow lock": "in turn",
        "retried": [0, 1, 2, 3, 4],
        "restarted": "run 2",
    }
    assert [(item.value, item.superseded) for item in job["chat"].stream()] == [
        ("nested", True),
        ("nested", False),
    ]
    assert [message.value for message in job["chat"].messages()] == ["unread"]
    effects = (project.folder / "effects").read_text().splitlines()
    undos, reports = [f"undo {number}" for number in (4, 3, 2, 1, 0)], [f"report {day}" for day in (1, 2, 3)]
    others = ["charge globex", "undo nest", "handler 0", "handler 1", "given", "untyped"]
    heard = ["told gold", "heard", "saw for [redacted]", *["warned of ConnectionError"] * 2]
    assert Counter(effects) == Counter([*undos, *reports, *others, *heard])
    assert [effect for effect in effects if effect in undos] == undos
    assert leftovers(app) == set() and app.undelivered_events() == []
    orphans = "SELECT count(*) FROM onward_records WHERE job_id NOT IN (SELECT id FROM onward_jobs)"
    assert project.sql(orphans) == [(0,)]
