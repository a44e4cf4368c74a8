"""A database of each released format, with jobs in every state, opens whole and finishes.

Format 2 has `test_format_2.py` to itself.
"""

import hashlib
from collections import Counter

import pytest

from onward import App, JobFailed, State
from onward.store.db.migrations import MIGRATIONS, VERSION
from tests.formats.loading import FOLDER, open_shop

# For each format, digests of its migration on SQLite and on PostgreSQL, and of the files of its fixture.
FROZEN = {
    1: ("9833fff507d4419a", "35de7e37977f08dd", "9c00eb896a10c34d"),
    2: ("22c98144df7ca575", "95274a0707820cb3", "5bdd69b18ef8ef8d"),
}

SHAPE = {
    "sqlite": ["SELECT name, sql FROM sqlite_master WHERE name LIKE 'onward%'"],
    "postgres": [
        "SELECT indexname, indexdef FROM pg_indexes WHERE tablename LIKE 'onward%'",
        "SELECT table_name, column_name, data_type, is_nullable, column_default, collation_name "
        "FROM information_schema.columns WHERE table_name LIKE 'onward%'",
    ],
}


def test_every_released_format_is_frozen():
    """Only the format that the changelog lists under Unreleased may still lack a fixture."""
    changelog = (FOLDER.parents[1] / "CHANGELOG.md").read_text()
    unreleased = changelog.partition("## Unreleased")[2].partition("\n## ")[0]
    newest_released = VERSION - 1 if f"Stored format {VERSION}." in unreleased else VERSION
    assert list(FROZEN) in (list(range(1, last + 1)) for last in (newest_released, VERSION))
    assert {folder.name for folder in FOLDER.glob("format_*")} == {f"format_{number}" for number in FROZEN}


@pytest.mark.parametrize("number", FROZEN)
def test_a_frozen_migration_and_its_fixture_never_change(number):
    """Databases out there have run this very text. Add another migration instead."""
    texts = ["\n".join(MIGRATIONS[number - 1](dialect)) for dialect in ("sqlite", "postgres")]
    texts.append("".join(path.read_text() for path in sorted(FOLDER.glob(f"format_{number}/*.sql"))))
    assert tuple(hashlib.sha256(text.encode()).hexdigest()[:16] for text in texts) == FROZEN[number]


@pytest.mark.parametrize("number", FROZEN)
def test_it_migrates_to_the_schema_of_a_new_database(project, number):
    shop = open_shop(number, project)

    def shape():
        App().counts()
        return [sorted(project.sql(sql), key=repr) for sql in SHAPE[shop.app.location.dialect]]

    migrated = shape()
    for table in {row[0] for row in migrated[-1]}:
        project.sql(f"DROP TABLE IF EXISTS {table}")
    assert shape() == migrated


def test_format_1_opens_whole_and_finishes(project):
    shop = open_shop(1, project)
    app = shop.app
    assert all(app.counts()[state] for state in State)
    infos = {info.labels[0]: info for info in app.jobs() if info.labels}
    job = {label: app.job(info.id) for label, info in infos.items()}
    assert job["succeeded"].result(0) == shop.VALUES and infos["succeeded"].kwargs == {"card": "[redacted]"}
    assert shop.echo.using(key="k").enqueue(shop.VALUES, card="4242 4242") == job["succeeded"]
    assert shop.echo.using(unique="u").enqueue(0) == job["queued"]
    assert shop.echo.using(replace="r").enqueue("replaced") == job["delayed"]
    assert "the service is down" in infos["failed"].attempts[0].error.traceback
    assert infos["failed"].progress == (1, 2)

    for label in ("failed", "retrying", "sleeping", "cancelled", "undo"):
        job[label].retry()
    job["doubt"].resolve("wire", True, "wired")
    job["receiving"].signal("late", 2)
    app.resume("paused")
    job["report"] = app.schedules.run_now("stored")
    project.drain(app="shop:app")

    with pytest.raises(JobFailed) as failure:
        job.pop("stuck").result(0)
    assert failure.value.rolled_back
    assert {label: handle.result(0) for label, handle in job.items()} == {
        "succeeded": shop.VALUES,
        "queued": shop.VALUES,
        "delayed": "replaced",
        "failed": ("charge failed", (1,)),
        "retrying": ("charge retrying", (1,)),
        "locked": "locked",
        "running": "charge running",
        "limited": "charge limited",
        "doubt": "wired",
        "sleeping": "fallback",
        "receiving": ((1,), 2),
        "joining": "child",
        "workflow": [1, 2],
        "undo": "undo work",
        "cancelled": "cancelled",
        "report": 2,
    }
    effects = Counter((project.folder / "effects").read_text().splitlines())
    assert effects == {"charge limited": 1, "undo work": 1, "heard": 1}
    assert {state for state, count in app.counts().items() if count} == {"succeeded", "failed"}
    assert [info.name for info in app.schedules.list() if info.next_run] == ["stored", "yearly"]
