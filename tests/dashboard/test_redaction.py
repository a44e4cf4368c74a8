"""A redacted value shows nowhere, whichever field it has flowed into."""

import itertools
import textwrap

import pytest

from onward import App, Context, group
from onward.model import passed_secrets
from onward.store.queries.redaction import secrets
from onward.testing import Sandbox
from tests.cli.conftest import onward  # noqa: F401
from tests.contrib.otel_receiver import SETUP
from tests.contrib.test_otel import receiver  # noqa: F401
from tests.dashboard import incident
from tests.dashboard.incident import SECRET
from tests.dashboard.site import PAGES, READS
from tests.support.driving import first_argument


def test_a_canary_is_in_no_page_route_command_log_trace_or_metric(project, site, onward, receiver):  # noqa: F811
    tracing = f'    if "pytest" not in sys.modules:\n{textwrap.indent(SETUP, " " * 8)}\n'
    jobs, pages = incident.stage(project, tracing)
    stored = jobs.app.jobs(limit=1000)
    holders = {job_id for (job_id,) in project.sql("SELECT id FROM onward_jobs WHERE task <> 'jobs.send'")}
    infos = [info for info in stored if info.id in set(map(str, holders))]

    shown = {"info": repr([(info, info.args, info.result, info.steps, info.logs) for info in stored])}
    paths = [*PAGES, *(f"/api/{path}" for path in READS), "/metrics", "/jobs?state=waiting", *pages]
    for info in infos:
        paths += [f"{api}/jobs/{info.id}" for api in ("", "/api")]
        paths += [f"{api}/workflows/{info.id}" for api in ("", "/api") if info.id == info.workflow_id]
        for flag in ("--full", "--json"):
            shown[info.id, flag] = onward("show", info.id, flag)
        if info.state == "in_doubt":
            shown[info.id, "refusal"] = site.post(f"jobs/{info.id}/resolve", step="wire", happened=True).text
            shown[info.id, "command"] = onward("resolve", info.id, "wire", "--happened")
    shown |= {path: site.get(path).text for path in [*paths, "/bulk?action=cancel&state=waiting"]}
    (talking,) = jobs.app.jobs(task="jobs.chat")
    shown["stream"] = repr(list(itertools.islice(jobs.app.job(talking.id).stream(), 4)))
    shown["status"] = site.get(f"/api/jobs/{talking.id}/status").text
    assert site.submit(site.get(f"/jobs/{talking.id}"), f"/jobs/{talking.id}/send").status == 200
    assert jobs.app.job(talking.id).result(30) is None
    for command in ("jobs", "failures", "events", "queues", "schedules"):
        shown[command] = onward(command), onward(command, "--json")
    shown |= {log.name: log.read_text() for log in project.folder.glob("output-*.log")}
    shown["traces"] = repr(spans := receiver.spans())

    assert {
        where: str(text).partition(SECRET)[0][-200:] for where, text in shown.items() if SECRET in str(text)
    } == {}
    assert any(span.name.startswith("step check") for span in spans)
    assert shown["/limits"].count("[redacted]") >= 5 and "refused [redacted]" in shown["/failures"]
    (doubted, _) = jobs.app.jobs("in_doubt", "jobs.use")
    assert onward("resolve", doubted.id, "--happened").code == 0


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


def test_a_secret_in_the_name_of_a_queue_or_tenant_is_on_no_page(project, site):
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
