"""One runner, as its supervisor sees it."""

import math
from collections.abc import Mapping, Sequence

from onward.model.claims import Claim
from onward.worker import protocol, wire
from onward.worker.clock import Clock
from onward.worker.platform.runner_process import RunnerProcess
from onward.worker.pool.held_callbacks import HeldCallbacks
from onward.worker.pool.held_jobs import HeldJobs
from onward.worker.pool.stopping.step_deadlines import StepDeadlines
from onward.worker.pool.stopping.termination import Termination
from onward.worker.protocol import Message, ToRunner
from onward.worker.spool import Spool

MAX_READ = 4 * 1024 * 1024  # bytes from one runner before the supervisor turns to its other work


class RunnerHandle:
    """Exchanges messages with a runner, and knows whether it is starting, ready or retiring.

    The rest is in four parts: its `process`, the `jobs` and `callbacks` that it holds, and its `termination`.
    Other modules read their attributes, and change them only through methods.
    """

    def __init__(self, process: RunnerProcess, clock: Clock) -> None:
        self._clock = clock
        self.process = process
        self.jobs = HeldJobs(process.tickets, clock)
        self.callbacks = HeldCallbacks()
        self.step_deadlines = StepDeadlines(clock)
        self.termination = Termination(process, clock)
        self.ready = False  # it has loaded the app
        self.retiring = False  # it gets no new work, and exits once it is idle
        self.outdated = False  # newer code has been loaded, or is about to be
        self.spawned_at = self.idle_since = clock.now()
        self.sources: dict[str, int] = {}  # the checksum of each module that it has loaded
        self.attempt_file = ""  # see `protocol.RunnerReady`
        self._spool = Spool()
        self._decoder = wire.MessageDecoder(self._spool)
        self._start_requests: dict[int, int] = {}  # serials, by the number of the write that confirms a start

    @property
    def usable(self) -> bool:
        """Whether it may be given work."""
        return self.ready and not (self.retiring or self.process.disconnected or self.termination.has_begun)

    @property
    def idle(self) -> bool:
        """Whether it has no job and no current callback. Slow listeners may still be running."""
        return not self.jobs.claims and self.callbacks.current is None

    @property
    def is_shared(self) -> bool:
        """Whether it runs several things at once, so that a crash cannot be blamed on one job."""
        if self.callbacks.current is not None or self.callbacks.deliveries:
            return bool(self.jobs.claims)
        return len(self.jobs.claims) > 1

    def mark_ready(self, attempt_file: str) -> None:
        """Notes that it has loaded the app."""
        self.ready, self.attempt_file, self.idle_since = True, attempt_file, self._clock.now()

    def mark_retiring(self) -> None:
        """Keeps new work from it, for good."""
        self.retiring = True

    def mark_outdated(self) -> None:
        """Notes that its code is not the newest."""
        self.outdated = True

    def add_sources(self, checksums: Mapping[str, int]) -> None:
        """Notes modules that it has loaded."""
        self.sources.update(checksums)

    def note_work_ended(self) -> None:
        """Notes that a job or a callback has ended, so that it may get more work and need not be killed."""
        self.idle_since = self._clock.now()
        self.jobs.resume()
        self.termination.forget_ended(self.jobs.claims)

    def quit(self, timeout: float) -> None:
        """Asks it to exit, and has it killed if it still lives after `timeout`."""
        self.retiring = True
        self.termination.kill_after(timeout)
        self.send(protocol.Quit())

    def send(self, message: ToRunner) -> None:
        """Sends a message without waiting."""
        self.process.send(wire.encode(message))

    def receive(self, to_the_end: bool = False) -> list[Message]:
        """Returns the messages that have arrived. `to_the_end` reads all that a dead runner left."""
        messages: list[Message] = []
        if self.process.disconnected:
            return messages
        try:
            self._read_into(messages, math.inf if to_the_end else MAX_READ, to_the_end)
        except ValueError:  # a job may have written to the wrong file descriptor
            self.process.disconnect()
        if self.process.disconnected:
            self._spool.close()
            self.termination.note_disconnect()
        return messages

    def _read_into(self, messages: list[Message], limit: float, to_the_end: bool) -> None:
        while True:
            for data in self.process.receive(to_the_end):
                messages += self._decoder.feed(data)
                if (limit := limit - len(data)) <= 0:
                    return
            # The socket holds only a small part of a large message, and the runner's jobs wait for the rest.
            if not (self._decoder.missing and self.process.expect_data()):
                return

    def hand_over(
        self,
        claims: Sequence[Claim],
        is_async: bool,
        cost_per_job: float | None,
        lease_end: float,
        list_prefix: str | None = None,
    ) -> int:
        """Offers it jobs, which must all be sync or all be async. Returns how many of the first it took.

        For prefetched jobs, `list_prefix` says where to keep the runner's waiting list.
        """
        if serials := self.jobs.add(claims, is_async, cost_per_job):
            new_list = self.jobs.list_waiting(f"{list_prefix}{self.process.pid}") if list_prefix else None
            taken = list(map(tuple, claims[: len(serials)]))
            self.send(protocol.RunJobs(serials.start, taken, is_async, lease_end, new_list))
        return len(serials)

    def note_write(self, serial: int, request: int) -> None:
        """Notes a job's write. The first write of a job with `expires` asks whether it may start."""
        if self.jobs.awaits_start(serial):
            self._start_requests[request] = serial

    def reply(self, request: int, stored: bool) -> None:
        """Tells a job whether its write was stored."""
        starting = self._start_requests.pop(request, None)
        if self.process.disconnected:
            return
        if starting is not None and stored:
            if starting in self.jobs.claims and starting not in self.termination.requests:
                self.jobs.allow_start(starting)
            else:  # it has ended or is being stopped, so its code must not begin
                stored = False
        if request >= 0:
            self.send(protocol.WriteReply(request, stored))
        else:
            self.process.send_direct_reply(wire.DIRECT_REPLY.pack(request, stored))
