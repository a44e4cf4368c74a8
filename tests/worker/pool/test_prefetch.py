"""Which jobs are prefetched, and what shows afterwards that one only waited."""

import pytest

from onward.model.task_spec import LimitSpec
from onward.worker.platform import waiting_list
from onward.worker.protocol import JobDone, RunJobs
from tests.worker.fakes import FakeClock, FakeLog, FakeRunners, make_claim, task_spec


@pytest.fixture
def runners():
    limit = LimitSpec("shared", 100)
    tasks = [task_spec(), task_spec("fragile", recover=False), task_spec("limited", gates=[limit])]
    runners = FakeRunners(FakeClock(), FakeLog(), tasks)
    yield runners
    runners.close()


def room_for(runners, task, duration, round_trip):
    dispatcher = runners.pool.dispatcher
    for _ in range(30):
        dispatcher.plan.measure_cycle(3 * round_trip, round_trip)
    dispatcher.measure(task, duration)
    return dispatcher.capacity().room_for(runners.pool.spawner.known_tasks[task], 1000)


@pytest.mark.parametrize(
    ("task", "duration", "round_trip", "jobs"),
    [
        ("work", 0.021, 0.0, 1),
        ("work", 0.021, 0.002, 2),
        ("work", 0.021, 0.010, 4),
        ("work", 1.0, 0.010, 1),
        ("fragile", 0.021, 0.010, 1),
    ],
)
def test_a_slot_gets_enough_jobs_to_last_two_cycles(runners, task, duration, round_trip, jobs):
    assert room_for(runners, task, duration, round_trip) == jobs


@pytest.mark.parametrize(("spare", "jobs"), [(-100, 1), (1, 3), (40, 4)])
def test_jobs_with_a_limit_are_prefetched_only_into_its_spare_slots(runners, spare, jobs):
    runners.pool.dispatcher.note_spare_slots({"limited": spare + 1})
    assert room_for(runners, "limited", 0.021, 0.010) == jobs


def prefetch(runners, folder, job_ids):
    runners.pool.dispatcher.waiting_list_prefix = waiting_list.path_prefix(str(folder), "w")
    runners.pool.dispatcher.measure("work", 0.001)
    runners.give(*map(make_claim, job_ids))
    for message in runners.first.received(RunJobs):
        if message.waiting_list:
            runners.first.runner_tickets.note_starts_in(message.waiting_list)


def test_the_waiting_list_has_exactly_the_jobs_that_have_not_started(runners, tmp_path):
    prefetch(runners, tmp_path, "abc")
    for serial, left in enumerate(["bc", "c"]):
        runners.first.start(serial)
        assert waiting_list.never_started(str(tmp_path), "w") == set(left)
        runners.first.say(JobDone(serial, "null", 0.0, 0.001))
    runners.pool.tick()
    runners.give(make_claim("d"))
    assert waiting_list.never_started(str(tmp_path), "w") == set("cd")
    runners.pool.dispatcher.recall(runners.pool.runners[0])
    assert waiting_list.never_started(str(tmp_path), "w") == set()


@pytest.mark.parametrize("damage", ["cut short", "copied", "never opened"])
def test_a_waiting_list_that_cannot_be_trusted_proves_nothing(tmp_path, damage):
    path = tmp_path / "w.waiting1"
    waiting_list.WaitingList(str(path)).write(0, ["a", "b"])
    if damage != "never opened":
        waiting_list.StartNotes(str(path)).note(-1)
        assert waiting_list.never_started(str(tmp_path), "w") == {"a", "b"}
    if damage == "cut short":
        path.write_bytes(path.read_bytes()[:-1])
    elif damage == "copied":
        (tmp_path / "copy").write_bytes(path.read_bytes())
        (tmp_path / "copy").replace(path)
    assert waiting_list.never_started(str(tmp_path), "w") == set()


def test_a_task_is_no_longer_prefetched_once_new_code_forbids_its_recovery(runners):
    assert room_for(runners, "work", 0.021, 0.010) == 4
    runners.pool.dispatcher.set_tasks({"work": task_spec(recover=False)})
    assert room_for(runners, "work", 0.021, 0.010) == 1
