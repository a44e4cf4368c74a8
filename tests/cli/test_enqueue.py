from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from onward.text import parse
from tests.support.marks import only_sqlite

TASKS = """
    from datetime import date

    @app.task(queue="post")
    def ship(order: int, on: date, express: bool = False, offset: int = 0):
        return order, on, express, offset

    @app.task
    def bill(zip_code: str, amount: Decimal):
        return zip_code, amount

    @app.task
    def fail():
        raise OSError
"""


def test_a_job_is_enqueued_without_the_code(project, onward):
    jobs = project.write(TASKS)
    assert onward("enqueue", "jobs.ship").refused("--app")
    project.drain()
    ran = onward("enqueue", "Ship", "-7", "2030-01-31", "express=True", "offset=-2", "--priority", "-3")
    once = onward("enqueue", "jobs.fail", "--retries", "0")
    project.drain()
    job = jobs.app.job(ran.out.strip())
    assert job.result(0) == (-7, date(2030, 1, 31), True, -2)
    assert (job.info().queue, job.info().priority) == ("post", -3)
    assert jobs.app.job(once.out).info().state == "failed"


@only_sqlite
def test_digits_stay_as_typed_for_text_and_decimals(project, onward):
    jobs = project.write(TASKS)
    job = jobs.app.job(onward("enqueue", "--app", "jobs", "bill", "90210", "amount=12.50").out)
    assert repr(job.info().args) == repr(("90210", Decimal("12.50")))
    project.drain()
    without_the_code = jobs.app.job(onward("enqueue", "bill", "90210", "amount=12.50").out)
    project.drain()
    assert repr(without_the_code.result(0)) == repr(("90210", Decimal("12.50")))


def test_a_timedelta_is_typed_like_any_other_duration(project, onward):
    jobs = project.write("""
        from datetime import timedelta

        @app.task
        def remind(waits: list[timedelta], last: timedelta, label: timedelta | str = ""):
            return [wait.total_seconds() for wait in (*waits, last)], label
    """)
    project.drain()
    job = jobs.app.job(onward("enqueue", "remind", '[90, "5m", "PT2H", "01:00:05"]', " 1H 30m", "5m").out)
    project.drain()
    assert job.result(0) == ([90, 300, 7200, 3605, 5400], "5m")
    assert onward("enqueue", "remind", "[]", "soon").refused("last: Input should be a duration such as 90")


def test_options_reach_the_job(project, onward):
    jobs = project.write(TASKS)
    command = ["enqueue", "--app", "jobs", "fail", "--json", "--key", "k", "--queue", "slow"]
    first = onward(
        *command, "--delay", "1h 30m", "--expires", "2999-01-01t00:00z", "--label", "a", "--label", "b"
    )
    info = jobs.app.job(first.json["id"]).info()
    assert (info.queue, info.labels, info.expires_at) == (
        "slow",
        ("a", "b"),
        datetime(2999, 1, 1, tzinfo=UTC),
    )
    assert abs(info.due_at - info.created_at - timedelta(minutes=90)) < timedelta(seconds=1)
    assert onward(*command).json == {"id": info.id, "duplicate": True}


@only_sqlite
@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (["jobs.shp"], "Did you mean 'jobs.ship'?"),
        (["ship", "1"], "missing a required argument: 'on'"),
        (["ship", "one", "2030-01-31"], "order: Input should be a valid integer"),
        (["ship", "order=1", "order=2"], "given twice"),
        (["ship", "{'a': 1}"], "starts like JSON"),
        (["ship", "[" * 100_000], "nested"),
        (["fail", "--at", "2030-01-31 09:00"], "has no zone"),
        (["fail", "--delay", "soon"], "not a duration"),
        (["fail", "--delay", "-5"], "not a duration"),
        (["fail", "--key", "a", "--unique", "b"], "only one of"),
    ],
)
def test_a_mistake_enqueues_nothing(project, onward, args, complaint):
    jobs = project.write(TASKS)
    assert onward("enqueue", "--app", "jobs", *args).refused(complaint)
    assert jobs.app.jobs() == []


@pytest.mark.parametrize(
    ("word", "value"),
    [
        ("42", 42),
        ("1.5", 1.5),
        ("007", "007"),
        ('"42"', "42"),
        ("False", False),
        ("null", None),
        ("NaN", "NaN"),
        ("two words ", "two words "),
        (' {"a": [1]}\r\n', {"a": [1]}),
        ("0.12345678901234567890123", "0.12345678901234567890123"),
        ("1e999", "1e999"),
    ],
)
def test_a_word_is_json_or_itself(word, value):
    assert repr(parse.parse_value(word, "it")) == repr(value)


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("1.5m", 90), (" 1 Min 30 s ", 90), ("2d", 172800), ("250ms", 0.25)]
)
def test_durations_are_read_as_people_write_them(text, seconds):
    assert parse.parse_duration(text) == seconds
