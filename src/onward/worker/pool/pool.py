"""The runners at work: hears what they say, gives them more, and clears up after their deaths."""

import select
import time
from collections.abc import Callable, Iterable
from typing import Any

from onward.model.claims import COUNTS_RESET, AttemptResult, Claim
from onward.model.mismatches import KnownMismatches
from onward.model.states import Cause
from onward.store.jobs.task_specs import by_stored_name
from onward.worker import protocol
from onward.worker.config import WorkerConfig
from onward.worker.log import WorkerLog
from onward.worker.platform import posix
from onward.worker.pool import termination
from onward.worker.pool.callback_dispatcher import CallbackDispatcher
from onward.worker.pool.callbacks import RetryPolicyCall
from onward.worker.pool.dispatcher import Dispatcher
from onward.worker.pool.outbox import Outbox
from onward.worker.pool.runner_handle import RunnerHandle
from onward.worker.pool.spawner import Spawner
from onward.worker.pool.timeouts import TimeoutMonitor
from onward.worker.protocol import LoadedSource, Manifest, Message

TICK = 0.02
IDLE_TICK = 1.0
IDLE_LIFE = 30.0
QUIT_PATIENCE = 5.0
LOST = "the job was given to another worker"


class RunnerPool:
    def __init__(self, config: WorkerConfig, log: WorkerLog, poller: "select.poll") -> None:
        self._config = config
        self.spawner = Spawner(config, log, poller)
        self.children = self.spawner.children
        self.outbox = Outbox()
        self.dispatcher = Dispatcher(config, self.children)
        self.errands = CallbackDispatcher(self.spawner, self.outbox, log)
        self._timeouts = TimeoutMonitor(self.spawner.known, self.dispatcher, log)
        self.mismatches = KnownMismatches()
        self.freed = False  # room may have opened since this was last reset
        self._closing = False
        self._lease_end = self._tick_at = 0.0

    def pump(self, readable: set[int] | None = None) -> None:
        """Takes in what the runners have said, and acts on every deadline. It never waits."""
        for child in self.children:
            if readable is None or child.socket.fileno() in readable:
                child.flush()
                self._hear(child, child.receive())
        if (now := time.monotonic()) >= self._tick_at:
            self._tick_at = now + TICK
            for child in self.children[:]:
                self._oversee(child, now)
            posix.reap_orphans(child.pid for child in self.children)
        self.place()

    def pause(self) -> float:
        """How long nothing will need doing, unless a runner speaks."""
        settled = all(child.idle and child.usable for child in self.children)
        if settled and not (self.dispatcher.backlog or self._closing):
            return IDLE_TICK
        return self._tick_at - time.monotonic()

    def place(self) -> None:
        dispatcher = self.dispatcher
        if self.errands.waiting:
            self.errands.place()
        if self._closing:
            self.outbox.hand_back(dispatcher.take_backlog())
            return
        if dispatcher.backlog and self._lease_end > posix.lease_clock():
            dispatcher.place(self._lease_end)
        if dispatcher.backlog:
            if dispatcher.wants_more_runners(()):
                self.spawner.grow()
            self.outbox.hand_back(dispatcher.overdue(time.monotonic()))
        elif not any(child.usable or not child.ready for child in self.children):
            self.spawner.grow()

    def extend_lease(self, end: float) -> None:
        self._lease_end = end
        for child in self.children:
            if child.held:
                child.send(protocol.LEASE, end)

    def running(self) -> list[Claim]:
        return [child.held[serial] for child in self.children for serial in child.started()]

    def claims(self) -> list[Claim]:
        """All that is held and has not ended."""
        return [
            *self.dispatcher.backlog,
            *(errand.claim for errand in self.errands.unfinished() if isinstance(errand, RetryPolicyCall)),
            *(claim for child in self.children for claim in child.held.values()),
        ]

    def is_busy(self) -> bool:
        unrecorded = self.outbox.due_at() is not None
        waiting = self.errands.unfinished() or self.dispatcher.backlog
        return bool(unrecorded or waiting) or not all(child.idle for child in self.children)

    def stop_where(
        self,
        wanted: Callable[[Claim], bool],
        cause: Cause,
        reason: str,
        patience: float = termination.STOP_TIMEOUT,
    ) -> None:
        """Those that have not started are handed back instead."""
        for child in self.children:
            self._timeouts.stop_where(child, wanted, cause, reason, patience)
        self.outbox.hand_back(self.dispatcher.take_backlog(wanted))

    def stop_taking_jobs(self) -> None:
        self._closing = True
        for child in self.children:
            self.dispatcher.recall(child)
        self.outbox.hand_back(self.dispatcher.take_backlog())

    def retire_all(self) -> None:
        self._retire_outdated(self.children)

    def _retire_outdated(self, children: Iterable[RunnerHandle]) -> None:
        for child in children:
            self.spawner.spawn_at = self._tick_at = 0.0
            child.outdated = True
            self.dispatcher.retire(child)

    def _hear(self, child: RunnerHandle, messages: list[Message]) -> None:
        successes: list[Any] = []
        for message in messages:
            if message[0] == protocol.DONE:
                successes.append((child.held.pop(message[1]), *message[2:]))
            else:
                self._handle(child, *message)
        if child.hung_up:
            self._tick_at = 0.0
        if successes:
            self.outbox.batch.successes += successes
            self.dispatcher.measure_all(successes)
            self._slots_freed(child)

    def _handle(self, child: RunnerHandle, tag: int, *fields: Any) -> None:
        if tag == protocol.READY:
            self._greet(child, Manifest.load(fields[0]), fields[1])
        elif tag == protocol.LOADED:
            self._note_sources(child, *fields)
        elif tag == protocol.BROKEN:
            child.retiring = True
            self.spawner.could_not_start(*fields)
        elif tag in (protocol.HEARD, protocol.JUDGED):
            (self.errands.acked if tag == protocol.HEARD else self.errands.judged)(child, *fields)
            if child.errand is None:
                self._slots_freed(child)
        elif fields[0] in child.held:
            self._handle_job(child, tag, fields[0], fields[1:])
        elif tag == protocol.WRITE:  # from a thread that has outlived its job
            child.reply(fields[2], False)

    def _note_sources(self, child: RunnerHandle, sources: list[LoadedSource]) -> None:
        changes = self.spawner.versions.changes
        self._retire_outdated(self.spawner.note_sources(child, sources))
        if self.spawner.versions.changes != changes:
            self.mismatches.clear()

    def _greet(self, child: RunnerHandle, manifest: Manifest, sources: list[LoadedSource]) -> None:
        self.freed = True
        self._note_sources(child, sources)
        self._retire_outdated(self.spawner.greet(child, manifest))
        if self.spawner.manifest is manifest:
            self.mismatches.clear()
            self.outbox.hand_back(self.dispatcher.take_backlog())
            self.dispatcher.tasks = by_stored_name(manifest.tasks)

    def _handle_job(self, child: RunnerHandle, tag: int, serial: int, fields: Message) -> None:
        claim, timeouts = child.held[serial], self._timeouts
        if tag == protocol.WRITE:
            if child.awaits_start(serial):
                child.start_requests[fields[1]] = serial
            self.outbox.write(child, claim, *fields)
        elif tag == protocol.POST:
            if COUNTS_RESET in fields[0]:  # the retry after a timeout is chosen here, by this count
                child.held[serial] = claim._replace(failures=0)
            self.outbox.post(claim, *fields)
        elif tag == protocol.ENDED:
            attempt_result = protocol.unflatten(*fields)
            if attempt_result.started is not None and attempt_result.ended is not None:
                self.dispatcher.measure(claim.task, attempt_result.ended - attempt_result.started)
            if not child.outdated:
                self.mismatches.note(claim, attempt_result)
            self._end(child, serial, attempt_result)
        elif tag == protocol.STACK:
            watch = timeouts.watch(child, serial)
            watch.stack, watch.held_up = fields
        elif tag == protocol.STUCK:
            watch = timeouts.watch(child, serial)
            watch.attempt_result, watch.stopped = protocol.unflatten(*fields), True
            timeouts.stop(child, serial, Cause.NEIGHBOUR, "it would not stop")
        elif tag == protocol.STOPPED:
            timeouts.stop(child, serial, Cause.SHUTDOWN, LOST)  # unless it was asked to, for another reason
            child.watches[serial].stopped, self._tick_at = True, 0.0
            if fields[0] and termination.may_spare(child):
                self._end(child, serial, timeouts.ending_of_stopped(child, serial))

    def _end(self, child: RunnerHandle, serial: int, attempt_result: AttemptResult | RetryPolicyCall) -> None:
        if child.awaits_start(serial):  # whatever befell its runner, none of its code has run
            attempt_result = AttemptResult(*child.held[serial][:2], Cause.UNSTARTED)
        del child.held[serial]
        if isinstance(attempt_result, RetryPolicyCall):
            self.errands.waiting.append(attempt_result)
        else:
            self.outbox.batch.attempt_results.append(attempt_result)
        self._slots_freed(child)

    def _slots_freed(self, child: RunnerHandle) -> None:
        self.freed, child.stalled_until, child.idle_since = True, 0.0, time.monotonic()
        if child.watches:
            termination.forget_ended(child)
        limit = self._config.max_memory
        if limit is not None and not child.retiring and posix.resident_bytes(child.pid) > limit * 2**20:
            self.dispatcher.retire(child)
        if child.retiring and child.idle:
            self._tick_at = 0.0

    def _oversee(self, child: RunnerHandle, now: float) -> None:
        if child.process.poll() is not None:
            self._bury(child)
            return
        if not child.ready:
            self.spawner.mind_start(child, now)
        if child.held:
            self._timeouts.oversee(child, now, leased=self._lease_end > posix.lease_clock())
        if self.errands.enforce_timeouts(child, now):
            self.dispatcher.retire(child)
        if child.hung_up and child.kill_at is None:
            child.kill_at = now + termination.STOP_TIMEOUT
        unused = child.idle and not child.deliveries
        if unused and child.kill_at is None and (child.retiring or self._is_spare(child, now)):
            child.retiring, child.kill_at = True, now + QUIT_PATIENCE * child.ready
            child.send(protocol.QUIT)
        termination.escalate(child, now)

    def _is_spare(self, child: RunnerHandle, now: float) -> bool:
        if not child.usable or now - child.idle_since < IDLE_LIFE:
            return False
        return child is not next(other for other in self.children if other.usable)

    def _bury(self, child: RunnerHandle) -> None:
        self._hear(child, child.receive(to_the_end=True))
        crashed = child.broke_off or not (child.killed or child.dumped)
        child.kill()
        self.dispatcher.recall(child)
        attempt_results = self._timeouts.endings_in_dead(child, crashed)
        fate = f"was cut off: its process {posix.describe_exit(child.process.returncode)}"
        self.errands.cut_off(child, fate if crashed else None)
        for serial, attempt_result in attempt_results.items():
            self._end(child, serial, attempt_result)
        self.freed = True
        self.spawner.remove(child)
