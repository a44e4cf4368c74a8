"""A cut is a kill: nothing of the task runs after it, and nothing of it is left."""

import asyncio
import gc
import os
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress

import pytest

from onward import Context
from onward.client import current
from onward.testing import NotIdempotent, check_idempotent

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestWarning")


@pytest.fixture
def late():
    """Its `append` is C code, so only a line of the task itself could put something here after a cut."""
    found = []
    yield found
    gc.collect()
    assert found and not any(found)


def cut_everywhere(task):
    return check_idempotent(task.bind(), reset=lambda: None, observe=lambda: None).crash_points


def test_no_handler_of_any_shape_runs(app, late):
    @contextmanager
    def managed(attempt):
        try:
            yield
        finally:
            late.append(attempt.dead)

    class Managed:
        def __init__(self, attempt):
            self.attempt = attempt

        def __enter__(self):
            pass

        def __exit__(self, *_):
            late.append(self.attempt.dead)

    def numbers(attempt):
        try:
            yield from range(2)
        finally:
            late.append(attempt.dead)

    @app.task
    def task(ctx: Context):
        attempt = current.attempt.get()
        held = numbers(attempt)
        try:
            try:
                with managed(attempt), Managed(attempt), suppress(BaseException):
                    next(held)
                    for number in numbers(attempt):
                        ctx.step(f"step-{number}", lambda: 1)
                late.append(attempt.dead)
            except BaseException:
                late.append(attempt.dead)
            finally:
                late.append(attempt.dead)
        finally:
            late.append(attempt.dead)

    assert cut_everywhere(task) > 15


def test_no_branch_or_handler_of_an_async_task_runs(app, late, caplog):
    @asynccontextmanager
    async def managed(attempt):
        try:
            yield
        finally:
            late.append(attempt.dead)

    async def numbers(attempt):
        try:
            yield 1
        finally:
            late.append(attempt.dead)

    @app.task
    async def task(ctx: Context):
        attempt = current.attempt.get()

        async def branch(name):
            try:
                async with managed(attempt):
                    late.append(await asyncio.sleep(0) or attempt.dead)
                    await ctx.astep(name, lambda: asyncio.sleep(0))
            except BaseException:
                late.append(attempt.dead)

        async for _ in numbers(attempt):
            await asyncio.gather(branch("a"), branch("b"), return_exceptions=True)
        async with asyncio.TaskGroup() as branches:
            branches.create_task(branch("c"))
            branches.create_task(branch("d"))
        late.append(attempt.dead)

    assert cut_everywhere(task) > 25
    gc.collect()
    assert caplog.records == []


def test_a_flag_that_only_finally_clears_is_found_out(app):
    state = {}

    @app.task
    def task():
        if state.get("busy"):
            return
        try:
            state["busy"] = True
            state["done"] = True
        finally:
            state["busy"] = False

    with pytest.raises(NotIdempotent) as failure:
        check_idempotent(task.bind(), reset=state.clear, observe=lambda: state)
    assert failure.value.rerun == {"busy": True}


@pytest.mark.parametrize(
    "kind", [threading.Lock, threading.RLock, threading.BoundedSemaphore, threading.Condition]
)
def test_locks_that_the_cut_code_held_are_free_for_the_rerun(app, kind):
    lock = kind()

    def inner():
        with lock:
            try:
                return len("work")
            finally:
                pass

    @app.task
    def task(ctx: Context):
        with lock:
            for _ in range(2):
                try:
                    continue
                except ValueError:
                    pass
        lock.acquire()
        try:
            len("work")
        finally:
            lock.release()
        ctx.step("inner", inner)

    assert cut_everywhere(task) > 8
    with ThreadPoolExecutor(1) as elsewhere:
        assert elsewhere.submit(lock.acquire, False).result()


@pytest.mark.parametrize("kind", [asyncio.Lock, asyncio.Semaphore])
def test_asyncio_locks_are_free_for_the_rerun(app, kind):
    lock = kind()

    @app.task
    async def task():
        async with lock:
            await asyncio.sleep(0)
        await lock.acquire()
        try:
            await asyncio.sleep(0)
        finally:
            lock.release()

    assert cut_everywhere(task) >= 6
    assert not lock.locked()


def test_the_tasks_own_open_transaction_is_rolled_back(app, tmp_path):
    path = tmp_path / "shop.db"
    reader = sqlite3.connect(path, isolation_level=None, timeout=0)
    reader.execute("CREATE TABLE t (n INTEGER PRIMARY KEY)")

    @app.task(retry=None)
    def task():
        connection = sqlite3.connect(path, timeout=0)
        connection.execute("INSERT OR IGNORE INTO t VALUES (1)")
        connection.commit()
        connection.close()

    report = check_idempotent(
        task.bind(),
        reset=lambda: reader.execute("DELETE FROM t"),
        observe=lambda: reader.execute("SELECT n FROM t").fetchall(),
    )
    reader.close()
    assert (report.crash_points, report.observed) == (5, [(1,)])


def test_the_tasks_threads_stop_too_and_nothing_piles_up(app, late):
    @app.task
    def task():
        attempt, go = current.attempt.get(), threading.Event()

        def work():
            while not go.wait(0.001):
                len("waiting")
            late.append(attempt.dead)

        thread = threading.Thread(target=work)
        thread.start()
        go.set()
        thread.join()

    def resources():
        for thread in set(threading.enumerate()) - threads:
            thread.join(30)
        return set(threading.enumerate()) - threads, sys.gettrace(), sys.getprofile(), gc.isenabled()

    gc.collect()
    threads, files = set(threading.enumerate()), len(os.listdir("/dev/fd"))
    before = resources()
    assert cut_everywhere(task) == 7
    assert resources() == before
    assert len(os.listdir("/dev/fd")) <= files


def test_every_way_out_of_a_with_block_frees_its_locks(app):
    one, other, awaited = threading.Lock(), threading.Lock(), asyncio.Lock()

    def constant():
        with one:
            return 1

    async def computed(number):
        async with awaited:
            with one, other:
                return number + 1

    @app.task
    async def task():
        for number in range(4):
            with (
                one,
                other,
            ):
                if number == 0:
                    continue
                if number == 2:
                    break
                while True:
                    break
            async with awaited:
                with suppress(ValueError), one:
                    raise ValueError
        await computed(constant())

    check_idempotent(task.bind(), reset=int, observe=int, trace=[constant, computed])
    assert not (one.locked() or other.locked() or awaited.locked())
