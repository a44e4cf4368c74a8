"""Decides when a worker started with `--burst` has nothing left to do."""

from onward.store.db.transaction import Transaction
from onward.store.engine.batches import runner
from onward.store.queries import queues
from onward.worker.clock import Clock
from onward.worker.pool.pool import RunnerPool
from onward.worker.supervisor.cycles.poller import Poller
from onward.worker.supervisor.database_calls import DatabaseCalls
from onward.worker.supervisor.maintenance.services import Maintenance

BURST_CHECK_INTERVAL = 0.02


class BurstCheck:
    """Looks for any reason for a burst worker to go on."""

    def __init__(
        self,
        database: DatabaseCalls,
        pool: RunnerPool,
        poller: Poller,
        maintenance: Maintenance,
        clock: Clock,
    ) -> None:
        self._database, self._pool, self._poller = database, pool, poller
        self._maintenance, self._clock = maintenance, clock
        self._check_at = 0.0

    def is_drained(self) -> bool:
        """Whether nothing is running, due, or yet to come from a crash, a rescue, a rate or a cascade."""
        now = self._clock.now()
        too_soon = now < max(self._poller.recovery_at, self._check_at)
        if too_soon or self._pool.is_busy() or self._maintenance.pruner.is_pruning:
            return False
        self._check_at = now + BURST_CHECK_INTERVAL
        if self._work_may_return() or self._database.read(runner.any_left):
            return False
        if is_drained := self._poller.is_drained():
            self._database.read(self._database.check_schema)  # a newer schema hides all work
        return is_drained

    def _work_may_return(self) -> bool:
        """Whether jobs that this worker could run wait on a rate, or on a worker that may be dead."""
        seen_alive = self._maintenance.rescuer.seen_alive

        def read(tx: Transaction) -> list[tuple[str, str]]:
            running = queues.running_task_queues(tx)
            may_be_rescued = [(task, queue) for task, queue, worker in running if worker not in seen_alive]
            return may_be_rescued + queues.rate_limited_task_queues(tx)

        return any(self._poller.claim_config.serves(task, queue) for task, queue in self._database.read(read))
