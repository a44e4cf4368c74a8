"""The faults that hit one worker: kills, freezes, partitions, latency, and its replacement in a deploy."""

import contextlib
import os
import signal
import time
from collections.abc import Sequence
from random import Random

from onward.model.stopped_attempts import STOP_TIMEOUT
from onward.worker.supervisor.shutdown import OUTAGE_TIMEOUT
from torture import call_markers
from torture.cluster import GRACE, WorkerSlot
from torture.faults.log import LONG_SHARE, FaultLog, duration

AIMED_SHARE = 0.7
SHUTDOWN_TIMEOUT = 30


class WorkerFaults:
    """Each method causes a fault, waits, and lifts it."""

    def __init__(self, log: FaultLog) -> None:
        self._log = log
        self.exits: list[str] = []  # of workers that nobody killed

    def restart_if_exited(self, worker: WorkerSlot) -> bool:
        if (status := worker.process.returncode) is None:
            return False
        pid = worker.process.pid
        # A worker whose first runner dies while it imports the app says so, and does not start.
        import_was_killed = any((fault.kind, fault.supervisor) == ("kill runner", pid) for fault in self._log)
        if not import_was_killed or worker.has_started:
            self._note_exit(worker, f"exited with {status}")
        worker.restart()
        return True

    def kill_runner(self, worker: WorkerSlot, rng: Random) -> None:
        if runners := _wait_for_call(worker, rng) or _any_runner(worker, rng):
            with self._recording("kill runner", worker, runners):
                _send(runners, signal.SIGKILL)

    def kill_supervisor(self, worker: WorkerSlot, rng: Random) -> None:
        _wait_for_call(worker, rng)
        with self._recording("kill supervisor", worker):
            worker.process.signal(signal.SIGKILL)
            time.sleep(duration(rng))
            worker.restart()

    def kill_worker(self, worker: WorkerSlot, rng: Random) -> None:
        _wait_for_call(worker, rng)
        with self._recording("kill worker", worker):
            worker.process.kill()
            time.sleep(duration(rng))
            worker.restart()

    def freeze_runner(self, worker: WorkerSlot, rng: Random) -> None:
        if runners := _wait_for_call(worker, rng) or _any_runner(worker, rng):
            with self._recording("freeze runner", worker, runners):
                _freeze(runners, duration(rng, LONG_SHARE / 3))

    def freeze_supervisor(self, worker: WorkerSlot, rng: Random) -> None:
        _wait_for_call(worker, rng)
        with self._recording("freeze supervisor", worker):
            _freeze([worker.process.pid], duration(rng))

    def freeze_worker(self, worker: WorkerSlot, rng: Random) -> None:
        runners = worker.runner_pids
        _wait_for_call(worker, rng)
        with self._recording("freeze worker", worker, runners):
            everyone = [worker.process.pid, *runners]
            _freeze(rng.sample(everyone, len(everyone)), duration(rng, 2 * LONG_SHARE))

    def partition(self, worker: WorkerSlot, rng: Random) -> None:
        _wait_for_call(worker, rng)
        with self._recording("partition", worker):
            worker.host.unplug()
            time.sleep(duration(rng, 0.5))
            worker.host.plug_in()

    def add_latency(self, worker: WorkerSlot, rng: Random) -> None:
        latency, jitter = rng.uniform(0.002, 0.03), rng.uniform(0.002, 0.08)
        with self._recording("latency", worker), worker.link.slowed(latency, jitter):
            time.sleep(rng.uniform(0.2, 1.5))

    def deploy(self, worker: WorkerSlot, version: int) -> None:
        """Shuts the worker down as an operator would, and starts it with this version of the tasks."""
        with self._recording("deploy", worker):
            began = time.monotonic()
            try:
                status = worker.process.stop(SHUTDOWN_TIMEOUT)
            except AssertionError:
                self._note_exit(worker, f"was still running {SHUTDOWN_TIMEOUT} s after SIGTERM")
            else:
                # A worker exits with 1 if its database stays away for all of this time.
                gave_up = status == 1 and time.monotonic() - began > GRACE + STOP_TIMEOUT + OUTAGE_TIMEOUT
                if status and not gave_up and worker.has_started:
                    self._note_exit(worker, f"exited with {status} after SIGTERM")
            worker.version = version
            worker.restart()

    def _recording(
        self, kind: str, worker: WorkerSlot, runners: Sequence[int] = ()
    ) -> contextlib.AbstractContextManager[None]:
        return self._log.recording(kind, worker.process.pid, runners)

    def _note_exit(self, worker: WorkerSlot, how: str) -> None:
        self.exits.append(f"worker {worker.process.pid} {how}; see {worker.log}")
        print(f"  PROBLEM: {self.exits[-1]}", flush=True)


def _wait_for_call(worker: WorkerSlot, rng: Random) -> list[int]:
    """Usually waits until a runner is in the middle of a call, and returns its pid in a list."""
    runner = call_markers.wait_for_next(worker.process.pid) if rng.random() < AIMED_SHARE else None
    return [runner] if runner else []


def _any_runner(worker: WorkerSlot, rng: Random) -> list[int]:
    pids = worker.runner_pids
    return rng.sample(pids, min(1, len(pids)))


def _send(pids: list[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def _freeze(pids: list[int], seconds: float) -> None:
    _send(pids, signal.SIGSTOP)
    time.sleep(seconds)
    _send(pids, signal.SIGCONT)
