"""`job.send`, `ctx.message`, `ctx.close` and `ctx.first`."""

import asyncio
import threading
from decimal import Decimal

import pytest

from onward import Arrival, Context, InvalidState, JobFailed, MailboxFull, Retry, SignalTimeout
from onward.execution.steps import direct_writes
from onward.store.jobs.messaging import mailboxes
from tests.support import servers
from tests.support.counting import statements
from tests.support.waiting import wait_until


def test_messages_come_once_and_in_order_and_a_timeout_stays_one(app, box):
    @app.task(retry=Retry.fixed(1))
    def chat(ctx: Context):
        got = []
        while "bye" not in got:
            try:
                got.append(ctx.message("chat", timeout=60))
            except SignalTimeout:
                got.append("silence")
        if ctx.attempt < 5:
            raise OSError
        return got, ctx.close("chat"), ctx.close("chat")

    job = chat.enqueue()
    assert job.send("chat", Decimal(1), key="a") is True
    assert job.send("other", 2, key="a") is False
    box.advance(61)
    assert job.info().waiting_for == "a message on 'chat'"
    for value in (None, "bye", "late", {"later": (1,)}):
        job.send("chat", value)
    job.send("other", "unread")
    assert job.result() == ([Decimal(1), "silence", None, "bye"], ["late", {"later": (1,)}], [])
    info = job.info()
    assert (info.unread_messages, [(m.topic, m.value) for m in info.messages]) == (1, [("other", "unread")])
    assert [message.value for message in job.messages()] == ["unread"]
    assert job.send("chat", 1, key="a") is False
    with pytest.raises(InvalidState, match="succeeded"):
        job.send("other", key="b")
    job.delete()
    for table in ("mailboxes", "messages", "message_keys"):
        assert servers.sql(box.url, f"SELECT * FROM onward_{table}") == []


def test_a_closed_or_full_mailbox_refuses_and_loses_nothing(app, box, monkeypatch):
    @app.task(redact=["token"])
    def idle(ctx: Context, token):
        ctx.close("closed")
        ctx.receive("go")
        return [ctx.message("work") for _ in range(3)], ctx.message("closed")

    monkeypatch.setattr(mailboxes, "MAX_UNREAD_MESSAGES", 3)
    job = idle.enqueue("s3cret-token")
    box.run()
    with pytest.raises(InvalidState, match="closed the topic 'closed'"):
        job.send("closed")
    for number in range(3):
        job.send("work", f"{number} s3cret-token")
    with pytest.raises(MailboxFull, match="at most 3 unread"):
        job.send("work", key="fourth")
    job.send("large", "x" * (9 << 20))
    with pytest.raises(MailboxFull, match="16 MiB"):
        job.send("large", "x" * (9 << 20))
    box.run()
    info = job.info()
    assert len(info.attempts) == 1  # a message on a topic that it does not wait for wakes no job
    assert [message.value_omitted for message in info.messages] == [True, False, False, False]
    assert "s3cret" not in str([message.value for message in [*info.messages, *job.messages()]])
    assert job.send("other", key="fourth") is True  # the refused send did not use up its key
    job.signal("go")
    with pytest.raises(JobFailed, match="nothing can end the wait"):
        job.result()
    assert job.info().unread_messages == 2


def test_first_gives_the_earliest_and_consumes_nothing_else(app, box):
    @app.task(retry=None)
    def child(fails):
        assert not fails
        return "done"

    @app.task
    def choose(ctx: Context):
        good, bad = (ctx.spawn(f"c{n}", child.using(delay=100 * (n + 1)).bind(n)) for n in range(2))
        sources = {"signals": ["stop"], "messages": ["a", "b"]}
        got = [ctx.first(f"next-{number}", **sources, jobs=[good, bad]) for number in range(5)]
        with pytest.raises(SignalTimeout):
            ctx.first("quiet", **sources, jobs=[bad], timeout=10)
        with pytest.raises(JobFailed):
            ctx.first("failing", **sources, jobs=[bad])
        return got, good.id, ctx.receive("stop")

    job = choose.enqueue()
    box.advance(1)
    assert job.info().waiting_for.startswith(
        "the signal 'stop' or a message on 'a' or a message on 'b' or job"
    )
    job.send("b", 1)
    job.signal("stop", 2)
    job.send("a", 3)
    box.advance(1)
    job.send("b", 4)
    got, child_id, signal = job.result()
    assert signal == 2
    assert got == [
        Arrival("message", "b", 1),
        Arrival("signal", "stop", 2),
        Arrival("message", "a", 3),
        Arrival("message", "b", 4),
        Arrival("job", child_id, "done"),
    ]


def test_a_cancelled_wait_leaves_its_message_and_readers_side_by_side_share_none(app, box):
    @app.task
    async def race(ctx: Context):
        await ctx.areceive("go")
        waits = [asyncio.ensure_future(ctx.amessage(topic)) for topic in ("a", "b")]
        (winner,), (loser,) = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        loser.cancel()
        await ctx.asleep("pause", 5)
        three = await asyncio.gather(*(ctx.amessage("a") for _ in range(3)))
        return winner.result(), sorted(three), await ctx.aclose("a")

    job = race.enqueue()
    job.send("b", "b1")
    box.advance(1)
    for number in range(4):
        job.send("a", number)
    job.signal("go")
    assert job.result() == ("b1", [0, 1, 2], [3])


@pytest.mark.parametrize("then", ["return", "message", "close"])
def test_a_cancelled_close_leaves_its_messages_unread(app, box, monkeypatch, then):
    committed, close_topic = threading.Event(), direct_writes.close_topic
    cancelled = threading.Event()

    def close_slowly(*args):
        unread = close_topic(*args)
        committed.set()
        assert cancelled.wait(30)
        return unread

    @app.task
    async def basket(ctx: Context):
        closing = asyncio.ensure_future(ctx.aclose("items"))
        await asyncio.to_thread(committed.wait)
        closing.cancel()
        cancelled.set()
        await asyncio.wait([closing])
        got = [await ctx.amessage("items")] if then == "message" else []
        got += await ctx.aclose("items") if then == "close" else []
        await ctx.asleep("pause", 5)
        return got

    monkeypatch.setattr(direct_writes, "close_topic", close_slowly)
    job = basket.enqueue()
    for item in "ab":
        job.send("items", item)
    got = job.result()
    assert got == {"return": [], "message": ["a"], "close": ["a", "b"]}[then]
    assert got + [message.value for message in job.messages()] == ["a", "b"]


def test_a_message_commits_with_the_callers_rows_and_a_backlog_is_read_in_pages(app, box):
    @app.task
    def add(ctx: Context):
        return sum(iter(lambda: ctx.message("numbers"), None))

    job = add.enqueue()
    box.run()
    connection = box.connect()
    for end in ("ROLLBACK", "COMMIT"):
        connection.execute("BEGIN")
        for number in range(2 if end == "ROLLBACK" else 600):
            assert job.send("numbers", number, key=str(number), connection=connection)
        assert not job.send("numbers", 0, key="0", connection=connection)
        job.send("numbers", None, connection=connection)
        connection.execute(end)
    with statements(app) as executed:
        assert job.result() == sum(range(600))
    assert len(executed) < 120


def test_three_senders_and_two_workers_under_kills_deliver_each_message_once_across_restarts(project):
    project.sql("CREATE TABLE seen (number INTEGER, sender INTEGER, message INTEGER)")
    jobs = project.write("""
        @app.task
        def collect(ctx: Context, count):
            for number in range(count, count + 10):
                sender, message = ctx.message("work")
                insert = f"INSERT INTO seen VALUES ({number}, {sender}, {message})"
                ctx.transaction(f"keep-{number}", lambda db: db.execute(insert) and None)
                if number in (14, 59) and first_time(f"kill {number}"):
                    note("pid", os.getppid())
                    wait_at("killed")
            if count + 10 < 90:
                ctx.restart(count + 10)
            return ctx.close("work")
    """)
    job = jobs.collect.enqueue(0)
    workers = [project.worker("--processes", "1") for _ in range(2)]

    def send(sender):
        for message in range(30):
            assert job.send("work", [sender, message], key=f"{sender}-{message}")

    senders = [threading.Thread(target=send, args=[sender]) for sender in range(3)]
    for sender in senders:
        sender.start()
    for kills in (1, 2):
        wait_until(lambda: len(project.notes("pid")) == kills)  # noqa: B023
        next(worker for worker in workers if worker.pid == project.notes("pid")[-1]).kill()
        workers.append(project.worker("--processes", "1"))
    assert job.result(60) == []
    seen = project.sql("SELECT sender, message FROM seen ORDER BY number")
    for sender in range(3):
        senders[sender].join()
        assert [message for by, message in seen if by == sender] == list(range(30))
    assert job.info().run == 9


def test_a_senders_open_transaction_holds_up_no_worker(project_at, postgres_url):
    import psycopg

    project = project_at(postgres_url)
    jobs = project.write("""
        @app.task
        def listen(ctx: Context):
            ctx.step("busy", lambda: wait_at("busy") and None)
            return ctx.message("mail")
    """)
    job = jobs.listen.enqueue()
    project.worker("--processes", "1")
    project.wait_for("busy")
    with psycopg.connect(postgres_url) as connection:
        job.send("mail", "hello", connection=connection)
        project.open("busy")
        wait_until(lambda: job.status().state == "waiting")
    assert job.result(30) == "hello"


def test_a_sender_whose_snapshot_lacks_a_message_cannot_overtake_it(project_at, postgres_url):
    import psycopg

    job = project_at(postgres_url).write("idle = app.task(name='idle')(lambda: None)").idle.enqueue()
    job.send("mail", 1)
    with psycopg.connect(postgres_url) as connection:
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        connection.execute("SELECT 1 FROM onward_jobs")
        job.send("mail", 2)
        with pytest.raises(psycopg.errors.SerializationFailure):
            job.send("mail", 3, connection=connection)
    assert [message.value for message in job.messages()] == [1, 2]
