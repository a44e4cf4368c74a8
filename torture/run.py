"""One run on one database. It has a process of its own, for its namespace and its copy of Onward."""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

from tests.support.servers import sql
from tests.support.waiting import wait_until
from torture import report, terms
from torture.cluster import Cluster
from torture.evidence import Evidence
from torture.faults import Saboteur

BATCH_SECONDS = 0.2
OVERTIME = 1.2  # how far past its time a run may go to reach its figures
STALL = 15.0
LONGEST_DRAIN = 90.0


class Plan(NamedTuple):
    database: str
    folder: str
    seed: int
    seconds: float
    jobs: int  # the least that it must reach
    faults: int
    networked: bool


class Run:
    def __init__(self, plan: Plan, cluster: Cluster) -> None:
        # The workload's app takes its database from the environment when it is imported.
        os.environ["ONWARD_URL"] = cluster.url
        from torture import client

        self._plan, self._cluster = plan, cluster
        self._app, self._ledger = client.app, client.ledger
        self._client = client.Client(plan.seed)
        self._swamped = False
        self._calm, self._over = threading.Event(), threading.Event()

    def perform(self) -> list[str]:
        """Returns the rules that were broken."""
        began, cluster = time.monotonic(), self._cluster
        self._client.start_schedules()
        sql(cluster.url, "CREATE TABLE postings (owner text, step text, receipt text)")
        cluster.start_workers(dict(os.environ))
        wait_until(lambda: len(self._app.workers()) == len(cluster.workers), 60, "the workers to start")
        saboteur = Saboteur(cluster, self._plan.seed)
        cluster.callback(saboteur.relent)
        operating = _in_thread(self._operate)
        enqueueing = [_in_thread(self._enqueue_plain), _in_thread(self._enqueue_others)]
        self._torment(saboteur)
        calm_at = time.monotonic()
        for thread in enqueueing:
            thread.result(LONGEST_DRAIN)
        self._client.stop_schedules()
        self._drain(saboteur)
        print(f"  drained in {time.monotonic() - calm_at:.0f} s")
        self._over.set()
        operating.result(LONGEST_DRAIN)
        return self._judge(saboteur, began)

    def _enqueue_plain(self) -> None:
        """Makes up in one batch for any time that an outage took."""
        began = time.monotonic()
        while not self._calm.wait(BATCH_SECONDS):
            due = (time.monotonic() - began) * terms.PLAIN_JOBS_A_SECOND
            self._client.enqueue_plain(int(due) - self._client.acknowledged)

    def _enqueue_others(self) -> None:
        due_at = time.monotonic()
        while not self._calm.wait(due_at - time.monotonic()):
            if not self._swamped:
                self._client.enqueue_another()
            due_at = max(due_at + 1 / sum(terms.MIX.values()), time.monotonic() - terms.LEASE)

    def _operate(self) -> None:
        settle_at = 0.0
        while not self._over.wait(0.02):
            self._client.run_errands()
            if time.monotonic() > settle_at:
                self._client.settle_doubts()
                self._swamped = self._client.is_swamped()
                settle_at = time.monotonic() + 0.5

    def _torment(self, saboteur: Saboteur) -> None:
        plan, began = self._plan, time.monotonic()
        while (elapsed := time.monotonic() - began) < plan.seconds * OVERTIME:
            reached = len(saboteur.faults) >= plan.faults and self._client.acknowledged >= plan.jobs
            if elapsed >= plan.seconds and reached:
                break
            if len(saboteur.faults) < elapsed * terms.FAULTS_A_SECOND:
                saboteur.strike()
            time.sleep(0.04)
        self._calm.set()
        saboteur.relent()

    def _drain(self, saboteur: Saboteur) -> None:
        """Until all has finished, or nothing more does."""
        from torture.client import patiently

        began = moved_at = time.monotonic()
        last = None
        while (now := time.monotonic()) < min(moved_at + STALL, began + LONGEST_DRAIN):
            saboteur.revive_all()
            counts = patiently(self._app.counts)
            if not self._client.has_errands and all(state.finished or not n for state, n in counts.items()):
                return
            if counts != last:
                last, moved_at = counts, now
            time.sleep(0.25)

    def _judge(self, saboteur: Saboteur, began: float) -> list[str]:
        plan, faults = self._plan, saboteur.faults
        for worker in self._cluster.workers:
            worker.close()
        postings = sql(self._cluster.url, "SELECT owner, step, receipt FROM postings")
        evidence = Evidence(self._ledger.by_case(), self._app.jobs(limit=None), postings, faults)
        verdicts = report.judge(evidence, saboteur.exits)
        report.show(evidence, faults, verdicts)
        Path(plan.folder, "faults.txt").write_text("".join(f"{fault}\n" for fault in faults))
        report.file_away(evidence, faults, verdicts, Path(plan.folder, "violations.txt"))
        print(
            f"{plan.database}: {len(faults):,} faults over {len(evidence.jobs):,} jobs in "
            f"{time.monotonic() - began:.0f} s, with {sum(map(len, verdicts.values())):,} violations"
        )
        broken = [rule for rule, violations in verdicts.items() if violations]
        if len(faults) < plan.faults or len(evidence.jobs) < plan.jobs:
            print(f"TOO SMALL: the run had to reach {plan.faults:,} faults over {plan.jobs:,} jobs")
            broken.append("the run reaches its size")
        return broken


def _in_thread(work: Callable[[], None]) -> Future[None]:
    """A daemon, unlike an executor's, so that a hung client cannot hold the run past its time."""
    future: Future[None] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def main(plan: Plan) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    folder = Path(plan.folder)
    for name in ("ledger", "cues"):
        (folder / name).mkdir()
    os.environ["TORTURE_FOLDER"] = plan.folder
    with Cluster(folder, plan.networked) as cluster:
        if plan.database == "postgres":
            cluster.use_postgres()
        broken = Run(plan, cluster).perform()
    (folder / "broken.json").write_text(json.dumps(broken))


if __name__ == "__main__":
    main(Plan(*json.loads(sys.argv[1])))
