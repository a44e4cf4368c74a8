"""A runner's side of the pipes and signals that tie it to its supervisor."""

import faulthandler
import os
import signal
from typing import NamedTuple

from onward.worker.platform import posix


class RunnerDescriptors(NamedTuple):
    """The file descriptors that a runner inherits, besides its socket for messages."""

    tickets: int  # a pipe with one ticket for each job that is handed over and has not started
    lifeline: int  # a socket whose closing kills the runner
    inherited_fds: int  # a socket that is never read, so that descriptors sent to it stay open
    stacks: int  # a pipe for stack dumps
    replies: int  # a pipe with the replies to the main thread's writes


def ignore_shutdown_signals() -> None:
    """Leaves shutdown to the supervisor, even if a signal is sent to every process."""
    # A handler and not SIG_IGN, which the programs that a job starts would inherit.
    for number in posix.SHUTDOWN_SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, posix.SHUTDOWN_SIGNALS)


def _restore_shutdown_signals() -> None:
    for number in posix.SHUTDOWN_SIGNALS:
        signal.signal(number, signal.SIG_DFL)


def attach_to_supervisor(socket: int, descriptors: RunnerDescriptors) -> None:
    """Makes this process die with its supervisor, and send it a stack dump on a crash or on request."""
    posix.kill_group_on_hangup(descriptors.lifeline, os.getpid())
    for descriptor in (socket, *descriptors):
        os.set_inheritable(descriptor, False)
    os.register_at_fork(after_in_child=_restore_shutdown_signals)
    faulthandler.enable(descriptors.stacks)
    # With `chain`, the signal then ends the process. It may have interrupted a C call, and the job must not
    # go on from there.
    faulthandler.register(posix.STACK_SIGNAL, descriptors.stacks, chain=True)


def kill_own_group() -> None:
    """Kills this runner and the processes that its jobs started."""
    os.killpg(os.getpid(), signal.SIGKILL)
