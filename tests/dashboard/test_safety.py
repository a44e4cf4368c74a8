"""Closed by default, and neither stored text nor secrets get further than they should."""

import re
import signal

import pytest
from starlette.applications import Starlette
from starlette.responses import RedirectResponse
from starlette.routing import Mount

from onward import App
from onward.dashboard import READ_ONLY, create, routes
from tests.dashboard.site import PAGES, READS, Site, launch
from tests.support.marks import only_sqlite

MARK = '<mark data-x="1">\'&'
EVERYTHING = [*PAGES, *(f"/api/{path}" for path in READS), "/metrics"]


def every_change(job_id):
    for path in routes.CHANGES:
        yield "/api" + path.replace("{id}", job_id).replace("{name:path}", "default")
        yield path.replace("{id}", job_id).replace("/{name:path}", "")


@only_sqlite
def test_the_command_lets_in_only_its_token_host_and_origin(project, shop):
    job = shop.add.enqueue(1)
    process, site, token = launch(project, "dashboard", "--allow-host", "Ops.Example")
    stranger = Site(site.port)
    assert len(token) >= 32
    assert {stranger.get(path).status for path in [*EVERYTHING, "/?token=wrong", "/?token=%C3%A9"]} == {401}
    assert {stranger.request("POST", f"{path}?token={token}").status for path in every_change(job.id)} == {
        401
    }

    cookie = stranger.get("/", token=token).headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite" in cookie and token not in cookie
    browser = Site(site.port, {"cookie": cookie.partition(";")[0]})
    assert browser.get("/jobs").status == 200
    hosts = {"localhost:1": 200, "ops.example": 200, "other.example": 403, "127.0.0.1.other.example": 403}
    assert {host: site.request("GET", "/", host=host).status for host in hosts} == hosts
    for foreign in (
        {"origin": "http://other.example"},
        {"origin": "null"},
        {"origin": f"http://127.0.0.1:{site.port + 1}"},
        {"sec_fetch_site": "same-site"},
    ):
        assert {browser.request("POST", path, **foreign).status for path in every_change(job.id)} == {403}
    for path in every_change(job.id):
        assert path in ("/jobs", "/api/jobs") or site.get(path, name="default").status in (404, 405)
    assert job.info().state == "queued" and not any(queue.paused for queue in shop.app.queues())

    assert browser.request("POST", f"/jobs/{job.id}/cancel", origin=site.address).status == 200
    assert job.info().state == "cancelled"
    busy = project.cli("dashboard", "--port", site.port)
    assert busy.returncode == 1 and "Choose another --port" in busy.stderr
    process.signal(signal.SIGINT)
    assert process.wait() == 0 and process.output.count(token) == 1


@only_sqlite
def test_read_only_mode_offers_and_takes_no_change(project, shop):
    job = shop.add.enqueue(1)
    _, site, token = launch(project, "dashboard", "--read-only", env={"ONWARD_TOKEN": " chosen\n"})
    assert token == "chosen"
    assert {site.request("POST", path).status for path in every_change(job.id)} == {403}
    for reply in site.crawl(*PAGES).values():
        assert "post" not in reply.page.values("method")
    assert job.info().state == "queued"


@only_sqlite
def test_it_mounts_under_any_path_behind_the_callers_check(project, shop, serve):
    async def authorize(request):
        return {"admin": True, "guest": READ_ONLY, "new": RedirectResponse("/login")}.get(
            request.headers["who"]
        )

    with pytest.raises(TypeError, match="authorize"):
        create(App(project.url))
    with pytest.raises(TypeError, match="authorize"):
        create(App(project.url), authorize=None)
    job = shop.add.enqueue(1)
    site = serve(
        project.url, lambda asgi: Starlette(routes=[Mount("/ops/my jobs", asgi)]), authorize=authorize
    )
    base, expected = "/ops/my%20jobs", {"guest": (200, 403), "new": (307, 307), "nobody": (403, 403)}
    for who, statuses in expected.items():
        reading = site.request("GET", f"{base}/metrics", who=who)
        changing = site.request("POST", f"{base}/api/jobs/{job.id}/cancel", who=who)
        assert (reading.status, changing.status) == statuses
    site.headers["who"] = "admin"
    assert "hosts=" in site.request("GET", f"{base}/", host="other.example").text
    for reply in site.crawl(f"{base}/").values():
        assert all(link.startswith((f"{base}/", "#")) for link in reply.page.values("href", "src", "action"))
    assert site.request("GET", f"{base}/search?q=queued").headers["location"] == f"{base}/jobs?state=queued"
    assert site.request("POST", f"{base}/api/jobs/{job.id}/cancel").json["state"] == "cancelled"


def test_stored_text_stays_text_and_secrets_stay_hidden(project, site):
    source = f"""
        MARK = {MARK!r}

        @app.task(name=MARK, queue=MARK, retry=None, limit=Limit(1, name=MARK), redact=HIDE)
        def work(ctx: Context, text, card, late, ending):
            logging.getLogger(MARK).warning("%s %s %s", MARK, card, late)
            ctx.save(MARK, [MARK, card, late])
            ctx.step(MARK, lambda: {{MARK: [card, late]}})
            error = type(MARK, (Exception,), {{}})(f"{{MARK}} {{card}} {{late}}")
            def fail():
                raise error
            if ending == "fail":
                fail()
            if ending == "doubt":
                ctx.step(MARK + card, fail, once=True)
            return ctx.receive(MARK + late) if ending == "wait" else [MARK, card, late]

        def call(ending):
            card, late = "canary" + "-card", "canary" + "-late"
            return work.using(labels=[MARK, card]).bind(MARK, card, late, ending)

        app.schedule(MARK, call("end"), every(86400))
    """
    jobs = project.write(source.replace("HIDE", "['card']"), app=f"App(name={MARK!r})")
    made = [jobs.call(ending).enqueue() for ending in ("end", "fail", "doubt", "wait")]
    made.append(jobs.call("fail").after(jobs.call("end").undo(jobs.call("fail"))).enqueue())
    jobs.work.using(delay=60).enqueue(MARK, "canary-card", "x" * 5000, "end").cancel(MARK + "canary-card")
    project.drain()
    jobs.work.using(lock=MARK).enqueue(MARK, "canary-card", "canary-late", "wait")
    project.write(source.replace("HIDE", "['card', 'late']"), app=f"App(name={MARK!r})", load=False)
    project.drain()
    jobs.app.pause(MARK)

    replies = site.crawl(*EVERYTHING, *(f"/jobs/{job.id}" for job in made), f"/api/workflows/{made[-1].id}")
    replies["echo"] = site.get("/jobs", task=MARK, state=MARK, error=MARK)
    replies["missing"] = site.get("/schedule", name=MARK + "?")
    password = re.search(r"://[^:/]+:([^@]+)@", project.url)
    for path, reply in replies.items():
        assert "canary-" not in reply.text and not (password and password[1] in reply.text), path
        policy = reply.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
        if "html" in reply.headers["content-type"]:
            for tag, attributes in reply.page.tags:
                assert tag not in ("mark", "style") and (tag != "script" or "src" in attributes), path
                assert not any(re.fullmatch(r"data-x|style|on.*", name) for name in attributes), path
    for path in (
        "/",
        "/jobs",
        "/failures",
        "/queues",
        "/limits",
        "/tasks",
        "/schedules",
        f"/jobs/{made[1].id}",
    ):
        assert MARK in replies[path].page.words, path
    assert "[redacted]" in replies[f"/jobs/{made[0].id}"].text
    shown = MARK + "[redacted]"
    assert site.send_form(f"/jobs/{made[2].id}/resolve", step=shown, happened="true").status == 200
    assert site.send_form(f"/jobs/{made[3].id}/signal", name=shown).status == 200
    assert made[2].info().state == made[3].info().state == "queued"


def test_an_outage_is_explained_without_the_password(own_postgres, serve):
    site = serve(own_postgres.url)
    assert site.get("/").status == 200
    own_postgres.stop()
    for path in ("/", "/api/jobs", "/metrics"):
        reply = site.get(path)
        assert reply.status == 503 and own_postgres.password not in reply.text
    own_postgres.start()
    assert site.get("/").status == 200


@only_sqlite
def test_an_http_error_from_the_callers_check_keeps_its_status_whatever_its_detail(project, serve):
    from fastapi import HTTPException

    def authorize(request):
        raise HTTPException(401, detail={"code": "<expired>"}, headers={"WWW-Authenticate": "Bearer"})

    site = serve(project.url, authorize=authorize)
    for path in ("/", "/api/jobs"):
        reply = site.request("GET", path)
        assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert "expired" in reply.text
    page = site.get("/jobs", state="failed").page
    assert "token" not in page.values("name") and "/jobs?state=failed" in page.values("href")
