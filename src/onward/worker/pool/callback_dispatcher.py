"""Finds runners for errands, and sees that each errand ends."""

import time
from collections import deque
from typing import Any

from onward.model.deliveries import MAX_TRIES, DeliveryKind, DeliveryNews, MissedCall
from onward.model.failure import ErrorInfo, dump_error
from onward.worker.log import WorkerLog
from onward.worker.pool import callbacks
from onward.worker.pool.callbacks import Callback, RetryPolicyCall
from onward.worker.pool.event_delivery import Delivery, EventProgress
from onward.worker.pool.outbox import Outbox
from onward.worker.pool.runner_handle import RunnerHandle
from onward.worker.pool.spawner import Spawner

MAX_SLOW_EVENTS = 100  # no retries are claimed while so many are in listeners' hands
MAX_HUNG_THREADS = 200  # in one runner; then it is replaced, whatever else it is doing
STALLED_AFTER = 5.0  # a runner that says nothing of a batch for so long is blocked, as by a C call
AVOID_JOBS_FOR = 5.0  # after a crash, events wait so long for a runner that has no jobs
PAUSE_AFTER_CRASH = 1.0  # between isolated retries, so that they leave the new runner to other work


class CallbackDispatcher:
    """A delivery is its runner's `errand` until every call has started, and in `deliveries` until all end."""

    def __init__(self, spawner: Spawner, outbox: Outbox, log: WorkerLog) -> None:
        self._spawner, self._outbox, self._log = spawner, outbox, log
        self.waiting: deque[Callback] = deque()
        self._crashed_at = float("-inf")  # when a runner last died while a listener ran

    def unfinished(self) -> list[Callback]:
        found = list(self.waiting)
        for child in self._spawner.children:
            found += child.deliveries.values()
            if isinstance(child.errand, RetryPolicyCall):
                found.append(child.errand)
        return found

    def takes(self, kind: DeliveryKind) -> bool:
        """Whether the worker should claim another batch of this kind."""
        now, children = time.monotonic(), self._spawner.children
        ahead = list(self.waiting)
        for errand in filter(None, (child.errand for child in children)):
            # Isolated retries go strictly one at a time, or slow ones would take up every runner.
            if kind is DeliveryKind.ISOLATED_RETRY or now - errand.active_at < STALLED_AFTER:
                ahead.append(errand)
        if any(isinstance(errand, Delivery) and errand.kind is kind for errand in ahead):
            return False
        if kind is DeliveryKind.ISOLATED_RETRY and now < self._crashed_at + PAUSE_AFTER_CRASH:
            return False
        if kind is DeliveryKind.RETRY:
            held = sum(len(batch.events) for child in children for batch in child.deliveries.values())
            if held > MAX_SLOW_EVENTS:
                return False
        return any(child.usable for child in children)

    def place(self) -> None:
        now = time.monotonic()
        for errand in list(self.waiting):
            if (child := self._runner_for(errand, now)) is not None:
                self.waiting.remove(errand)
                child.errand, errand.active_at = errand, now
                if isinstance(errand, Delivery):
                    child.deliveries[errand.number] = errand
                child.send(*errand.message())
            elif isinstance(errand, Delivery) and errand.kind is DeliveryKind.ISOLATED_RETRY:
                self._wait_for_idle_runner(errand, now)
        if self.waiting:
            self._spawner.grow()

    def _wait_for_idle_runner(self, delivery: Delivery, now: float) -> None:
        """A runner of short jobs is given no more, so that it empties. Long jobs are not disturbed."""
        if now - delivery.active_at > STALLED_AFTER:  # another worker may have an idle one
            self.waiting.remove(delivery)
            self._abandon(delivery)
        elif not self._spawner.expects_another():
            for child in self._spawner.children:
                if child.usable and child.held and child.quick and not child.deliveries:
                    child.stalled_until = now + PAUSE_AFTER_CRASH
                    break

    def _runner_for(self, errand: Callback, now: float) -> RunnerHandle | None:
        """A busy one serves if there can be no other, so that long jobs cannot hold up an alarm."""
        free = [child for child in self._spawner.children if child.usable and child.errand is None]
        alone = self._spawner.expects_another()
        if isinstance(errand, Delivery):
            if errand.kind is DeliveryKind.ISOLATED_RETRY:
                return next((child for child in free if not child.held and not child.deliveries), None)
            alone = alone or now < self._crashed_at + AVOID_JOBS_FOR
        free = [child for child in free if not (child.held and (alone or child.exclusive))]
        return min(free, key=lambda child: len(child.held), default=None)

    def acked(self, child: RunnerHandle, number: int, news: int, *fields: Any) -> None:
        """Takes a runner's report on a delivery."""
        if (delivery := child.deliveries.get(number)) is None:
            return
        if news == DeliveryNews.DISPATCHED:
            child.errand = None
        self._store_finished(child, delivery, delivery.note(news, *fields))

    def judged(self, child: RunnerHandle, delay: float | None) -> None:
        if isinstance(errand := child.errand, RetryPolicyCall):
            self._outbox.batch.attempt_results.append(errand.attempt_result._replace(delay=delay))
            child.errand = None

    def enforce_timeouts(self, child: RunnerHandle, now: float) -> bool:
        """Gives up on code that has run too long. Returns whether to replace the runner, to be rid of it."""
        fate = f"took over {callbacks.CALLBACK_TIMEOUT:g} s, and was given up"
        if child.errand is not None and now - child.errand.active_at > callbacks.CALLBACK_TIMEOUT:
            self.cut_off(child, fate, "ListenerTimeout")
            return True
        for delivery in list(child.deliveries.values()):
            for event, listener in delivery.running_calls():
                if now - event.running[listener] > callbacks.CALLBACK_TIMEOUT:
                    self._fail_call(
                        event, listener, ErrorInfo("ListenerTimeout", f"it {fate}"), isolate=False
                    )
                    self._store_finished(child, delivery, [event])
                    child.hung_threads += 1
        if child.hung_threads >= MAX_HUNG_THREADS:
            self.cut_off(child, None)
            return True
        # A retiring runner takes nothing new, so it waits for a moment at which it can leave at once.
        return child.hung_threads > 0 and not child.deliveries and (not child.held or child.quick)

    def cut_off(self, child: RunnerHandle, fate: str | None, error_type: str = "ListenerCrashed") -> None:
        """Ends all of a runner's errands. `fate` says what befell them, if that may be their own fault."""
        if isinstance(child.errand, RetryPolicyCall):
            if fate is not None:
                self._log.say("error", f"{child.errand} {fate}")
            self._abandon(child.errand)
        for delivery in child.deliveries.values():
            if fate is not None:
                for event, listener in delivery.running_calls():
                    # Beside a job it may be innocent, so only its next call, made alone, can count.
                    error = ErrorInfo(error_type, f"it {fate}")
                    self._fail_call(event, listener, error, isolate=True, counts=not child.held)
                    self._crashed_at = time.monotonic()
            self._abandon(delivery)
        child.errand = None
        child.deliveries.clear()

    def abandon_all(self) -> None:
        while self.waiting:
            self._abandon(self.waiting.popleft())
        for child in self._spawner.children:
            if child.errand is not None or child.deliveries:
                self.cut_off(child, None)
                child.retiring = True
                if not child.held:
                    child.kill()

    def _fail_call(
        self, event: EventProgress, listener: str, error: ErrorInfo, isolate: bool, counts: bool = True
    ) -> None:
        self._log.say("error", f"{_describe_call(event, listener)}: {error.message}")
        del event.running[listener]
        event.missed.append(MissedCall(listener, dump_error(error) if counts else None, isolate))

    def _store_finished(self, child: RunnerHandle, delivery: Delivery, events: list[EventProgress]) -> None:
        for event in events:
            if event.is_finished:
                del delivery.events[event.stored_event.id]
                self._store(event)
        if not delivery.events and child.errand is not delivery:
            del child.deliveries[delivery.number]

    def _store(self, event: EventProgress) -> None:
        self._outbox.batch.add_delivery(event.result())
        for call in event.missed:
            if call.error is not None and event.stored_event.tries + 1 >= MAX_TRIES:
                what = _describe_call(event, call.listener)
                self._log.say("error", f"{what} failed {MAX_TRIES} times; see `onward events`")

    def _abandon(self, errand: Callback) -> None:
        """Calls that have not ended are due again at once, and do not count as tries."""
        if isinstance(errand, RetryPolicyCall):
            self._outbox.batch.attempt_results.append(errand.attempt_result)
            return
        isolate = errand.kind is DeliveryKind.ISOLATED_RETRY
        for event in errand.events.values():
            if event.is_untouched:
                self._outbox.batch.requeued.append(event.stored_event.id)
            else:
                event.missed += [MissedCall(name, None, isolate) for name in (*event.running, *event.waiting)]
                self._store(event)


def _describe_call(event: EventProgress, listener: str) -> str:
    stored_event = event.stored_event
    job = f"{stored_event.task} {stored_event.job_id or ''}".rstrip()
    return f"listener {listener} for {stored_event.kind} of {job}"
