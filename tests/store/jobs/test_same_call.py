"""What `key=` and `ctx.spawn` take for the same call."""

import pytest

from onward import App, Context, JobFailed, KeyConflict, chain, group
from onward.model.values import fingerprint

UNSTORABLE = object()


def deploy(app, fn, name="work", **options):
    """Puts a new version in the place of the task `work`."""
    app.tasks.pop("work", None)
    return app.task(fn, name=name, **options)


def test_a_key_takes_an_omitted_default_for_that_default(app, box):
    work = deploy(app, lambda name, size=1, clock=UNSTORABLE, /, *, tags=frozenset("ab"), **more: None)
    job = work.using(key="k").enqueue("a", 1)
    assert work.using(key="k").enqueue("a") == work.using(key="k").enqueue("a", tags={"b", "a"}) == job
    for args, kwargs in [(("a", 2), {}), (("a", 1, None), {}), (("a",), {"other": 1}), (("a", True), {})]:
        with pytest.raises(KeyConflict):
            work.using(key="k").enqueue(*args, **kwargs)


def test_a_repeated_request_outlasts_deploys(app, box):
    job = deploy(app, lambda name, size=1: None).using(key="k").enqueue("a")
    work = deploy(app, lambda title, size=2, fast=False: None, "renamed", aliases="work").using(key="k")
    assert work.enqueue("a") == work.enqueue(title="a", fast=False) == job
    with pytest.raises(KeyConflict):
        work.enqueue("a", fast=True)


def test_a_workflows_key_knows_defaults_aliases_and_inputs(app, box):
    def flow(work, source=0, **extra):
        sources = [work.bind("a", **extra), work.bind("b")]
        return group(*sources, work.bind(sources[source].output, **extra))

    job = flow(work := deploy(app, lambda name, size=1: None)).enqueue(key="k")
    assert flow(work, size=1).enqueue(key="k") == job
    for other in (flow(work, size=2), flow(work, source=1)):
        with pytest.raises(KeyConflict):
            other.enqueue(key="k")
    job = chain(work.bind("a"), work.bind("b")).enqueue(key="c")
    work = deploy(app, lambda name, size=1: None, "renamed", aliases="work")
    assert chain(work.bind(name="a"), work.bind("b", 1)).enqueue(key="c") == job


def test_a_workflows_key_of_format_1_matches_even_without_its_members(app, box):
    work = deploy(app, lambda name: None)
    job = chain(work.bind("a"), work.bind("b")).enqueue(key="k")
    job.result()
    old = fingerprint([["work", ["a"]], ["b"]])
    app.database.write(lambda tx: tx.execute("UPDATE onward_keys SET fingerprint = ?", old))
    app.job(next(info.id for info in app.jobs() if info.id != job.id)).delete()
    assert chain(work.bind("a"), work.bind("b")).enqueue(key="k") == job


def test_a_repeated_request_outlasts_a_new_defaulted_field(project):
    source = """
        @dataclass
        class Order:
            number: int
            {field}

        @app.task
        def ship(order: Order): ...
    """
    old = project.write(source.format(field=""))
    job = old.ship.using(key="k").enqueue(old.Order(1))
    new = project.write(source.format(field="gift: bool = False"))
    assert new.ship.using(key="k").enqueue(new.Order(1)).id == job.id
    with pytest.raises(KeyConflict):
        new.ship.using(key="k").enqueue(new.Order(1, gift=True))


def test_a_caller_without_the_code_knows_the_defaults(project):
    jobs = project.write("""
        @app.task
        def pay(amount: Decimal, fee: Decimal = Decimal("0.50"), tags: tuple = (), token="QZX-1"): ...
    """)
    job = jobs.pay.using(key="k").enqueue(jobs.Decimal("12.50"))
    project.drain()
    assert "QZX" not in str(project.sql("SELECT spec FROM onward_tasks"))
    stranger = App(project.url)
    assert stranger.enqueue_json("jobs.pay", ["12.50"], {"tags": []}, key="k").id == job.id
    with pytest.raises(KeyConflict):
        stranger.enqueue_json("jobs.pay", ["12.50", "0.60"], key="k")
    stranger.close()
    assert project.cli("enqueue", "pay", "12.50", "fee=0.50", "--key", "k").stdout.strip() == job.id


def spawn_twice(app, box, first, second, between=lambda child: None):
    """Runs a parent that spawns `first()`, and `second()` under the same name when it is run again."""

    @app.task(redact=["token", "pin"])
    def parent(ctx: Context, token, pin):
        child = None
        try:
            child = ctx.spawn("child", first() if ctx.attempt == 1 else second())
        except Exception:
            return "caught"
        ctx.receive("go")
        return child.id

    job = parent.enqueue("QZX-parent", 73)
    box.run()
    between(next(app.job(info.id) for info in app.jobs() if info.id != job.id))
    job.signal("go")
    return job


def test_equal_spawns_stay_equal_even_if_the_child_is_gone(app, box):
    work = deploy(app, lambda data, size=1: None)
    job = spawn_twice(
        app,
        box,
        lambda: work.using(delay=5).bind({"a": 1, "b": {0, 8}}),
        lambda: deploy(app, work.fn, "new", aliases="work").bind(size=1, data={"b": {8, 0}, "a": 1}),
        between=lambda child: child.delete(),
    )
    assert job.result() != "caught" and len(app.jobs()) == 1


def test_a_spawn_outlasts_a_deploy_that_renames_and_adds_parameters(app, box):
    def flow(work, **extra):
        return chain(work.bind("a", **extra), work.bind("b"))

    job = spawn_twice(
        app,
        box,
        lambda: flow(deploy(app, lambda name: None)),
        lambda: flow(deploy(app, lambda title, fast=False: None), fast=False),
    )
    assert job.result() != "caught" and len(app.jobs()) == 3


def test_a_spawn_notices_an_argument_that_changed_along_with_its_default(app, box):
    job = spawn_twice(
        app,
        box,
        lambda: deploy(app, lambda size=1: None).bind(1),
        lambda: deploy(app, lambda size=2: None).bind(2),
    )
    assert "before: work(1)" in misuse(job)


def test_a_spawn_of_format_1_is_not_checked(app, box):
    def forget(_):
        app.database.write(lambda tx: tx.execute("UPDATE onward_records SET detail = NULL"))

    work = deploy(app, lambda name: None)
    assert spawn_twice(app, box, lambda: work.bind("a"), lambda: work.bind("b"), forget).result() != "caught"


def misuse(job):
    with pytest.raises(JobFailed) as failed:
        job.result()
    assert "StepMisuse" in failed.value.error.type
    return failed.value.error.message


def test_another_call_is_named_without_any_redacted_value(app, box):
    work = deploy(app, lambda name, card, *more: None, redact="card")
    message = misuse(
        spawn_twice(
            app,
            box,
            lambda: work.bind("a", "QZX-old", "x" * 195 + "QZX-new"),
            lambda: work.bind("b", "QZX-new", "QZX-old", ["QZX-parent"], {"pin": 73}),
        )
    )
    assert "before: work('a', [redacted], [redacted])" in message and "QZX" not in message
    assert "now:    work('b', [redacted], [redacted], [redacted], [redacted])" in message


def test_another_task_is_noticed_when_the_child_is_gone(app, box):
    work, other = deploy(app, lambda name: None), app.task(lambda name: None, name="other")
    job = spawn_twice(app, box, lambda: work.bind("a"), lambda: other.bind("a"), lambda child: child.delete())
    assert "before: work(...)" in misuse(job) and "other('a')" in misuse(job)


def test_a_large_workflow_is_named_by_where_it_differs_and_not_stored_twice(app, box):
    work, large = deploy(app, lambda name: None), "x" * 1_000_000

    def flow(end):
        return group(*map(work.bind, range(20)), work.bind(large + end))

    message = misuse(spawn_twice(app, box, lambda: flow("a"), lambda: flow("b")))
    assert "a workflow of 22 jobs, where job 21 is work('xxx" in message and len(message) < 1000
    assert app.database.read(lambda tx: tx.value("SELECT max(length(detail)) FROM onward_records")) < 250


def test_a_loop_that_shifts_fails_on_a_worker_and_logs_no_argument(project):
    jobs = project.write("""
        @app.task
        def one(item):
            note("done", item)

        @app.task
        async def parent(ctx: Context):
            for n, item in enumerate(item for item in ("QZX-a", "QZX-b") if item not in notes("done")):
                await ctx.ajoin(await ctx.aspawn(f"row-{n}", one.bind(item)))
    """)
    job = jobs.parent.enqueue()
    output = project.drain().output
    assert "jobs.one('QZX-a')" in misuse(job) and "jobs.one('QZX-b')" in misuse(job)
    assert "StepMisuse" in output and "QZX" not in output
