"""Watches the other workers' heartbeats, and takes back the jobs of those that are gone."""

from typing import NamedTuple

from onward.store.engine.rescue import rescue
from onward.store.engine.workers import Heartbeat, WorkerRecord, has_row
from onward.store.schedules import definitions
from onward.worker.clock import Clock
from onward.worker.platform import waiting_list
from onward.worker.supervisor import liveness_file
from onward.worker.supervisor.cycles.poller import Poller
from onward.worker.supervisor.database_calls import DatabaseCalls
from onward.worker.supervisor.liveness_file import LivenessFile


class _SignOfLife(NamedTuple):
    heartbeat_count: int
    file_touched_at: float


class _Observation(NamedTuple):
    sign: _SignOfLife
    unchanged_since: float


def _taking_over(worker: str) -> str:
    return f"taking over from {worker}"


class Rescuer:
    """Rescues a worker's jobs once its lock file proves it dead, or it has been silent for its whole lease.

    No two hosts' clocks are compared. This worker must itself have watched the silence, with no gap in its
    own heartbeats, so neither an outage nor a jump of a clock can cause a rescue.
    """

    def __init__(
        self,
        database: DatabaseCalls,
        poller: Poller,
        record: WorkerRecord,
        liveness: LivenessFile,
        clock: Clock,
    ) -> None:
        self._database, self._poller, self._record = database, poller, record
        self._liveness, self._clock = liveness, clock
        self.seen_alive: set[str] = set()  # the workers whose sign of life has changed while watched
        self._observations: dict[str, _Observation] = {}
        self._schedules_updated_for: set[str] = set()  # the workers that were alive then

    def restart_watch(self) -> None:
        """Counts every silence from now, as what kept this worker from the database may have kept others."""
        self._observations.clear()

    def update_schedules_soon(self) -> None:
        """Makes the next `check` update the schedules, even if no worker has come or gone."""
        self._schedules_updated_for = set()

    def check(self, heartbeats: list[Heartbeat]) -> None:
        """Rescues the jobs of the workers that are gone, given the latest heartbeats of all workers."""
        alive, refusals = {heartbeat.worker for heartbeat in heartbeats}, self._poller.refusals
        for worker in self._observations.keys() - alive:  # another worker has rescued it
            refusals.clear(_taking_over(worker))
        for heartbeat, proven_dead in self._find_gone(heartbeats):
            with refusals.noting(_taking_over(heartbeat.worker)):
                self._rescue(heartbeat, proven_dead)
                alive.discard(heartbeat.worker)
        if alive != self._schedules_updated_for:  # a schedule is active while a live worker declares it
            with refusals.noting("updating the schedules"):
                self._database.write(lambda tx: definitions.reconcile(tx, self._record.app))
                self._schedules_updated_for = alive
            self._poller.expect_work()

    def _find_gone(self, heartbeats: list[Heartbeat]) -> list[tuple[Heartbeat, bool]]:
        """Returns the workers to rescue, each with whether it is proven dead."""
        now, earlier, gone = self._clock.now(), self._observations, []
        self._observations = {}
        for heartbeat in heartbeats:
            if (worker := heartbeat.worker) == self._record.id:
                continue
            latest = _Observation(self._sign_of_life(heartbeat), now)
            observation = earlier.get(worker, latest)
            if observation.sign != latest.sign:
                observation = latest
                self.seen_alive.add(worker)
            self._observations[worker] = observation
            proven_dead = liveness_file.is_dead(self._liveness.folder, worker)
            if proven_dead or now - observation.unchanged_since > heartbeat.lease:
                gone.append((heartbeat, proven_dead))
        self.seen_alive &= self._observations.keys()
        return gone

    def _sign_of_life(self, heartbeat: Heartbeat) -> _SignOfLife:
        # On SQLite, slow writers can block a live worker's heartbeat, but it can still touch its lock file.
        if self._database.is_local_file:
            return _SignOfLife(
                heartbeat.beats, liveness_file.touched_at(self._liveness.folder, heartbeat.worker)
            )
        return _SignOfLife(heartbeat.beats, 0.0)

    def _rescue(self, heartbeat: Heartbeat, proven_dead: bool) -> None:
        folder = self._liveness.folder
        only_waited = (
            waiting_list.never_started(folder, heartbeat.worker) if proven_dead and folder else set()
        )
        transitions, has_more = self._database.write(
            lambda tx: (rescue(tx, heartbeat, proven_dead, only_waited), has_row(tx, heartbeat.worker))
        )
        if proven_dead and not has_more:  # otherwise the next check goes on
            self._liveness.remove(heartbeat.worker)
        self._poller.report_transitions(transitions)
        self._poller.expect_work()
