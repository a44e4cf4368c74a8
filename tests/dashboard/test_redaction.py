"""A redacted value shows nowhere, whichever field it has flowed into."""

import textwrap

import pytest

from onward import App, Context, group
from onward.cli import _COMMAND_MODULES
from onward.dashboard import routes
from onward.model import passed_secrets
from onward.store.queries.controls import tenants
from onward.store.queries.redaction import secrets
from onward.testing import Sandbox
from tests.cli.conftest import onward  # noqa: F401
from tests.contrib.otel_receiver import SETUP
from tests.contrib.test_otel import receiver  # noqa: F401
from tests.dashboard import incident
from tests.dashboard.incident import CANARY, DEFAULT_SECRET, SECRET
from tests.dashboard.site import PAGES, READS, routes_without
from tests.support.counting import readings
from tests.support.driving import first_argument

# These show nothing that a job holds.
OTHER_COMMANDS = {"demo", "cron", "migrate", "copy", "reopen", "dashboard", "worker"}


def test_a_canary_is_in_no_page_route_command_log_trace_or_metric(project, site, onward, receiver):  # noqa: F811
    tracing = f'    if "pytest" not in sys.modules:\n{textwrap.indent(SETUP, " " * 8)}\n'
    jobs, pages = incident.stage(project, tracing)
    app, shown = jobs.app, {}

    def run(*command):
        shown[command] = onward(*command)

    stored = app.jobs(limit=1000)
    shown["info"] = repr([(info, info.args, info.result, info.steps, info.logs) for info in stored])
    shown["lists"] = repr([app.queues(), app.tenants.list(), app.breakers.list(), app.undelivered_events()])
    (talking,) = app.jobs(task="jobs.chat")
    paths = [*PAGES, *(f"/api/{path}" for path in READS), "/metrics", "/jobs?state=waiting", *pages]
    paths += ["/bulk?action=cancel&state=waiting", f"/api/jobs/{talking.id}/status"]
    paths += [
        "/api/schedules/nightly%20ledger",
        "/api/backfill?name=nightly+ledger&start=2024-03-29T00:00Z&end=2024-04-02T00:00Z",
    ]
    for info in stored:
        if info.task in ("jobs.send", "jobs.withdraw", "jobs.deliver") or info.queue == "reports":
            continue
        paths += [f"{api}/jobs/{info.id}" for api in ("", "/api")]
        paths += [f"{api}/workflows/{info.id}" for api in ("", "/api") if info.id == info.workflow_id]
        for flag in ("--full", "--json"):
            run("show", info.id, flag)
        if info.state == "in_doubt":
            shown[info.id, "refusal"] = site.post(f"jobs/{info.id}/resolve", step="wire", happened=True).text
            run("resolve", info.id, "wire", "--happened")
    shown |= {path: site.get(path).text for path in paths}
    assert routes_without(paths, routes.PAGES) == routes_without(paths, routes.READS, "/api") == []
    for command in (
        "jobs",
        "failures",
        "events",
        "queues",
        "schedules",
        "tenants",
        "limits",
        "breakers",
        "workers",
        "health",
    ):
        run(command)
        run(command, "--json")
    run("tenants", "--all")
    run("doctor", "--app", "jobs:app")
    run("replay", "--app", "jobs:app")
    run("pause", "to [redacted]")
    run("resume", "to")
    run("signal", talking.id, "late", "1")
    assert site.submit(site.get(f"/jobs/{talking.id}"), f"/jobs/{talking.id}/send").status == 200
    assert app.job(talking.id).result(30) is None
    shown["stream"] = site.get(f"/api/jobs/{talking.id}/stream").text, list(app.job(talking.id).stream())
    run("stream", talking.id)
    run("send", talking.id, "other", "1")
    (doubted, _) = app.jobs("in_doubt", "jobs.use")
    assert onward("resolve", doubted.id, "--happened").code == 0
    run("enqueue", "refund", SECRET, "false", "--queue", f"to {SECRET}")
    run("run-again", talking.id)
    for action in ("cancel", "retry", "delete"):
        run(action, "--task", "jobs.refund")
    shown |= {log.name: log.read_text() for log in project.folder.glob("output-*.log")}
    shown["listeners"] = project.notes("heard")
    shown["traces and metrics"] = receiver.everything

    leaks = {
        where: str(text).partition(CANARY)[0][-200:] for where, text in shown.items() if CANARY in str(text)
    }
    assert leaks == {}
    assert {key[0] for key in shown} >= _COMMAND_MODULES.keys() - OTHER_COMMANDS
    assert [
        key for key, result in shown.items() if getattr(result, "code", 0) == 2
    ] == []  # none was mistyped
    assert any(span.name.startswith("step check") for span in receiver.spans())
    assert shown["/limits"].count("[redacted]") >= 5 and "refused [redacted]" in shown["/failures"]
    assert "&#39;[redacted]&#39;" in shown["/breakers"]
    assert project.notes("heard by its real queue") == ["to [redacted]"]
    for where in ("lists", "listeners", "traces and metrics", "/metrics", "/queues", ("queues",)):
        assert "to [redacted]" in str(shown[where]), where
    assert "refunding with [redacted]" in shown["info"] and "of [redacted]" in shown["tenants",].out


def test_a_redacted_default_is_stored_only_if_the_job_itself_stores_it(url):
    app = App()

    @app.task(redact="pin")
    def unlock(ctx: Context, again, pin=DEFAULT_SECRET):
        if again:
            ctx.restart(False)
        ctx.step("check", lambda: len(pin))

    with Sandbox(app, url):
        unlock.enqueue(True).result()
        for table in ("jobs", "records", "tasks"):
            rows = app.database.read(lambda tx, table=table: tx.query(f"SELECT * FROM onward_{table}"))
            assert rows and DEFAULT_SECRET not in str(rows)


def test_inputs_are_read_only_for_a_redacted_argument_and_within_a_limit(driver, monkeypatch):
    pay = driver.app.task(name="pay", redact="card")(lambda card, report: None)
    large = driver.work.bind("large")
    own, taken = pay.bind(SECRET, large.output), pay.bind(driver.work.bind("large").output, "plain")
    own, taken = own.enqueue(), taken.enqueue()
    driver.succeed(*driver.claim(2), result=f'"{"x" * 100_000}"')
    monkeypatch.setattr(secrets, "MAX_JOB_BYTES", 50_000)
    with readings() as read:
        hidden = driver.database.read(lambda tx: secrets.load_hidden(tx, [own.id, taken.id]))
    assert (hidden[own.id].secrets, hidden[taken.id].secrets) == ([SECRET], secrets.EVERYTHING.secrets)
    assert sum(each.bytes for each in read) < 5000


def test_a_large_workflow_follows_its_results(driver, monkeypatch):
    monkeypatch.setattr(secrets, "MAX_MEMBERS", 2)
    source = driver.app.task(name="source", redact="card")(lambda card: card)
    fillers = [driver.work.bind(number) for number in range(5)]
    middle = driver.work.bind(source.bind(SECRET).output)
    flow = driver.work.bind(group(*fillers, driver.work.bind(middle.output)).output).enqueue()
    while claims := driver.claim():
        driver.succeed(
            claims[0], result='"plain"' if isinstance(first_argument(claims[0]), int) else f'"for {SECRET}"'
        )

    for max_edges in (2000, 2):
        monkeypatch.setattr(secrets, "MAX_EDGES", max_edges)
        results = [driver.app.job(member.id).info().result for member in flow.workflow().members]
        assert (
            results.count("for [redacted]") == 4
            and results.count("plain") == 5
            and SECRET not in str(results)
        )


def test_a_restart_keeps_hiding_a_secret_in_unread_messages_and_signals():
    app = App()

    @app.task(redact="card")
    def renew(ctx: Context, card):
        if card:
            ctx.restart(None)

    with Sandbox(app):
        job = renew.enqueue(SECRET)
        job.send("unread", SECRET)
        job.signal("unread", SECRET)
        job.result()
        assert [job.info().messages[0].value, job.info().signals["unread"]] == ["[redacted]"] * 2


@pytest.mark.parametrize("max_kept", [0, passed_secrets.MAX_KEPT_LENGTH])
def test_a_secret_stays_hidden_after_a_restart_and_in_what_a_child_inherits(monkeypatch, max_kept):
    monkeypatch.setattr(passed_secrets, "MAX_KEPT_LENGTH", max_kept)
    app = App()

    @app.task
    def child(ctx: Context):
        return ctx.headers["card"]

    @app.task(redact="card")
    def renew(ctx: Context, card, memo="", run=1):
        if run < 3:
            ctx.restart(f"card-{run}", f"was {card}", run + 1)
        ctx.emit(memo)
        return child.enqueue().id

    with Sandbox(app):
        job = renew.using(labels=[SECRET], headers={"card": SECRET}).enqueue(SECRET)
        orphan = app.job(job.result())
        info = job.info()
        assert (info.labels, info.headers) == (("[redacted]",), {"card": "[redacted]"})
        assert [info.args[1], *(item.value for item in job.stream())] == ["was [redacted]"] * 2

        assert orphan.result() == SECRET
        job.delete()
        assert (orphan.info().headers, orphan.info().result) == ({"card": "[redacted]"}, "[redacted]")


def test_a_secret_in_the_name_of_a_queue_or_tenant_is_on_no_page(project, site, monkeypatch):
    jobs = project.write("""
        @app.task(redact="card", queue="cards")
        def charge(card): ...
    """)
    project.drain()
    job = jobs.charge.using(queue=f"to {SECRET}", tenant=f"of {SECRET}").enqueue(SECRET)
    declared = jobs.charge.using(tenant="acme").enqueue("card")

    paths = [*PAGES, *(f"/api/{path}" for path in READS), "/queues", "/tenants", "/api/tenants"]
    shown = {path: site.get(path).text for path in [*paths, f"/jobs/{job.id}", f"/api/jobs/{job.id}"]}
    assert [path for path, text in shown.items() if SECRET in text] == []
    assert "to [redacted]" in shown["/queues"] and "of [redacted]" in shown["/tenants"]
    assert 'value="acme"' in shown["/tenants"] and 'value="of [redacted]"' not in shown["/tenants"]
    assert 'value="cards"' in shown["/queues"] and 'value="to [redacted]"' not in shown["/queues"]
    assert declared.info().queue == "cards"
    for act, name in ((jobs.app.pause, "to [redacted]"), (jobs.app.tenants.pause, "of [redacted]")):
        with pytest.raises(ValueError, match="whole name"):
            act(name)

    jobs.charge.using(tenant="zenith").enqueue("card")
    monkeypatch.setattr(tenants, "MAX_RANKED", 2)
    position = site.read("tenants")["next"]
    assert SECRET not in str(position) and site.read("tenants", **position)["tenants"][0]["name"] == "zenith"
