"""The example's three stores end all changed or all unchanged, whatever goes wrong and wherever.

Each record has one fault in a first change, and a second change in flight behind it.
"""

import itertools
import shutil
import sys
from collections import namedtuple
from pathlib import Path

import pytest

from onward import App, JobCancelled, JobFailed
from onward.demo.three_stores import jobs, stores
from onward.demo.three_stores.stores import Product
from tests.support.waiting import wait_until

EXAMPLE = Path(__file__).parents[2] / "examples" / "three_stores"
OLD, FIRST, SECOND = Product("old", 1), Product("first", 2), Product("second", 3)

Case = namedtuple("Case", "task store moment second_fails")
PLACES = [("read", "table"), *itertools.product(["write", "restore"], stores.STORES)]
CASES = [
    Case(*place, moment, second_fails)
    for place, moment, second_fails in itertools.product(PLACES, ["before", "after"], [False, True])
]

FAULTY = """
from onward.demo.three_stores.jobs import app
from onward.demo.three_stores.stores import STORES

REAL = dict(STORES)

def strike(number, *place):
    if tuple(CASES[number][:3]) != place:
        return
    if first_time(f"fault-{number}"):
        note("struck", number)
        FAULT
    elif REFUSE_THE_RERUN and place[0] == "write":
        raise Abort("this attempt changed nothing, but the one before may have")

class Faulty:
    def __init__(self, name):
        self.name = name

    def get(self, number):
        note(f"seen-{number}", [store.get(number).title for store in REAL.values()])
        strike(number, "read", self.name, "before")
        found = REAL[self.name].get(number)
        strike(number, "read", self.name, "after")
        return found

    def put(self, number, product):
        second_began = first_change_is_over(number, product)
        task = {"first": "write", "old": "restore"}.get(product.title) if not second_began else None
        strike(number, task, self.name, "before")
        REAL[self.name].put(number, product)
        strike(number, task, self.name, "after")
        faulty_task, _, _, second_fails = CASES[number]
        doomed = faulty_task == "restore" if task == "write" else product.title == "second" and second_fails
        if doomed and self.name != "table" and not first_time(f"copy-{product.title}-{number}"):
            raise OSError("the last write took effect, and its reply was lost")

def first_change_is_over(number, product):
    if product.title == "second":
        note(f"second-{number}")
    return bool(notes(f"second-{number}"))

STORES.update({name: Faulty(name) for name in REAL})
"""


class Trial:
    def __init__(self, project, monkeypatch):
        self.project, self._monkeypatch = project, monkeypatch
        self.app = App(project.url)
        monkeypatch.setenv("THREE_STORES", str(project.folder / "stores"))
        monkeypatch.setattr(jobs.app, "_storage", self.app._storage)

    def begin(self, fault, *, timeout=60, refuse_the_rerun=False):
        """Nothing has retries, so that one fault is enough to fail a job for good."""
        source = FAULTY.replace("FAULT\n", f"{fault}\n").replace("REFUSE_THE_RERUN", str(refuse_the_rerun))
        self.project.write(f"CASES = {list(map(tuple, CASES))}\n{source}", app=None, load=False)
        for number, store in itertools.product(range(len(CASES)), stores.STORES.values()):
            store.put(number, OLD)
        self.changes = [
            (self._change(number, FIRST, {case.task: timeout}), self._change(number, SECOND, {}))
            for number, case in enumerate(CASES)
        ]

    def _change(self, number, product, timeouts):
        with self._monkeypatch.context() as patch:
            for name in ("read", "write", "restore"):
                patch.setattr(
                    jobs, name, getattr(jobs, name).using(retry=None, timeout=timeouts.get(name, 60))
                )
            return jobs.change(number, product)

    def settle(self, meanwhile=lambda: None):
        """Returns how many undos had to be retried."""
        retried = []

        def settled():
            meanwhile()
            for undo in self.app.jobs(state=["failed", "cancelled"], task="stores.restore"):
                self.app.job(undo.id).retry()
                retried.append(undo.id)
            return all(second.workflow().phase in ("closed", "rolled_back") for _, second in self.changes)

        wait_until(settled, timeout=120, what="every change to settle")
        return len(retried)

    def verify(self):
        """Returns the cases whose first change went through."""
        assert sorted(self.project.notes("struck")) == list(range(len(CASES)))
        through = []
        for number, (case, (first, second)) in enumerate(zip(CASES, self.changes, strict=True)):
            between = FIRST if succeeded(first) else OLD
            assert self.project.notes(f"seen-{number}")[-1] == [between.title] * 3, case
            assert succeeded(second) is not case.second_fails, case
            assert set(stores.read_all(number).values()) == {between if case.second_fails else SECOND}, case
            through += [case] * (between == FIRST)
        return through


def succeeded(job):
    try:
        job.result(timeout=0)
    except (JobFailed, JobCancelled):
        return False
    return True


def cases_of(*tasks):
    return [case for case in CASES if case.task in tasks]


@pytest.fixture
def trial(project, monkeypatch):
    trial = Trial(project, monkeypatch)
    yield trial
    trial.app.close()


def test_a_failure_anywhere_changes_nothing(trial):
    trial.begin("raise OSError('the store is down')")
    trial.project.worker()
    assert trial.settle() == len(cases_of("restore"))
    assert trial.verify() == []


def test_a_timeout_anywhere_changes_nothing(trial):
    trial.begin("time.sleep(600)", timeout=1.5)
    trial.project.worker("--processes", 12)
    assert trial.settle() >= len(cases_of("restore"))
    assert trial.verify() == []


def test_a_cancellation_anywhere_changes_nothing(trial):
    trial.begin("time.sleep(600)")
    trial.project.worker("--processes", 8)
    cancelled = set()

    def cancel_what_is_stuck():
        for number in set(trial.project.notes("struck")) - cancelled:
            cancelled.add(number)
            first = trial.changes[number][0]
            undos = [m.id for m in first.workflow().members if m.undoes and m.state == "running"]
            (trial.app.job(undos[0]) if undos else first).cancel()

    assert trial.settle(cancel_what_is_stuck) == len(cases_of("restore"))
    assert trial.verify() == []


def test_a_change_goes_on_after_its_worker_is_killed_anywhere(trial):
    trial.begin("time.sleep(600)")
    worker = trial.project.worker("--processes", 1, "--threads", 2 * len(CASES))
    trial.project.wait_for("struck", len(CASES))
    worker.kill()
    trial.project.worker()
    assert trial.settle() == 0
    assert trial.verify() == cases_of("read", "write")


def test_a_killed_write_is_undone_even_if_its_rerun_is_refused(trial):
    trial.begin("os.kill(os.getpid(), signal.SIGKILL)", refuse_the_rerun=True)
    trial.project.worker()
    assert trial.settle() == 0
    assert trial.verify() == cases_of("read")


def test_the_example_runs(project):
    shutil.copy(EXAMPLE / "run.py", project.folder)
    run = project.start(sys.executable, "run.py")
    assert run.wait() == 0, run.output
    assert "Rolled back: True" in run.output
    assert run.output.count("Product(title='Copper kettle', cents=3500)") == 6


def test_the_index_finds_products_by_word_until_they_are_removed(tmp_path, monkeypatch):
    monkeypatch.setenv("THREE_STORES", str(tmp_path))
    for store in stores.STORES.values():
        store.put(7, Product('12" copper kettle', 3500))
    index = stores.STORES["index"]
    assert (index.search("Kettle"), index.search('12"'), index.search("lamp")) == ([7], [7], [])
    for store in stores.STORES.values():
        store.put(7, None)
    assert (index.search("kettle"), set(stores.read_all(7).values())) == ([], {None})
