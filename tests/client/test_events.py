"""What an event says of its job, and for which jobs `enqueued` is heard."""

import contextlib
import dataclasses
import os
import pickle
from datetime import date

from onward import App, Context, Event, Retry, chain, every, group
from onward.store.engine import prune
from onward.store.queries import job_details
from tests.support import callers, counting


def details(event):
    return event.args, event.kwargs, event.labels, event.headers, event.result


def test_each_event_has_its_jobs_values_without_the_redacted_ones(app, box):
    heard = {}
    for name in ("enqueued", "starting", "retrying", "succeeded"):
        app.on(name, task="pay")(lambda event: heard.setdefault(event.name, event))

    @app.task(name="pay", redact=["card"], retry=Retry.fixed(0, retries=1))
    def pay(ctx: Context, day, card):
        assert ctx.attempt == 2
        return {"paid with": card}

    day = date(2030, 1, 2)
    pay.using(labels=["vip"], headers={"h": day}).enqueue(day, card="4242424242424242").result()
    box.run()
    of_the_job = (day,), {"card": "[redacted]"}, ("vip",), {"h": day}
    assert {name: details(event) for name, event in heard.items()} == {
        **dict.fromkeys(("enqueued", "starting", "retrying"), (*of_the_job, None)),
        "succeeded": (*of_the_job, {"paid with": "[redacted]"}),
    }
    assert "2030" not in repr(heard["succeeded"])


def test_an_event_is_still_a_plain_record(app, box):
    heard = []

    @app.task
    def forward(event: Event):
        return event

    @app.task(name="add")
    def add(a, b):
        return a + b

    app.on("succeeded", task="add")(lambda event: heard.append((event, forward.enqueue(event))))
    add.bind(add.bind(1, 2).output, b=4).enqueue()
    box.run()
    event, forwarded = heard[1]
    for copy in (event, forwarded.result(), pickle.loads(pickle.dumps(event)), dataclasses.replace(event)):
        assert (copy, details(copy)) == (event, ((3,), {"b": 4}, (), {}, 7))
    assert len({event, heard[0][0]}) == 2
    assert details(Event("process_started")) == ((), {}, (), {}, None)


def test_events_read_their_jobs_in_batches_of_bounded_size_and_only_if_asked(app, box, monkeypatch):
    monkeypatch.setattr(job_details, "MAX_BYTES_AHEAD", 25_000)
    sizes, reading = [], True
    app.on("cancelled")(lambda event: reading and sizes.append(len(event.args[0])))
    work = app.task(name="work")(lambda text: None)

    box.run()  # stores the task with its listener

    def reads_of_arguments(size, count):
        handles = app.enqueue_many([work.using(delay=60).bind("x" * size) for _ in range(count)])
        for job in handles:
            job.cancel()
        with counting.statements(app) as executed:
            box.advance(0)
        return sum(sql.startswith("SELECT id, args, options, result") for sql in executed)

    assert reads_of_arguments(10, 30) == 1
    assert reads_of_arguments(10_000, 9) == 3
    assert sizes == [10] * 30 + [10_000] * 9
    reading = False
    assert reads_of_arguments(10, 3) == 0


def test_pruning_waits_for_a_jobs_events_and_a_deleted_job_leaves_them_empty(app, box):
    heard, down = [], True

    @app.on("succeeded")
    def listen(event):
        assert not down
        heard.append(event.args)

    def prune_all():
        cursor = prune.PruneCursor()
        while cursor is not None:
            cursor = app.database.write(lambda tx, at=cursor: prune.prune_some(tx, 0, at))

    work = app.task(name="work")(lambda n: None)
    work.enqueue(1)
    deleted = work.enqueue(2)
    box.advance(8 * 24 * 3600)
    deleted.delete()
    prune_all()
    down = False
    app.resend_events(all=True)
    box.run()
    assert sorted(heard) == [(), (1,)]
    prune_all()
    assert app.jobs() == []


def test_enqueued_is_heard_once_for_every_job_that_is_stored(app, box):
    heard = []
    app.on("enqueued")(lambda event: heard.append((event.job_id, *event.args)))
    work = app.task(name="work")(lambda path: None)

    @app.task(retry=None)
    def parent(ctx: Context, path):
        ctx.spawn("child", work.bind("spawn"))
        ctx.transaction("kept", lambda _: work.enqueue("transaction").id, undo=work.bind("step undo"))
        with contextlib.suppress(ZeroDivisionError):
            ctx.transaction("lost", lambda _: (work.enqueue("rolled back"), 1 / 0))
        ctx.sleep("rerun", 1)
        raise ValueError

    app.schedule("s", work.bind("schedule"), every(60))
    parent.bind("parent").undo(work.bind("undo")).on_failure(work.bind("handler")).enqueue()
    for _ in range(2):
        work.using(key="k").enqueue("keyed")
    chain(group(work.bind("member")), work.bind("last")).on_failure(work.bind("never")).enqueue()
    assert [path for _, path in heard] == ["parent", "keyed", "member", "last"]
    box.advance(61)
    app.schedules.run_now("s")
    box.run()
    stored = [(info.id, *info.args) for info in app.jobs() if info.task != "onward.group"]
    assert sorted(heard) == sorted(stored)
    assert len(heard) == 11


def test_enqueued_is_heard_only_if_the_callers_transaction_commits(project):
    jobs = project.write("""
        @app.on("enqueued")
        def track(event):
            note("heard", event.kwargs["name"])
            assert app.job(event.job_id).info().kwargs == event.kwargs

        @app.task
        def consume(name): ...
    """)
    jobs.app.counts()
    on_sqlite = project.url.startswith("sqlite")
    kinds = [callers.SQLite if on_sqlite else callers.Asyncpg, callers.AlchemySession, callers.Django]
    for kind in kinds:
        with contextlib.ExitStack() as cleanup:
            caller = kind(project.url, cleanup)
            consume = jobs.consume.using(connection=caller.connection)
            caller.begin()
            caller.enqueue(consume, name="rolled back")
            caller.rollback()
            caller.begin()
            caller.enqueue(consume, name=kind.__name__)
            with caller.rolled_back_savepoint():
                caller.enqueue(consume, name="rolled back to a savepoint")
            assert project.notes("heard") == []
            caller.commit()
    project.drain()
    typed = project.cli("enqueue", "consume", "name=without the code", check=True).stdout.strip()
    project.drain()
    with contextlib.closing(App(project.url)) as without_code:
        without_code.job(typed).run_again()
    project.drain()
    assert sorted(project.notes("heard")) == sorted(
        [*(kind.__name__ for kind in kinds), *["without the code"] * 2]
    )
    assert jobs.app.undelivered_events() == []
    assert project.entries("heard")[-1].pid != os.getpid()


def test_an_event_does_not_read_inputs_that_are_too_large_for_its_job(app, box, monkeypatch):
    monkeypatch.setattr("onward.store.payloads.whole.MAX_BYTES", 30_000)
    heard = []
    app.on("failed")(lambda event: heard.append(repr(event.args)))
    make = app.task(name="make")(lambda: "x" * 50_000)
    app.task(name="use")(lambda text: None).bind(make.bind().output).enqueue()
    box.run()
    assert len(heard) == 1 and "output" in heard[0] and "xxx" not in heard[0]
