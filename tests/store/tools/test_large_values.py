"""The tools and checks that read many jobs hold only a page of their values at a time."""

import pytest

from onward import App
from onward.model.records import Record
from onward.store.db import sizes
from onward.store.db.postgres.connection import PostgresConnection
from onward.store.db.sqlite.connection import SQLiteConnection
from onward.store.jobs import receipts
from onward.store.jobs.keys import stored_calls
from onward.store.tools import copy, doctor
from tests.support import counting
from tests.support.driving import StoreDriver

LARGE = "x" * 10_000
PAGE_BYTES = 35_000


@pytest.fixture
def largest_answer(monkeypatch):
    """Makes pages small, and gives a function for the most bytes that one query has returned."""
    seen = []

    def measured(method):
        def run(self, *args):
            rows = method(self, *args)
            seen.append(sum(len(value) for row in rows for value in row if isinstance(value, str)))
            return rows

        return run

    monkeypatch.setattr(sizes, "PAGE_BYTES", PAGE_BYTES)
    monkeypatch.setattr(SQLiteConnection, "query", measured(SQLiteConnection.query))
    monkeypatch.setattr(PostgresConnection, "_rows_of", measured(PostgresConnection._rows_of))
    return lambda: max(seen)


def fill(driver):
    jobs = driver.app.enqueue_many(driver.work.bind(LARGE) for _ in range(10))
    driver.record(*driver.claim(), *(Record("step", str(n), value=f'"{LARGE}"') for n in range(10)))
    return [job.id for job in jobs]


def test_the_doctor_and_the_check_of_keys_read_in_pages(driver, largest_answer):
    ids = fill(driver)
    stored = driver.database.read(lambda tx: list(doctor.jobs_to_check(tx)))
    assert [each.id for each in stored if isinstance(each, doctor.StoredJob)] == ids and len(stored) == 20
    assert len(driver.database.read(lambda tx: list(stored_calls.load_many(tx, ids)))) == 10
    assert largest_answer() < PAGE_BYTES


def test_a_copy_reads_in_pages(sqlite_url, postgres_url, largest_answer):
    source, destination = StoreDriver(sqlite_url), App(postgres_url)
    fill(source)
    copied = copy.copy(source.database, destination.database)
    source.close(), destination.close()
    assert (copied.rows["onward_jobs"], copied.rows["onward_records"]) == (10, 10)
    assert largest_answer() < PAGE_BYTES


def test_receipts_are_checked_with_no_query_for_each_and_without_their_values(driver):
    first, second, *_ = fill(driver)
    keys = [(job_id, str(n)) for job_id in (first, second) for n in range(5, 15)]
    with counting.statements(driver.app) as run, counting.readings() as readings:
        assert driver.database.read(lambda tx: receipts.obsolete(tx, keys)) == keys[:5]
    assert len(run) == 2 and max(each.bytes for each in readings) < 1000
