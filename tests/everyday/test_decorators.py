"""What is called decides which arguments a task takes and whether it is async."""

import asyncio
import contextlib
import functools
from datetime import date
from unittest import mock

import pytest
from asgiref.sync import async_to_sync, sync_to_async

from onward import Context, Limit, Retry


def passing_on(fn):
    @functools.wraps(fn)
    def call(*args, **kwargs):
        return fn(*args, **kwargs)

    return call


def by_keyword(fn):
    @functools.wraps(fn)
    def call(*args, **kwargs):
        return fn(*args, session="db", **kwargs)

    return call


def by_position(fn):
    @functools.wraps(fn)
    def call(*args, **kwargs):
        return fn("db", *args, **kwargs)

    return call


def by_own_parameters(fn):
    @functools.wraps(fn)
    def call(order):
        return fn(session="db", order=order)

    return call


def out_of_sight(fn):
    @functools.wraps(fn)
    def call(*args, **kwargs):
        kwargs.pop("tenant", None)
        return functools.partial(fn, "db")(*args, **kwargs)

    return call


class ByObject:
    def __init__(self, fn):
        functools.update_wrapper(self, fn)
        self.fn = fn

    def __call__(self, *args, **kwargs):
        return self.fn("db", *args, **kwargs)


def session_first(session, order: date):
    return [session, order]


def session_last(order: date, session):
    return [session, order]


class Shop:
    @by_keyword
    def ship(self, order: date, session):
        return [session, order]


UNDERSTOOD = [
    by_keyword(session_last),
    by_position(session_first),
    by_own_parameters(session_first),
    passing_on(by_position(passing_on(session_first))),
    functools.cache(by_keyword(session_last)),
    functools.partial(passing_on(session_first), "db"),
    ByObject(session_first),
    Shop().ship,
]
DAY = date(2030, 1, 1)


def test_a_decorator_may_supply_an_argument(app, box):
    for number, fn in enumerate(UNDERSTOOD):
        task = app.task(fn, name=f"t{number}", redact=["order"], limit=Limit(1, per="order"))
        job = task.enqueue(DAY)
        assert (job.result(), job.info().args) == (["db", DAY], ("[redacted]",))
        assert app.enqueue_json(task.name, ["2030-01-01"]).result() == ["db", DAY]
        box.assert_enqueued(task.bind(order=DAY), times=2)
        for args, kwargs in [((), {}), ((1, 2), {}), ((1,), {"session": 2})]:
            with pytest.raises(TypeError):
                task.enqueue(*args, **kwargs)


def test_a_decorator_that_cannot_be_followed_takes_what_it_accepts(app, box):
    task = app.task(out_of_sight(session_first), name="t")
    assert task.enqueue(7, tenant="acme").result() == ["db", 7]
    assert app.enqueue_json("t", [], {"order": "2030-01-01"}).result() == ["db", DAY]
    patched = app.task(mock.patch("os.getlogin")(lambda n, fake: n), name="patched")
    assert patched.enqueue(1).result() == 1


def test_a_redacted_argument_is_never_missed_for_a_shifted_position(app, box):
    task = app.task(out_of_sight(session_first), name="t", redact=["order"])
    with pytest.raises(TypeError, match="by keyword"):
        task.enqueue("4242")
    assert task.enqueue(order="4242").info().kwargs == {"order": "[redacted]"}


def test_the_context_is_supplied_through_wrappers(app, box):
    def renaming(fn):
        @functools.wraps(fn)
        def call(context, *args, **kwargs):
            return fn(context, *args, **kwargs)

        return call

    def using_it(fn):
        @functools.wraps(fn)
        def call(ctx: Context, *args, **kwargs):
            return fn(ctx.attempt, *args, **kwargs)

        return call

    def work(ctx: Context, n):
        return ctx.attempt + n

    wrapped = [passing_on(work), renaming(work), contextlib.contextmanager(lambda: (yield))()(work)]
    for number, fn in enumerate([*wrapped, using_it(lambda attempt, n: attempt + n)]):
        assert app.task(fn, name=f"t{number}").enqueue(1).result() == 2


def test_what_is_called_decides_whether_it_is_async(app, box):
    async def double(n):
        await asyncio.sleep(0)
        return 2 * n

    def running(fn):
        @functools.wraps(fn)
        def call(*args, **kwargs):
            return asyncio.run(fn(*args, **kwargs))

        return call

    def through_a_helper(fn):
        @functools.wraps(fn)
        def call(*args):
            return functools.partial(fn, *args)()

        return call

    class Doubler:
        async def __call__(self, n):
            return 2 * n

    cases = [
        (passing_on(double), True),
        (Doubler(), True),
        (functools.partial(passing_on(double)), True),
        (sync_to_async(lambda n: 2 * n), True),
        (running(double), False),
        (passing_on(running(double)), False),
        (functools.wraps(double)(async_to_sync(double)), False),
        (through_a_helper(double), False),
    ]
    for number, (fn, is_async) in enumerate(cases):
        task = app.task(fn, name=f"t{number}", retry=None)
        assert (number, task.spec.is_async, task.enqueue(4).result()) == (number, is_async, 8)


class LikeWrapt:
    """Has the attributes of wrapt's `FunctionWrapper`, whose own `__call__` shows nothing of the wrapper."""

    def __init__(self, wrapped, wrapper):
        self.__wrapped__, self._self_wrapper = wrapped, wrapper

    def __call__(self, *args, **kwargs):
        return self._self_wrapper(self.__wrapped__, None, args, kwargs)


def test_a_wrapt_decorator_may_supply_an_argument(app, box):
    def supplying(wrapped, instance, args, kwargs):
        return wrapped(*args, session="db", **kwargs)

    class Supplier:
        def __call__(self, fn, _, a, k):
            return fn("db", *a, **k)

    cases = [(session_last, supplying), (session_first, Supplier()), (session_first, Supplier().__call__)]
    for number, case in enumerate(cases):
        task = app.task(LikeWrapt(*case), name=f"t{number}", redact=["order"])
        job = task.enqueue(DAY)
        assert (job.result(), job.info().args) == (["db", DAY], ("[redacted]",))
        with pytest.raises(TypeError):
            task.enqueue(1, 2)


def test_a_wrapt_decorator_decides_whether_it_is_async(app, box):
    async def double(n):
        return 2 * n

    def passing(wrapped, instance, args, kwargs):
        return wrapped(*args, **kwargs)

    def running(wrapped, instance, args, kwargs):
        return asyncio.run(wrapped(*args, **kwargs))

    async def in_thread(wrapped, instance, args, kwargs):
        return await asyncio.to_thread(wrapped, *args, **kwargs)

    cases = [(double, passing, True), (double, running, False), (lambda n: 2 * n, in_thread, True)]
    for number, (fn, wrapper, is_async) in enumerate(cases):
        task = app.task(LikeWrapt(fn, wrapper), name=f"t{number}", retry=None)
        assert (number, task.spec.is_async, task.enqueue(4).result()) == (number, is_async, 8)


def test_listeners_and_retry_policies_may_be_decorated_too(app, box):
    heard = []
    app.on("failed")(by_position(lambda session: heard.append(session)))
    app.on("failed")(by_keyword(lambda event, session: heard.append(event.attempt)))
    policy = Retry.custom(by_position(lambda session, failures, error: 1 if failures < 2 else None))
    app.task(lambda: 1 / 0, name="t", retry=policy).enqueue()
    box.run()
    assert heard == ["db", 2]
