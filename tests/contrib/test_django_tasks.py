"""The backend for `django.tasks`. It needs Django 6."""

from tests.support.django_sites import DjangoSite
from tests.support.marks import only_sqlite

TASKS = {"default": {"BACKEND": "onward.contrib.django.backend.OnwardBackend", "QUEUES": ["default", "mail"]}}


def test_tasks_join_atomic_run_and_report_their_results(project):
    tasks = """
        from django.tasks import task, signals

        for name in ("enqueued", "started", "finished"):
            def hear(task_result, name=name, **_):
                note(task_result.id, [name, task_result.status])
            getattr(signals, f"task_{name}").connect(hear, weak=False)

        @task(priority=5, queue_name="mail")
        def count(name, extra=()):
            return (Order.objects.filter(name=name).count(), *extra)

        @task(takes_context=True)
        async def acount(context):
            return [context.attempt, context.task_result.id, await Order.objects.acount()]

        @task
        async def parse():
            json.loads("{")

        @task(retry=Retry.fixed(0, retries=3))
        def unstorable():
            return Decimal(1)

        @task(takes_context=True, retry=Retry.fixed(0, retries=1))
        def flaky(context):
            return 1 / (context.attempt - 1)

        @task(timeout=0.2)
        def slow():
            time.sleep(60)
    """
    DjangoSite(project, tasks, TASKS=TASKS).run("""
        import pytest
        from django.tasks import default_task_backend as backend
        from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist

        with transaction.atomic():
            gone = count.enqueue("gone")
            transaction.set_rollback(True)
        with transaction.atomic():
            Order.objects.create(name="a")
            counted = count.enqueue("a", extra=(2,))
        for missing in (gone.id, "nonsense"):
            pytest.raises(TaskResultDoesNotExist, backend.get_result, missing)
        pytest.raises(TypeError, count.enqueue, Decimal(1))
        pytest.raises(TypeError, count.enqueue)
        pytest.raises(InvalidTask, count.using, queue_name="unlisted")
        tomorrow = datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)
        later = count.using(run_after=tomorrow, priority=-3).enqueue("a")
        awaited = asyncio.run(acount.aenqueue())
        results = [counted, awaited, *(task.enqueue() for task in (parse, unstorable, flaky, slow))]
        assert {result.status for result in results} == {"READY"}

        with app.worker(processes=2):
            for result in results:
                while not result.is_finished:
                    time.sleep(0.05)
                    result.refresh()

        assert (counted.return_value, counted.kwargs, counted.attempts) == ([1, 2], {"extra": [2]}, 1)
        assert counted.enqueued_at <= counted.finished_at and counted.started_at == counted.last_attempted_at
        heard = notes(counted.id)
        assert heard == [["enqueued", "READY"], ["started", "RUNNING"], ["finished", "SUCCESSFUL"]]
        assert awaited.return_value == [1, awaited.id, 1]
        assert [(r.status, r.attempts, [e.exception_class for e in r.errors]) for r in results[2:]] == [
            ("FAILED", 1, [json.JSONDecodeError]),
            ("FAILED", 1, [TypeError]),
            ("SUCCESSFUL", 2, [ZeroDivisionError]),
            ("FAILED", 1, [JobTimeout]),
        ]
        assert 'json.loads("{")' in results[2].errors[0].traceback
        assert notes(results[2].id)[-1] == ["finished", "FAILED"]

        stored = count.get_result(later.id)
        assert (stored.status, stored.task.run_after, stored.task.priority) == ("READY", tomorrow, -3)
        assert stored.task.queue_name == "mail"
        app.job(later.id).cancel()
        later.refresh()
        assert (later.status, later.errors[0].exception_class) == ("FAILED", JobCancelled)
    """)


@only_sqlite
def test_manage_py_serves_them_with_the_backends_options(project):
    tasks = """
        from django.tasks import task

        @task
        def remind():
            note("reminded")
    """
    settings = {"default": {**TASKS["default"], "OPTIONS": {"timeout": 30}}}
    site = DjangoSite(project, tasks, TASKS=settings, USE_TZ=False)
    site.run("""
        assert app.tasks["shop.tasks.remind"].spec.timeout == 30
        result = remind.using(run_after=datetime.now()).enqueue()
        assert remind.get_result(result.id).enqueued_at.tzinfo is None
    """)
    site.manage("onward", "worker", "--burst")
    assert len(project.notes("reminded")) == 1


def test_tasks_behave_as_on_djangos_own_backends(project):
    tasks = """
        import functools
        from django.tasks import task, signals
        from django.utils.html import format_html

        def hear(task_result, **_):
            note(task_result.id, task_result.status)
        signals.task_finished.connect(hear)

        @task
        def bold(text):
            return {"html": format_html("<b>{}</b>", text)}

        def with_client(fn):
            @functools.wraps(fn)
            def wrapper(*args, **kwargs):
                return fn("client", *args, **kwargs)
            return wrapper

        @task
        @with_client
        def supplied(client, n):
            return [client, n]

        @task
        def leave():
            sys.exit(1)

        @task
        async def aleave():
            raise SystemExit

        @task
        def too_large():
            return "x" * 17_000_000

        def same(n):
            return n

        plain, patient = task(same), task(same, timeout=30, priority=9)

        @task(backend="immediate")
        def elsewhere():
            return "ran"

        @task
        def nap(seconds, token=""):
            time.sleep(seconds)

        @app.before_enqueue(task="*.supplied")
        def reroute(draft):
            draft.queue, draft.priority = "unlisted", 1000
    """
    slow = {
        **TASKS["default"],
        "QUEUES": ["default", "bulk"],
        "OPTIONS": {"timeout": 0.2, "redact": ["token"]},
    }
    immediate = {"BACKEND": "django.tasks.backends.immediate.ImmediateBackend"}
    site = DjangoSite(project, tasks, TASKS={**TASKS, "slow": slow, "immediate": immediate})
    site.run("""
        import pytest
        from django.tasks.exceptions import InvalidTask

        for clash in (lambda: task(with_client(same)), lambda: task(same, recover=False)):
            pytest.raises(InvalidTask, clash)
        pytest.raises(TypeError, supplied.enqueue, "client", 1)
        for each in (nap, nap.using(run_after=datetime.now(UTC)), nap.using(backend="slow", priority=3)):
            first = each.enqueue(0)
            assert each.get_result(first.id) == first

        good = [
            bold.enqueue(format_html("<i>{}</i>", "hi")),
            supplied.enqueue(1),
            patient.enqueue(5),
            elsewhere.using(backend="default").enqueue(),
            elsewhere.using(backend="slow").enqueue(),
            nap.using(backend="slow", queue_name="bulk").enqueue(0, token="hunter2"),
            nap.enqueue(0.3),
        ]
        bad = [leave.enqueue(), aleave.enqueue(), too_large.enqueue(), nap.using(backend="slow").enqueue(60)]
        call_command("onward", "worker", "--burst", "--processes", "2")
        for result in good + bad:
            result.refresh()
        assert [result.return_value for result in good] == [
            {"html": "<b>&lt;i&gt;hi&lt;/i&gt;</b>"}, ["client", 1], 5, "ran", "ran", None, None
        ]
        assert nap.get_result(good[5].id).kwargs == {"token": "[redacted]"}
        assert nap.get_result(good[5].id).backend == "slow"
        assert [(result.errors[0].exception_class, notes(result.id)) for result in bad] == [
            (SystemExit, ["FAILED"]), (SystemExit, ["FAILED"]),
            (UnstorableValue, ["FAILED"]), (JobTimeout, [])
        ]
    """)
