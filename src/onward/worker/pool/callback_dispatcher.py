"""Finds runners for callbacks (listeners and retry policies), and sees that each callback ends."""

from collections import deque

from onward.model.claims import FailedAttempt
from onward.model.deliveries import MAX_TRIES, DeliveryKind, MissedCall
from onward.model.failure import ErrorInfo, dump_error
from onward.worker import protocol
from onward.worker.clock import Clock
from onward.worker.log import WorkerLog
from onward.worker.pool import callbacks
from onward.worker.pool.callbacks import Callback, LogCall, RetryPolicyCall
from onward.worker.pool.event_delivery import Delivery, EventProgress
from onward.worker.pool.outbox import Outbox
from onward.worker.pool.runner_handle import RunnerHandle
from onward.worker.pool.spawner import Spawner

MAX_SLOW_EVENTS = 100  # no retries are claimed while runners hold more events than this
MAX_HUNG_THREADS = 200  # in one runner; then it is replaced, whatever else it is doing
STALLED_AFTER = 5.0  # a runner that reports nothing on a delivery for this long is blocked, as by a C call
AVOID_JOBS_FOR = 5.0  # after a crash, events wait this long for a runner that has no jobs
PAUSE_AFTER_CRASH = 1.0  # between isolated retries, so that they leave the new runner to other work
MAX_WAITING_FAILURES = 1000  # that wait to be logged by a runner; more go to the worker's own log
MAX_WAITING_TRACEBACK_CHARS = 4 * 1024 * 1024
MAX_LOG_TRIES = 2


class CallbackDispatcher:
    """Queues callbacks, follows them in their runners, and puts their results in the outbox."""

    def __init__(self, spawner: Spawner, outbox: Outbox, log: WorkerLog, clock: Clock) -> None:
        self._spawner, self._outbox, self._log, self._clock = spawner, outbox, log, clock
        self.waiting: deque[Callback] = deque()
        self._crashed_at = float("-inf")  # when a runner last died while a listener ran

    def add(self, callback: Callback) -> None:
        """Queues a callback for the next `dispatch`."""
        self.waiting.append(callback)

    def log_failures(self, failures: list[FailedAttempt]) -> None:
        """Has a runner write failures to the app's `logging`. With no handler there, it logs them here."""
        if not failures:
            return
        waiting = next((call for call in self.waiting if isinstance(call, LogCall)), None)
        manifest = self._spawner.manifest
        is_full = waiting is not None and (
            len(waiting.failures) >= MAX_WAITING_FAILURES
            or sum(len(each.error.traceback) for each in waiting.failures) >= MAX_WAITING_TRACEBACK_CHARS
        )
        if manifest is None or not manifest.hears_failures or is_full:
            self._abandon(LogCall(failures))
        elif waiting is not None:
            waiting.failures += failures
        else:
            self.add(LogCall(failures))
            self.dispatch()

    def unfinished(self) -> list[Callback]:
        """Returns the callbacks that are waiting or running."""
        found = list(self.waiting)
        for runner in self._spawner.runners:
            found += runner.callbacks.deliveries.values()
            if isinstance(runner.callbacks.current, RetryPolicyCall | LogCall):
                found.append(runner.callbacks.current)
        return found

    def has_room_for(self, kind: DeliveryKind) -> bool:
        """Whether the worker should claim another batch of events of this kind."""
        now, runners = self._clock.now(), self._spawner.runners
        in_progress = list(self.waiting)
        for callback in filter(None, (runner.callbacks.current for runner in runners)):
            # Isolated retries go strictly one at a time, or slow ones would take up every runner.
            if kind is DeliveryKind.ISOLATED_RETRY or now - callback.active_at < STALLED_AFTER:
                in_progress.append(callback)
        if any(isinstance(callback, Delivery) and callback.kind is kind for callback in in_progress):
            return False
        if kind is DeliveryKind.ISOLATED_RETRY and now < self._crashed_at + PAUSE_AFTER_CRASH:
            return False
        if kind is DeliveryKind.RETRY:
            held = sum(
                len(batch.events) for runner in runners for batch in runner.callbacks.deliveries.values()
            )
            if held > MAX_SLOW_EVENTS:
                return False
        return any(runner.usable for runner in runners)

    def dispatch(self) -> None:
        """Sends each waiting callback to a runner, if one is free."""
        now = self._clock.now()
        for callback in list(self.waiting):
            if (runner := self._runner_for(callback, now)) is not None:
                self.waiting.remove(callback)
                callback.active_at = now
                runner.callbacks.add(callback)
                runner.send(callback.message())
            elif isinstance(callback, Delivery) and callback.kind is DeliveryKind.ISOLATED_RETRY:
                self._wait_for_idle_runner(callback, now)
        if self.waiting:
            self._spawner.grow()

    def _wait_for_idle_runner(self, delivery: Delivery, now: float) -> None:
        """Pauses a runner of short jobs, so that it becomes idle. Long jobs are not disturbed."""
        if now - delivery.active_at > STALLED_AFTER:  # another worker may have an idle one
            self.waiting.remove(delivery)
            self._abandon(delivery)
        elif not self._spawner.expects_another():
            for runner in self._spawner.runners:
                if (
                    runner.usable
                    and runner.jobs.claims
                    and runner.jobs.all_short
                    and not runner.callbacks.deliveries
                ):
                    runner.jobs.pause(PAUSE_AFTER_CRASH)
                    break

    def _runner_for(self, callback: Callback, now: float) -> RunnerHandle | None:
        """Picks a runner. A busy one serves if there can be no other, so long jobs cannot delay an alert."""
        free = [
            runner for runner in self._spawner.runners if runner.usable and runner.callbacks.current is None
        ]
        avoid_jobs = self._spawner.expects_another()
        if isinstance(callback, Delivery):
            if callback.kind is DeliveryKind.ISOLATED_RETRY:
                return next(
                    (runner for runner in free if not runner.jobs.claims and not runner.callbacks.deliveries),
                    None,
                )
            avoid_jobs = avoid_jobs or now < self._crashed_at + AVOID_JOBS_FOR
        free = [
            runner for runner in free if not (runner.jobs.claims and (avoid_jobs or runner.jobs.is_isolated))
        ]
        return min(free, key=lambda runner: len(runner.jobs.claims), default=None)

    def handle_report(self, runner: RunnerHandle, report: protocol.CallbackReport) -> None:
        """Applies a runner's report on a callback. A report on one that was given up is ignored."""
        if isinstance(report, protocol.RetryPolicyAnswer):
            if isinstance(call := runner.callbacks.current, RetryPolicyCall):
                self._outbox.add_result(call.attempt_result._replace(delay=report.delay))
                runner.callbacks.release_current()
        elif isinstance(report, protocol.FailuresLogged):
            if isinstance(runner.callbacks.current, LogCall):
                runner.callbacks.release_current()
        elif (delivery := runner.callbacks.deliveries.get(report.delivery)) is not None:
            if isinstance(report, protocol.DeliveryDispatched):
                runner.callbacks.release_current()
            self._store_finished(runner, delivery, delivery.apply(report, self._clock.now()))

    def enforce_timeouts(self, runner: RunnerHandle) -> bool:
        """Gives up on code that has run too long. Returns whether to replace the runner, to be rid of it."""
        now = self._clock.now()
        failure = f"took over {callbacks.CALLBACK_TIMEOUT:g} s, and was given up"
        if (
            runner.callbacks.current is not None
            and now - runner.callbacks.current.active_at > callbacks.CALLBACK_TIMEOUT
        ):
            self.abort(runner, failure, "ListenerTimeout")
            return True
        for delivery in list(runner.callbacks.deliveries.values()):
            for event, listener in delivery.running_calls():
                if now - event.running[listener] > callbacks.CALLBACK_TIMEOUT:
                    self._fail_call(
                        event, listener, ErrorInfo("ListenerTimeout", f"it {failure}"), isolate=False
                    )
                    self._store_finished(runner, delivery, [event])
                    runner.callbacks.note_hung_thread()
        if runner.callbacks.hung_threads >= MAX_HUNG_THREADS:
            self.abort(runner, None)
            return True
        # A retiring runner takes no new work, so retire it only when it can exit almost at once.
        return (
            runner.callbacks.hung_threads > 0
            and not runner.callbacks.deliveries
            and (not runner.jobs.claims or runner.jobs.all_short)
        )

    def abort(self, runner: RunnerHandle, failure: str | None, error_type: str = "ListenerCrashed") -> None:
        """Ends all of a runner's callbacks. `failure` says what happened, if that may be their own fault."""
        if isinstance(runner.callbacks.current, RetryPolicyCall):
            if failure is not None:
                self._log.write("error", f"{runner.callbacks.current} {failure}")
            self._abandon(runner.callbacks.current)
        elif isinstance(call := runner.callbacks.current, LogCall):
            call.tries += 1
            (self.add if call.tries < MAX_LOG_TRIES else self._abandon)(call)
        for delivery in runner.callbacks.deliveries.values():
            if failure is not None:
                for event, listener in delivery.running_calls():
                    # A job in the same runner may be to blame. Then only the next call, made alone, counts.
                    error = ErrorInfo(error_type, f"it {failure}")
                    self._fail_call(
                        event, listener, error, isolate=True, counts_as_try=not runner.jobs.claims
                    )
                    self._crashed_at = self._clock.now()
            self._abandon(delivery)
        runner.callbacks.clear()

    def abandon_all(self) -> None:
        """Gives up every callback, for a shutdown. Runners that ran nothing else are killed."""
        while self.waiting:
            self._abandon(self.waiting.popleft())
        for runner in self._spawner.runners:
            if runner.callbacks.current is not None or runner.callbacks.deliveries:
                self.abort(runner, None)
                runner.mark_retiring()
                if not runner.jobs.claims:
                    runner.termination.kill()

    def _fail_call(
        self, event: EventProgress, listener: str, error: ErrorInfo, isolate: bool, counts_as_try: bool = True
    ) -> None:
        self._log.write("error", f"{_describe_call(event, listener)}: {error.message}")
        del event.running[listener]
        event.missed.append(MissedCall(listener, dump_error(error) if counts_as_try else None, isolate))

    def _store_finished(self, runner: RunnerHandle, delivery: Delivery, events: list[EventProgress]) -> None:
        for event in events:
            if event.is_finished:
                del delivery.events[event.stored_event.id]
                self._store(event)
        runner.callbacks.remove_if_finished(delivery)

    def _store(self, event: EventProgress) -> None:
        self._outbox.add_delivery(event.result())
        for call in event.missed:
            if call.error is not None and event.stored_event.tries + 1 >= MAX_TRIES:
                what = _describe_call(event, call.listener)
                self._log.write("error", f"{what} failed {MAX_TRIES} times; see `onward events`")

    def _abandon(self, callback: Callback) -> None:
        """Stores a callback as far as it got. Unfinished calls are due again, and do not count as tries."""
        if isinstance(callback, RetryPolicyCall):
            self._outbox.add_result(callback.attempt_result)
            return
        if isinstance(callback, LogCall):
            for failure in callback.failures:
                level = "error" if failure.is_final else "warning"
                self._log.traceback(failure.task, failure.job_id, level, failure.error.traceback)
            return
        isolate = callback.kind is DeliveryKind.ISOLATED_RETRY
        for event in callback.events.values():
            if event.is_untouched:
                self._outbox.requeue_event(event.stored_event.id)
            else:
                event.missed += [MissedCall(name, None, isolate) for name in (*event.running, *event.waiting)]
                self._store(event)


def _describe_call(event: EventProgress, listener: str) -> str:
    stored_event = event.stored_event
    job = f"{stored_event.task} {stored_event.job_id or ''}".rstrip()
    return f"listener {listener} for {stored_event.kind} of {job}"
