"""Releases the in-process locks that an attempt held at a simulated crash, as a real crash would.

A `with` block releases its own lock. This is for `lock.acquire()`, whose `finally: lock.release()` does not
run after the crash.
"""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

_RLOCK: type[Any] = type(threading.RLock())
_C_LOCKS: tuple[type[Any], ...] = (type(threading.Lock()), _RLOCK)
_PYTHON_LOCKS = (threading.Semaphore, threading.BoundedSemaphore, asyncio.Lock, asyncio.Semaphore)
_ACQUIRE_CODE_IDS = {id(cls.acquire.__code__) for cls in _PYTHON_LOCKS}
_RELEASE_CODE_IDS = {id(cls.release.__code__) for cls in _PYTHON_LOCKS}


class HeldLocks:
    """The locks and semaphores that a job's code has acquired and not yet released.

    `is_job_frame` says whether a frame runs the job's own code.
    """

    def __init__(self, is_job_frame: Callable[[FrameType], bool]) -> None:
        self._is_job_frame = is_job_frame
        self._held: list[Any] = []

    def profile(self, frame: FrameType, event: str, arg: Any) -> None:
        """Notes each `acquire` and `release`. It is a profile function, for `sys.setprofile`."""
        if event == "c_call" and isinstance(lock := getattr(arg, "__self__", None), _C_LOCKS):
            # The profiler does not see what a C function returns, so judge beforehand whether it succeeds.
            is_free = type(lock) is _RLOCK or not lock.locked()
            if arg.__name__ == "acquire" and is_free and self._is_job_frame(frame):
                self._held.append(lock)
            elif arg.__name__ == "release":
                self._forget(lock)
        elif event == "return" and arg is True and id(frame.f_code) in _ACQUIRE_CODE_IDS:
            if frame.f_back is not None and self._is_job_frame(frame.f_back):
                self._held.append(frame.f_locals["self"])
        elif event == "call" and id(frame.f_code) in _RELEASE_CODE_IDS:
            self._forget(frame.f_locals["self"])

    def _forget(self, lock: object) -> None:
        with suppress(ValueError):
            self._held.remove(lock)

    def release(self) -> None:
        """Releases all locks that are still held, the latest first."""
        held, self._held = self._held, []
        for lock in reversed(held):
            with suppress(RuntimeError, ValueError):  # it was released in a way that was not seen
                lock.release()
