"""Real `onward worker` processes that cannot outlive the demo."""

import signal
import socket
import subprocess
import sys
from pathlib import Path

from onward.model.errors import OnwardError
from onward.worker.platform import posix


class DemoFailed(OnwardError):
    """Something did not go as Onward promises."""


class Worker:
    def __init__(self, target: str, queue: str, folder: Path) -> None:
        self._log = folder / "worker.log"
        self._lifeline, theirs = socket.socketpair()
        command = ["-m", "onward", "worker", target, "--queues", queue, "--processes", "2"]
        with theirs, self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, *command],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
            self.pid = self._process.pid
            posix.kill_group_on_hangup(theirs.fileno(), self.pid)

    def check(self) -> None:
        """Raises if it has ended of its own accord."""
        if self._lifeline.fileno() >= 0 and (code := self._process.poll()) is not None:
            last_words = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise DemoFailed(f"the demo's worker {posix.describe_exit(code)}: {last_words}")

    def stop(self) -> None:
        """As a deploy would, so that it signs off."""
        self._process.send_signal(signal.SIGTERM)
        self._process.wait()
        self._lifeline.close()

    def kill(self) -> None:
        """The supervisor and its runners, with SIGKILL."""
        if self._process.poll() is None:
            self._process.send_signal(signal.SIGSTOP)  # so that it sees no runner die, and starts none
            posix.kill_process_tree(self.pid)
            self._process.wait()
        self._lifeline.close()
