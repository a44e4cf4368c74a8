"""Undoes what a job has changed about its process, such as the working folder, when that job ends.

Reading all of that state after each job would cost several system calls. Instead the standard functions that
change it are wrapped, so a job that calls none of them costs nothing.
"""

import importlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial, wraps
from types import FrameType
from typing import Any, NamedTuple
from weakref import WeakSet

from onward.client import current
from onward.worker.platform import native
from onward.worker.platform.standard_streams import StandardStreams
from onward.worker.runner.job_contexts import context_factory

Restore = Callable[[], object]


class _Setting(NamedTuple):
    """A part of the process's state, and the functions that change it."""

    module: str
    setters: tuple[str, ...]
    save: Callable[..., Restore]  # takes the module and any key; returns what puts today's value back
    has_key: bool = False  # the setters' first argument says which variable or signal they change


def _save_umask(_: Any) -> Restore:
    os.umask(mask := os.umask(0o077))
    return partial(os.umask, mask)


def _save_variable(_: Any, name: Any) -> Restore:
    key = os.fsdecode(name)
    value = os.environ.get(key)

    def restore() -> None:
        if value is not None:
            os.environ[key] = value
        elif os.environ.pop(key, None) is None:
            os.unsetenv(key)
        if key == "TZ":
            time.tzset()

    return restore


def _save_timer(_: Any, timer: int = signal.ITIMER_REAL) -> Restore:
    return partial(signal.setitimer, timer, *signal.getitimer(timer))


# Timers come before signal handlers, so that no alarm goes off after its handler has gone.
_SETTINGS = [
    _Setting("os", ("chdir", "fchdir"), lambda _: partial(os.chdir, os.getcwd())),
    _Setting("os", ("umask",), _save_umask),
    _Setting("os", ("putenv", "unsetenv"), _save_variable, has_key=True),  # `os.environ` calls these
    _Setting("signal", ("alarm",), _save_timer),
    _Setting("signal", ("setitimer",), _save_timer, has_key=True),
    _Setting("signal", ("signal",), lambda m, key: partial(m.signal, key, m.getsignal(key)), has_key=True),
    _Setting("locale", ("setlocale",), lambda m: partial(m.setlocale, m.LC_ALL, m.setlocale(m.LC_ALL))),
    _Setting("socket", ("setdefaulttimeout",), lambda m: partial(m.setdefaulttimeout, m.getdefaulttimeout())),
    _Setting("sys", ("setrecursionlimit",), lambda m: partial(m.setrecursionlimit, m.getrecursionlimit())),
    _Setting("logging", ("disable",), lambda m: partial(m.disable, m.root.manager.disable)),
]


class _Change(NamedTuple):
    restore: Restore
    attempts: WeakSet[Any]  # those that have made it and have not ended


class ProcessState:
    """Notes the changes that jobs make. Make it before the app loads, as that may import the setters."""

    def __init__(self) -> None:
        self._changes: dict[tuple[int, object], _Change] = {}  # by index in `_SETTINGS`, and key
        self._is_serving = False
        self._lock = threading.RLock()
        self._busy_thread: int | None = None  # it holds the lock, and its own calls of setters do not count
        self._streams = StandardStreams()
        self.new_context: Callable[[], Context] = copy_context  # makes the context variables of a job
        self._awaits_asyncio = sys.version_info < (3, 14)
        os.register_at_fork(after_in_child=partial(setattr, self, "_is_serving", False))
        for index, setting in enumerate(_SETTINGS):
            module = importlib.import_module(setting.module)
            for name in setting.setters:
                setattr(module, name, self._watching(index, getattr(module, name)))

    def start(self, threads: int) -> None:
        """Takes the present state as the one in which each job starts."""
        self._is_serving, self._streams = True, StandardStreams()
        self.new_context = context_factory()
        if threads > 1:
            importlib.import_module("asyncio")
        self._check_for_asyncio()

    def restore(self, attempt: object, ran_alone: bool) -> None:
        """Undoes the changes of an attempt that has ended, except those that a running one has made too."""
        if self._changes:
            self._undo(attempt)
        if ran_alone:
            self._streams.restore()
        if self._awaits_asyncio and "asyncio" in sys.modules:
            self._check_for_asyncio()

    def _watching(self, index: int, setter: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(setter)
        def watched(*args: Any, **kwargs: Any) -> Any:
            if self._is_serving and self._busy_thread != native.get_ident():
                with suppress(Exception):  # the setter reports bad arguments itself
                    self._note(index, args[:1] if _SETTINGS[index].has_key else ())
            return setter(*args, **kwargs)

        watched.__module__ = _SETTINGS[index].module  # where `pickle` finds it
        return watched

    def _note(self, index: int, key: tuple[Any, ...]) -> None:
        setting, attempt = _SETTINGS[index], current.attempt.get()
        # A module stays loaded, so what it sets up as it loads must stay too. So must what the app's own
        # threads do, such as renewing a token in the environment. The working folder is restored regardless.
        if "chdir" not in setting.setters and (attempt is None or _is_importing()):
            return
        with self._lock:
            self._busy_thread = native.get_ident()
            try:
                if (index, key) not in self._changes:
                    self._changes[index, key] = _Change(
                        setting.save(sys.modules[setting.module], *key), WeakSet()
                    )
                if attempt is not None:
                    self._changes[index, key].attempts.add(attempt)
            finally:
                self._busy_thread = None

    def _undo(self, attempt: object) -> None:
        with self._lock:
            self._busy_thread = native.get_ident()
            for name, change in sorted(self._changes.items(), key=lambda item: item[0][0]):
                change.attempts.discard(attempt)
                if not change.attempts:
                    del self._changes[name]
                    # The folder may be gone, and only the main thread can set a signal's handler.
                    with suppress(OSError, ValueError, TypeError):
                        change.restore()
            self._busy_thread = None

    def _check_for_asyncio(self) -> None:
        if self._awaits_asyncio and hasattr(sys.modules.get("asyncio"), "get_event_loop_policy"):
            self._awaits_asyncio = False
            _make_event_loops_on_demand()


def _is_importing() -> bool:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename != "<frozen importlib._bootstrap>":
        frame = frame.f_back
    return frame is not None


def _make_event_loops_on_demand() -> None:
    """Lets `asyncio.get_event_loop()` work in a sync job as it does in a script, before Python 3.14.

    Otherwise it fails in any thread but the main one, and wherever an earlier job has called `asyncio.run`.
    """
    import asyncio

    policy = asyncio.get_event_loop_policy()
    get_event_loop = policy.get_event_loop

    def get_or_make() -> asyncio.AbstractEventLoop:
        if getattr(current.attempt.get(), "thread", None) != threading.get_ident():
            return get_event_loop()
        with suppress(RuntimeError):
            if not (loop := get_event_loop()).is_closed():
                return loop
        policy.set_event_loop(loop := policy.new_event_loop())
        return loop

    vars(policy)["get_event_loop"] = get_or_make
