"""Runs the failovers under load, and prints the pauses and any violation."""

import argparse
import os
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.support.processes import Process
from tests.support.servers import sql
from tests.support.waiting import wait_until
from torture.failover import checks, pauses
from torture.failover.cluster import TIMING, Cluster, Member
from torture.ledger import Ledger

FAULTS = ("kill", "freeze", "switchover")
WORKERS = 2
STEADY_SECONDS = 3  # of load on a whole cluster, before and after each fault
FROZEN_SECONDS = 8  # for which a frozen primary stays so after it has been replaced
HELD_BACK_SECONDS = 2
DRAIN_TIMEOUT = 60


def _fail_over(cluster: Cluster, fault: str, holds_back: bool) -> pauses.Failover:
    """Takes the primary away, and returns once it follows the new one."""
    old = cluster.wait_until_whole()
    others = [member for member in cluster.members if member is not old]
    if holds_back:
        old.hold_back_replication()
        time.sleep(HELD_BACK_SECONDS)
    began_at = time.time()
    if fault == "kill":
        old.kill()
        writable_at = pauses.wait_for_new_primary(others)
        time.sleep(STEADY_SECONDS)
        old.start()
    elif fault == "freeze":
        old.freeze()
        writable_at = pauses.wait_for_new_primary(others)
        time.sleep(FROZEN_SECONDS)
        old.thaw()  # It takes itself for the primary, until its Patroni demotes it.
    else:
        with ThreadPoolExecutor(1) as thread:
            request = thread.submit(old.ask_patroni, "/switchover", {"leader": old.name})
            writable_at = pauses.wait_for_new_primary(others)
            request.result()
    cluster.wait_until_whole()
    time.sleep(STEADY_SECONDS)
    return pauses.Failover(fault, began_at, writable_at, time.time())


def _workers_listen(primary: Member) -> bool:
    query = "SELECT 1 FROM pg_stat_activity WHERE query = 'LISTEN onward'"
    with suppress(AssertionError):
        return wait_until(lambda: len(primary.query(query)) >= WORKERS, timeout=15)
    return False


def _start_worker(folder: Path, number: int) -> Process:
    command = [sys.executable, "-m", "onward", "worker", "torture.failover.workload:app"]
    # With no lock files in common, the workers are like those of separate hosts.
    env = os.environ | {"ONWARD_RUN_DIR": str(folder / f"host-{number}")}
    return Process([*command, "--processes=1", "--threads=8"], log=folder / f"worker-{number}.log", env=env)


def _run(cluster: Cluster, folder: Path, faults: list[str], holds_back: bool) -> list[checks.Violation]:
    (ledger := Ledger(folder / "ledger")).folder.mkdir()
    os.environ.update(ONWARD_URL=cluster.url, FAILOVER_LEDGER=str(ledger.folder))
    from torture.failover import load, workload  # They read those variables.

    primary_url = f"{cluster.url}?target_session_attrs=read-write"  # for psycopg alone
    sql(primary_url, "CREATE TABLE postings (name text)")
    sql(primary_url, "CREATE TABLE probes ()")
    found, failovers = [], []
    with ExitStack() as stack:
        workers = [stack.enter_context(_start_worker(folder, number)) for number in range(WORKERS)]
        wait_until(lambda: len(workload.app.workers()) == WORKERS, what="the workers to start")
        with load.running():
            time.sleep(STEADY_SECONDS)
            for fault in faults:
                print(f"{fault}: {cluster.roles()}", flush=True)
                failovers.append(_fail_over(cluster, fault, holds_back))
                if not _workers_listen(cluster.wait_until_whole()):
                    found.append(checks.Violation("a worker does not listen on the new primary", fault))
        workload.app.schedules.pause("each second")
        with suppress(AssertionError):  # The checker names the jobs that are left.
            unfinished = "SELECT 1 FROM onward_jobs WHERE state <> 'succeeded' LIMIT 1"
            wait_until(lambda: not sql(primary_url, unfinished), DRAIN_TIMEOUT)
        exited = [worker for worker in workers if worker.returncode is not None]
        found += [checks.Violation("a worker exited", worker.log.name) for worker in exited]
    cases = ledger.by_case()
    entries = [entry for case in cases.values() for entry in case]
    states = dict(sql(primary_url, "SELECT id::text, state FROM onward_jobs"))
    postings = [name for (name,) in sql(primary_url, "SELECT name FROM postings")]
    kinds = Counter(entry.kind for entry in entries)
    print(f"\nPatroni's timing in seconds: {TIMING}. Load average: {os.getloadavg()[0]:.1f}\n")
    print(pauses.HEADER, *(pauses.describe(failover, entries) for failover in failovers), sep="\n")
    print(
        f"\n{len(states):,} jobs, {kinds['effect']:,} once steps, {len(postings):,} transaction steps and "
        f"{kinds['slot']:,} slots. {kinds['acknowledged']:,} enqueues returned, {kinds['refused']:,} raised."
    )
    return found + checks.violations(cases, states, postings)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m torture.failover", description=__doc__)
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=FAULTS, help="in this order")
    parser.add_argument(
        "--asynchronous",
        action="store_true",
        help="kill a primary whose standbys are asynchronous and behind; succeed only if jobs are found lost",
    )
    parser.add_argument("--keep", action="store_true", help="keep the ledger and the logs")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the servers are stopped
    folder, passed = Path(tempfile.mkdtemp(prefix="onward-failover-")), False
    try:
        with Cluster() as cluster:
            try:
                cluster.start(is_synchronous=not options.asynchronous)
                faults = ["kill"] if options.asynchronous else options.faults
                found = _run(cluster, folder, faults, holds_back=options.asynchronous)
            finally:
                for member in cluster.members:
                    (folder / f"{member.name}.log").write_text(member.log)
        for rule, count in (rules := Counter(violation.rule for violation in found)).items():
            print(f"VIOLATED {count:,} times: {rule}")
        (folder / "violations.txt").write_text("".join(f"{rule}: {subject}\n" for rule, subject in found))
        passed = checks.LOST in rules if options.asynchronous else not found
        if options.asynchronous:
            print("The checker caught the loss." if passed else "The checker found no lost job.")
        elif passed:
            print("No violation.")
        return 0 if passed else 1
    finally:
        if passed and not options.keep:
            shutil.rmtree(folder)
        else:
            print(f"The ledger and the logs are in {folder}")


if __name__ == "__main__":
    sys.exit(main())
