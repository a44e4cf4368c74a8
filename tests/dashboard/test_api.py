"""The JSON API, on a dashboard that has none of the tasks' code."""

from decimal import Decimal

from prometheus_client.parser import text_string_to_metric_families

from onward import chain
from onward.dashboard import api
from onward.dashboard.data import DashboardData
from onward.dashboard.params import Params
from onward.store.queries.pages import job_story
from tests.dashboard.site import PAGES, READS
from tests.support.marks import only_sqlite
from tests.support.waiting import wait_until


def samples(site):
    families = text_string_to_metric_families(site.get("/metrics").text)
    return {(s.name, *(v for _, v in sorted(s.labels.items()))): s.value for f in families for s in f.samples}


def test_an_empty_database_has_every_page(site):
    assert {path: site.get(path).status for path in PAGES} == dict.fromkeys(PAGES, 200)
    assert all(site.read(path) for path in READS)
    assert "No worker is running" in site.get("/").page.words
    assert samples(site)["onward_jobs", "failed"] == 0


def test_jobs_are_enqueued_by_name_and_steered(project, shop, site):
    waiting, doubted, failed = shop.approve.enqueue(), shop.pay.enqueue(5), shop.send.enqueue("ann")
    project.drain()

    made = site.post("jobs", task="jobs.add", args=[2], kwargs={"b": 3}, key="k", labels=["a,b"], priority=2)
    again = site.post("jobs", task="jobs.add", args=[2], kwargs={"b": 3}, key="k")
    assert (made.status, again.status, again.json) == (201, 200, {"id": made.json["id"], "duplicate": True})
    assert site.post("jobs", task="jobs.add", args=[9], key="k").status == 409
    exact = site.request("POST", "/api/jobs", '{"task": "jobs.price", "args": [1234567890.123456789012]}')
    later = site.post("jobs", task="jobs.add", args=[1], delay="1h").json["id"]
    assert site.post(f"jobs/{later}/cancel").json["state"] == "cancelled"
    assert site.post(f"jobs/{later}/delete").status == 200
    assert site.get(f"/api/jobs/{later}").status == 404

    assert site.post(f"jobs/{doubted.id}/retry").status == 409
    assert site.post(f"jobs/{doubted.id}/resolve", step="wire").status == 400
    assert site.post(f"jobs/{doubted.id}/resolve", step="wire", happened=True, result=[7]).status == 200
    signal = '{"name": "answer", "value": {"ok": 0.10000000000000001}}'
    assert site.request("POST", f"/api/jobs/{waiting.id}/signal", signal).json["delivered"]
    assert not site.post(f"jobs/{waiting.id}/signal", name="answer").json["delivered"]
    assert site.read(f"jobs/{failed.id}")["error"]["message"] == "no mailbox 'ann' here"
    assert site.post(f"jobs/{failed.id.upper()}/retry").status == 200
    project.note("fixed")
    project.drain()

    story = site.read(f"jobs/{made.json['id']}")
    assert (story["result"], story["labels"], story["priority"]) == (5, ["a,b"], 2)
    assert shop.app.job(exact.json["id"]).result(0) == Decimal("1234567890.123456789012")
    assert (waiting.result(0), doubted.result(0), failed.result(0)) == ({"ok": 0.1}, [7], None)
    assert project.notes("wired") == [5]

    figures = samples(site)
    assert all(name.startswith("onward_") for name, *_ in figures)
    assert figures["onward_jobs", "succeeded"] == 5
    assert figures["onward_failures_total", "mail", "jobs.send"] == 1
    assert figures["onward_attempts_total", "succeeded", "mail", "jobs.send"] == 1
    assert figures["onward_attempt_duration_seconds_count", "mail", "jobs.send"] == 2
    for span in ("30m", "7D"):
        periods = site.read("history", span=span)["periods"]
        assert [sum(period[name] for period in periods) for name in ("succeeded", "failed")] == [5, 1]


@only_sqlite
def test_bad_input_is_named_and_changes_nothing(project, shop, site):
    project.drain()
    job = shop.add.enqueue(1)
    for path, body, status, words in [
        ("jobs", '{"task": "jobs.ad"}', 404, "Did you mean 'jobs.add'"),
        ("jobs", '{"task": "jobs.add"}', 400, "missing a required argument"),
        ("jobs", '{"task": "jobs.add", "args": {"a": 1}}', 400, "args must be a JSON list"),
        ("jobs", '{"task": "jobs.add", "args": [1], "dealy": 5}', 400, "Did you mean 'delay'"),
        ("jobs", '{"task": "jobs.add", "args": [1], "at": "2040-01-01T09:00"}', 400, "no zone"),
        ("jobs", '{"task": "jobs.add", "args": [1], "priority": 1.5}', 400, "whole number"),
        ("jobs", '{"task": ', 400, "not JSON"),
        ("jobs", "[" * 200_000, 400, "nested"),
        ("bulk/delete", "", 400, "set all to true"),
        ("bulk/delete", '{"ids": null, "task": null}', 400, "no field 'ids'"),
        ("bulk/delete", '{"task": "", "state": "queued"}', 400, "must not be empty"),
        ("bulk/delete", '{"tsak": "other", "state": "queued"}', 400, "Did you mean 'task'"),
        ("bulk/delete?task=other", '{"state": "queued"}', 400, "none in the address"),
        ("schedules/yearly/pause", "", 404, "no schedule"),
        ("workers/gone/stop", "", 404, "no worker"),
    ]:
        reply = site.request("POST", f"/api/{path}", body)
        assert (reply.status, words in reply.json["error"]["message"]) == (status, True), reply.text
    assert site.request("POST", "/api/jobs", content_length=str(10**9)).status == 413
    for query in ({"state": "faild"}, {"limit": "0"}, {"before": "x"}, {"since": "then"}, {"task": "a\0"}):
        assert site.get("/api/jobs", **query).status == 400
    assert "Did you mean 'failed'" in site.get("/jobs", state="faild").page.words
    assert site.found(state=" Queued ", task=" jobs.add ") == site.found() == [job.id]


def test_trouble_is_found_grouped_and_put_right(project, shop, site):
    failed = [shop.send.enqueue(name) for name in ("ann", "bob", "cy")]
    doubted = shop.pay.enqueue(5)
    flow = chain(shop.add.bind(1).undo(shop.send.bind("undo")), shop.send.bind("dee")).enqueue()
    project.drain()
    orphan = shop.add.using(queue="nowhere").enqueue(1)

    attention = site.read("overview")["attention"]
    assert attention["in_doubt"] == [{"job_id": doubted.id, "task": "jobs.pay", "step": "wire"}]
    assert [(lane["task"], lane["queue"]) for lane in attention["unserved"]] == [("jobs.add", "nowhere")]
    (undo,) = attention["stuck_undos"]
    assert (undo["workflow_id"], undo["error"]["message"]) == (flow.id, "no mailbox 'undo' here")
    assert [found["id"] for found in site.read("workflows", phase="stuck")["workflows"]] == [flow.id]
    first, last, undone = site.read(f"workflows/{flow.id}")["members"]
    assert (last["parents"], undone["undoes"]) == ([first["id"]], first["id"])
    assert "The rollback is stuck at jobs.send" in site.get(f"/workflows/{first['id']}").page.words
    (group,) = site.read("failures")["groups"]
    assert (group["error_type"], group["jobs"], group["place"]) == ("ValueError", 5, "jobs.py, in attempt")
    assert site.found(error="MAILBOX 'bob'") == [failed[1].id]
    assert site.found(error_type="Value") == site.found(error="%") == []
    for text, location in [
        (orphan.id, f"/jobs/{orphan.id}"),
        ("In Doubt", "/jobs?state=in_doubt"),
        ("send", "/jobs?task=jobs.send"),
        (orphan.id[-8:], f"/jobs?id={orphan.id[-8:]}"),
        ("no mailbox", "/jobs?error=no+mailbox"),
    ]:
        assert site.get("/search", q=text).headers["location"] == location

    tally = site.post("bulk/retry", task="jobs.send", error_type="ValueError").json
    assert (tally["done"], tally["refused"], tally["next"]) == (4, 1, None)
    assert "rolled back" in tally["first_refusal"]
    assert site.found(state="failed") == [flow.id]
    assert site.post("bulk/cancel", ids=[orphan.id, flow.id]).json["done"] == 1
    assert site.post("bulk/cancel", ids=[]).json["done"] == 0


def test_queues_schedules_limits_and_workers(project, shop, site):
    running = shop.export.using(lock="books").enqueue("a")
    worker = project.worker("--grace", "0")
    project.wait_for("half")
    blocked, in_line = shop.export.enqueue("a"), shop.add.using(lock="books").enqueue(1)
    wait_until(lambda: blocked.info().state == in_line.info().state == "waiting")

    (limit,) = site.read("limits")["limits"]
    assert limit["keys"] == [
        {"used": 1, "holders": [running.id], "waiting": 1, "next_job": blocked.id, "key": "a", "size": 1}
    ]
    assert site.read("limits")["locks"] == [
        {"name": "books", "holder": running.id, "held_by_workflow": False, "waiting": 1}
    ]
    assert "jobs.export 'a'" in site.get("/limits").page.words

    assert site.post("queues/default/pause").json == {"changed": True}
    assert [queue["name"] for queue in site.read("queues")["queues"] if queue["paused"]] == ["default"]
    assert site.post("schedules/yearly/report/pause").json == {"changed": True}
    assert site.read("schedules")["schedules"][0]["paused"]
    assert site.post("schedules/yearly%2Freport/resume").json == {"changed": True}
    run = site.post("schedules/yearly/report/run").json["id"]
    past = site.post("schedules/yearly/report/backfill", start="2020-01-01T00:00Z", end="2022-01-01T00:00Z")
    runs = site.read("schedules/yearly/report")["runs"]
    assert [each["job_id"] for each in reversed(runs)] == [run, *past.json["ids"]] and len(runs) == 3
    again = {"start": "2020-01-01T00:00Z", "end": "2022-01-01T00:00Z"}
    assert site.post("schedules/yearly/report/backfill", **again).json == {"ids": []}
    assert len(site.post("schedules/yearly/report/backfill", **again, rerun=True).json["ids"]) == 2
    form = {"name": "yearly/report", "start": "2020-01-01T00:00", "end": "2022-01-01T00:00", "rerun": "false"}
    assert "No slot is missing" in site.send_form("/schedules/backfill", **form).text
    assert site.post("schedules/yearly/report/delete").status == 409
    assert samples(site)["onward_queue_paused", "default"] == 1
    assert site.send_form("/queues/resume", name="default").status == 200

    (live,) = site.read("workers")["workers"]
    assert running.id in site.found(worker=live["id"])
    assert site.post(f"workers/{live['id']}/stop").status == 200
    assert worker.wait() == 0


def test_a_large_job_or_workflow_is_read_a_page_at_a_time(driver, monkeypatch):
    data, no_params = DashboardData(driver.app), Params.from_query("")
    job = driver.work.enqueue(0)
    for number in range(3):
        job.signal(f"s{number}", "x" * 100)
    monkeypatch.setitem(job_story.PAGE_SIZES, "signals", 2)
    whole = api.job(data, no_params, job.id)
    assert (len(whole["signals"]), whole["complete"], whole["next"]) == (3, True, None)

    for bound, size in (("MAX_WHOLE_ROWS", 2), ("MAX_WHOLE_BYTES", 200)):
        with monkeypatch.context() as patch:
            patch.setattr(job_story, bound, size)
            first = api.job(data, no_params, job.id)
            second = api.job(data, Params.from_query("signals=2"), job.id)
        assert (first["complete"], first["next"], second["next"]) == (False, {"signals": 2}, None)
        assert [*first["signals"], *second["signals"]] == ["s0", "s1", "s2"]

    flow = chain(*(driver.work.bind(number) for number in range(3))).enqueue()
    first = api.workflow(data, Params.from_query("limit=2"), flow.id)
    second = api.workflow(data, Params.from_query(f"limit=2&after={first['next']}"), flow.id)
    assert first["members"] + second["members"] == list(flow.workflow().members) and second["next"] is None
