"""A runner's process and its pipes, from the supervisor's side. It deals in bytes, and knows no job."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Protocol

from onward.worker.platform import posix
from onward.worker.platform.polling import PollSet, wait_readable
from onward.worker.platform.runner_setup import RunnerDescriptors
from onward.worker.platform.ticket_pipe import TicketPipe

_READ_SIZE = 1 << 16
_REFILL_TIME = 0.002  # in which a runner that is sending fills the socket again


class Child(Protocol):
    """The part of `subprocess.Popen` that is needed of a runner's process."""

    pid: int

    def poll(self) -> int | None:
        """Returns the exit code, or None while the process lives."""


# Starts a runner in a process group of its own, given its socket and then its `RunnerDescriptors`.
Launch = Callable[[Sequence[int]], Child]


def _start_interpreter(descriptors: Sequence[int]) -> Child:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "onward.worker.runner", str(descriptors[0])],
        stdin=subprocess.DEVNULL,
        pass_fds=descriptors,
        process_group=0,
    )


class RunnerProcess:
    """Starts a runner in a process group of its own. No method blocks, as a stuck runner reads nothing."""

    def __init__(self, poll_set: PollSet, launch: Launch = _start_interpreter) -> None:
        self._socket, their_socket = socket.socketpair()
        self._lifeline, their_lifeline = socket.socketpair()
        self._inherited_fds, their_inherited_fds = socket.socketpair()
        self.tickets = TicketPipe()
        self._stacks, their_stacks = os.pipe()
        their_replies, self._replies = os.pipe()
        for pipe in (self._stacks, their_stacks, self._replies):
            os.set_blocking(pipe, False)
        self.descriptors = RunnerDescriptors(  # as the runner numbers them
            tickets=self.tickets.reader,
            lifeline=their_lifeline.fileno(),
            inherited_fds=their_inherited_fds.fileno(),
            stacks=their_stacks,
            replies=their_replies,
        )
        # A shutdown signal sent to every process must not kill a runner that has no handler yet.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, posix.SHUTDOWN_SIGNALS)
        try:
            self._child = launch([their_socket.fileno(), *self.descriptors])
        except OSError:
            self._close_pipes()
            raise
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            their_socket.close()
            their_lifeline.close()
            their_inherited_fds.close()
            os.close(their_stacks)
            os.close(their_replies)
        self.pid = self._child.pid
        posix.kill_group_on_hangup(self._lifeline.fileno(), self.pid)
        self._socket.setblocking(False)
        self.disconnected = False
        self._unsent = bytearray()
        self._poll_set, self._watches_writes = poll_set, False
        poll_set.add(self.fileno())

    def fileno(self) -> int:
        """Returns the descriptor by which the poll set reports that the socket is ready."""
        return self._socket.fileno()

    def send(self, data: bytes) -> None:
        """Writes to the socket. What does not fit is kept for `flush`."""
        self._unsent += data
        self.flush()

    def flush(self) -> None:
        """Writes as much of the unsent data as the socket takes."""
        if self.disconnected:
            self._unsent.clear()
        if not self._unsent:
            return
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()
        has_unsent = bool(self._unsent)
        if has_unsent != self._watches_writes:
            self._watches_writes = has_unsent
            self._poll_set.watch_writes(self.fileno(), has_unsent)

    def receive(self, to_the_end: bool = False) -> Iterator[bytes]:
        """Yields what has arrived on the socket. Unless `to_the_end`, it stops after a short read."""
        while not self.disconnected:
            try:
                data = self._socket.recv(_READ_SIZE)
            except BlockingIOError:
                return
            except OSError:
                data = b""
            if not data:
                self.disconnect()
                return
            yield data
            if len(data) < _READ_SIZE and not to_the_end:
                return

    def expect_data(self) -> bool:
        """Gives the runner a moment to send more, and returns whether it has."""
        return not self.disconnected and bool(wait_readable([self.fileno()], _REFILL_TIME))

    def disconnect(self) -> None:
        """Stops reading from and writing to the socket."""
        if not self.disconnected:
            self.disconnected = True
            self._poll_set.remove(self.fileno())

    def send_direct_reply(self, data: bytes) -> None:
        """Writes to the pipe that the runner's main thread reads."""
        with suppress(OSError):
            os.write(self._replies, data)

    def share_descriptor(self, descriptor: int) -> None:
        """Keeps a file open until the runner dies, by sending it down a socket that is never read."""
        with suppress(OSError):
            self.send_descriptors([descriptor])

    def send_descriptors(self, descriptors: Sequence[int]) -> None:
        """Sends open files. Only the template of `--preload` reads them, as a request for a runner."""
        socket.send_fds(self._inherited_fds, [b"."], descriptors)

    def exit_code(self) -> int | None:
        """Reaps the process if it has ended. Returns None while it lives."""
        return self._child.poll()

    def resident_bytes(self) -> int:
        """Returns how much memory the process uses."""
        return posix.resident_bytes(self.pid)

    def descendants(self, groups: Iterable[int]) -> dict[int, int]:
        """Returns the process group, by pid, of each descendant and of each member of `groups`."""
        return posix.descendants(self.pid, groups)

    def dump_stacks_and_exit(self) -> None:
        """Signals the runner to write its threads' stacks, after which it dies."""
        posix.send_signal([self.pid], posix.STACK_SIGNAL)

    def read_stack_dump(self) -> str:
        """Returns the stacks that the runner wrote as it died, if any."""
        try:
            return os.read(self._stacks, _READ_SIZE).decode(errors="replace")
        except BlockingIOError:
            return ""

    def kill(self, groups: Iterable[int]) -> None:
        """Kills the runner, its descendants and the members of `groups`."""
        posix.kill_process_tree(self.pid, groups)

    def close(self) -> None:
        """Closes every pipe, which also kills a runner that still lives."""
        self.disconnect()
        self._close_pipes()

    def _close_pipes(self) -> None:
        self._socket.close()
        self._lifeline.close()
        self._inherited_fds.close()
        self.tickets.close()
        os.close(self._stacks)
        os.close(self._replies)
