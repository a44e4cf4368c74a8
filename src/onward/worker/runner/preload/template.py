"""The template process of `--preload`: it has imported the app, runs no job, and forks runners on request."""

import gc
import os
import select
import signal
import socket
import sys
from contextlib import suppress

from onward.worker import protocol
from onward.worker.platform import posix, runner_setup
from onward.worker.platform.runner_setup import RunnerDescriptors
from onward.worker.runner.channel import Channel
from onward.worker.runner.preload import fork_safety


def fork_runners(channel: Channel, own: RunnerDescriptors, opened_before: set[fork_safety.OpenFile]) -> int:
    """Serves the supervisor's requests. It returns only in a new runner, with the descriptor of its socket.

    The runner's other descriptors get the numbers of the template's `own`, which they replace.
    """
    fork_safety.close_known_connections()
    obstacle = fork_safety.find_obstacle(opened_before)
    channel.send(protocol.Preloaded(obstacle))
    gc.freeze()  # or collections would touch, and so copy, the memory that the runners share
    requests = socket.socket(fileno=os.dup(own.inherited_fds))
    requests.setblocking(True)
    exits, exit_signals = os.pipe()
    os.set_blocking(exit_signals, False)
    apps_handler = signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(exit_signals, warn_on_full_buffer=False)
    poll = select.poll()
    poll.register(requests, select.POLLIN)
    poll.register(exits, select.POLLIN)
    while True:
        if exits in dict(poll.poll()):
            os.read(exits, 4096)
            _report_exits(channel)
            continue
        data, descriptors, _, _ = socket.recv_fds(requests, 1, 1 + len(own))
        if not data:  # the supervisor is gone
            os._exit(0)
        if _fork(channel):
            break
        for descriptor in descriptors:
            os.close(descriptor)
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, apps_handler or signal.SIG_DFL)
    requests.close()
    for received, number in zip(descriptors[1:], own, strict=True):
        os.dup2(received, number)
    for descriptor in (exits, exit_signals, *descriptors[1:]):
        os.close(descriptor)
    runner_setup.ignore_shutdown_signals()
    fork_safety.reseed()
    return descriptors[0]


def _fork(channel: Channel) -> bool:
    """Forks a runner into a process group of its own, and reports it. Returns True in that runner."""
    for stream in (sys.stdout, sys.stderr):  # or each runner would write what the buffers hold
        with suppress(Exception):
            stream.flush()
    # The child starts with the default handlers, and a signal sent to every process must not kill it.
    signal.pthread_sigmask(signal.SIG_BLOCK, posix.SHUTDOWN_SIGNALS)
    try:
        pid = fork_safety.fork()
    except OSError as error:
        channel.send(protocol.Forked(0, error.errno or 0))
    else:
        with suppress(OSError):  # both do it, so that it is done before either goes on
            os.setpgid(pid, pid)
        if pid == 0:
            return True
        channel.send(protocol.Forked(pid, 0))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, posix.SHUTDOWN_SIGNALS)
    return False


def _report_exits(channel: Channel) -> None:
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            channel.send(protocol.RunnerExited(ended[0], os.waitstatus_to_exitcode(ended[1])))
