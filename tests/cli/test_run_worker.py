"""`onward worker`: what it says, and what it refuses."""

import json
import re
import subprocess

import pytest

from tests.support.marks import only_sqlite
from tests.support.project import ONWARD
from tests.support.waiting import wait_until
from tests.support.watching import serving

SHOP = """
    @app.task(queue="billing", retry=Retry.fixed(0, retries=1))
    def charge(card):
        logging.getLogger("shop").info("charging")
        raise ValueError(f"declined {card}\\x1b[2J")

    @app.task
    def email(address):
        return "a-secret-result"
"""


def test_it_opens_with_what_it_serves_and_logs_a_line_for_each_event(project, postgres_server):
    jobs = project.write(SHOP)
    charge, email = jobs.charge.enqueue("4242-4242"), jobs.email.enqueue("ada@example.com")
    output = project.drain().output
    lines = [re.sub(r"^\d\d:\d\d:\d\d (\w+) +", r"\1 ", line) for line in output.splitlines()]
    assert re.fullmatch(r"worker \S+ serves jobs:app \(processes \d+, threads 1, async jobs 100\)", lines[0])
    assert lines[1:4] == [
        f"database {jobs.app.location}",
        "queues all (billing, default)",
        "tasks jobs.charge, jobs.email",
    ]
    words = {job: [line.split()[0] for line in lines if job.id in line] for job in (charge, email)}
    ends = [word for word in words[charge] if word not in ("info", "running", "traceback")]
    assert ends == ["retrying", "failed"] and words[charge].count("traceback") == 2
    assert words[charge].count("info") == 2 and words[email][-1] == "succeeded"
    assert [line.split()[0] for line in lines[-2:]] == ["stopping", "stopped"]
    for secret in ("4242", "ada@", "a-secret-result", "\x1b", postgres_server.password):
        assert secret not in output.replace(charge.id, "").replace(email.id, "")


def test_json_logs_are_one_object_a_line(project):
    jobs = project.write(SHOP)
    charge, email = jobs.charge.enqueue("4242"), jobs.email.enqueue("ada")
    lines = [json.loads(line) for line in project.drain("--json-logs").output.splitlines()]
    assert all({"time", "level", "event"} <= line.keys() for line in lines)
    last = {line["event"]: line for line in lines}
    assert (last["succeeded"]["job_id"], last["succeeded"]["task"]) == (email.id, "jobs.email")
    assert [last["failed"][key] for key in ("job_id", "attempt", "level")] == [charge.id, 2, "error"]
    assert (last["log"]["message"], last["log"]["job_id"]) == ("charging", charge.id)


def test_a_burst_runs_what_its_jobs_enqueue_and_leaves_what_is_not_due(project):
    jobs = project.write("""
        @app.task
        def countdown(number):
            if number:
                countdown.enqueue(number - 1)
    """)
    jobs.countdown.enqueue(5), jobs.countdown.using(delay=3600).enqueue(0)
    project.drain()
    assert {state: n for state, n in jobs.app.counts().items() if n} == {"succeeded": 6, "scheduled": 1}


@only_sqlite
@pytest.mark.parametrize(
    ("source", "arguments", "complaint"),
    [
        ("", [], "name the app"),
        ("", ["job:app"], "Did you mean 'jobs'"),
        ("", ["jobs:application"], "Name one: jobs:app"),
        ("1 / 0", ["jobs:app"], "ZeroDivisionError"),
        ("os._exit(3)", ["jobs:app"], "exited with status 3"),
        ("app.task(abs := lambda: 0, name='t').enqueue()", ["jobs:app"], "__main__"),
        ("", ["jobs:app", "--lease", "0"], "lease must"),
        ("", ["jobs:app", "--grace", "nan"], "grace must"),
        ("", ["jobs:app", "--queues", " , "], "queues is empty"),
        ("", ["jobs:app", "--url", "sqlite:///no/such/folder.db"], "does not exist"),
    ],
)
def test_bad_input_gets_one_clear_line(project, source, arguments, complaint):
    project.write(source, load=False)
    done = project.cli("worker", *arguments)
    assert done.returncode != 0
    (line,) = done.stderr.splitlines()
    assert complaint in line


def test_a_wrong_password_is_refused_at_once_and_not_shown(postgres_server, project_at):
    project = project_at(postgres_server.url.replace(postgres_server.password, "hunter2"))
    project.write("", load=False)
    done = project.cli("worker", "jobs:app")
    assert done.returncode == 1 and "authentication failed" in done.stderr and "hunter2" not in done.stderr


@only_sqlite
@pytest.mark.parametrize("target", [["jobs"], ["jobs.py"], ["./jobs.py:app"], ["--app", "jobs:app"]])
def test_the_app_can_be_named_as_people_do(project, target):
    job = project.write(SHOP).email.enqueue("ada")
    before, after = (target, []) if len(target) > 1 else ([], target)
    project.cli(*before, "worker", *after, "--burst", check=True)
    assert job.info().state == "succeeded"


@only_sqlite
def test_a_log_that_nobody_reads_does_not_stall_the_worker(project):
    jobs = project.write(SHOP + "\n    @app.task(retry=None)\n    def fail(): raise ValueError('x' * 9999)")
    jobs.app.enqueue_many(jobs.email.bind("ada") for _ in range(3000))
    jobs.app.enqueue_many(jobs.fail.bind() for _ in range(20))
    command = [*ONWARD, "worker", "jobs:app", "--burst"]
    with subprocess.Popen(command, cwd=project.folder, stderr=subprocess.PIPE) as worker:
        try:
            assert worker.wait(60) == 0
        finally:
            worker.kill()
    assert [jobs.app.counts()[state] for state in ("succeeded", "failed")] == [3000, 20]


def test_health_follows_the_worker(project):
    project.write(SHOP)
    worker = serving(project)
    assert project.cli("health").returncode == 0
    worker.kill()
    wait_until(lambda: project.cli("health").returncode == 1)


@only_sqlite
def test_a_package_that_is_named_or_entered_by_mistake_is_pointed_out(project):
    package = project.folder / "billing"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "app.py").write_text("from onward import App\napp = App()\n")
    assert "as in billing.app:app" in project.cli("worker", "billing:app", "--burst").stderr
    command = [*ONWARD, "worker", "billing.app:app", "--burst"]
    inside = subprocess.run(command, cwd=package, capture_output=True, text=True, timeout=60)
    assert f"run the command in {project.folder}." in inside.stderr


@only_sqlite
def test_the_app_can_be_named_as_it_is_for_other_commands(project):
    job = project.write(SHOP).email.enqueue("ada")
    project.cli("worker", "--app", "jobs:app", "--burst", check=True)
    assert job.info().state == "succeeded"
