"""How a job's code is stopped: ask, force, take a stack dump, and kill its runner.

The attempt's result is stored only after that, so a retry never runs beside the code that it replaces.
"""

from collections.abc import Collection
from dataclasses import dataclass

from onward.model.claims import AttemptResult
from onward.model.states import Cause
from onward.model.stopped_attempts import STOP_TIMEOUT
from onward.worker import protocol, wire
from onward.worker.clock import Clock
from onward.worker.platform.runner_process import RunnerProcess

DUMP_TIMEOUT = 0.5  # for a runner to write its stacks, after which it dies by itself


@dataclass(slots=True)
class StopRequest:
    """Why a job is being stopped, and how far that has got."""

    cause: Cause
    reason: str
    kill_at: float
    force_at: float | None  # when to interrupt even a task that watches `ctx.cancelled`; None once done
    blocked_by_other: bool = False  # another job had the event loop or the GIL when this one was asked
    stack: str = ""
    stopped: bool = False  # the runner has said that the attempt is over
    attempt_result: AttemptResult | None = None  # the job's own, to store once its runner is dead

    @property
    def needs_stack(self) -> bool:
        """Whether the job's error should say where it was stopped, and that is not yet known."""
        return self.cause in (Cause.TIMED_OUT, Cause.CANCELLED) and not self.stack


class Termination:
    """The stopping of one runner's jobs, and the killing of that runner."""

    def __init__(self, process: RunnerProcess, clock: Clock) -> None:
        self._process, self._clock = process, clock
        self.requests: dict[int, StopRequest] = {}  # by the job's serial number
        self.kill_at: float | None = None
        self.killed = False
        self._dump_requested = False
        self._disconnected_by_itself = False
        self._escaped_groups: set[int] = set()  # process groups that its jobs' subprocesses have made

    @property
    def has_begun(self) -> bool:
        """Whether the runner has been killed or is due to be. It gets no new job, so its others drain."""
        return self.killed or self.kill_at is not None

    @property
    def is_crash(self) -> bool:
        """Whether the runner's death, once it is dead, was not the supervisor's doing."""
        return self._disconnected_by_itself or not self._was_signalled

    @property
    def _was_signalled(self) -> bool:
        return self.killed or self._dump_requested

    def stop_job(self, serial: int, cause: Cause, reason: str, timeout: float = STOP_TIMEOUT) -> None:
        """Asks a job to stop, and has its runner killed after `timeout`, or at once if that is zero.

        A second request for the same job keeps the first cause, and can only bring the kill forward.
        """
        now = self._clock.now()
        if self.kill_at is None:
            self._find_escaped_groups()
        if (request := self.requests.get(serial)) is None:
            # If the runner has not answered about an earlier job, assume that this earlier job has the GIL.
            blocked_by_other = self._needs_stacks()
            request = StopRequest(cause, reason, now + timeout, now + timeout / 2, blocked_by_other)
            self.requests[serial] = request
            self._process.send(wire.encode(protocol.StopJob(serial, force=False)))
        request.kill_at = min(request.kill_at, now + timeout)
        if not self._dump_requested and (self.kill_at is None or request.kill_at < self.kill_at):
            self.kill_at = request.kill_at
        if not timeout and not self.killed:
            self.kill()

    def note_stack(self, serial: int, stack: str, blocked_by_other: bool) -> None:
        """Keeps the runner's report of where a job was when it was asked to stop."""
        if (request := self.requests.get(serial)) is not None:
            request.stack, request.blocked_by_other = stack, blocked_by_other

    def note_stopped(self, serial: int, attempt_result: AttemptResult | None = None) -> None:
        """Notes that the attempt of a job that was asked to stop is over, with its own result if any."""
        request = self.requests[serial]
        request.stopped = True
        if attempt_result is not None:
            request.attempt_result = attempt_result

    def note_disconnect(self) -> None:
        """Notes that the runner closed its socket or sent garbage. Unless it was signalled, it crashed."""
        self._disconnected_by_itself = not self._was_signalled

    def forget_ended(self, held: Collection[int]) -> None:
        """Drops the requests for jobs that are no longer held. With the last, the kill is called off."""
        if not self.requests:
            return
        self.requests = {serial: request for serial, request in self.requests.items() if serial in held}
        if not self._was_signalled:
            self.kill_at = min((request.kill_at for request in self.requests.values()), default=None)
            if not self.requests:
                self._escaped_groups = set()

    def kill_after(self, timeout: float) -> None:
        """Has the runner killed after `timeout`, unless it already has a deadline."""
        if self.kill_at is None:
            self.kill_at = self._clock.now() + timeout

    def escalate(self, held: Collection[int], has_callback: bool) -> None:
        """Takes the next step that is due. `held` is the serials of all the runner's jobs."""
        if self.kill_at is None or self.killed:
            return
        now = self._clock.now()
        for serial, request in self.requests.items():
            if request.force_at is not None and now >= request.force_at:
                request.force_at = None
                self._process.send(wire.encode(protocol.StopJob(serial, force=True)))
        all_stopped = bool(held) and all(
            serial in self.requests and self.requests[serial].stopped for serial in held
        )
        if now < self.kill_at and (has_callback or not all_stopped):
            return
        if self._dump_requested or all_stopped or not self._needs_stacks():
            self.kill()
        else:
            self.kill_at, self._dump_requested = now + DUMP_TIMEOUT, True
            self._find_escaped_groups()
            self._process.dump_stacks_and_exit()

    def has_subprocesses(self) -> bool:
        """Whether any process that the runner's jobs started is still alive."""
        return bool(self._process.descendants(self._escaped_groups))

    def kill(self) -> None:
        """Kills the runner and every process that its jobs started."""
        self.killed = True
        self._process.kill(self._escaped_groups)

    def _needs_stacks(self) -> bool:
        return any(request.needs_stack for request in self.requests.values())

    def _find_escaped_groups(self) -> None:
        # A process that has left the runner's group can be traced to it only while its parent lives.
        groups = self._process.descendants(self._escaped_groups).values()
        self._escaped_groups = set(groups) - {self._process.pid}
