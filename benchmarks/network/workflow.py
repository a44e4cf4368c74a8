"""What a workflow of 100,000 members does to heartbeats and to a neighbour, with PostgreSQL 2 ms away.

One worker runs the workflow: a group of no-op jobs, and then a last job. Another, of four slots, runs a
backlog of 20 ms jobs from its own queue. Its rate in each phase is a share of its rate just before the
workflow. A heartbeat is late by however much more than a second has passed since the one before.

success   from before the workflow is built, until its result
prune     then from the launch of a worker that keeps jobs for a second, until no member is stored
rollback  from the start of a last job that fails, until its rollback is over; one member in 100 has an undo
undo-all  the same with an undo for every member, until all are stored and the first 1,000 have run
cancel    from the launch of `onward cancel`, while the first members run, until all have ended

Undos run one at a time, so each waits for some round trips, and 100,000 take most of an hour.
`--only undo-all --undos 100000` follows them to the end.
"""

import contextlib
import os
import subprocess
import sys
import time

from benchmarks.harness import Trial
from benchmarks.network.neighbour import Neighbour
from benchmarks.network.proxy import DelayProxy
from benchmarks.network.work import JOB_SECONDS, SLOTS, work
from benchmarks.stamps import stamp, start_times
from benchmarks.trial import onward_worker, wait
from onward import Abort, App, JobCancelled, JobFailed, chain, group

CASES = ["success", "rollback", "undo-all", "cancel"]
UNDO_EVERY = {"rollback": 100, "undo-all": 1}  # how many members there are for each that has an undo
PHASE_TIMEOUT = 3 * 3600
# Stamps, counted from the end, since the neighbour's jobs have those from 0.
MEMBER_STARTED, LAST_JOB_STARTED = -2, -3
FIRST_UNDO = -4  # and so on downwards, by the number of its member
app = App(keep=float(os.environ.get("BENCH_KEEP", 86_400)))


@app.task(queue="neighbour")
def neighbour_job(number: int) -> None:
    work(number)


@app.task
def member(number: int, slow: bool) -> None:
    stamp(MEMBER_STARTED)
    if slow:
        time.sleep(JOB_SECONDS)


@app.task
def undo(number: int) -> None:
    stamp(FIRST_UNDO - number)


@app.task
def last(fail: bool) -> None:
    stamp(LAST_JOB_STARTED)
    if fail:
        raise Abort("refused")


def add_options(parser):
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES, help="success includes prune")
    parser.add_argument("--members", type=int, default=100_000)
    parser.add_argument("--undos", type=int, default=1000, help="how many of the undos to wait for")
    parser.add_argument("--delay", type=float, default=2, help="a round trip, in ms")
    parser.set_defaults(rounds=1)


def run(bench):
    options = bench.options
    members = bench.scaled(options.members)
    sizes = {"members": members, "undos": min(options.undos, members), "delay": options.delay}
    trials = {case: Trial(trial, "postgres", {"case": case, **sizes}) for case in options.only}
    for case, found in bench.medians(trials).items():
        for phase in ["success", "prune"] if case == "success" else [case]:
            what = f"{phase} of {members:,} in {found[f'{phase} seconds']:.1f} s"
            late, share = found[f"{phase} heartbeat_late_s"], found[f"{phase} neighbour_percent"]
            bench.check_target(f"{what}, latest heartbeat", late, "s late", at_most=2)
            bench.check_target(f"{what}, neighbour", share, "% of its rate", at_least=50)
        if case in UNDO_EVERY:
            print(f"{case}: an undo took {found[f'{case} ms_per_undo']:.1f} ms")


def trial(case, members, undos, delay):
    app.counts()  # The first use creates the tables.
    stored_undos = len(range(0, members, UNDO_EVERY.get(case, 1)))
    with DelayProxy(os.environ["BENCH_URL"], delay) as proxy, contextlib.ExitStack() as stack:

        def start_worker(queue, **variables):
            flags = ["--queues", queue, "--processes", str(SLOTS)]
            return stack.enter_context(onward_worker(__name__, *flags, env=proxy.environment | variables))

        def client(*arguments):
            command = [sys.executable, *arguments]
            return subprocess.check_output(command, env=proxy.environment, text=True).strip()

        def enqueue():
            code = f"from {__name__} import *; print(enqueue_workflow{case, members}.id)"
            return app.job(client("-c", code))

        def until(condition):
            wait(worker, condition, pause=0.1, timeout=PHASE_TIMEOUT)

        def prune():
            start_worker("default", BENCH_KEEP="1")
            until(lambda: not app.jobs(task=member.name, limit=1))

        def roll_back():
            if undos >= stored_undos:
                assert _wait_for_error(job, JobFailed).rolled_back
            else:
                wait(worker, lambda: len(_undo_starts(members)) >= undos, pause=0.5, timeout=PHASE_TIMEOUT)

        def cancel():
            client("-m", "onward", "cancel", job.id)
            _wait_for_error(job, JobCancelled)
            until(lambda: not app.jobs(task=member.name, state=["queued", "running", "waiting"], limit=1))

        worker = start_worker("default")
        neighbour = stack.enter_context(Neighbour(app, neighbour_job, start_worker("neighbour")))
        if case == "success":
            phases = {case: neighbour.measure(lambda: enqueue().result(PHASE_TIMEOUT))}
            assert _count(member, "succeeded") == members
            phases["prune"] = neighbour.measure(prune)
        elif case in UNDO_EVERY:
            job = enqueue()
            until(lambda: start_times[LAST_JOB_STARTED])
            phases = {case: neighbour.measure(roll_back)}
            started = _undo_starts(members)
            phases[case]["ms_per_undo"] = 1000 * (max(started) - min(started)) / max(1, len(started) - 1)
            assert _count(undo, None) == stored_undos
        else:
            job = enqueue()
            until(lambda: start_times[MEMBER_STARTED])
            phases = {case: neighbour.measure(cancel)}
    return {f"{phase} {key}": value for phase, figures in phases.items() for key, value in figures.items()}


def _wait_for_error(job, expected):
    try:
        job.result(PHASE_TIMEOUT)
    except expected as error:
        return error
    raise AssertionError("The workflow succeeded")


def _undo_starts(members):
    return list(filter(None, start_times[FIRST_UNDO - members + 1 : FIRST_UNDO + 1]))


def _count(task, state):
    return sum(1 for _ in app.jobs(task=task.name, state=state, limit=None))


def enqueue_workflow(case, members):
    calls = [member.bind(number, slow=case == "cancel") for number in range(members)]
    if case in UNDO_EVERY:
        for number in range(0, members, UNDO_EVERY[case]):
            calls[number].undo(undo.bind(number))
    return chain(group(*calls), last.bind(fail=case in UNDO_EVERY)).enqueue()
