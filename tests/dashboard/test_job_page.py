"""One job's page tells its whole story, a page at a time."""

import re
from collections import Counter
from contextlib import contextmanager

from onward import chain
from onward.model.records import Record
from onward.store.db.postgres.connection import PostgresConnection
from onward.store.db.sqlite.connection import SQLiteConnection
from onward.store.queries.pages import job_story
from tests.support.counting import statements


def test_the_timeline_messages_and_stream_of_a_real_job(project, site, monkeypatch):
    jobs = project.write("""
        @app.task(retry=None)
        def work(ctx: Context, turn):
            if turn == 0:
                ctx.restart(1)
            for number in range(5):
                ctx.emit(f"word {number}")
                logging.getLogger("shop").warning("line %d", number)
            try:
                ctx.step("courier", lambda: int("none free"))
            except ValueError:
                ctx.step("post", lambda: list(range(40)))
            ctx.step("wire", lambda: 1 / 0, once=True)
            ctx.step("label", lambda: {}["postcode"])
    """)
    job = jobs.work.enqueue(0)
    for number in range(3):
        job.send("chat", f"note {number}")
    project.drain()
    job.resolve("wire", happened=True)
    project.drain()

    page = site.get(f"/jobs/{job.id}")
    for expected in (
        "Restarted for run 2",
        "courier ValueError: invalid literal for int() with base 10: 'none free' (caught)",
        "38, 39 ]",
        "A person said that “wire” happened",
        "label raised",
        "It ended with 3 messages unread",
        f"Enqueued {job.info().created_at:%Y-%m-%d %H:%M}",
    ):
        assert expected in page.page.words

    monkeypatch.setattr(job_story, "PAGE_SIZES", dict.fromkeys(job_story.PAGE_SIZES, 2))
    monkeypatch.setattr(job_story, "ATTEMPTS_PER_PAGE", 1)
    seen, pending = {}, [f"/jobs/{job.id}"]
    while pending:
        if (path := pending.pop().partition("#")[0]) not in seen and path.count("&") < 1 + (
            "attempts" in path
        ):
            seen[path] = site.get(path).page
            pending += [link for link in seen[path].values("href") if link.startswith(f"/jobs/{job.id}?")]
    everything = " ".join(each.words for each in seen.values())
    wanted = {
        *(f"{kind} {n}" for kind in ("word", "line") for n in range(5)),
        "note 2",
        "Attempt 1",
        "courier ValueError",
    }
    assert {text for text in wanted if text not in everything} == set() and "not kept: " not in everything

    assert [site.submit(page, f"/jobs/{job.id}/run-again").status for _ in range(2)] == [200, 409]
    (copy,) = job.info().copies
    assert f"/jobs/{job.id}" in site.get(f"/jobs/{copy}").page.values("href")
    assert f"/jobs/{copy}" in site.get(f"/jobs/{job.id}").page.values("href")


def test_a_rolled_back_workflow_can_be_run_again(driver, board):
    flow = chain(driver.work.bind(1).undo(driver.work.bind(2)), driver.work.bind(3)).enqueue()
    for end in (driver.succeed, driver.fail, driver.succeed):
        end(*driver.claim())
    answer = board.submit(board.get(f"/workflows/{flow.id}"), f"/jobs/{flow.id}/run-again").json
    copy = answer["location"].removeprefix("/jobs/")
    assert f"/workflows/{copy}" in board.get(f"/workflows/{flow.id}").page.values("href")
    assert driver.app.job(copy).workflow().verdict == "in_progress"


def test_pages_read_a_bounded_number_of_bytes_in_a_fixed_number_of_queries(driver, board, monkeypatch):
    hiding = driver.app.task(name="hiding", redact="card")(lambda card: None)
    large = "x" * 200_000
    flows = [
        chain(hiding.bind(f"card {n}"), driver.work.bind(large)).enqueue(lock=f"lock {n}") for n in range(12)
    ]
    first, *others = driver.claim(20)
    driver.record(
        first, *(Record("step", f"step {n}", value=f'"{large}"', style="plain", ordinal=n) for n in range(20))
    )
    for claim in others:
        driver.fail(claim)

    for path in (
        "/",
        "/jobs",
        "/failures",
        "/workflows",
        "/limits",
        f"/jobs/{first.id}",
        f"/workflows/{flows[0].id}",
    ):
        with statements(driver.app) as executed, bytes_read(driver.app, monkeypatch) as sizes:
            page = board.get(path)
        assert page.status == 200 and sum(sizes) < 150_000, path
        assert max(Counter(sql for sql in executed if "onward_" in sql).values()) <= 5, path
    assert len(re.findall("200,002 bytes", board.get(f"/jobs/{first.id}").text)) == 20


@contextmanager
def bytes_read(app, monkeypatch):
    """Yields a list that gains the size of each query's answer."""
    sizes = []
    connection = SQLiteConnection if app.location.dialect == "sqlite" else PostgresConnection
    query = connection.query

    def measured(*args):
        sizes.append(len(str(rows := query(*args))))
        return rows

    with monkeypatch.context() as patch:
        patch.setattr(connection, "query", measured)
        yield sizes
