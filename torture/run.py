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
from torture import report, settings
from torture.cluster import Cluster
from torture.evidence import Evidence
from torture.faults import FaultInjector

BATCH_SECONDS = 0.2
OVERTIME = 1.2  # how far past its time a run may go to reach its figures
STALL_TIMEOUT = 15.0
DRAIN_TIMEOUT = 90.0


class RunPlan(NamedTuple):
    """What one run is to do. It reaches the run's process as JSON."""

    database: str
    folder: str
    seed: int
    seconds: float
    jobs: int  # the least that it must reach
    faults: int
    networked: bool


class TortureRun:
    """Runs the workload under faults, lets it drain, and checks the evidence."""

    def __init__(self, plan: RunPlan, cluster: Cluster) -> None:
        # The workload's app takes its database from the environment when it is imported.
        os.environ["ONWARD_URL"] = cluster.url
        from torture import client

        self._plan, self._cluster = plan, cluster
        self._app, self._ledger = client.app, client.ledger
        self._client = client.WorkloadClient(plan.seed)
        self._backlogged = False
        self._faults_stopped, self._finished = threading.Event(), threading.Event()

    def run(self) -> list[str]:
        """Returns the rules that were broken."""
        began, cluster = time.monotonic(), self._cluster
        self._client.start_schedules()
        sql(cluster.url, "CREATE TABLE postings (owner text, step text, receipt text)")
        cluster.start_workers(dict(os.environ))
        wait_until(lambda: len(self._app.workers()) == len(cluster.workers), 60, "the workers to start")
        injector = FaultInjector(cluster, self._plan.seed)
        cluster.callback(injector.wait_until_lifted)
        operating = _in_thread(self._operate)
        enqueueing = [_in_thread(self._enqueue_plain), _in_thread(self._enqueue_others)]
        self._inject_faults(injector)
        faults_stopped_at = time.monotonic()
        for thread in enqueueing:
            thread.result(DRAIN_TIMEOUT)
        self._client.stop_schedules()
        self._drain(injector)
        print(f"  drained in {time.monotonic() - faults_stopped_at:.0f} s")
        self._finished.set()
        operating.result(DRAIN_TIMEOUT)
        self._client.read_streams()
        return self._check_and_report(injector, began)

    def _enqueue_plain(self) -> None:
        """Makes up in one batch for any time that an outage took."""
        began = time.monotonic()
        while not self._faults_stopped.wait(BATCH_SECONDS):
            due = (time.monotonic() - began) * settings.PLAIN_JOBS_A_SECOND
            self._client.enqueue_plain(int(due) - self._client.acknowledged)

    def _enqueue_others(self) -> None:
        due_at = time.monotonic()
        while not self._faults_stopped.wait(due_at - time.monotonic()):
            if not self._backlogged:
                self._client.enqueue_another()
            due_at = max(due_at + 1 / sum(settings.MIX.values()), time.monotonic() - settings.LEASE)

    def _operate(self) -> None:
        resolve_at = 0.0
        while not self._finished.wait(0.02):
            self._client.run_delayed_actions()
            if time.monotonic() > resolve_at:
                self._client.resolve_doubts()
                self._backlogged = self._client.is_backlogged()
                resolve_at = time.monotonic() + 0.5

    def _inject_faults(self, injector: FaultInjector) -> None:
        plan, began = self._plan, time.monotonic()
        while (elapsed := time.monotonic() - began) < plan.seconds * OVERTIME:
            reached = len(injector.faults) >= plan.faults and self._client.acknowledged >= plan.jobs
            if elapsed >= plan.seconds and reached:
                break
            if len(injector.faults) < elapsed * settings.FAULTS_A_SECOND:
                injector.inject_one()
            time.sleep(0.04)
        self._faults_stopped.set()
        injector.wait_until_lifted()

    def _drain(self, injector: FaultInjector) -> None:
        """Waits until every job has finished, or no more do."""
        from torture.client import retry_through_outage

        began = moved_at = time.monotonic()
        last = None
        while (now := time.monotonic()) < min(moved_at + STALL_TIMEOUT, began + DRAIN_TIMEOUT):
            injector.restart_exited_workers()
            counts = retry_through_outage(self._app.counts)
            if not self._client.has_delayed_actions and all(
                state.finished or not n for state, n in counts.items()
            ):
                return
            if counts != last:
                last, moved_at = counts, now
            time.sleep(0.25)

    def _check_and_report(self, injector: FaultInjector, began: float) -> list[str]:
        plan, faults = self._plan, injector.faults
        for worker in self._cluster.workers:
            worker.close()
        postings = sql(self._cluster.url, "SELECT owner, step, receipt FROM postings")
        evidence = Evidence(self._ledger.by_case(), self._app.jobs(limit=None), postings, faults)
        violations_by_rule = report.check_rules(evidence, injector.exits)
        report.show(evidence, faults, violations_by_rule)
        Path(plan.folder, "faults.txt").write_text("".join(f"{fault}\n" for fault in faults))
        report.write_violations(evidence, faults, violations_by_rule, Path(plan.folder, "violations.txt"))
        violation_count = sum(map(len, violations_by_rule.values()))
        print(
            f"{plan.database}: {len(faults):,} faults over {len(evidence.jobs):,} jobs in "
            f"{time.monotonic() - began:.0f} s, with {violation_count:,} violations"
        )
        broken = [rule for rule, violations in violations_by_rule.items() if violations]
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


def main(plan: RunPlan) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    folder = Path(plan.folder)
    for name in ("ledger", "call_markers"):
        (folder / name).mkdir()
    os.environ["TORTURE_FOLDER"] = plan.folder
    with Cluster(folder, plan.networked) as cluster:
        if plan.database == "postgres":
            cluster.use_postgres()
        broken = TortureRun(plan, cluster).run()
    (folder / "broken.json").write_text(json.dumps(broken))


if __name__ == "__main__":
    main(RunPlan(*json.loads(sys.argv[1])))
