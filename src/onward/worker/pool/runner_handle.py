"""One runner process, as its supervisor sees it: its pipes, and the jobs that it holds."""

import itertools
import os
import select
import signal
import socket
import subprocess
import sys
import time
from array import array
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from onward.model import starts
from onward.model.claims import AttemptResult, Claim
from onward.model.states import Cause
from onward.worker import protocol
from onward.worker.config import WorkerConfig
from onward.worker.platform import posix
from onward.worker.protocol import Message, Setup

if TYPE_CHECKING:
    from onward.worker.pool.callbacks import Callback
    from onward.worker.pool.event_delivery import Delivery

MOST_TICKETS = 2000  # what the smallest pipe holds


@dataclass(slots=True)
class RunningJob:
    """Kept only for a job that has been seen running, which most never are."""

    seen_at: float
    timeout: float | None
    announced: bool = False
    cause: Cause | None = None  # why it is being stopped
    reason: str = ""
    insist_at: float | None = None
    kill_at: float | None = None
    stack: str = ""
    held_up: bool = False  # another job had the event loop or the GIL when this one was asked to stop
    stopped: bool = False
    attempt_result: AttemptResult | None = None  # its own, to record once its runner is dead


class RunnerHandle:
    def __init__(self, config: WorkerConfig, poller: "select.poll") -> None:
        self.socket, theirs = socket.socketpair()
        self._lifeline, their_lifeline = socket.socketpair()
        self._keepsakes, their_keepsakes = socket.socketpair()
        self._tickets_out, self._tickets_in = os.pipe()
        self._stacks, their_stacks = os.pipe()
        their_replies, self._replies = os.pipe()
        for pipe in (self._tickets_out, self._stacks, their_stacks, self._replies):
            os.set_blocking(pipe, False)
        passed = (
            self._tickets_out,
            their_lifeline.fileno(),
            their_keepsakes.fileno(),
            their_stacks,
            their_replies,
        )
        # A shutdown signal sent to every process must not kill a runner that has no handler yet.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, posix.SHUTDOWN_SIGNALS)
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "onward.worker.runner", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=(theirs.fileno(), *passed),
                process_group=0,
            )
        except OSError:
            self._close_pipes()
            raise
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            theirs.close()
            their_lifeline.close()
            their_keepsakes.close()
            os.close(their_stacks)
            os.close(their_replies)
        self.pid = self.process.pid
        posix.kill_group_on_hangup(self._lifeline.fileno(), self.pid)
        self.socket.setblocking(False)
        self._poller, self._events = poller, select.POLLIN
        poller.register(self.socket, self._events)
        self._frames, self._unsent = protocol.Frames(), bytearray()
        self._next_serial = 0
        self._handed_at: deque[tuple[int, float]] = deque()  # each batch's last serial, and when it went
        self.held: dict[int, Claim] = {}
        self.watches: dict[int, RunningJob] = {}
        self.start_requests: dict[int, int] = {}  # serials, by the number of the write that confirms a start
        self.sources: dict[str, int] = {}  # the checksum of each module that it has loaded
        self.outdated = False  # newer code has been loaded, or is about to be
        self.errand: Callback | None = None
        self.deliveries: dict[int, Delivery] = {}  # by number; those with slow calls outlast `errand`
        self.hung_threads = 0  # of listeners that timed out
        self.ready = self.retiring = self.dumped = self.killed = self.hung_up = False
        self.broke_off = False  # it hung up or talked nonsense, though nobody was killing it
        self.escaped_groups: set[int] = (
            set()
        )  # process groups that its offspring had made when it was asked to stop
        self.is_async = self.exclusive = False
        self.quick = True  # all that it holds is short, so more may queue behind
        self.unit_cost = 0.0
        self.handed = 0
        self.stalled_until = 0.0
        self.spawned_at = self.idle_since = time.monotonic()
        self.kill_at: float | None = None
        self.send(
            *Setup(
                config.target,
                config.url,
                config.search_path,
                config.modules,
                config.threads,
                config.async_jobs,
                config.json_logs,
                *passed,
            )
        )

    @property
    def usable(self) -> bool:
        return self.ready and not (self.retiring or self.killed or self.hung_up) and self.kill_at is None

    @property
    def idle(self) -> bool:
        return not self.held and self.errand is None

    @property
    def is_shared(self) -> bool:
        return len(self.held) + (self.errand is not None or bool(self.deliveries)) > 1

    def send(self, *message: object) -> None:
        self._unsent += protocol.frame(message)
        self.flush()

    def reply(self, request: int, kept: bool) -> None:
        serial = self.start_requests.pop(request, None)
        if self.hung_up:
            return
        if serial is not None:
            kept = kept and self._allow_start(serial)
        if request >= 0:
            self.send(protocol.REPLY, request, kept)
            return
        with suppress(OSError):
            os.write(self._replies, protocol.DIRECT_REPLY.pack(request, kept))

    def awaits_start(self, serial: int) -> bool:
        """Whether this is a job with `expires` that has not yet been allowed to run its code."""
        return starts.deadline(self.held[serial]) is not None

    def _allow_start(self, serial: int) -> bool:
        is_being_stopped = serial in self.watches and self.watches[serial].cause is not None
        if serial not in self.held or is_being_stopped:
            return False
        self.held[serial] = starts.with_deadline(self.held[serial], None)
        return True

    def share(self, descriptor: int) -> None:
        """The runner never reads this socket, so what is sent down it stays open until the runner dies."""
        with suppress(OSError):
            socket.send_fds(self._keepsakes, [b"."], [descriptor])

    def flush(self) -> None:
        """Never waits, as a runner that is stuck reads nothing."""
        if self.hung_up:
            self._unsent.clear()
        if not self._unsent:
            return
        try:
            del self._unsent[: self.socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()
        if (events := select.POLLIN | select.POLLOUT * bool(self._unsent)) != self._events:
            self._events = events
            self._poller.modify(self.socket, events)

    def receive(self, to_the_end: bool = False) -> list[Message]:
        messages: list[Message] = []
        while not self.hung_up:
            try:
                data = self.socket.recv(1 << 16)
                messages += self._frames.feed(data)
            except BlockingIOError:
                break
            except (OSError, ValueError, EOFError, TypeError):  # a job may have written to the wrong file
                data = b""
            if not data:
                self.broke_off = not (self.killed or self.dumped)
                self._hang_up()
            elif len(data) < 1 << 16 and not to_the_end:
                break
        return messages

    def _hang_up(self) -> None:
        if not self.hung_up:
            self.hung_up = True
            self._poller.unregister(self.socket)

    def hand(self, claims: Sequence[Claim], is_async: bool, lease_end: float) -> None:
        if not self.held:
            self._handed_at.clear()
        first, self._next_serial = self._next_serial, self._next_serial + len(claims)
        self.held.update(zip(itertools.count(first), claims))
        self.is_async, self.handed = is_async, self.handed + len(claims)
        self._handed_at.append((self._next_serial - 1, time.monotonic()))
        os.write(self._tickets_in, array("Q", range(first, self._next_serial)).tobytes())
        self.send(protocol.JOBS, first, list(map(tuple, claims)), is_async, lease_end)

    def untaken(self) -> int:
        return posix.unread_bytes(self._tickets_out) // protocol.TICKET.size

    def started(self) -> list[int]:
        """Jobs start in order, so they are all but the last few."""
        return list(itertools.islice(self.held, max(0, len(self.held) - self.untaken())))

    def waiting_since(self) -> float | None:
        """When the first job that has not started was handed over."""
        first_untaken = self._next_serial - self.untaken()
        while self._handed_at and self._handed_at[0][0] < first_untaken:
            self._handed_at.popleft()
        return self._handed_at[0][1] if self._handed_at else None

    def recall(self) -> list[Claim]:
        try:
            tickets = array("Q", os.read(self._tickets_out, MOST_TICKETS * protocol.TICKET.size))
        except BlockingIOError:
            return []
        self.handed -= len(tickets)
        return [self.held.pop(serial) for serial in tickets]

    def note_strays(self) -> None:
        """Those that have left its group can be traced to it only while their parents live."""
        self.escaped_groups = set(posix.descendants(self.pid, self.escaped_groups).values()) - {self.pid}

    def kill_with_stacks(self) -> None:
        self.dumped = True
        self.note_strays()
        posix.send([self.pid], posix.STACK_SIGNAL)

    def stacks(self) -> str:
        try:
            return os.read(self._stacks, 1 << 16).decode(errors="replace")
        except BlockingIOError:
            return ""

    def kill(self) -> None:
        self.killed = True
        posix.kill_process_tree(self.pid, self.escaped_groups)

    def close(self) -> None:
        self._hang_up()
        self._close_pipes()

    def _close_pipes(self) -> None:
        self.socket.close()
        self._lifeline.close()
        self._keepsakes.close()
        for pipe in (self._tickets_out, self._tickets_in, self._stacks, self._replies):
            os.close(pipe)
