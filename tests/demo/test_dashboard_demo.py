import signal

from tests.dashboard.site import launch
from tests.support.marks import only_sqlite
from tests.support.waiting import wait_until


@only_sqlite
def test_the_demo_makes_trouble_to_look_at_and_leaves_no_process(project):
    process, site, _ = launch(project, "demo", "--dashboard")

    def has_every_trouble():
        found = site.read("overview")
        return (
            found["counts"]["failed"]
            and found["counts"]["in_doubt"]
            and found["attention"]["stuck_rollbacks"]
        )

    wait_until(has_every_trouble, timeout=120)
    assert site.read("overview")["attention"]["live_workers"] == 1
    assert len(site.read("schedules")["schedules"]) == len(site.read("limits")["limits"]) == 3
    process.signal(signal.SIGTERM)
    assert process.wait() == 0
    assert process.pids == []
    assert "?token=" in process.output.splitlines()[-1]
