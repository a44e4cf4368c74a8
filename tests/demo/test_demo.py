import os
import re
import signal
import sys

import pytest

from tests.support.marks import only_postgres, only_sqlite
from tests.support.project import ONWARD
from tests.support.waiting import wait_until


@pytest.fixture
def scratch(project):
    folder = project.folder / "tmp"
    folder.mkdir()
    return folder


def assert_shows_every_scenario(output):
    assert re.findall(r"order (\d+): charged", output) == ["1001", "1002", "1003"]
    waits = [float(wait) for wait in re.findall(r"order 1002: 503 .* retry in ([\d.]+) s", output)]
    assert len(waits) == 3
    assert waits[0] >= 0.3 and waits[1] >= 0.6 and waits[2] >= 1.2
    events = ["1003: charged", "kill -9", "has it already", "failed for good", "undo:", "rolled back"]
    assert re.search(".*".join(events), output, re.DOTALL), output
    assert re.search(r"charges per order +1, 1, 1 +✓", output)
    assert max(len(line) for line in output.splitlines() if "://" not in line) <= 80


@only_sqlite
def test_the_demo_ignores_the_users_database_and_leaves_nothing(project, scratch):
    demo = project.start(*ONWARD, "demo", env={"TMPDIR": scratch, "http_proxy": "not a proxy"})
    assert demo.wait() == 0, demo.output
    assert_shows_every_scenario(demo.output)
    assert (demo.pids, os.listdir(scratch)) == ([], [])
    assert not os.path.exists(project.url.removeprefix("sqlite:///"))


@only_postgres
def test_the_demo_runs_on_a_given_database_even_after_an_interrupted_run(project, scratch):
    env = {"TMPDIR": scratch, "ONWARD_URL": "nonsense"}
    first = project.start(*ONWARD, "demo", "--url", project.url, env=env)
    first.wait_for_output("503")
    first.kill()
    assert_shows_every_scenario(project.cli("--url", project.url, "demo", env=env, check=True).stdout)
    assert project.sql("SELECT state FROM onward_jobs WHERE task = 'demo.restock'") == [("failed",)]


@only_sqlite
def test_the_demo_stays_out_of_a_database_that_is_in_use(project):
    project.write("@app.task\ndef real(): ...").real.enqueue()
    refusal = project.cli("demo", "--url", project.url)
    assert refusal.returncode == 1
    assert "in use by the task 'jobs.real'" in refusal.stderr
    assert project.sql("SELECT task FROM onward_jobs") == [("jobs.real",)]


@only_sqlite
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda n: n.name)
def test_an_interrupted_demo_leaves_no_process(project, scratch, number):
    if number == signal.SIGKILL and sys.platform != "linux":
        pytest.skip("only Linux lets the kernel end the workers")
    demo = project.start(*ONWARD, "demo", env={"TMPDIR": scratch})
    demo.wait_for_output("1001: succeeded")
    assert len(demo.pids) >= 3
    demo.signal(number)
    assert demo.wait() != 0
    wait_until(lambda: not demo.pids, what="the workers to end")
    assert "Traceback" not in demo.output
    assert number == signal.SIGKILL or os.listdir(scratch) == []


@only_sqlite
def test_the_demo_fails_if_a_card_is_charged_twice(project, scratch):
    blind = (
        "from onward.demo.services import Services\n"
        "def find_charge(self, idempotency_key, order): return None\n"
        "Services.find_charge = find_charge\n"
        "from onward.cli import main; main()"
    )
    demo = project.start(sys.executable, "-c", blind, "demo", env={"TMPDIR": scratch})
    assert demo.wait() == 1
    assert re.search(r"charges per order +1, 1, 2 +✗", demo.output)
    assert "exactly once" not in demo.output
