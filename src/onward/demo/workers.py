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


class DemoWorker:
    """One `onward worker` process, which logs to worker.log in `folder`."""

    def __init__(self, target: str, queue: str, folder: Path) -> None:
        self._log = folder / "worker.log"
        # However the demo ends, its end of this pair closes, and the kernel then kills the worker's group.
        self._parent_socket, child_socket = socket.socketpair()
        command = ["-m", "onward", "worker", target, "--queues", queue, "--processes", "2"]
        with child_socket, self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, *command],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[child_socket.fileno()],
                process_group=0,
            )
            self.pid = self._process.pid
            posix.kill_group_on_hangup(child_socket.fileno(), self.pid)

    def raise_if_exited(self) -> None:
        """Raises `DemoFailed` if the worker has exited without being stopped or killed."""
        if self._parent_socket.fileno() >= 0 and (code := self._process.poll()) is not None:
            last_line = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise DemoFailed(f"the demo's worker {posix.describe_exit(code)}: {last_line}")

    def stop(self) -> None:
        """Stops the worker with SIGTERM, as a deploy would, so that it removes itself from the database."""
        self._process.send_signal(signal.SIGTERM)
        self._process.wait()
        self._parent_socket.close()

    def kill(self) -> None:
        """Kills the supervisor and its runners with SIGKILL."""
        if self._process.poll() is None:
            self._process.send_signal(signal.SIGSTOP)  # so that it sees no runner die, and starts none
            posix.kill_process_tree(self.pid)
            self._process.wait()
        self._parent_socket.close()
