"""The HTTP API for messages, streams and running a job again."""

import http.client
import json
from contextlib import closing


def next_event(response):
    lines = list(iter(lambda: response.readline().decode().rstrip("\n"), ""))
    return dict(line.split(": ", 1) for line in lines)


def test_events_come_live_resume_after_a_disconnect_and_end_with_the_job(project, site):
    job = project.write("""
        @app.task(redact=["token"])
        def echo(ctx: Context, token):
            while (text := ctx.message("chat")) != "bye":
                ctx.emit(f"{text} {token}")
    """).echo.enqueue("s3cret-token")
    project.worker()
    path = f"/api/jobs/{job.id}/stream"
    with closing(http.client.HTTPConnection("127.0.0.1", site.port, timeout=30)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        assert response.headers["content-type"].startswith("text/event-stream")
        assert next_event(response) == {"retry": "1000"}
        assert site.post(f"jobs/{job.id}/send", topic="chat", value="one\n\ndata: x", key="k").json["sent"]
        event = next_event(response)
    assert (event["id"], json.loads(event["data"])["value"]) == ("1", "one\n\ndata: x [redacted]")
    assert not site.post(f"jobs/{job.id}/send", topic="chat", key="k").json["sent"]
    assert site.post(f"jobs/{job.id}/run-again").status == 409
    for value in ("two", "bye"):
        site.post(f"jobs/{job.id}/send", topic="chat", value=value)
    rest = site.request("GET", path, last_event_id="1").text.split("\n\n")
    assert [event.partition("\n")[0] for event in rest[1:]] == ["id: 2", "event: end", ""]
    assert site.read(f"jobs/{job.id}/status")["state"] == "succeeded"
    assert site.post(f"jobs/{job.id}/send", topic="chat").status == 409
    assert site.request("GET", path, last_event_id="soon").status == 400
    assert site.get(path.replace(job.id, job.id[:-8] + "0" * 8)).status == 404
    copy = site.post(f"jobs/{job.id}/run-again")
    assert (copy.status, site.read(f"jobs/{copy.json['id']}")["copy_of"]) == (201, job.id)
