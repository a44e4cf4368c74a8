"""Each job starts in the world that the app set up as it loaded, and code that works in a script works."""

import pytest

from tests.support.marks import only_sqlite

STATE = """
    import decimal, flask, locale, socket, sqlite3, structlog, tempfile
    from contextvars import ContextVar
    from os import chdir

    if "onward.worker.runner" in sys.orig_argv:
        flask.Flask("shop").app_context().push()
        flask.g.region = "eu"
        structlog.contextvars.bind_contextvars(service="shop")
        decimal.getcontext().rounding = decimal.ROUND_HALF_UP
        os.environ["KEPT"] = "yes"
    tags = ContextVar("tags")
    tags.set(["app"])

    def variables():
        return [flask.current_app.name, sorted(flask.g), structlog.contextvars.get_contextvars(),
                str(Decimal("2.665").quantize(Decimal("0.01"))), list(tags.get())]

    def spoil_variables():
        flask.g.user = "ada"
        structlog.contextvars.bind_contextvars(user="ada")
        decimal.getcontext().rounding = decimal.ROUND_DOWN
        tags.get().append("job")

    def process():
        return [os.getcwd(), Path("/proc/self/status").read_text().split("Umask:")[1][:6], dict(os.environ),
                time.tzname, signal.getitimer(signal.ITIMER_REAL), repr(signal.getsignal(signal.SIGALRM)),
                locale.setlocale(locale.LC_ALL), socket.getdefaulttimeout(), sys.getrecursionlimit(),
                logging.root.manager.disable, sys.stdout is sys.__stdout__, os.getpid()]

    def spoil_process():
        with tempfile.TemporaryDirectory() as folder:
            chdir(folder)
        os.umask(0o777)
        del os.environ["KEPT"]
        os.environ.update(TZ="JST-9", ONWARD_URL="sqlite:///elsewhere.db")
        time.tzset()
        signal.signal(signal.SIGALRM, print)
        signal.alarm(500)
        locale.setlocale(locale.LC_ALL, "C")
        socket.setdefaulttimeout(1)
        sys.setrecursionlimit(500)
        logging.disable()
        sys.stdout = None
        raise ValueError("spoilt")
"""
VARIABLES = ["shop", ["region"], {"service": "shop"}, "2.67", ["app"]]


@only_sqlite
def test_no_job_sees_what_another_left(project):
    (project.folder / "sdk.py").write_text("import os\nos.environ['SDK_HOME'] = 'here'")
    jobs = project.write(
        STATE
        + """
    cache = sqlite3.connect(":memory:")  # only the thread that made it may use it

    def work(spoil):
        seen = [variables(), process()]
        cache.execute("SELECT 1")
        if spoil:
            spoil_variables()
            spoil_process()
        return seen

    @app.task(retry=None)
    def plain(spoil): return work(spoil)

    @app.task(retry=None)
    async def awaited(spoil): return work(spoil)

    @app.task(retry=None)
    def late():
        import sdk
        return os.environ["SDK_HOME"]
    """
    )
    project.worker("--processes", "1")
    first = jobs.plain.enqueue(False).result(60)
    assert first[0] == VARIABLES
    for spoiler in (jobs.plain, jobs.awaited):
        with pytest.raises(Exception, match="spoilt"):
            spoiler.enqueue(True).result(60)
        assert [task.enqueue(False).result(60) for task in (jobs.awaited, jobs.plain)] == [first, first]
    assert [jobs.late.enqueue().result(60) for _ in range(2)] == ["here", "here"]


@only_sqlite
def test_later_jobs_can_print_after_one_has_wrapped_or_closed_the_standard_streams(project):
    jobs = project.write("""
    import codecs, gc, io

    CHANGES = [
        lambda stream: io.TextIOWrapper(stream.buffer, encoding="utf-8"),
        lambda stream: os.fdopen(stream.fileno(), "w"),
        lambda stream: stream.close() or stream,
        lambda stream: codecs.getwriter("utf-8")(stream.detach()),
        lambda stream: io.TextIOWrapper(stream.detach()),
        lambda stream: stream,
    ]

    @app.task(retry=None)
    def report(number):
        gc.collect()
        for name in ("stdout", "stderr"):
            setattr(sys, name, CHANGES[number](getattr(sys, name)))
            print(f"<{name} {number}>", file=getattr(sys, name))
        return os.getpid()
    """)
    worker = project.worker("--processes", "1")
    numbers = range(len(jobs.CHANGES))
    assert len({jobs.report.enqueue(number).result(60) for number in numbers}) == 1
    assert worker.stop() == 0
    assert {worker.output.count(f"<{name} {n}>") for n in numbers for name in ("stdout", "stderr")} == {1}


@only_sqlite
def test_threads_and_listeners_start_with_the_apps_variables_too(project):
    jobs = project.write(
        STATE
        + """
    together = threading.Barrier(3)

    @app.task(retry=None)
    def look():
        seen = variables()
        spoil_variables()
        together.wait(30)
        asyncio.run(asyncio.sleep(0))
        if sys.version_info < (3, 14):
            asyncio.get_event_loop().run_until_complete(asyncio.sleep(0))
        return seen

    @app.task(retry=None)
    async def on_main(): return threading.current_thread() is threading.main_thread()

    @app.on("succeeded", task="jobs.on_main")
    def hear(): note("heard", variables())
    """
    )
    project.worker("--processes", "1", "--threads", "3")
    for _ in range(2):
        batch = jobs.app.enqueue_many(jobs.look.bind() for _ in range(3))
        assert [job.result(60) for job in batch] == [VARIABLES] * 3
        assert jobs.on_main.enqueue().result(60)
    project.wait_for("heard")
    assert project.notes("heard")[0] == VARIABLES


@pytest.mark.parametrize(
    ("url", "flags"),
    [("postgres", ("--preload",)), ("sqlite", ("--threads", "2"))],
    indirect=["url"],
    ids=str,
)
def test_an_app_may_be_patched_by_gevent(project, flags):
    source = """
        from gevent import monkey
        monkey.patch_all()
        import gevent, time

        def tick():
            while True:
                time.sleep(0.02)
                if os.path.exists("idle") and first_time("tick"): note("ticked")
        gevent.spawn(tick)

        @app.task(retry=None)
        def fan_out(ctx: Context):
            greenlets = gevent.joinall([gevent.spawn(lambda n=n: time.sleep(0.01) or n) for n in range(3)])
            logging.info("joined")
            hang.using(delay=3600).enqueue()
            return ctx.step("sum", lambda: sum(greenlet.value for greenlet in greenlets))

        @app.task(retry=None)
        async def awaited(ctx: Context):
            await asyncio.sleep(0.01)
            return await ctx.astep("one", lambda: asyncio.sleep(0, 1))

        @app.task(retry=None, timeout=0.2)
        def hang():
            try:
                time.sleep(60)
            finally:
                note("unwound")

        @app.on("failed")
        def hear(event): note("heard", event.error.type)
    """
    project.write(source, load=False)
    app = project.write("", "client").app
    worker = project.worker("--processes", "1", *flags)
    worker.wait_for_output("jobs.fan_out")
    for _ in range(2):
        assert [app.enqueue_json(name).result(60) for name in ("jobs.fan_out", "jobs.awaited")] == [3, 1]
    app.enqueue_json("jobs.hang")
    project.wait_for("heard")
    assert project.notes("heard") == ["JobTimeout"]
    if "--preload" in flags:
        assert project.entries("unwound") and "gevent" in worker.output
        (project.folder / "idle").touch()
        project.wait_for("ticked")
    assert worker.stop() == 0
