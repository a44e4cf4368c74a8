"""A page says what is so."""

import re
from datetime import UTC, datetime

from starlette.applications import Starlette
from starlette.routing import Mount

from onward import Limit, chain, cron, every, group
from onward.dashboard.pages import workflows as workflow_pages
from onward.model.ids import new_id
from onward.model.records import Record
from onward.model.states import Cause
from onward.store.queries import limits
from tests.dashboard.site import PAGES
from tests.support.counting import statements
from tests.support.driving import first_argument


def run(driver, failing=()):
    """Runs every job. Those whose first argument is in `failing` fail."""
    while claims := driver.claim():
        (driver.fail if first_argument(claims[0]) in failing else driver.succeed)(claims[0])


def test_a_workflow_shows_the_engines_verdict(driver, board, monkeypatch):
    work = driver.work

    def write(name, undo="undo"):
        return work.bind(name).undo(work.bind(undo))

    flows = {
        "succeeded": group(
            chain(write("a"), work.bind("bad")), work.bind("b"), allow_failures=True
        ).enqueue(),
        "failed": group(work.bind("bad"), work.bind("bad"), work.bind("ok")).enqueue(),
        "rolled_back": chain(write("a"), work.bind("bad")).enqueue(),
        "stuck": chain(write("a", undo="bad"), work.bind("bad")).enqueue(),
        "partly_undone": chain(write("kept", undo="bad"), write("gone"), work.bind("bad")).enqueue(),
        "cancelled": chain(work.bind("a"), work.bind("b")).enqueue(),
    }
    flows["cancelled"].cancel()
    run(driver, failing={"bad"})
    driver.app.job(flows["partly_undone"].workflow().members[-1].id).delete()
    flows["in_progress"] = chain(work.bind("a"), work.bind("b")).enqueue()

    for verdict, flow in flows.items():
        assert flow.workflow().verdict == verdict
        assert [found["id"] for found in board.read("workflows", verdict=verdict)["workflows"]] == [flow.id]
    words = {verdict: board.get(f"/workflows/{flow.id}").page.words for verdict, flow in flows.items()}
    assert "It was cancelled" in words["cancelled"] and "It broke" not in words["cancelled"]
    assert "still stands · kept" in words["partly_undone"] and "undone · gone" in words["partly_undone"]
    assert "Retry its 2 failed jobs" in words["failed"]
    question = board.get("/bulk", action="retry", workflow=flows["failed"].id, state="failed")
    assert "Retried 3 jobs" in board.submit(question, "/bulk/retry").text
    assert "/workflows" in board.get(
        "/bulk", action="delete", ids=flows["cancelled"].id, back=f"/jobs/{flows['cancelled'].id}"
    ).page.values("data-afterwards")

    monkeypatch.setattr(workflow_pages, "MAX_DRAWN_MEMBERS", 1)
    assert "Too large to draw" in board.get(f"/workflows/{flows['stuck'].id}").page.words


def test_a_schedule_shows_its_runs_verdict_its_zone_and_every_page(driver, board):
    work, schedules = driver.work, driver.app.schedules
    call = chain(work.bind("a"), work.bind("bad"), work.bind("c"))
    schedules.put("report", call, cron("30 2 * * *", tz="Asia/Tokyo"))
    job = schedules.run_now("report")
    run(driver, failing={"bad"})
    listed = board.get("/schedules").page.words
    assert "failed" in listed and "cancelled" not in listed and "No worker is running" in listed
    assert (
        len(re.findall(r"02:30:00 JST \S+ 17:30:00 UTC", board.get("/schedule", name="report").page.words))
        == 5
    )

    schedules.run_now("report")
    first = board.read("schedules/report", limit=1)
    assert board.read("schedules/report", before=first["next"])["runs"][0]["job_id"] == job.id
    schedules.delete("report")
    assert "report (since deleted)" in board.get(f"/jobs/{job.id}").page.words

    schedules.put("once", work.using(unique="one").bind("a"), every(86400))
    answers = [board.submit(board.get("/schedule", name="once"), "/schedules/run").json for _ in range(2)]
    assert [answer["message"].split()[0] for answer in answers] == ["Enqueued", "No"]


def test_limits_and_locks_list_the_busiest_first_in_a_fixed_number_of_queries(driver, board, monkeypatch):
    export = driver.app.task(name="export", limit=Limit(1, per="shop"))(lambda size, shop: None)
    driver.store_tasks()
    busy = {"shop 3": 4, "shop 20": 6, "shop 11": 5}
    driver.app.enqueue_many(
        [export.bind(1, shop=f"shop {n}") for n in range(30) for _ in range(1 + busy.get(f"shop {n}", 0))]
    )
    flow = chain(driver.work.bind(1), driver.work.bind(2)).enqueue(lock="zebra")
    driver.app.enqueue_many(
        [driver.work.using(lock=name).bind(1) for name in ["zebra", "zebra", *"abcdefgh"]]
    )
    for _ in range(4):
        driver.claim(100)

    with statements(driver.app) as executed:
        found = board.read("limits", limit=4)
    assert len(executed) < 25
    (limit,) = found["limits"]
    assert [(key["key"], key["waiting"]) for key in limit["keys"][:3]] == [
        ("shop 20", 6),
        ("shop 11", 5),
        ("shop 3", 4),
    ]
    assert found["locks"][0] == {"name": "zebra", "holder": flow.id, "held_by_workflow": True, "waiting": 2}
    assert f"/workflows/{flow.id}" in board.get("/limits").page.values("href")

    monkeypatch.setattr(limits, "MAX_RANKED", 7)
    for query, count, names in [
        ({"id": limit["id"]}, 30, lambda page: [key["key"] for key in page["limits"][0]["keys"]]),
        ({}, 9, lambda page: [lock["name"] for lock in page["locks"]]),
    ]:
        seen, start = [], 0
        while start is not None:
            page = board.read("limits", limit=4, start=start, **query)
            seen, start = seen + names(page), page["next"]
        assert len(seen) == len(set(seen)) == count


def test_a_worker_counts_only_where_it_would_take_a_job(driver, board):
    driver.app.task(name="other", aliases=["old"])(lambda: None)
    driver.store_tasks()
    driver.work.enqueue()
    driver.app.schedules.put("daily", driver.work.bind(), every(86400))
    sql = (
        "INSERT INTO onward_workers (id, beats, seen_at, started_at, lease, stopping, pid, host, app, "
        "queues, tasks, schedules) VALUES ('w', 0, ?, 0, 15, ?, 7, 'box', 'a', ?, ?, '[]') RETURNING id"
    )
    for stopping, queues, tasks, serves in [
        (0, None, '["other", "old"]', False),
        (0, '["mail"]', '["work"]', False),
        (1, None, '["work"]', False),
        (0, None, '["work", "other", "old"]', True),
    ]:
        driver.sql("DELETE FROM onward_workers RETURNING id")
        driver.sql(sql, driver.now, stopping, queues, tasks)
        by_name = {task["name"]: task["workers"] for task in board.read("tasks")["tasks"]}
        assert board.read("queues")["queues"][0]["workers"] == by_name["work"] == serves
        assert ("No worker" in board.get("/schedules").page.words) != serves
    page = board.get("/workers")
    assert "with 2 tasks" in page.page.words and "Stop the worker on box, pid 7?" in page.text


def test_a_backfill_says_what_ran_and_leaves_the_last_run_as_it_was(driver, board):
    start = datetime(2020, 1, 1, tzinfo=UTC)
    driver.app.schedules.put("daily", driver.work.using(unique="one").bind("a"), every(86400), start=start)
    driver.app.schedules.run_now("daily")
    run(driver, failing={"a"})
    question = board.get("/backfill", name="daily", start="2020-01-01T00:00", end="2020-01-07")
    message = board.submit(question, "/schedules/backfill").json["message"]
    assert int(message.split()[1]) == len(driver.finish_all())
    assert board.read("schedules/daily")["schedule"]["last_run"]["state"] == "failed"


def test_pages_say_whose_a_thing_is_in_whole_sentences(driver, board):
    driver.store_tasks()
    for owner in ("shop", "billing"):
        driver.app.schedules.put(owner, driver.work.bind(), every(86400))
        driver.sql("UPDATE onward_schedules SET name = 'daily', app = ? WHERE app = '' RETURNING id", owner)
    assert {"shop", "billing"} <= set(board.get("/schedules").page.words.split())

    job = driver.work.enqueue()
    (claim,) = driver.claim(worker="w-7")
    assert "on w-7" in board.get("/workers").page.words
    driver.record(claim, Record("sleep", "trial", "waiting", until=driver.now + 3600))
    driver.end(claim, Cause.SUSPENDED, error=None, waits=[("sleep", "trial")])
    assert "&#39;trial&#39;. " in board.get(f"/jobs/{job.id}").text
    assert "work(value): too many" in board.send_form("/jobs", task="work", args="[1, 2]").page.words


def test_the_search_box_finds_labels_and_short_ids(driver, board):
    label = new_id()
    job = driver.work.using(labels=[label]).enqueue()
    for text in (label, job.id[-4:], job.id[-7:].upper(), f"…{job.id[-8:]}", f"...{job.id[-8:]} ", job.id):
        assert job.id in board.follow("/search", q=text).text, text
    assert f"…{job.id[-8:]} {label}" in board.get("/jobs").page.words


def test_it_mounts_under_a_path_with_a_parameter(driver, url, serve):
    job = driver.work.enqueue()
    site = serve(url, lambda asgi: Starlette(routes=[Mount("/t/{tenant}", asgi)]))
    assert {site.get(f"/t/acme{path}").status for path in [*PAGES, f"/jobs/{job.id}", "/api/jobs"]} == {200}
    assert site.request("POST", f"/t/acme/jobs/{job.id}/cancel").status == 200
