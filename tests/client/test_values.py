"""Values on their whole way: caller, database, runner and back."""

import pytest

from onward import JobFailed, UnstorableValue

SAMPLES = r"""
    import enum, typing, zoneinfo, pydantic

    class Size(enum.Enum):
        BIG = 1

    class Point(typing.NamedTuple):
        x: int
        y: tuple

    @dataclass(frozen=True)
    class Parcel:
        size: Size
        at: Point

    class Customer(pydantic.BaseModel):
        name: str
        parcels: list[Parcel]

    SAMPLES = [
        None, True, 1, 1.0, -0.0, 1e22, 2**64, float("inf"), "", "2030-01-31", "\0 \udc80 é \n \\ ' ? % $1",
        b"\0\xff", (1, [2, (3,)]), {1}, frozenset({"a"}), {1: (2, 3)}, {"z": 1, "a": 2},
        {"$onward": "tuple", "items": [1]}, datetime(2030, 1, 1), timedelta(microseconds=1),
        datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=zoneinfo.ZoneInfo("Europe/Berlin")),
        Decimal("1.10"), uuid.UUID(int=5), Path("/tmp/x"), Size.BIG,
        Customer(name="Ann", parcels=[Parcel(Size.BIG, Point(1, (2,)))]),
    ]

    @app.task
    def echo(value):
        return value

    @app.task(retry=Retry.fixed(0, retries=1))
    def relay(ctx: Context, index, *, value):
        stepped = ctx.step("step", lambda: note("ran", index) or value)
        if ctx.attempt == 1:
            ctx.save("saved", value)
        seen = value, stepped, ctx.metadata["saved"], ctx.receive("signal")
        note(f"saw{index}", list(map(repr, seen)))
        if ctx.attempt == 1:
            raise RetryAfter(0)
        return stepped
"""


def test_every_kind_of_value_comes_back_the_same_live_and_on_replay(project):
    jobs = project.write(SAMPLES)
    samples = jobs.SAMPLES
    echoes = jobs.app.enqueue_many(map(jobs.echo.bind, samples))
    relays = [jobs.relay.enqueue(index, value=value) for index, value in enumerate(samples)]
    for job, value in zip(relays, samples, strict=True):
        job.signal("signal", value)
    project.drain()
    assert sorted(project.notes("ran")) == list(range(len(samples)))
    for index, (value, echo, relay) in enumerate(zip(samples, echoes, relays, strict=True)):
        info = relay.info()
        read = (
            echo.result(0),
            relay.result(0),
            info.kwargs["value"],
            info.metadata["saved"],
            info.steps[0].result,
        )
        assert list(map(repr, read)) == [repr(value)] * 5
        assert project.notes(f"saw{index}") == [[repr(value)] * 4] * 2


def test_what_cannot_be_stored_is_refused_by_its_path(driver):
    deep = []
    for _ in range(200):
        deep = [deep]
    for value, cause in (
        ({"a": [1, print]}, r"value\['a'\]\[1\]"),
        ("x" * 2**24, "16 MiB"),
        (deep, "100 levels"),
    ):
        with pytest.raises(UnstorableValue, match=cause):
            driver.work.enqueue(value)
    assert driver.app.jobs() == []


def test_odd_text_and_odd_results_end_their_own_job_and_no_other(project):
    jobs = project.write(r"""
        ODD = "a\0b\udc80c"

        @app.task(retry=None)
        def shout(size):
            logging.warning(ODD)
            raise ValueError(ODD + "é" * size + "end")

        @app.task(retry=None)
        def odd_name(ctx: Context):
            ctx.step(ODD, lambda: note("effect", "odd"))

        @app.task
        def unstorable():
            note("effect", "once")
            return {"file": sys.stdin}

        @app.task
        def large(text):
            return text
    """)
    short, long = jobs.shout.enqueue(0), jobs.shout.enqueue(100_000)
    odd_name, unstorable, large = (
        jobs.odd_name.enqueue(),
        jobs.unstorable.enqueue(),
        jobs.large.enqueue("x" * 4_000_000),
    )
    project.drain()
    assert short.info().error.message == r"a\x00b\udc80cend"
    assert [line.message for line in short.info().logs] == [r"a\x00b\udc80c"]
    error = long.info().error
    assert error.message.endswith("éend") and error.traceback.startswith("Traceback")
    assert 60_000 < len(error.traceback.encode()) <= 65536
    for job, cause in ((odd_name, "control characters"), (unstorable, r"result\['file'\]")):
        with pytest.raises(JobFailed, match=cause):
            job.result(0)
    assert project.notes("effect") == ["once"] and large.result(0) == "x" * 4_000_000


def test_a_class_that_the_worker_lacks_holds_the_job_by_name_until_it_is_back(project):
    shape = "@dataclass\nclass Box:\n    width: int\n"
    task = "echo = app.task(name='echo')(lambda box: box.width)\n"
    project.write("note('imported')\n" + shape, "shapes", app=None, load=False)
    jobs = project.write("from shapes import Box\n" + task)
    job = jobs.echo.enqueue(jobs.Box(3))
    project.write(task, load=False)
    project.drain()
    assert "Box" in job.info().waiting_for
    assert len(project.notes("imported")) == 1
    project.write("import shapes\n" + task, load=False)
    project.drain()
    assert job.result(0) == 3
