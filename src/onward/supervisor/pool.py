"""The runners at work: hears what they say, gives them more, and clears up after their deaths."""

import select
import time
from collections.abc import Callable, Iterable
from typing import Any

from onward import protocol, system
from onward.model.mismatches import KnownMismatches
from onward.model.states import Cause
from onward.model.work import COUNTS_RESET, Claim, Ending
from onward.protocol import LoadedSource, Manifest, Message
from onward.store.tasks import by_stored_name
from onward.supervisor import stopping
from onward.supervisor.child import Child
from onward.supervisor.crew import Crew
from onward.supervisor.dispatch import Dispatcher
from onward.supervisor.errand_desk import ErrandDesk
from onward.supervisor.errands import Judgement
from onward.supervisor.journal import Journal
from onward.supervisor.outbox import Outbox
from onward.supervisor.warden import Warden
from onward.worker_config import Config

TICK = 0.02
IDLE_TICK = 1.0
IDLE_LIFE = 30.0
QUIT_PATIENCE = 5.0
LOST = "the job was given to another worker"


class Pool:
    def __init__(self, config: Config, journal: Journal, poller: "select.poll") -> None:
        self._config = config
        self.crew = Crew(config, journal, poller)
        self.children = self.crew.children
        self.outbox = Outbox()
        self.dispatcher = Dispatcher(config, self.children)
        self.errands = ErrandDesk(self.crew, self.outbox, journal)
        self._warden = Warden(self.crew.known, self.dispatcher, journal)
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
            system.reap_orphans(child.pid for child in self.children)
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
        if dispatcher.backlog and self._lease_end > system.lease_clock():
            dispatcher.place(self._lease_end)
        if dispatcher.backlog:
            if dispatcher.wants_more_runners(()):
                self.crew.grow()
            self.outbox.hand_back(dispatcher.overdue(time.monotonic()))
        elif not any(child.usable or not child.ready for child in self.children):
            self.crew.grow()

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
            *(errand.claim for errand in self.errands.unfinished() if isinstance(errand, Judgement)),
            *(claim for child in self.children for claim in child.held.values()),
        ]

    def is_busy(self) -> bool:
        unrecorded = self.outbox.due_at() is not None
        waiting = self.errands.unfinished() or self.dispatcher.backlog
        return bool(unrecorded or waiting) or not all(child.idle for child in self.children)

    def stop_where(
        self, wanted: Callable[[Claim], bool], cause: Cause, reason: str, patience: float = stopping.PATIENCE
    ) -> None:
        """Those that have not started are handed back instead."""
        for child in self.children:
            self._warden.stop_where(child, wanted, cause, reason, patience)
        self.outbox.hand_back(self.dispatcher.take_backlog(wanted))

    def stop_taking_jobs(self) -> None:
        self._closing = True
        for child in self.children:
            self.dispatcher.recall(child)
        self.outbox.hand_back(self.dispatcher.take_backlog())

    def retire_all(self) -> None:
        self._retire_outdated(self.children)

    def _retire_outdated(self, children: Iterable[Child]) -> None:
        for child in children:
            self.crew.spawn_at = self._tick_at = 0.0
            child.outdated = True
            self.dispatcher.retire(child)

    def _hear(self, child: Child, messages: list[Message]) -> None:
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

    def _handle(self, child: Child, tag: int, *fields: Any) -> None:
        if tag == protocol.READY:
            self._greet(child, Manifest.load(fields[0]), fields[1])
        elif tag == protocol.LOADED:
            self._note_sources(child, *fields)
        elif tag == protocol.BROKEN:
            child.retiring = True
            self.crew.could_not_start(*fields)
        elif tag in (protocol.HEARD, protocol.JUDGED):
            (self.errands.heard if tag == protocol.HEARD else self.errands.judged)(child, *fields)
            if child.errand is None:
                self._slots_freed(child)
        elif fields[0] in child.held:
            self._handle_job(child, tag, fields[0], fields[1:])
        elif tag == protocol.WRITE:  # from a thread that has outlived its job
            child.reply(fields[2], False)

    def _note_sources(self, child: Child, sources: list[LoadedSource]) -> None:
        changes = self.crew.versions.changes
        self._retire_outdated(self.crew.note_sources(child, sources))
        if self.crew.versions.changes != changes:
            self.mismatches.clear()

    def _greet(self, child: Child, manifest: Manifest, sources: list[LoadedSource]) -> None:
        self.freed = True
        self._note_sources(child, sources)
        self._retire_outdated(self.crew.greet(child, manifest))
        if self.crew.manifest is manifest:
            self.mismatches.clear()
            self.outbox.hand_back(self.dispatcher.take_backlog())
            self.dispatcher.tasks = by_stored_name(manifest.tasks)

    def _handle_job(self, child: Child, tag: int, serial: int, fields: Message) -> None:
        claim, warden = child.held[serial], self._warden
        if tag == protocol.WRITE:
            if child.awaits_start(serial):
                child.start_requests[fields[1]] = serial
            self.outbox.write(child, claim, *fields)
        elif tag == protocol.POST:
            if COUNTS_RESET in fields[0]:  # the retry after a timeout is chosen here, by this count
                child.held[serial] = claim._replace(failures=0)
            self.outbox.post(claim, *fields)
        elif tag == protocol.ENDED:
            ending = protocol.unflatten(*fields)
            if ending.started is not None and ending.ended is not None:
                self.dispatcher.measure(claim.task, ending.ended - ending.started)
            if not child.outdated:
                self.mismatches.note(claim, ending)
            self._end(child, serial, ending)
        elif tag == protocol.STACK:
            watch = warden.watch(child, serial)
            watch.stack, watch.held_up = fields
        elif tag == protocol.STUCK:
            watch = warden.watch(child, serial)
            watch.ending, watch.stopped = protocol.unflatten(*fields), True
            warden.stop(child, serial, Cause.NEIGHBOUR, "it would not stop")
        elif tag == protocol.STOPPED:
            warden.stop(child, serial, Cause.SHUTDOWN, LOST)  # unless it was asked to, for another reason
            child.watches[serial].stopped, self._tick_at = True, 0.0
            if fields[0] and stopping.may_spare(child):
                self._end(child, serial, warden.ending_of_stopped(child, serial))

    def _end(self, child: Child, serial: int, ending: Ending | Judgement) -> None:
        if child.awaits_start(serial):  # whatever befell its runner, none of its code has run
            ending = Ending(*child.held[serial][:2], Cause.UNSTARTED)
        del child.held[serial]
        if isinstance(ending, Judgement):
            self.errands.waiting.append(ending)
        else:
            self.outbox.batch.endings.append(ending)
        self._slots_freed(child)

    def _slots_freed(self, child: Child) -> None:
        self.freed, child.stalled_until, child.idle_since = True, 0.0, time.monotonic()
        if child.watches:
            stopping.forget_ended(child)
        limit = self._config.max_memory
        if limit is not None and not child.retiring and system.resident_bytes(child.pid) > limit * 2**20:
            self.dispatcher.retire(child)
        if child.retiring and child.idle:
            self._tick_at = 0.0

    def _oversee(self, child: Child, now: float) -> None:
        if child.process.poll() is not None:
            self._bury(child)
            return
        if not child.ready:
            self.crew.mind_start(child, now)
        if child.held:
            self._warden.oversee(child, now, leased=self._lease_end > system.lease_clock())
        if self.errands.enforce_timeouts(child, now):
            self.dispatcher.retire(child)
        if child.hung_up and child.kill_at is None:
            child.kill_at = now + stopping.PATIENCE
        unused = child.idle and not child.deliveries
        if unused and child.kill_at is None and (child.retiring or self._is_spare(child, now)):
            child.retiring, child.kill_at = True, now + QUIT_PATIENCE * child.ready
            child.send(protocol.QUIT)
        stopping.escalate(child, now)

    def _is_spare(self, child: Child, now: float) -> bool:
        if not child.usable or now - child.idle_since < IDLE_LIFE:
            return False
        return child is not next(other for other in self.children if other.usable)

    def _bury(self, child: Child) -> None:
        self._hear(child, child.receive(to_the_end=True))
        crashed = child.broke_off or not (child.killed or child.dumped)
        child.kill()
        self.dispatcher.recall(child)
        endings = self._warden.endings_in_dead(child, crashed)
        fate = f"was cut off: its process {system.describe_exit(child.process.returncode)}"
        self.errands.cut_off(child, fate if crashed else None)
        for serial, ending in endings.items():
            self._end(child, serial, ending)
        self.freed = True
        self.crew.remove(child)
