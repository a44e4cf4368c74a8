"""Identifies each run of a module, to tell a reloaded module from one that declares a task's name twice."""

import os
import sys
from types import FrameType
from typing import Any, NamedTuple

from onward.model import names


class ModuleLoad(NamedTuple):
    """One run of a module's top-level code."""

    name: str
    file: str
    namespace: dict[str, Any] | None  # its globals; a script that is also imported by name runs with two
    spec: object  # its `__spec__`, which is new after `importlib.reload` although the namespace is not

    def repeats(self, other: "ModuleLoad") -> bool:
        """Returns whether this and `other` are two different runs of one module."""
        return (
            (self.namespace is not other.namespace or self.spec is not other.spec)
            and self.name == other.name
            and os.path.realpath(self.file) == os.path.realpath(other.file)
        )


def current_load() -> ModuleLoad:
    """Returns the run of the innermost module whose top-level code is executing.

    A thread may have none, and then gets a `ModuleLoad` with empty fields.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not _runs_module(frame):
        frame = frame.f_back
    if frame is None:
        return ModuleLoad("", "", None, None)
    namespace = frame.f_globals
    name = names.module_name(namespace["__name__"])
    return ModuleLoad(name, frame.f_code.co_filename, namespace, namespace.get("__spec__"))


def _runs_module(frame: FrameType) -> bool:
    return frame.f_code.co_name == "<module>" and "__name__" in frame.f_globals
