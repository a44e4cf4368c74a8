"""Providers are global and can be set only once, so all that is traced runs in other processes."""

import json
import sys
import textwrap

import pytest

from tests.contrib.otel_receiver import SETUP, Receiver
from tests.support.marks import only_sqlite
from tests.support.waiting import wait_until


@pytest.fixture
def receiver(monkeypatch):
    with Receiver() as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield receiver


def enqueue(project, tasks, script):
    project.write(SETUP + textwrap.dedent(tasks), load=False)
    caller = project.start(sys.executable, "-c", f"from jobs import *\n{textwrap.dedent(script)}")
    assert caller.wait() == 0, caller.output


def assert_connected(spans):
    assert len({span.trace for span in spans}) == 1
    assert [span.parent for span in spans if span.parent not in {other.id for other in spans}] == [b""]


def test_a_retried_job_with_steps_is_one_connected_trace(project, receiver):
    tasks = """
        @app.task(queue="orders", retry=Retry.fixed(0, retries=1))
        def pay(ctx: Context, card):
            ctx.step(f"charge {card}", lambda: "receipt-9911")

            def send():
                with tracer.start_as_current_span("smtp", record_exception=False):
                    pass
                if first_time("email"):
                    raise ConnectionError(card[::-1])

            ctx.step("email", send)
    """
    enqueue(project, tasks, "with tracer.start_as_current_span('checkout'): pay.enqueue('card-4242')")
    project.drain()

    assert_connected(spans := receiver.spans())
    checkout, send, first, charge, refused, _, second, _, _ = spans
    assert [(span.name, span.parent, span.failed) for span in spans[1:8]] == [
        ("send orders", checkout.id, False),
        ("process orders", send.id, True),
        (f"step {charge.attributes['onward.step.name']}", first.id, False),
        ("step email", first.id, True),
        ("smtp", refused.id, False),
        ("process orders", send.id, False),
        ("step email", second.id, False),
    ]
    assert (send.kind, first.kind, first.links, second.links) == (
        "PRODUCER",
        "CONSUMER",
        [send.id],
        [send.id],
    )
    ((job_id,),) = project.sql("SELECT id FROM onward_jobs")
    assert first.attributes == {
        "messaging.system": "onward",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": "orders",
        "messaging.message.id": str(job_id),
        "error.type": "ConnectionError",
        "onward.task": "jobs.pay",
        "onward.attempt": 1,
        "onward.outcome": "failed",
    }
    assert send.attributes["messaging.message.id"] == str(job_id)
    for private in (b"card-4242", b"2424-drac", b"receipt-9911"):
        assert private not in receiver.everything

    assert sum(receiver.readings("messaging.client.sent.messages")) == 1
    assert sum(receiver.readings("messaging.client.consumed.messages", outcome="failed")) == 1
    assert sum(receiver.readings("messaging.process.duration")) == 2
    assert sum(receiver.readings("onward.queue.delay")) == 2
    assert sum(receiver.readings("onward.retries")) == 1


def test_a_workflow_with_its_rollback_is_one_trace(project, receiver):
    tasks = """
        @app.task
        def plain(name): ...

        @app.task
        async def parent(ctx: Context):
            await ctx.astep("hold", lambda: None, undo=plain.bind("release"))
            await ctx.ajoin(await ctx.aspawn("child", plain.bind("child")))
            raise Abort("no")
    """
    enqueue(project, tasks, "parent.bind().on_failure(plain.bind('alert')).enqueue()")
    project.drain()
    assert_connected(receiver.spans())
    tasks = [span.attributes["onward.task"] for span in receiver.spans("process default")]
    assert tasks.count("jobs.plain") == 3


@only_sqlite
@pytest.mark.parametrize(
    "hang", ["time.sleep(600)", "signal.signal(signal.SIGUSR1, signal.SIG_IGN); time.sleep(600)"]
)
def test_the_spans_of_a_job_that_is_killed_for_its_timeout_arrive(project, receiver, hang):
    tasks = f"""
        @app.task(timeout=1, retry=None)
        def stuck(ctx: Context):
            def hang():
                {hang}

            ctx.step("hang", hang)
    """
    enqueue(project, tasks, "stuck.enqueue()")
    project.drain()
    assert_connected(spans := receiver.spans())
    assert [(span.name, span.failed) for span in spans[1:]] == [
        ("process default", True),
        ("step hang", True),
    ]


@only_sqlite
def test_finished_spans_leave_a_runner_that_may_yet_crash(project, receiver):
    tasks = """
        @app.task
        def slow(ctx: Context):
            ctx.step("quick", lambda: None)
            wait_at("never")
    """
    enqueue(project, tasks, "slow.enqueue()")
    project.worker()
    assert len(wait_until(lambda: receiver.spans("step quick"))) == 1


def test_depth_and_crashes_are_reported_from_the_database(project, receiver):
    tasks = """
        @app.task(recover=False)
        def crash():
            os._exit(1)
    """
    script = """
        app.pause("held")
        app.enqueue_many(crash.using(queue=queue).bind() for queue in ["held"] * 3 + ["default"])
    """
    enqueue(project, tasks, script)
    (send,) = receiver.spans()
    assert (send.name, send.attributes["messaging.batch.message_count"]) == ("send", 4)
    project.drain()
    project.worker(env={"OTEL_METRIC_EXPORT_INTERVAL": 100})  # it gets no job
    wait_until(lambda: 3 in receiver.readings("onward.queue.depth", state="queued"))
    wait_until(lambda: receiver.readings("onward.attempts", outcome="crashed"))
    assert set(receiver.readings("onward.attempts", outcome="crashed")) == {1}
    assert max(receiver.readings("onward.queue.age")) > 0


@only_sqlite
def test_baggage_is_not_stored_and_a_damaged_context_stops_no_job(project, receiver):
    script = """
        from opentelemetry import baggage, context
        context.attach(baggage.set_baggage("customer", "x" * 3000))
        work.enqueue()
    """
    enqueue(project, "@app.task\ndef work(): note('ran')", script)
    ((options,),) = project.sql("SELECT options FROM onward_jobs")
    assert list(json.loads(options)["trace"]) == ["traceparent"]
    project.sql("UPDATE onward_jobs SET options = ?", ['{"trace": {"traceparent": 5}}'])
    project.drain()
    assert len(project.notes("ran")) == 1


@only_sqlite
def test_nothing_is_stored_while_no_provider_is_set(project):
    project.write("from opentelemetry import trace\n@app.task\ndef work(): ...").work.enqueue()
    assert project.sql("SELECT options FROM onward_jobs") == [(None,)]


@only_sqlite
@pytest.mark.parametrize("given", ["", "team=a, service.instance.id=pod-7"])
def test_each_runner_has_an_instance_id_of_its_own(project, given):
    jobs = project.write("""
        from opentelemetry.sdk.resources import OTELResourceDetector

        @app.task
        def tell():
            note("resource", dict(OTELResourceDetector().detect().attributes))
            wait_at("both")
    """)
    jobs.app.enqueue_many([jobs.tell.bind(), jobs.tell.bind()])
    project.worker("--processes", "2", env={"OTEL_RESOURCE_ATTRIBUTES": given})
    project.wait_for("resource", 2)
    first, second = project.notes("resource")
    assert first["service.instance.id"] != second["service.instance.id"]
    assert not given or (first["team"], first["service.instance.id"][:6]) == ("a", "pod-7-")
