"""Sentry's real SDK, with a transport that writes to the test's ledger."""

import sys

from tests.support.marks import only_sqlite

SENTRY = """
    import sentry_sdk, sentry_sdk.transport
    from sentry_sdk.integrations.logging import LoggingIntegration

    class ToLedger(sentry_sdk.transport.Transport):
        def capture_envelope(self, envelope):
            if (event := envelope.get_event()) is not None:
                note("sentry", event)

    sentry_sdk.init("http://key@127.0.0.1/1", transport=ToLedger, auto_enabling_integrations=False,
                    integrations=[LoggingIntegration(event_level=logging.ERROR)], release="1")
"""


def run_caller(project, code):
    caller = project.start(sys.executable, "-c", f"from jobs import *\n{code}")
    assert caller.wait(60) == 0, caller.output


def test_each_job_that_needs_attention_is_reported_once(project):
    source = """
    import onward.contrib.sentry
    onward.contrib.sentry.install(app)
    onward.contrib.sentry.install(app)

    @app.task(retry=Retry.fixed(0, retries=1), redact=["card"])
    def charge(ctx: Context, card):
        sentry_sdk.set_tag("customer", "ada")
        sentry_sdk.add_breadcrumb(message=f"charging {card}")
        try:
            raise ValueError(f"declined {card}")
        except ValueError:
            if ctx.attempt == 1: sentry_sdk.capture_exception()
            raise

    @app.task(retry=None, timeout=0.1)
    def hang(): time.sleep(60)

    @app.task(recover=False)
    def crash(): ctypes.string_at(0)

    @app.task(retry=None)
    def doubt(ctx: Context): ctx.step("pay", lambda: 1 / 0, once=True)

    @app.task
    def fine(): pass
    """
    project.write(SENTRY + source, load=False)
    run_caller(
        project,
        "sentry_sdk.continue_trace({'sentry-trace': 'a' * 32 + '-' + 'b' * 16})\n"
        "note('ids', {t.name: t.enqueue(*a).id for t, *a in "
        "[(charge, '4242-' * 2), (hang,), (crash,), (doubt,), (fine,)]})",
    )
    project.drain("--processes", "1", "--preload")
    own, *events = project.notes("sentry")
    assert "4242-" not in repr([own, events])
    assert own["tags"]["customer"] == "ada" and own["tags"]["onward.task"] == "jobs.charge"
    assert {event["contexts"]["trace"]["trace_id"] for event in (own, *events)} == {"a" * 32}
    (ids,), reported = project.notes("ids"), []
    for event in events:
        (error,), tags = event["exception"]["values"], event["tags"]
        assert tags["onward.job_id"] == ids[event["transaction"]] and "customer" not in tags
        functions = [frame["function"] for frame in error["stacktrace"]["frames"]]
        reported.append((tags["onward.task"], tags["onward.state"], error["type"], functions[0]))
    assert sorted(reported) == [
        ("jobs.charge", "failed", "ValueError", "charge"),
        ("jobs.crash", "failed", "ProcessCrashed", "crash"),
        ("jobs.doubt", "in_doubt", "JobInDoubt", "<lambda>"),
        ("jobs.hang", "failed", "JobTimeout", "hang"),
    ]


@only_sqlite
def test_its_logging_integration_alone_hears_failures(project):
    source = """
    @app.task(retry=None)
    def total():
        sentry_sdk.set_tag("customer", "ada")
        return {}["price"]

    @app.task(retry=None, redact=["card"])
    def charge(card): raise ValueError(card)

    @app.task(retry=None, timeout=0.1)
    def hang(): time.sleep(60)
    """
    project.write(SENTRY + source, load=False)
    run_caller(project, "total.enqueue(), charge.enqueue('4242-' * 2), hang.enqueue()")
    project.drain("--processes", "1")
    events = project.notes("sentry")
    errors = [event["exception"]["values"][-1] for event in events]
    assert [error["type"] for error in errors] == ["KeyError", "ValueError", "JobTimeout"]
    assert errors[0]["stacktrace"]["frames"][-1]["function"] == "total"
    assert [event.get("tags", {}).get("customer") for event in events] == ["ada", None, None]
    assert "4242-" not in repr(events)
