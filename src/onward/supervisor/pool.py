"""The runners of a worker: starts them, hears them, enforces deadlines, and clears up after their deaths."""

import select
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from onward import protocol, system
from onward.model.durations import spoken
from onward.model.specs import TaskSpec, load_options
from onward.model.states import Cause
from onward.model.work import Claim, Ending
from onward.protocol import Manifest, Message
from onward.store.tasks import by_stored_name
from onward.supervisor import errands, stopping
from onward.supervisor.child import Child, Watch
from onward.supervisor.dispatch import RECALL_AFTER, Dispatcher
from onward.supervisor.errands import Delivery, Errand, Judgement
from onward.supervisor.journal import Journal
from onward.supervisor.outbox import Outbox
from onward.worker_config import Config

TICK = 0.02
ANNOUNCE_AFTER = 0.25  # a shorter job's only line in the log is that of its end
IDLE_LIFE = 30.0
QUIT_PATIENCE = 5.0
DEAF_AFTER = 10.0
STALL = 1.0
RESPAWN_PAUSE = 2.0


class Pool:
    def __init__(self, config: Config, journal: Journal, poller: "select.poll") -> None:
        self._config, self._journal, self._poller = config, journal, poller
        self.children: list[Child] = []
        self.outbox = Outbox()
        self.dispatcher = Dispatcher(config, self.children)
        self.errands: deque[Errand] = deque()
        self.manifest: Manifest | None = None
        self.broken: str | None = None  # why the last runner could not start
        self.freed = False  # room may have opened since this was last reset
        self.closing = False
        self.lease_end = 0.0
        self._known: dict[str, TaskSpec] = {}  # also of tasks that newer code has dropped
        self._tick_at = self._spawn_at = 0.0
        self._presence: int | None = None

    # Starting runners

    def grow(self) -> None:
        """Each call may double the runners that are ready."""
        starting = sum(not child.ready for child in self.children)
        wanted = min(
            max(1, len(self.children) - starting) - starting, self._config.processes - len(self.children)
        )
        for _ in range(wanted if time.monotonic() >= self._spawn_at else 0):
            try:
                self.children.append(child := Child(self._config))
            except OSError as error:
                self._could_not_start(f"a runner could not be started: {error.strerror}")
                return
            self._poller.register(child.socket, select.POLLIN)
            if self._presence is not None:
                child.share(self._presence)

    def may_grow(self) -> bool:
        return len(self.children) < self._config.processes

    def share_presence(self, descriptor: int | None) -> None:
        """The runners hold the lock file too, so that it is free only once all the worker's code is dead."""
        self._presence = descriptor
        for child in self.children if descriptor is not None else ():
            child.share(descriptor or 0)

    def stop_taking_jobs(self) -> None:
        self.closing = True
        for child in self.children:
            self.recall(child)
        self.outbox.hand_back(self.dispatcher.take_backlog())

    def is_busy(self) -> bool:
        unrecorded = self.outbox.due_at() is not None
        return bool(unrecorded or self.errands or self.dispatcher.backlog) or not all(
            c.idle for c in self.children
        )

    def abandon_errands(self) -> None:
        while self.errands:
            self.abandon(self.errands.popleft(), charged=False)
        for child in self.children:
            if child.errand is not None and not child.killed:
                child.kill()

    def retire_all(self) -> None:
        self._spawn_at = 0.0
        for child in self.children:
            child.retiring = True
            self.recall(child)

    def _could_not_start(self, why: str) -> None:
        if self.manifest is not None and why != self.broken:
            self._journal.say("error", why)
        self.broken, self._spawn_at = why, time.monotonic() + RESPAWN_PAUSE

    def _greet(self, child: Child, manifest: Manifest) -> None:
        child.ready, child.idle_since, self.broken = True, time.monotonic(), None
        if child.retiring or (
            self.manifest is not None and manifest.tasks == self.manifest.tasks and not self._config.reload
        ):
            return
        if (
            self.manifest is not None and manifest.tasks != self.manifest.tasks
        ):  # the code on disk has changed
            self.retire_all()
            child.retiring = False
            self.outbox.hand_back(self.dispatcher.take_backlog())
        self.manifest = manifest
        self.dispatcher.tasks = by_stored_name(manifest.tasks)
        self._known |= self.dispatcher.tasks

    # Hearing them

    def pump(self, readable: set[int] | None = None) -> None:
        """Takes in what the runners have said, and acts on every deadline. It never waits."""
        for child in self.children[:]:
            if child.has_unsent:
                child.flush()
            if readable is None or child.socket.fileno() in readable:
                self._hear(child)
        if (now := time.monotonic()) >= self._tick_at:
            self._tick_at = now + TICK
            for child in self.children[:]:
                self._oversee(child, now)
        self.place()

    def pause(self) -> float:
        """How long nothing will need doing, unless a runner speaks."""
        if any(child.has_unsent or child.killed or child.hung_up for child in self.children):
            return 0.001
        busy = self.dispatcher.backlog or any(not child.idle or not child.usable for child in self.children)
        return TICK if busy or self.closing else STALL

    def _hear(self, child: Child) -> None:
        if child.hung_up:
            return
        successes: list[Any] = []
        for message in child.receive():
            if message[0] == protocol.DONE:
                successes.append((child.held.pop(message[1]), *message[2:]))
            else:
                self._handle(child, *message)
        if child.hung_up:
            self._poller.unregister(child.socket)
            self._tick_at = 0.0
        if successes:
            self.outbox.batch.successes += successes
            self.dispatcher.measure_all(successes)
            self._slots_freed(child)

    def _handle(self, child: Child, tag: int, *fields: Any) -> None:
        if tag == protocol.READY:
            self._greet(child, Manifest.load(*fields))
            self.freed = True
        elif tag == protocol.BROKEN:
            child.retiring = True
            self._could_not_start(*fields)
        elif tag == protocol.HEARD and isinstance(child.errand, Delivery):
            del child.errand.notices[fields[0]]
            self.outbox.batch.heard.append(fields[0])
            child.errand.active_at = time.monotonic()
            if not child.errand.notices:
                self._errand_done(child)
        elif tag == protocol.JUDGED and isinstance(child.errand, Judgement):
            self.outbox.batch.endings.append(child.errand.ending._replace(delay=fields[0]))
            self._errand_done(child)
        elif fields[0] in child.held:
            self._handle_job(child, tag, fields[0], fields[1:])
        elif tag == protocol.WRITE:  # from a thread that has outlived its job
            child.send(protocol.REPLY, fields[2], False)

    def _handle_job(self, child: Child, tag: int, serial: int, fields: Message) -> None:
        claim = child.held[serial]
        if tag == protocol.WRITE:
            self.outbox.write(child, claim, *fields)
        elif tag == protocol.POST:
            self.outbox.post(claim, *fields)
        elif tag == protocol.ENDED:
            ending = protocol.unflatten(*fields)
            self.dispatcher.measure(claim.task, (ending.ended or 0) - (ending.started or 0))
            self._end(child, serial, ending)
        elif tag == protocol.STACK:
            self._watch(child, serial).stack = fields[0]
        elif tag == protocol.STUCK:
            watch = self._watch(child, serial)
            watch.ending, watch.stopped = protocol.unflatten(*fields), True
            self.stop(child, serial, Cause.NEIGHBOUR, "it would not stop")
        elif tag == protocol.STOPPED:
            watch = self._watch(child, serial)
            watch.stopped, self._tick_at = True, 0.0
            if watch.cause is None:
                self.stop(child, serial, Cause.SHUTDOWN, "the job was given to another worker")
            if fields[0] and stopping.may_spare(child):
                self._end(child, serial, stopping.ending_of_stopped(claim, watch, self._known[claim.task]))

    def _end(self, child: Child, serial: int, ending: Ending | Judgement) -> None:
        del child.held[serial]
        if isinstance(ending, Judgement):
            self.errands.append(ending)
        else:
            self.outbox.batch.endings.append(ending)
        self._slots_freed(child)

    def _errand_done(self, child: Child) -> None:
        child.errand = None
        self._slots_freed(child)

    def _slots_freed(self, child: Child) -> None:
        self.freed, child.stalled_until, child.idle_since = True, 0.0, time.monotonic()
        if child.watches:
            child.watches = {serial: watch for serial, watch in child.watches.items() if serial in child.held}
            if not child.dumped and not any(watch.cause for watch in child.watches.values()):
                child.kill_at = None
        limit = self._config.max_memory
        if limit is not None and not child.retiring and system.resident_bytes(child.pid) > limit * 2**20:
            child.retiring = True
            self.recall(child)
        if child.retiring and child.idle:
            self._tick_at = 0.0

    # Giving them work

    def place(self) -> None:
        while self.errands and (child := self._runner_for_errand()):
            child.errand = errand = self.errands.popleft()
            errand.active_at = time.monotonic()
            child.send(*errand.message())
        if self.dispatcher.backlog and not self.closing and self.lease_end > system.lease_clock():
            self.dispatcher.place(self.lease_end)
        if self.dispatcher.backlog:
            if self.dispatcher.wants_more_runners(()) and not self.closing:
                self.grow()
            self.outbox.hand_back(self.dispatcher.overdue(time.monotonic()))
        elif (self.errands or not self.closing) and not any(
            child.usable or not child.ready for child in self.children
        ):
            self.grow()

    def _runner_for_errand(self) -> Child | None:
        """One that is busy serves too, so that long jobs cannot hold up an alarm."""
        free = (c for c in self.children if c.usable and c.errand is None and not (c.exclusive and c.held))
        return min(free, key=lambda child: len(child.held), default=None)

    def takes_notices(self) -> bool:
        under_way = (*self.errands, *(child.errand for child in self.children))
        return (
            not any(isinstance(errand, Delivery) for errand in under_way)
            and self._runner_for_errand() is not None
        )

    def extend_lease(self, end: float) -> None:
        self.lease_end = end
        for child in self.children:
            if child.ready and not child.hung_up and (child.held or child.handed):
                child.send(protocol.LEASE, end)

    def recall(self, child: Child) -> None:
        if recalled := child.recall():
            self.dispatcher.accept(recalled)

    # Deadlines and deaths

    def _watch(self, child: Child, serial: int) -> Watch:
        if serial not in child.watches:
            claim = child.held[serial]
            timeout = self._known[claim.task].timeout_for(load_options(claim.options))
            child.watches[serial] = Watch(time.monotonic(), timeout)
        return child.watches[serial]

    def running(self) -> Iterator[tuple[Child, int, Claim]]:
        return ((child, serial, child.held[serial]) for child in self.children for serial in child.started())

    def claims(self) -> list[Claim]:
        """All that is held and has not ended."""
        judged = (
            errand.claim
            for errand in (*self.errands, *(c.errand for c in self.children))
            if isinstance(errand, Judgement)
        )
        return [
            *self.dispatcher.backlog,
            *judged,
            *(claim for child in self.children for claim in child.held.values()),
        ]

    def stop(
        self, child: Child, serial: int, cause: Cause, reason: str, patience: float = stopping.PATIENCE
    ) -> None:
        self.recall(child)
        self._watch(child, serial)
        stopping.ask(child, serial, cause, reason, patience)

    def stop_where(
        self, wanted: Callable[[Claim], bool], cause: Cause, reason: str, patience: float = stopping.PATIENCE
    ) -> None:
        """Those that have not started are handed back instead."""
        for child in self.children:
            if any(map(wanted, child.held.values())):
                self.recall(child)
                for serial in [serial for serial, claim in child.held.items() if wanted(claim)]:
                    self.stop(child, serial, cause, reason, patience)
        self.outbox.hand_back(self.dispatcher.take_backlog(wanted))

    def _oversee(self, child: Child, now: float) -> None:
        if child.process.poll() is not None:
            self._bury(child)
            return
        if child.held:
            self._oversee_jobs(child, now)
        if child.errand is not None and now - child.errand.active_at > errands.PATIENCE:
            child.retiring = True
            self.recall(child)
            if not child.held:
                self._journal.say(
                    "error", f"a listener or retry policy took over {errands.PATIENCE:g} s, and was killed"
                )
                child.kill()
        stopping.escalate(child, now)
        if child.hung_up and child.kill_at is None:
            child.kill_at = now + stopping.PATIENCE
        spare = now - child.idle_since > IDLE_LIFE and child is not next(
            (c for c in self.children if c.usable), child
        )
        if child.idle and child.kill_at is None and (child.retiring or (spare and child.ready)):
            child.retiring, child.kill_at = True, now + QUIT_PATIENCE * child.ready
            child.send(protocol.QUIT)

    def _oversee_jobs(self, child: Child, now: float) -> None:
        started, since = child.started(), child.waiting_since()
        if (
            since is not None
            and now - since > RECALL_AFTER
            and (started or self.lease_end < system.lease_clock())
        ):
            child.quick, child.stalled_until = False, now + STALL
            self.recall(child)
        elif since is not None and now - since > DEAF_AFTER:
            child.kill()
        for serial in started:
            watch = self._watch(child, serial)
            if not watch.announced and now - watch.seen_at > ANNOUNCE_AFTER:
                watch.announced = True
                self._journal.still_running(child.held[serial])
            if watch.timeout and watch.cause is None and now - watch.seen_at > watch.timeout:
                self.stop(
                    child, serial, Cause.TIMED_OUT, f"it ran past its timeout of {spoken(watch.timeout)}"
                )

    def _bury(self, child: Child) -> None:
        while not child.hung_up and select.select([child.socket], [], [], 0)[0]:
            self._hear(child)
        crashed = not (child.killed or child.dumped)
        child.kill()
        self.recall(child)
        dump, shared = stopping.jobs_part_of(child.stacks()), len(child.held) + (child.errand is not None) > 1
        for serial, claim in list(child.held.items()):
            watch = self._watch(child, serial)
            if crashed and watch.cause is None:
                self._end(
                    child, serial, stopping.ending_of_crashed(claim, child.process.returncode, shared, dump)
                )
            else:
                self._end(
                    child, serial, stopping.ending_of_stopped(claim, watch, self._known[claim.task], dump)
                )
        if child.errand is not None:
            self.abandon(child.errand, charged=not shared)
        if not child.ready and not child.retiring:
            self._could_not_start(
                f"importing {self._config.target} ended its process, which "
                f"{system.describe_exit(child.process.returncode)}"
            )
        if not child.hung_up:
            self._poller.unregister(child.socket)
        child.hung_up = self.freed = True
        child.close()
        self.children.remove(child)

    def abandon(self, errand: Errand, charged: bool) -> None:
        if isinstance(errand, Judgement):
            self.outbox.batch.endings.append(errand.ending)
        elif unheard := list(errand.notices):
            self.outbox.batch.unheard += [(unheard[:1], charged), (unheard[1:], False)]
