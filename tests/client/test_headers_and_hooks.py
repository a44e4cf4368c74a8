"""Headers, propagated context variables, `before_enqueue` and an app's defaults."""

import asyncio
from contextvars import ContextVar
from datetime import date
from decimal import Decimal

import pytest

from onward import Abort, App, Context, JobFailed, Retry, UnstorableValue, chain, every, group
from onward.testing import Sandbox

user = ContextVar("user", default="nobody")


@pytest.fixture
def app(tmp_path):
    app = App(f"sqlite:///{tmp_path}/real.db", propagate=[user])

    @app.task(name="look")
    def look(ctx: Context, *_):
        return dict(ctx.headers), user.get()

    return app


@pytest.fixture
def look(app):
    return app.tasks["look"]


@pytest.fixture
def as_user():
    tokens = []
    yield lambda name: tokens.append(user.set(name))
    for token in reversed(tokens):
        user.reset(token)


def test_headers_keep_their_types_add_up_and_are_fixed_when_given(app, box):
    @app.task
    def read(ctx: Context):
        return dict(ctx.headers), ctx.labels

    items = [Decimal("1.50")]
    prepared = read.using(headers={"items": items, "day": 1}).using(headers={"day": date(2030, 1, 2)})
    items.append("later")
    job = prepared.using(labels=["a"]).enqueue()
    expected = {"items": [Decimal("1.50")], "day": date(2030, 1, 2)}
    assert job.result() == (expected, ("a",))
    assert job.info().headers == expected
    assert read.enqueue().result() == ({}, ())


@pytest.mark.parametrize(
    ("headers", "error", "words"),
    [
        ({"a": "x" * 16 * 1024}, UnstorableValue, "16 KiB"),
        ({str(n): "x" * 1000 for n in range(17)}, UnstorableValue, "16 KiB"),
        ({"a": object()}, UnstorableValue, r"headers\['a'\]"),
        ({1: 2}, TypeError, "a header's name"),
        (["a"], TypeError, "must be a dict"),
    ],
)
def test_bad_headers_are_refused(look, headers, error, words):
    with pytest.raises(error, match=words):
        look.using(headers=headers)


def test_all_that_follows_from_a_job_inherits_its_headers_and_variables(app, box, look, log, as_user):
    @app.task
    def tell(ctx: Context, role):
        log.append((role, dict(ctx.headers), user.get(), ctx.labels))

    @app.task(retry=None)
    def parent(ctx: Context):
        ctx.join(ctx.spawn("child", tell.using(headers={"b": "own"}).bind("child")))
        ctx.join(ctx.spawn("flow", chain(tell.bind("first"), tell.bind("second"))))
        ctx.join(app.job(ctx.step("plain", lambda: tell.enqueue("enqueued").id)))
        ctx.step("work", lambda: 1, undo=tell.bind("step undo"))
        raise ValueError

    as_user("ada")
    call = parent.using(headers={"a": 1, "b": 2}, labels=["mine"]).bind()
    call.undo(tell.bind("undo")).on_failure(tell.using(headers={"c": 3}).bind("handler")).enqueue()
    as_user("someone else")
    box.run()
    inherited = {"a": 1, "b": 2}
    assert {role: headers for role, headers, _, _ in log} == {
        **dict.fromkeys(["first", "second", "enqueued", "step undo", "undo"], inherited),
        "child": {"a": 1, "b": "own"},
        "handler": {**inherited, "c": 3},
    }
    assert {(name, labels) for _, _, name, labels in log} == {("ada", ())}


def test_a_workflows_jobs_inherit_from_those_before_them_and_from_the_last(app, box, look):
    @app.task
    def last(ctx: Context, members):
        return [headers for headers, _ in members], dict(ctx.headers)

    members = [look.using(headers={"n": n, "same": 1}).bind() for n in (1, 2)] + [look.bind()]
    collected = group(*members).after(look.using(headers={"first": 0}).bind())
    seen, own = last.using(headers={"last": 9}).bind(collected.output).enqueue().result()
    shared = {"first": 0, "last": 9}
    assert seen == [{"n": 1, "same": 1, **shared}, {"n": 2, "same": 1, **shared}, shared]
    assert own == {"same": 1, **shared}


def test_inherited_headers_count_towards_the_limit(app, box, look):
    @app.task(retry=None)
    def parent(ctx: Context):
        ctx.spawn("child", look.using(headers={"b": "x" * 9000}).bind())

    with pytest.raises(JobFailed, match="with those that it inherits"):
        parent.using(headers={"a": "x" * 9000}).enqueue().result()


def test_a_variable_reaches_each_attempt_and_no_other_job(app, box, look, log, as_user):
    @app.task(retry=Retry.fixed(1, retries=1))
    async def flaky(ctx: Context):
        log.append(user.get())
        user.set("changed")
        assert ctx.attempt == 2

    without = look.enqueue()
    app.schedules.put("s", look.bind(), every(60))
    as_user("ada")
    app.schedules.put("t", look.bind(), every(60))
    asyncio.run(flaky.aenqueue())
    box.advance(61)
    assert log == ["ada", "ada"]
    assert [info.result for info in app.jobs(task="look")] == [({}, "nobody")] * 3
    assert without.info().headers == {}
    as_user(object())
    with pytest.raises(UnstorableValue, match="context variable 'user'"):
        look.enqueue()
    as_user("x" * 20_000)
    with pytest.raises(UnstorableValue, match="context variables may take 16 KiB"):
        look.enqueue()


def test_a_worker_keeps_each_jobs_variables_and_headers_apart(project):
    project.write("from contextvars import ContextVar\nuser = ContextVar('user')", "variables", app=None)
    jobs = project.write(
        """
        from variables import user

        app = App(propagate=[user])

        @app.before_enqueue
        def stamp(draft):
            draft.headers.setdefault("by", draft.schedule or draft.task)

        @app.task
        def blocking(ctx: Context):
            seen = user.get(None)
            user.set("left behind")
            return seen, ctx.headers["by"]

        @app.task
        async def awaiting(ctx: Context):
            await asyncio.sleep(0)
            return user.get(None), await ctx.ajoin(await ctx.aspawn("child", blocking.bind()))

        app.schedule("hourly", blocking.bind(), every(3600), start=datetime.now(UTC))
        """,
        app=None,
    )
    handles = []
    for name in ("ada", None, "bob", None):
        token = name and jobs.user.set(name)
        handles.append((name, jobs.blocking.enqueue(), jobs.awaiting.enqueue()))
        if token:
            jobs.user.reset(token)
    project.cli(
        "enqueue", "--app", "jobs:app", "blocking", "--header", "by=typed", "--label", "x", check=True
    )
    project.drain("--processes", "1")
    for name, blocking, awaiting in handles:
        assert blocking.result(0) == (name, "jobs.blocking")
        assert awaiting.result(0) == (name, (name, "jobs.awaiting"))
    assert jobs.app.schedules.run_now("hourly").info().headers == {"by": "hourly"}
    (typed,) = jobs.app.jobs(label="x")
    assert typed.result == (None, "typed")
    assert "by = 'typed'" in project.cli("show", typed.id).stdout.replace('"', "'")


def test_propagate_takes_variables_with_distinct_names():
    with pytest.raises(TypeError, match="ContextVar"):
        App(propagate=["user"])
    with pytest.raises(ValueError, match="two variables"):
        App(propagate=[user, ContextVar("user")])


def test_a_hook_changes_each_job_on_every_path_once(app, box, log):
    @app.task(name="work")
    def work(path): ...

    @app.task(retry=None)
    def parent(ctx: Context):
        ctx.spawn("child", work.bind("spawn"), detach=True)
        ctx.step("step", lambda: 1, undo=work.bind("step undo"))
        ctx.sleep("rerun", 1)
        raise ValueError

    app.schedule("declared", work.bind("declared"), every(60))

    @app.before_enqueue(task="work")
    def route(draft):
        (path,) = (*draft.args, *draft.kwargs.values())
        log.append(path)
        draft.queue, draft.priority, draft.headers["id"] = "routed", 7, draft.job_id
        draft.labels.append(path)

    first = work.enqueue("plain")
    asyncio.run(work.aenqueue(path="async"))
    app.enqueue_many([work.bind("many 1"), work.bind("many 2")])
    app.enqueue_json("work", ["json"])
    group(work.bind("member")).enqueue()
    parent.bind().undo(work.bind("undo")).on_failure(work.bind("handler")).enqueue()
    app.schedules.put("stored", work.bind("stored"), every(60))
    box.advance(61)
    paths = ["plain", "async", "many 1", "many 2", "json", "member"]
    paths += ["undo", "handler", "stored", "declared", "spawn", "step undo"]
    assert sorted(log) == sorted(paths)
    for path in paths:
        (info,) = app.jobs(label=path)
        assert (info.queue, info.priority, info.state) == ("routed", 7, "succeeded"), path
    assert first.info().headers == {"id": first.id}
    assert app.jobs(task=parent.name)[0].queue == "default"


@pytest.mark.parametrize(
    ("change", "error"),
    [
        (lambda draft: 1 / 0, ZeroDivisionError),
        (lambda draft: setattr(draft, "queue", "a,b"), ValueError),
        (lambda draft: setattr(draft, "priority", "high"), TypeError),
        (lambda draft: setattr(draft, "task", "other"), AttributeError),
        (lambda draft: setattr(draft, "priorty", 1), AttributeError),
        (lambda draft: draft.labels.append(1), TypeError),
        (lambda draft: draft.headers.update(a=object()), UnstorableValue),
    ],
)
def test_a_hooks_error_refuses_the_whole_enqueue(app, look, change, error):
    app.before_enqueue(lambda draft: change(draft) if draft.args == ([2],) else draft.args[0].clear())
    with Sandbox(app):
        with pytest.raises(error):
            app.enqueue_many([look.bind([1]), look.bind([2])])
        assert app.jobs() == []
        assert look.enqueue([1]).info().args == ([1],)


def test_a_hook_is_a_plain_function_of_the_draft(app):
    async def awaiting(draft): ...

    for unfit in (awaiting, lambda: None, "name"):
        with pytest.raises(TypeError, match="plain `def`"):
            app.before_enqueue(unfit)


def test_defaults_give_way_to_a_tasks_own_options(tmp_path):
    defaults = {"queue": "q", "timeout": 5, "retry": None, "redact": ["password"]}
    app = App(f"sqlite:///{tmp_path}/real.db", defaults=defaults)

    @app.task
    def plain():
        raise ValueError

    @app.task(queue="own", timeout=None, redact=["card"])
    def own(card, password):
        raise Abort("no")

    assert (plain.spec.timeout, own.spec.timeout) == (5, None)
    with Sandbox(app) as box:
        first, second = plain.enqueue(), own.enqueue("4242", "hunter2")
        box.run()
        assert (first.info().queue, len(first.info().attempts)) == ("q", 1)
        assert (second.info().queue, second.info().args) == ("own", ("[redacted]", "[redacted]"))


@pytest.mark.parametrize(
    ("defaults", "words"),
    [
        ({"timeuot": 1}, "'timeout'"),
        ({"name": "x"}, "no two tasks"),
        ({"retry": 3}, "policy"),
        ([], "a dict"),
        ({"tenant": 7}, "default tenant"),
    ],
)
def test_bad_defaults_are_refused_with_the_app(defaults, words):
    with pytest.raises(TypeError, match=words):
        App(defaults=defaults)
