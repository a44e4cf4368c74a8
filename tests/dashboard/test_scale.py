"""However many jobs are stored, a request does a bounded amount of work and still gives whole answers."""

import itertools
import threading

import pytest

from onward import chain, group
from onward.dashboard import actions, counts, graph
from onward.dashboard.caching import Cached, OpenRequests
from onward.store.db.sqlite.connection import SQLiteConnection
from onward.store.queries import causes, search, workflows
from tests.dashboard.site import PAGES, READS
from tests.support.counting import statements
from tests.support.marks import only_postgres, only_sqlite
from tests.support.waiting import wait_until


@pytest.fixture
def small_steps(monkeypatch):
    monkeypatch.setattr(search, "WINDOW", 7)
    monkeypatch.setattr(search, "PAGE_TIMEOUT", -1)
    monkeypatch.setattr(actions, "API_BULK_TIMEOUT", -1)


def test_a_search_in_windows_finds_each_match_once(project, shop, site, small_steps):
    kinds = list(itertools.product([shop.add, shop.price], ["x", "y"], [None, 60, None], ["red", "blue"])) * 2
    jobs = shop.app.enqueue_many(
        [t.using(queue=q, delay=d, labels=[label]).bind(1) for t, q, d, label in kinds]
    )
    for job in jobs[::5]:
        job.cancel()
    for states, task, label in itertools.product(
        ["", "queued", "cancelled", "queued,scheduled"], ["", "jobs.add"], ["", "red"]
    ):
        expected = shop.app.jobs(states.split(",") if states else None, task or None, label=label or None)
        assert site.found(state=states, task=task, label=label, limit=9) == [job.id for job in expected]
    assert site.found(id=jobs[0].id[-12:], since="1h") == site.found(id=jobs[0].id) == [jobs[0].id]
    assert site.found(until="1h") == site.found(id=jobs[0].id, label="blue") == []
    assert "Search older" in site.get("/jobs", task="none").page.words


def test_a_bulk_action_goes_on_in_steps_and_spares_newer_jobs(project, shop, site, small_steps):
    shop.app.enqueue_many([shop.add.using(queue="xy"[number % 2]).bind(1) for number in range(40)])
    question = site.get("/bulk", action="cancel", queue="x").page
    assert "Still counting: 7 jobs so far" in question.words and "Count the older jobs" in question.words
    results = [site.post("bulk/cancel", queue="x").json]
    newer, before = shop.add.using(queue="x").enqueue(1), results[0]["next"]
    while before:
        results.append(site.post("bulk/cancel", queue="x", before=before).json)
        before = results[-1]["next"]
    assert len(results) > 1 and sum(result["done"] for result in results) == 20
    assert shop.app.counts()["queued"] == 21 and newer.info().state == "queued"


def test_large_counts_are_capped_until_they_are_known(project, shop, site, monkeypatch):
    counting, count = threading.Event(), counts.count_by_task_queue
    monkeypatch.setattr(counts, "COUNT_CAP", 10)
    monkeypatch.setattr(
        counts, "count_by_task_queue", lambda tx, s, cap: (cap or counting.wait()) and count(tx, s, cap)
    )
    shop.app.enqueue_many([shop.add.bind(1) for _ in range(25)])
    try:
        assert "Queued 10+" in site.get("/").page.words
        assert 'state="queued"' not in site.get("/metrics").text
    finally:
        counting.set()
    wait_until(lambda: not site.read("overview")["capped"])
    assert 'onward_jobs{state="queued"} 25.0' in site.get("/metrics").text
    assert site.post("bulk/delete", all=True).json["done"] == 25
    assert site.read("overview")["counts"]["queued"] == 0


@only_postgres
def test_a_page_reads_the_running_jobs_once_and_does_not_wait_long_for_them(driver, board, monkeypatch):
    driver.work.enqueue()
    driver.claim()
    for path in ("/", "/workers", "/queues", "/tasks", "/metrics"):
        with statements(driver.app) as executed:
            assert board.get(path).status == 200
        assert sum("'running'" in sql for sql in executed) == 1, path

    slow, read = threading.Event(), counts.running_jobs
    monkeypatch.setattr(counts, "running_jobs", lambda *args: slow.wait() and read(*args))
    monkeypatch.setattr(counts, "RUNNING_PATIENCE", 0)
    try:
        assert "Running 1 " in board.get("/").page.words
    finally:
        slow.set()


def test_background_work_gives_way_to_a_request_but_not_for_ever(monkeypatch):
    monkeypatch.setattr("onward.dashboard.caching.MAX_GIVE_WAY", 0)
    requests = OpenRequests()
    with requests.serving():
        assert not requests.give_way()
    assert requests.give_way()


def test_a_read_that_overlaps_a_change_is_not_kept():
    def read():
        if (number := next(numbers)) == 1:
            cached.expire()
        return number

    numbers, cached = itertools.count(1), Cached(read)
    assert (cached.get(), cached.get()) == (1, 2)


@only_sqlite
def test_the_work_of_a_page_does_not_grow_with_the_jobs(project, shop, serve, monkeypatch):
    """Counted in SQLite's own instructions, which a loaded machine does not change."""
    steps, begin = [], SQLiteConnection.begin_snapshot

    def counted(connection):
        connection._driver.set_progress_handler(lambda: steps.append(1), 100)
        begin(connection)

    monkeypatch.setattr(SQLiteConnection, "begin_snapshot", counted)
    monkeypatch.setattr(Cached, "latest", lambda *_: None)
    monkeypatch.setattr(
        "onward.dashboard.caching.TTL_FACTOR", 0
    )  # or the clock would decide how much is read
    monkeypatch.setattr(search, "PAGE_TIMEOUT", -1)
    monkeypatch.setattr(search, "WINDOW", 200)
    monkeypatch.setattr(counts, "COUNT_CAP", 200)
    monkeypatch.setattr(causes, "WINDOW", 200)
    monkeypatch.setattr(search, "MAX_QUEUED_READ", 200)
    searches = ["task=none", "state=queued&queue=none", "state=failed&error=none", "label=all&task=none"]
    paths = [*PAGES, *(f"/api/{path}" for path in READS), "/metrics", *(f"/jobs?{text}" for text in searches)]

    def work_with(more):
        shop.app.enqueue_many([shop.add.using(labels=["all"]).bind(1) for _ in range(more)])
        project.sql(
            "UPDATE onward_jobs SET ended_at = created_at, state = CASE rowid % 3 WHEN 0 THEN 'queued' "
            "WHEN 1 THEN 'failed' "
            "ELSE 'succeeded' END"
        )
        site = serve(project.url)
        steps.clear()
        assert {site.get(path).status for path in paths} == {200}
        return len(steps)

    assert 0 < work_with(900) * 1.1 > work_with(9000)


@only_postgres
def test_old_failures_are_reached_without_passing_newer_jobs(project, shop):
    shop.app.enqueue_many([shop.add.bind(1) for _ in range(9000)])
    oldest = "SELECT id FROM onward_jobs ORDER BY id LIMIT 3000"
    project.sql(
        f"UPDATE onward_jobs SET ended_at = created_at, "
        f"state = CASE WHEN id IN ({oldest}) THEN 'failed' ELSE 'succeeded' END"
    )
    project.sql("VACUUM ANALYZE")

    def rows_read(tx):
        sql = (
            "SELECT idx_tup_fetch + seq_tup_read FROM pg_stat_xact_user_tables WHERE relname = 'onward_jobs'"
        )
        before = tx.value(sql)
        assert causes.latest_failures(tx).groups[0].jobs == causes.WINDOW
        return tx.value(sql) - before

    assert causes.WINDOW <= shop.app.database.read(rows_read, snapshot=True) < 3000


@pytest.mark.parametrize("shape", ["group", "chain", "ladder"])
def test_ten_thousand_members_fold_into_a_few_nodes(shape):
    ids = [f"{number:05}" for number in range(10_000)]
    members = [
        workflows.GraphMember(job, f"task{int(job) % 20}", "failed" if job == "07777" else "succeeded")
        for job in ids
    ]
    edges = {
        "group": [(ids[-1], job) for job in ids[:-1]],
        "chain": list(zip(ids[1:], ids, strict=False)),
        "ladder": list(zip(ids[100:], ids, strict=False)),
    }[shape]
    nodes = graph.draw(workflows.WorkflowGraph(members, edges, {}, set())).nodes
    assert len(nodes) <= 40 and len({(node.x, node.y) for node in nodes}) == len(nodes)
    assert sorted(member for node in nodes for member in node.members) == members
    assert [node.counts["failed"] for node in nodes if node.state == "failed"] == [1]


def test_a_folded_node_lists_its_members_with_the_troubled_first(project, shop, site):
    many = group(*(shop.add.bind(number) for number in range(120)), allow_failures=True)
    flow = chain(shop.price.bind(1), many, shop.price.bind(2)).enqueue()
    member = [member for member in flow.workflow().members if member.task == "jobs.add"][-1]
    project.sql("UPDATE onward_jobs SET state = 'failed' WHERE id = ?", [member.id])
    page = site.get(f"/workflows/{flow.id}").page
    assert "1 failed of 120" in page.words
    (link,) = [link for link in page.values("href") if "part=" in link]
    listing = site.get(link.partition("#")[0]).page
    assert "1 to 50 of 120" in listing.words
    assert next(found["data-key"] for tag, found in listing.tags if tag == "tr" and found) == member.id
