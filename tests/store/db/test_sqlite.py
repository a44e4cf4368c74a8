import contextlib
import fcntl
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from onward import App, DatabaseUnavailable, StepMisuse
from onward.store.db.open import open_database
from onward.store.db.savepoints import require_same_transaction
from onward.store.db.sqlite import settings
from onward.store.db.sqlite.connection import SQLiteConnection
from tests.support.marks import only_sqlite


def impatient(url):
    app = App(url)
    app._storage.use(app.location, open_database(app.location, timeout=0.1))
    return app, app.task(name="work")(lambda value=None: None)


def pragma(app, name):
    return app.database.read(lambda tx: tx.value(f"PRAGMA {name}"))


def their_connection(app):
    return contextlib.closing(sqlite3.connect(app.location.target, isolation_level=None))


@pytest.mark.parametrize(
    ("version", "affected"),
    [
        ("3.37.2", True),
        ("3.44.5", True),
        ("3.44.6", False),
        ("3.45.0", True),
        ("3.50.6", True),
        ("3.50.7", False),
        ("3.51.0", True),
        ("3.51.2", True),
        ("3.51.3", False),
        ("3.53.0", False),
    ],
)
def test_which_versions_can_lose_a_commit_to_a_checkpoint(version, affected):
    assert settings.has_wal_reset_bug(tuple(map(int, version.split(".")))) is affected


def test_a_new_file_is_in_wal_mode_and_flushes_every_commit(sqlite_url):
    app = App(sqlite_url)
    assert [pragma(app, name) for name in ("journal_mode", "synchronous", "fullfsync")] == ["wal", 2, 1]


@pytest.mark.parametrize(("affected", "expected"), [(True, ["delete", 3]), (False, ["wal", 2])])
def test_a_users_file_keeps_its_journal_where_wal_would_endanger_it(
    sqlite_url, monkeypatch, affected, expected
):
    monkeypatch.setattr(settings, "has_wal_reset_bug", lambda: affected)
    app, work = impatient(sqlite_url)
    with their_connection(app) as theirs:
        theirs.execute("CREATE TABLE orders (id)")
    assert work.enqueue().info().state == "queued"
    assert [pragma(app, name) for name in ("journal_mode", "synchronous")] == expected


def test_every_commit_and_its_checkpoint_happen_under_the_side_lock(sqlite_url, monkeypatch):
    app, work = impatient(sqlite_url)
    work.enqueue()
    lock, unguarded, writes = os.open(f"{app.location.side_folder}/write.lock", os.O_RDONLY), [], []

    def watched(run):
        def watch(self, sql, *params):
            answer = run(self, sql, *params)  # a checkpoint is part of the statement that commits
            if sql.split()[0] in ("COMMIT", "INSERT", "UPDATE", "DELETE"):
                writes.append(sql)
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    fcntl.flock(lock, fcntl.LOCK_UN)
                    unguarded.append(sql)
            return answer

        return watch

    for name in ("query", "execute", "execute_many"):
        monkeypatch.setattr(SQLiteConnection, name, watched(getattr(SQLiteConnection, name)))
    work.enqueue().delete()
    work.using(delay=1).enqueue()
    with app.database.user_transaction():
        work.enqueue()
    os.close(lock)
    assert writes.count("COMMIT") == 3 and not unguarded


def test_the_log_is_checkpointed_without_any_worker(sqlite_url):
    app, work = impatient(sqlite_url)
    for _ in range(30):
        work.enqueue("x" * 500_000)
    assert os.stat(f"{app.location.target}-wal").st_size < 6_000_000


def test_a_write_waits_for_someone_elses_transaction(sqlite_url):
    app = App(sqlite_url)
    work = app.task(name="work")(lambda: None)
    app.counts()
    with ThreadPoolExecutor() as pool, their_connection(app) as theirs:
        theirs.execute("BEGIN IMMEDIATE")
        waiting = pool.submit(work.enqueue)
        with pytest.raises(TimeoutError):
            waiting.result(0.2)
        assert app.counts()["queued"] == 0
        theirs.execute("COMMIT")
        assert waiting.result().info().state == "queued"


def test_a_lock_that_is_held_too_long_is_named_and_spoils_nothing(sqlite_url):
    app, work = impatient(sqlite_url)
    job = work.enqueue()
    with their_connection(app) as theirs:
        theirs.execute("BEGIN IMMEDIATE")
        for write in (work.enqueue, job.cancel):
            with pytest.raises(DatabaseUnavailable, match="stayed locked by another transaction"):
                write()
    with ThreadPoolExecutor() as pool, App(sqlite_url).database.user_transaction():
        assert "slow ctx.transaction" in str(pool.submit(work.enqueue).exception())
    work.enqueue()
    assert app.counts()["queued"] == 2


def test_old_statistics_do_not_keep_a_reader_waiting_for_the_lock(sqlite_url):
    app, work = impatient(sqlite_url)
    work.enqueue()
    with their_connection(app) as theirs:
        theirs.execute("ANALYZE")
        theirs.execute("BEGIN IMMEDIATE")
        assert App(sqlite_url).counts()["queued"] == 1


def test_a_full_disk_stores_nothing_of_a_batch_and_loses_nothing(sqlite_url):
    app, work = impatient(sqlite_url)
    kept = work.enqueue()
    pragma(app, f"max_page_count = {pragma(app, 'page_count') + 10}")
    batch = [work.bind("x" * 10_000) for _ in range(20)]
    with pytest.raises(DatabaseUnavailable, match="full"):
        app.enqueue_many(batch)
    with pytest.raises(DatabaseUnavailable, match="full"), app.database.user_transaction() as (tx, _):
        tx.query("PRAGMA max_page_count = 1")  # no more than it has
        work.enqueue("x" * 200_000)
    assert [info.id for info in app.jobs()] == [kept.id]
    pragma(app, "max_page_count = 100000")
    assert len(app.enqueue_many(batch)) == 20


@only_sqlite
def test_a_row_that_is_not_text_stops_no_claim_and_is_not_repaired(driver):
    broken, sound = driver.work.enqueue(), driver.work.enqueue("é")
    driver.sql("UPDATE onward_jobs SET args = CAST(x'5b22ff225d' AS TEXT) WHERE id = ?", broken.id)
    assert [claim.args for claim in driver.claim(2)] == ["<not UTF-8>", '["\\u00e9"]']
    assert sound.info().args == ("é",)


@pytest.mark.parametrize("mode", ["wal", "delete"])
@pytest.mark.parametrize("cursor_of", [lambda lent: lent, lambda lent: lent.cursor()])
def test_a_cursor_left_half_read_in_a_transaction_blocks_no_later_write(
    sqlite_url, monkeypatch, mode, cursor_of
):
    monkeypatch.setattr(settings, "has_wal_reset_bug", lambda: mode == "delete")
    app, work = impatient(sqlite_url)
    with their_connection(app) as theirs:
        theirs.executescript("CREATE TABLE orders (id); INSERT INTO orders VALUES (1), (2), (3)")
    with pytest.raises(LookupError), app.database.user_transaction() as (_, lent):
        rows = cursor_of(lent).execute("SELECT id FROM orders")  # an error's traceback keeps it alive
        raise LookupError(rows.fetchone())
    work.enqueue()
    with app.database.user_transaction():
        work.enqueue()
    assert (pragma(app, "journal_mode"), app.counts()["queued"]) == (mode, 2)


def test_nothing_commits_by_itself_once_sqlite_has_rolled_a_transaction_back(sqlite_url):
    app, _ = impatient(sqlite_url)
    with their_connection(app) as theirs:
        theirs.executescript(
            "CREATE TABLE seen (id UNIQUE ON CONFLICT ROLLBACK); INSERT INTO seen VALUES (1);"
            "CREATE TABLE payments (amount)"
        )
        with (
            pytest.raises(StepMisuse),
            app.database.user_transaction() as (tx, lent),
            require_same_transaction(tx),
        ):
            with contextlib.suppress(sqlite3.IntegrityError):
                lent.execute("INSERT INTO seen VALUES (1)")
            lent.execute("INSERT INTO payments VALUES (5)")
        assert theirs.execute("SELECT * FROM payments").fetchall() == []


def test_a_tasks_text_factory_does_not_reach_our_own_rows(sqlite_url):
    app, work = impatient(sqlite_url)
    job = work.enqueue()
    with app.database.user_transaction() as (tx, lent):
        lent.text_factory = bytes
        assert tx.column("SELECT id FROM onward_jobs") == [job.id]
        assert lent.execute("SELECT 'theirs'").fetchall() == [(b"theirs",)]


def test_an_enqueue_does_not_outlast_a_transaction_that_sqlite_has_rolled_back(sqlite_url):
    app, work = impatient(sqlite_url)
    with (
        pytest.raises(StepMisuse),
        app.database.user_transaction() as (tx, lent),
        require_same_transaction(tx),
    ):
        lent.execute("CREATE TABLE seen (id NOT NULL)")
        work.enqueue()
        with contextlib.suppress(sqlite3.IntegrityError):
            lent.execute("INSERT OR ROLLBACK INTO seen VALUES (NULL)")
        work.enqueue()
    assert app.jobs() == []
