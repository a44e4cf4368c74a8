import dataclasses
import os
import pty
import subprocess
from datetime import date, timedelta
from decimal import Decimal

import pytest
from rich.cells import cell_len

from onward import JobInfo
from tests.support.marks import only_sqlite
from tests.support.project import ONWARD
from tests.support.waiting import wait_until

TASKS = """
    @app.task(retry=None)
    def work(error=None, value=None):
        if error:
            raise OSError(error)

    @app.task(name="[bold]注文\\u202e" + "long" * 30, queue="other")
    def odd(): ...

    @app.task
    def block():
        wait_at("gate")
"""


@pytest.fixture
def jobs(project):
    return project.write(TASKS)


def test_filters_choose_the_jobs(project, jobs, onward):
    disk, net = jobs.work.using(labels=["vip"]).enqueue("Disk full"), jobs.work.enqueue("net down")
    odd = jobs.odd.enqueue()
    project.drain()
    later = jobs.work.using(delay=60).enqueue()

    def listed(*args):
        return [jobs.app.job(job["id"]) for job in onward("jobs", "--json", *args).json]

    assert listed() == listed("--since", "1h ago") == [later, odd, net, disk]
    assert listed("--state", "Failed, scheduled") == listed("--task", "jobs.work") == [later, net, disk]
    assert listed("--label", "vip") == listed("--error", "disk FULL") == [disk]
    assert listed("--queue", "other") == [odd]
    assert (
        listed("-n", 1) == listed("--since", later.info().created_at - timedelta(milliseconds=1)) == [later]
    )
    assert listed("--until", "1h") == []
    assert "Did you mean 'jobs.work'?" in onward("jobs", "--task", "jobs.wrok").out


@only_sqlite
def test_a_task_without_its_module_is_pointed_to_its_whole_name(project, onward):
    project.write("app.task(name='billing.invoices.pay')(lambda: None)")
    project.drain()
    assert "Did you mean 'billing.invoices.pay'?" in onward("jobs", "--task", "pay").out
    assert onward("cancel", "--task", "pay").refused("Did you mean 'billing.invoices.pay'?")


@only_sqlite
def test_the_table_fits_and_keeps_ids_whole_and_text_inert(jobs, onward):
    job = jobs.odd.enqueue()
    ran = onward("jobs")
    assert f"{job.id}  [bold]注文\\u202e" in ran.out
    assert max(map(cell_len, ran.out.splitlines())) <= 80
    assert "No live worker can run 1" in ran.err


@only_sqlite
def test_json_is_valid_for_any_value(jobs, onward):

    values = [float("nan"), b"\xff", {3}, {1: "a", "1": "b"}, 1 << 20000, "\ud800", Decimal("1.10")]
    job = jobs.work.enqueue(value=[*values, date(2030, 1, 31), timedelta(minutes=1)])
    (listed,) = onward("jobs", "--json").json
    assert list(listed) == [field.name for field in dataclasses.fields(JobInfo)]
    expected = [
        "nan",
        "/w==",
        [3],
        [[1, "a"], ["1", "b"]],
        hex(1 << 20000),
        "\ud800",
        "1.10",
        "2030-01-31",
        60,
    ]
    assert listed["kwargs"] == {"value": expected}
    assert onward("show", job.id, "--json").json == {**listed, "workflow": None}
    assert onward("show", job.id).code == onward("show", job.id, "--full").code == 0


def test_actions_take_several_ids_and_say_which_were_refused(project, jobs, onward):
    failed, done = jobs.work.enqueue("no"), jobs.work.enqueue()
    project.drain()
    ran = onward("retry", done.id, failed.id.upper())
    assert ran.refused(f"cannot retry job {done.id}, which is succeeded")
    assert (ran.out, failed.info().state) == (f"Retried {failed.id}\n", "queued")
    assert (onward("cancel", failed.id).code, failed.info().state) == (0, "cancelled")
    assert onward("delete", failed.id, done.id, "--json").json["done"] == 2
    assert jobs.app.jobs() == []


def test_bulk_actions_touch_only_what_matches(project, jobs, onward):
    jobs.app.enqueue_many(jobs.work.bind("disk" if n % 2 else "net") for n in range(140))
    project.drain()
    assert onward("retry", "--error", "OSError: disk").out == "Retried 70 jobs\n"
    assert onward("retry", "--error", "OSError: disk").refused("nothing to retry")
    assert onward("cancel", "--task", "jobs.work").out == "Cancelled 70 jobs\n"
    assert onward("delete", "--state", "cancelled", "--json").json["done"] == 70
    assert [job.args for job in jobs.app.jobs()] == [("net",)] * 70
    assert onward("cancel", "--state", "failed").refused("70 refused")


@only_sqlite
@pytest.mark.parametrize(("answer", "left"), [(b"n\n", 1), (b"y\n", 0)])
def test_a_terminal_is_asked_before_bulk_work(jobs, answer, left):
    jobs.work.enqueue()
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    ran = subprocess.run([*ONWARD, "delete", "--all"], stdin=terminal, capture_output=True, text=True)
    os.close(keyboard)
    os.close(terminal)
    assert "Delete 1 job?" in ran.stderr
    assert (ran.returncode, len(jobs.app.jobs())) == (left, left)


def test_cancel_stops_a_running_job(project, jobs, onward):
    job = jobs.block.enqueue()
    project.worker()
    project.wait_for("gate")
    assert onward("delete", job.id).refused("cancel it")
    assert onward("cancel", job.id).out == f"Stopping {job.id}\n"
    wait_until(lambda: job.info().state == "cancelled")
