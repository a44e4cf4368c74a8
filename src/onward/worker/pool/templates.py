"""The supervisor's side of `--preload`: a template process imports the app once, and forks each runner."""

import errno
import os
import select
import signal
import time
from collections.abc import Sequence

from onward.worker import protocol, wire
from onward.worker.platform import posix
from onward.worker.platform.runner_process import RunnerProcess

FORK_TIMEOUT = 3.0


class Template:
    """One template process. It is the parent of its runners, so their exit codes come through it."""

    def __init__(self, process: RunnerProcess, setup: protocol.Setup, started_at: float) -> None:
        self.process, self.started_at = process, started_at
        self.is_ready = False
        self.obstacle: str | None = None  # why runners cannot be forked from the app
        self.failure: str | None = None  # why the app did not load
        self.runners: dict[int, RunnerProcess] = {}  # by pid
        self._exit_codes: dict[int, int] = {}
        self._forked: list[protocol.Forked] = []
        self._decoder = wire.MessageDecoder()
        self._target = setup.target
        process.send(wire.encode(setup))

    def receive(self) -> None:
        """Handles what the template has sent, without waiting."""
        self.process.flush()
        for data in self.process.receive():
            for message in self._decoder.feed(data):
                match message:
                    case protocol.Preloaded():
                        self.is_ready, self.obstacle = message.obstacle is None, message.obstacle
                    case protocol.LoadFailed():
                        self.failure = message.reason
                    case protocol.Forked():
                        self._exit_codes.pop(message.pid, None)
                        self._forked.append(message)
                    case protocol.RunnerExited():
                        self._exit_codes[message.pid] = message.exit_code
        is_loading = not (self.is_ready or self.obstacle or self.failure)
        if is_loading and self.process.disconnected and (code := self.process.exit_code()) is not None:
            self.failure = f"importing {self._target} ended its process, which {posix.describe_exit(code)}"

    def fork(self, descriptors: Sequence[int]) -> "ForkedRunner":
        """Has a runner forked with these descriptors, or raises `OSError`. It waits for the fork alone."""
        self.process.send_descriptors(descriptors)
        poll, deadline = select.poll(), time.monotonic() + FORK_TIMEOUT
        poll.register(self.process.fileno(), select.POLLIN)
        while not self._forked:
            if self.process.disconnected or not poll.poll(max(0, deadline - time.monotonic()) * 1000):
                self.stop()
                raise OSError(errno.ETIMEDOUT, "the process with the preloaded app does not answer")
            self.receive()
        pid, error_number = self._forked.pop()
        if not pid:
            raise OSError(error_number, os.strerror(error_number))
        return ForkedRunner(pid, self)

    def exit_code_of(self, pid: int) -> int | None:
        """Returns the exit code of one of its runners, or None while that lives."""
        self.receive()
        if pid not in self._exit_codes and self.process.disconnected and self.runners[pid].disconnected:
            return -signal.SIGKILL  # nobody is left to tell how it ended
        return self._exit_codes.get(pid)

    def forget(self, pid: int) -> None:
        """Forgets a runner that has died, if it is one of its own."""
        self.runners.pop(pid, None)
        self._exit_codes.pop(pid, None)

    def stop(self) -> None:
        """Kills the template, and leaves its runners alone."""
        if self.process.exit_code() is None:
            posix.send_signal([-self.process.pid], signal.SIGKILL)
        self.process.disconnect()


class ForkedRunner:
    """Stands in for the `Popen` of a runner that a template has forked."""

    def __init__(self, pid: int, template: Template) -> None:
        self.pid, self._template = pid, template

    def poll(self) -> int | None:
        """Returns the runner's exit code, or None while it lives."""
        return self._template.exit_code_of(self.pid)


class Templates:
    """The template that new runners come from, and the earlier ones that still have runners."""

    def __init__(self) -> None:
        self.current: Template | None = None
        self._earlier: list[Template] = []

    def receive(self) -> None:
        """Handles the templates' messages, and removes those that are no longer needed."""
        if self.current is not None:
            self.current.receive()
            if self.current.is_ready and self.current.process.disconnected:
                self.discard_current()
        for template in list(self._earlier):
            template.receive()
            if not template.runners:
                template.stop()
                if template.process.exit_code() is not None:
                    template.process.close()
                    self._earlier.remove(template)

    def discard_current(self) -> None:
        """Forks no more runners from the current template."""
        if self.current is not None:
            self._earlier.append(self.current)
            self.current = None

    def forget_runner(self, pid: int) -> None:
        """Forgets a runner that has died."""
        for template in filter(None, (self.current, *self._earlier)):
            template.forget(pid)

    def is_empty(self) -> bool:
        """Whether no template process is left."""
        return self.current is None and not self._earlier
