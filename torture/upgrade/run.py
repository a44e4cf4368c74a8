"""One upgrade of one database, from the first old worker to the check."""

import os
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import onward
from onward.model.ids import first_id_at
from tests.support.processes import Process
from tests.support.servers import sql
from tests.support.waiting import wait_until
from torture.ledger import Entry, Ledger
from torture.upgrade import check, stored_jobs
from torture.upgrade.workload import HELD_KINDS

ROOT = Path(__file__).parents[2]
WORKER = ("onward", "worker", "torture.upgrade.workload:app", "--processes", "2", "--threads", "16")
TIMEOUT = 60


class Upgrade:
    """Runs the processes of both releases in `folder`, and ends them all when the block is left."""

    def __init__(self, url: str, folder: Path, old_source: Path) -> None:
        self._url, self._folder = url, folder
        self._sources = {"old": old_source, "new": Path(onward.__path__[0]).parent}
        self._processes = ExitStack()
        self._app = self._processes.enter_context(closing(onward.App(url, migrate=False)))
        self._ledger = Ledger(folder / "ledger")
        self._ledger.folder.mkdir()
        (folder / "run").mkdir(mode=0o700)
        self._problems: list[str] = []

    def close(self) -> None:
        self._processes.close()

    def run(self, seconds: float, stored: int) -> list[str]:
        """Returns the problems. Each release has the database to itself for `seconds`."""
        self._expect_exit(self._start("old", "setup", "onward", "migrate"), 0)
        sql(self._url, "CREATE TABLE books (name TEXT)")
        if stored:
            stored_jobs.fill(self._url, stored)
        first_id = first_id_at(time.time())

        # The held jobs get runners of their own, which have no connection yet when they come to need one.
        queues = enumerate(["default", "default", "held", "held-async"])
        old_workers = [self._start("old", f"worker-{n}", *WORKER, "--queues", queue) for n, queue in queues]
        clients = [self._start("old", "client", "torture.upgrade.client")]
        _await(lambda: self._ledger.of("schedule"), "the old workers to start", old_workers + clients)
        time.sleep(seconds)
        (self._folder / "hold").touch()
        held = [f"{name}-held-1" for name in HELD_KINDS]
        _await(lambda: all(self._has(case, "holding") for case in held), "the held jobs to start", clients)

        new_workers = [self._start("new", f"worker-{number}", *WORKER) for number in range(2)]
        clients.append(self._start("new", "client", "torture.upgrade.client"))
        _await(lambda: self._has("chat-new-0", "effect"), "new workers to work", [*new_workers, clients[-1]])
        # Old workers store their last outcomes while the cancellation goes from batch to batch.
        cascade = next(entry.job for entry in self._ledger.of("cascade-held-1") if entry.job)
        (self._folder / "let-go").touch()
        self._app.job(cascade).cancel()
        for worker in old_workers:
            self._expect_exit(worker, 1)

        time.sleep(seconds)
        (self._folder / "stop").touch()
        for client in clients:
            self._expect_exit(client, 0)
        self._finish_jobs(first_id)
        self._expect_old_release_to_be_refused()
        for worker in new_workers:
            worker.stop()
            self._expect_exit(worker, 0)
        for worker in old_workers + new_workers:
            if any(words in worker.output for words in ("given up", "considered dead", "WorkerLost")):
                self._problems.append(f"{worker.log.name} tells of a lost lease")
        entries = self._ledger.by_case()
        _print_summary(entries)
        return [*self._problems, *check.problems(self._app, entries)]

    def _start(self, release: str, name: str, module: str, *arguments: str) -> Process:
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(self._sources[release]), str(ROOT)]),
            "PYTHONDONTWRITEBYTECODE": "",
            "ONWARD_URL": self._url,
            "ONWARD_RUN_DIR": str(self._folder / "run"),
        }
        command, log = [sys.executable, "-m", module, *arguments], self._folder / f"{release}-{name}.log"
        return self._processes.enter_context(Process(command, log=log, cwd=self._folder, env=environment))

    def _has(self, case: str, kind: str) -> bool:
        return any(entry.kind == kind for entry in self._ledger.of(case))

    def _expect_exit(self, process: Process, expected: int) -> None:
        if (status := process.wait(TIMEOUT)) != expected:
            self._problems.append(f"{process.log.name} ends with status {status}: {process.output[-300:]}")

    def _finish_jobs(self, first_id: str) -> None:
        """Sends the remaining signals, and waits for all jobs and events. The check names any left."""
        for case, entries in self._ledger.by_case().items():
            if case.startswith("signalled") and not self._has(case, "signalled"):
                self._app.job(next(entry.job for entry in entries if entry.job)).signal("go", "work")
        unfinished = (
            "SELECT 1 FROM onward_jobs WHERE id >= ? AND ended_at IS NULL AND task <> 'tick' "
            "UNION ALL SELECT 1 FROM onward_events UNION ALL SELECT 1 FROM onward_deferred LIMIT 1"
        )
        with suppress(AssertionError):
            wait_until(
                lambda: not self._app.database.read(lambda tx: tx.query(unfinished, first_id)), TIMEOUT
            )

    def _expect_old_release_to_be_refused(self) -> None:
        wait_until(lambda: sql(self._url, "SELECT 1 FROM onward_schema WHERE version > 1"), TIMEOUT)
        command = self._start("old", "refused", "onward", "jobs")
        if command.wait(TIMEOUT) == 0 or "Upgrade Onward" not in command.output:
            self._problems.append(f"0.1.0 is not refused after the upgrade: {command.output[-300:]}")


def _await(condition: Callable[[], object], what: str, needed: list[Process]) -> None:
    """Waits for a condition, and gives up at once if one of the `needed` processes ends."""

    def holds() -> object:
        for process in needed:
            assert process.returncode is None, f"{process.log.name} ended too soon:\n{process.output[-2000:]}"
        return condition()

    wait_until(holds, TIMEOUT, what)


def _print_summary(by_case: dict[str, list[Entry]]) -> None:
    entries = [entry for its_entries in by_case.values() for entry in its_entries]
    effects = Counter(entry.value for entry in entries if entry.kind == "effect")
    for release in ("old", "new"):
        # The large workflow takes long to enqueue for reasons of its own.
        enqueues = [entry for entry in entries if (entry.kind, entry.name) == ("enqueued", release)]
        longest = max(entry.value for entry in enqueues if not entry.case.startswith("cascade"))
        print(
            f"  {release} release: {len(enqueues):,} enqueues, of which the longest took {longest:.2f} s, "
            f"and {effects[release]:,} effects"
        )
    releases = ({entry.value for entry in each if entry.kind == "effect"} for each in by_case.values())
    print(f"  {sum(len(each) == 2 for each in releases)} cases had effects under both releases")
