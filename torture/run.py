"""One run on one database. It has a process of its own, for its namespace and its copy of Onward."""

import gc
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path

from tests.support.servers import sql
from tests.support.waiting import wait_until
from torture import report, settings
from torture.client.doubts import resolve_doubts
from torture.client.light import LightClient
from torture.client.mixed import MixedClient
from torture.client.programs import ProgramClient
from torture.client.progress import Progress
from torture.client.scripts import Scripts
from torture.cluster import Cluster
from torture.evidence import Evidence
from torture.faults.injector import FAVOUR, FaultInjector
from torture.faults.log import FaultLog
from torture.faults.operations import Operations
from torture.programs.nodes.steps import ROWS_TABLE
from torture.settings import RunPlan
from torture.workload import app
from torture.world import ledger

BATCH_SECONDS = 1.0
ROUND_SECONDS = 0.3  # of the programs' operators
MAX_CATCH_UP = 10.0  # the seconds of an outage that the client makes up for
STALL_TIMEOUT = 20.0
DRAIN_TIMEOUT, SHORT_DRAIN_TIMEOUT = 240.0, 90.0


class TortureRun:
    """Runs the workload under faults, lets it drain, and checks the evidence."""

    def __init__(self, plan: RunPlan, cluster: Cluster) -> None:
        self._plan, self._cluster = plan, cluster
        self._faults, self._scripts, self._progress = FaultLog(), Scripts(), Progress(plan.database)
        self._light, self._programs = LightClient(plan.seed), ProgramClient(plan.seed)
        self._mixed = MixedClient(plan.seed, self._scripts)
        self._operations = Operations(self._scripts, self._faults)
        self._batch_at: float | None = None
        self._faults_stopped, self._finished = threading.Event(), threading.Event()

    def run(self) -> list[str]:
        """Returns the rules that were broken."""
        began, cluster = time.monotonic(), self._cluster
        self._operations.start_schedules()
        sql(cluster.url, "CREATE TABLE postings (owner text, step text, receipt text)")
        sql(cluster.url, f"CREATE TABLE {ROWS_TABLE} (case_id text, receipt text)")
        cluster.start_workers(dict(os.environ))
        wait_until(lambda: len(app.workers()) == len(cluster.workers), 60, "the workers to start")
        self._mixed.enqueue_subscriptions()
        injector = FaultInjector(self._plan, cluster, self._faults, self._operations)
        cluster.callback(injector.wait_until_lifted)
        operating = [
            _in_thread(self._repeat, 0.03, self._scripts.run_due),
            _in_thread(self._repeat, ROUND_SECONDS, self._programs.operate),
            _in_thread(self._repeat, 0.7, resolve_doubts),
            _in_thread(self._repeat, 1.0, self._progress.count_unfinished),
        ]
        program_pace = FAVOUR if self._plan.favoured == "programs" else self._plan.pace
        enqueueing = [
            _in_thread(self._pace, 1 / BATCH_SECONDS, self._enqueue_batch, 0),
            _in_thread(self._pace, self._plan.pace * self._mixed.bursts_a_second, self._mixed.enqueue_burst),
            _in_thread(self._pace, program_pace * settings.PROGRAMS_A_SECOND, self._programs.enqueue_one),
        ]
        self._inject_faults(injector, [*operating, *enqueueing])
        faults_stopped_at = time.monotonic()
        for thread in enqueueing:
            thread.result(DRAIN_TIMEOUT)
        self._operations.stop_schedules()
        injector.deploy_newest()
        self._drain(injector)
        print(f"  {self._plan.database}: drained in {time.monotonic() - faults_stopped_at:.0f} s", flush=True)
        self._finished.set()
        for thread in operating:
            thread.result(DRAIN_TIMEOUT)
        for worker in cluster.workers:
            worker.process.kill()
        return self._check_and_report(injector.exits, began)

    @property
    def _featured_jobs(self) -> int:
        """How many jobs that are not plain have been acknowledged. Children and undos add to them."""
        return self._light.acknowledged["featured"] + self._mixed.featured_jobs

    def _enqueue_batch(self) -> None:
        """Makes up in one batch for the time that an outage took."""
        earlier, self._batch_at = self._batch_at, time.monotonic()
        self._light.enqueue_light(min(self._batch_at - (earlier or self._batch_at), MAX_CATCH_UP))
        self._light.enqueue_plain(int(self._featured_jobs * settings.PLAIN_JOBS_PER_OTHER))

    def _pace(
        self, times_a_second: float, enqueue: Callable[[], None], catch_up: float = MAX_CATCH_UP
    ) -> None:
        """Enqueues at this rate until the faults end, but not while the workers are behind."""
        due_at = time.monotonic()
        while not self._faults_stopped.wait(due_at - time.monotonic()):
            if not self._progress.is_backlogged:
                enqueue()
            due_at = max(due_at + 1 / times_a_second, time.monotonic() - catch_up)

    def _repeat(self, seconds: float, action: Callable[[], None]) -> None:
        while not self._finished.wait(seconds):
            action()

    def _inject_faults(self, injector: FaultInjector, client_threads: list[Future[None]]) -> None:
        """Goes on until the run has reached its figures, however long that takes, unless Onward stalls."""
        plan, began = self._plan, time.monotonic()
        while not self._progress.has_given_up:
            elapsed, jobs = time.monotonic() - began, self._featured_jobs + self._light.acknowledged["plain"]
            if elapsed >= plan.seconds and len(self._faults) >= plan.faults and jobs >= plan.jobs:
                break
            if injector.continue_deploy():
                self._scripts.call_later(0, self._mixed.enqueue_subscriptions)
            if len(self._faults) < elapsed * settings.FAULTS_A_SECOND:
                injector.inject_one()
            self._progress.report(len(self._faults), jobs)
            for thread in client_threads:
                if thread.done():
                    thread.result()
            time.sleep(0.03)
        self._faults_stopped.set()
        injector.wait_until_lifted()

    def _drain(self, injector: FaultInjector) -> None:
        """Waits until every job has finished, or no more do."""
        began = moved_at = time.monotonic()
        last, timeout = None, DRAIN_TIMEOUT if self._plan.seconds > 30 else SHORT_DRAIN_TIMEOUT
        while (now := time.monotonic()) < min(moved_at + STALL_TIMEOUT, began + timeout):
            injector.restart_exited_workers()
            has_scripts = self._scripts.unfinished  # read first, as a script's last act may start a job
            counts = self._progress.count_unfinished()
            if not has_scripts and not counts:
                return
            if counts != last:
                last, moved_at = counts, now
            time.sleep(0.25)

    def _check_and_report(self, exits: list[str], began: float) -> list[str]:
        plan, faults, url = self._plan, self._faults, self._cluster.url
        gc.disable()  # it would pass over the millions of objects that follow again and again, and free none
        self._mixed.read_streams()
        postings = sql(url, "SELECT owner, step, receipt FROM postings")
        jobs = list(app.jobs(limit=None))
        evidence = Evidence(ledger.by_case(), jobs, postings, faults, self._programs.conclude(url))
        violations_by_rule = report.check_rules(evidence, exits)
        report.show(evidence, faults, violations_by_rule)
        Path(plan.folder, "faults.txt").write_text("".join(f"{fault}\n" for fault in faults))
        report.write_violations(evidence, faults, violations_by_rule, Path(plan.folder, "violations.txt"))
        violation_count = sum(map(len, violations_by_rule.values()))
        featured = sum(map(report.is_featured, jobs))
        print(
            f"{plan.database}: {len(faults):,} faults over {len(jobs):,} jobs, of which {featured:,} "
            f"({featured / len(jobs):.1%}) are not plain, with {len(evidence.programs):,} generated "
            f"programs, in {time.monotonic() - began:.0f} s: {violation_count:,} violations"
        )
        broken = [rule for rule, violations in violations_by_rule.items() if violations]
        if shortfall := report.shortfall(plan, len(faults), len(jobs), featured):
            print(f"TOO SMALL: {shortfall}")
            broken.append("the run reaches its size")
        return broken


def _in_thread(function: Callable[..., None], *args: object) -> Future[None]:
    """A daemon, unlike an executor's, so that a hung client cannot hold the run past its time."""
    future: Future[None] = Future()
    work = partial(function, *args)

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
    for name in ("ledger", "call_markers", "programs"):
        (folder / name).mkdir()
    with Cluster(folder, plan.networked) as cluster:
        if plan.database == "postgres":
            cluster.use_postgres()
        os.environ["ONWARD_URL"] = cluster.url
        broken = TortureRun(plan, cluster).run()
    (folder / "broken.json").write_text(json.dumps(broken))


if __name__ == "__main__":
    main(RunPlan(*json.loads(sys.argv[1])))
