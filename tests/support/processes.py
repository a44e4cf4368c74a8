"""A real process with all that it starts, such as a worker with its runners."""

import contextlib
import os
import signal
import subprocess

from tests.support.waiting import wait_until


def live_processes():
    """Returns a dict from each live pid to its parent's. Zombies count as dead."""
    table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,stat="], text=True)
    rows = (line.split() for line in table.splitlines())
    return {int(pid): int(parent) for pid, parent, state in rows if not state.startswith("Z")}


def is_alive(pid):
    """Returns whether the process exists and is not a zombie."""
    return pid in live_processes()


def _session_of(pid):
    with contextlib.suppress(OSError):
        return os.getsid(pid)


def _send(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


class Process:
    """A command in its own session, with stdout and stderr in the file `log`. Leaving `with` kills it."""

    def __init__(self, command, *, log, cwd=None, env=None):
        self.command, self.log = [str(word) for word in command], log
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                self.command,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.pid = self._process.pid
        self._gone = False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def output(self):
        """All that it has printed so far."""
        return self.log.read_text(errors="replace")

    @property
    def returncode(self):
        """The exit status of the first process, such as a worker's supervisor, or None while that runs."""
        return self._process.poll()

    @property
    def runner_pids(self):
        """The pids of its live children."""
        return sorted(pid for pid, parent in live_processes().items() if parent == self.pid)

    @property
    def pids(self):
        """Every live process of its session, orphans included, and their descendants; itself first."""
        parents = {} if self._gone else live_processes()
        tree = {pid for pid in parents if _session_of(pid) == self.pid}
        while children := {pid for pid, parent in parents.items() if parent in tree} - tree:
            tree |= children
        self._gone = not tree  # From then on, the number may be someone else's.
        return sorted(tree, key=lambda pid: pid != self.pid)

    def wait_for_output(self, text, timeout=30):
        """Wait until the output holds `text`, and return the output."""

        def seen():
            ended, output = self.returncode is not None, self.output
            assert text in output or not ended, f"Exited with {self.returncode} before {text!r}:\n{output}"
            return text in output and output

        return wait_until(seen, timeout, what=f"{text!r} in the output")

    def signal(self, number, *, everyone=False):
        """Signal the first process, or all of them as systemd does."""
        if everyone:
            _send(self.pids, number)
        else:
            self._process.send_signal(number)

    def freeze(self):
        """Stops all of its processes with SIGSTOP."""
        self.signal(signal.SIGSTOP)  # First, so that it starts nothing meanwhile.
        self.signal(signal.SIGSTOP, everyone=True)

    def thaw(self):
        """Resumes all of its processes, the first one last."""
        _send(reversed(self.pids), signal.SIGCONT)

    def kill(self):
        """kill -9 all of them, so that none sees another die, and wait until they are gone."""
        self.signal(signal.SIGSTOP)
        while pids := self.pids:
            _send(pids, signal.SIGSTOP)
            _send(pids, signal.SIGKILL)
        self._process.wait()

    def stop(self, timeout=60):
        """Sends SIGTERM, waits, and returns the exit status."""
        self.signal(signal.SIGTERM)
        return self.wait(timeout)

    def wait(self, timeout=60):
        """Waits for the first process to end, and returns its exit status."""
        try:
            return self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"Still running after {timeout} s:\n{self.output[-5000:]}") from None
