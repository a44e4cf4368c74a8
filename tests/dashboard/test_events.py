"""Undelivered events on the pages, in the API and in the metrics."""

from tests.dashboard.test_api import samples


def test_undelivered_events_are_shown_resent_and_discarded(project, site):
    jobs = project.write("""
        @app.on("succeeded")
        def page(event):
            raise OSError("<mark>no pager</mark>")

        @app.task
        def work(): ...
    """)
    deleted, *_ = [jobs.work.enqueue() for _ in range(3)]
    project.drain()
    deleted.delete()
    project.sql("UPDATE onward_undelivered SET retry_at = NULL")

    assert "3 undelivered events" in site.get("/").page.words
    shown = site.get("/events")
    assert "<mark>no pager</mark>" in shown.page.words and "<mark>" not in shown.text
    assert shown.text.count("job no longer stored") == 1
    first = site.read("events", limit=2)
    rest = site.read("events", before=first["next"], listener="jobs:page")
    assert (len(first["events"]), len(rest["events"]), rest["next"]) == (2, 1, None)
    assert rest["events"][0]["last_error"]["type"] == "OSError"

    assert site.send_form("/events/resend", ids=rest["events"][0]["id"]).status == 200
    assert site.read("overview")["attention"]["undelivered_events"] == {"retrying": 1, "given_up": 2}
    assert samples(site)["onward_undelivered_events", "given_up"] == 2
    assert [site.post("events/discard", **bad).status for bad in ({}, {"ids": []}, {"ids": ["7"]})] == [
        400
    ] * 3
    question = site.get("/events")
    jobs.work.enqueue()
    project.drain()
    assert site.submit(question, "/events/discard").json["message"] == "Discarded 3 events."
    assert site.submit(question, "/events/discard").status == 409
    assert site.post("events/discard", all=True).json == {"done": 1}
    assert "No undelivered events" in site.get("/events").page.words
