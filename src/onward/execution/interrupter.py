"""Interrupts the code of a sync job from another thread, once its attempt has been asked to stop."""

import signal
import threading
from collections.abc import Callable

from onward.execution.attempt_state import AttemptState
from onward.execution.interrupts import AttemptStopped

# Read before an app can load gevent, after which `attempt.thread` may be the id of a greenlet.
_MAIN_THREAD = threading.main_thread().ident or 0


class Interrupter:
    """Raises `AttemptStopped` in the thread that runs a job. A runner and the Sandbox both use it.

    The main thread gets a signal, which also ends a blocking system call. Any other thread gets an
    asynchronous exception, which arrives only when it next runs Python code.
    """

    def __init__(self, signal_number: int, is_blocked: Callable[[], bool] = lambda: False) -> None:
        """The caller installs `handle_signal` for `signal_number`. Nothing is raised while `is_blocked()`."""
        self._signal_number, self._is_blocked = signal_number, is_blocked
        self.on_main_thread: AttemptState | None = None  # the attempt that the main thread is running

    def interrupt(self, attempt: AttemptState) -> None:
        """Tries once. It has no effect while Onward's own code runs, so check `attempt.interrupted`."""
        if attempt is self.on_main_thread:
            signal.pthread_kill(_MAIN_THREAD, self._signal_number)
            return
        import ctypes

        if attempt.interruptible and not self._is_blocked():
            attempt.interrupted = True
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(attempt.thread), ctypes.py_object(AttemptStopped)
            )

    def handle_signal(self, *_: object) -> None:
        """Raises in the main thread, if that is running the code of a job that is to stop."""
        attempt = self.on_main_thread
        if attempt and attempt.stop_asked and attempt.interruptible and not self._is_blocked():
            attempt.interrupted = True
            attempt.raise_if_stopped()
