"""Frees the in-process locks that a killed attempt took by hand, as they would have died with it.

A `with` block frees its own. This is for `lock.acquire()`, whose `finally: lock.release()` never runs.
"""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

_NATIVE: tuple[type[Any], ...] = (type(threading.Lock()), type(threading.RLock()))
_WRITTEN_IN_PYTHON = (threading.Semaphore, threading.BoundedSemaphore, asyncio.Lock, asyncio.Semaphore)
_ACQUIRES = {id(kind.acquire.__code__) for kind in _WRITTEN_IN_PYTHON}
_RELEASES = {id(kind.release.__code__) for kind in _WRITTEN_IN_PYTHON}


class HeldLocks:
    def __init__(self, is_jobs: Callable[[FrameType], bool]) -> None:
        self._is_jobs = is_jobs
        self._held: list[Any] = []

    def profile(self, frame: FrameType, event: str, subject: Any) -> None:
        """For `sys.setprofile`."""
        if event == "c_call" and isinstance(lock := getattr(subject, "__self__", None), _NATIVE):
            is_free = type(lock) is _NATIVE[1] or not lock.locked()
            if subject.__name__ == "acquire" and is_free and self._is_jobs(frame):
                self._held.append(lock)
            elif subject.__name__ == "release":
                self._forget(lock)
        elif event == "return" and subject is True and id(frame.f_code) in _ACQUIRES:
            if frame.f_back is not None and self._is_jobs(frame.f_back):
                self._held.append(frame.f_locals["self"])
        elif event == "call" and id(frame.f_code) in _RELEASES:
            self._forget(frame.f_locals["self"])

    def _forget(self, lock: object) -> None:
        with suppress(ValueError):
            self._held.remove(lock)

    def release(self) -> None:
        held, self._held = self._held, []
        for lock in reversed(held):
            with suppress(RuntimeError, ValueError):  # it was released in a way that was not seen
                lock.release()
