"""Puts `sys.stdout` and `sys.stderr` back after a job has replaced them.

Programs often wrap them anew, as in `sys.stdout = io.TextIOWrapper(sys.stdout.buffer)`. Once such a wrapper
is dropped, Python closes the buffer or file descriptor under it, which later jobs still need.
"""

import io
import sys
from contextlib import suppress
from typing import TextIO

_STDOUT, _STDERR = 1, 2  # file descriptors


class StandardStreams:
    """The `sys.stdout` and `sys.stderr` of the moment when it is made."""

    def __init__(self) -> None:
        self._stdout, self._stderr = _kept_open(sys.stdout), _kept_open(sys.stderr)

    def restore(self) -> None:
        """Puts back each that has been replaced."""
        if sys.stdout is not self._stdout:
            _kept_open(sys.stdout)
            sys.stdout = self._stdout = _usable(self._stdout, _STDOUT)
        if sys.stderr is not self._stderr:
            _kept_open(sys.stderr)
            sys.stderr = self._stderr = _usable(self._stderr, _STDERR)


def _kept_open(stream: TextIO) -> TextIO:
    """Flushes and returns the stream. If it is on descriptor 1 or 2, closing it will now only flush it."""
    with suppress(Exception):  # it may be any object, or closed
        if stream.fileno() in (_STDOUT, _STDERR):
            buffer = getattr(stream, "buffer", stream)
            for layer in (stream, buffer, getattr(buffer, "raw", None)):
                if isinstance(layer, io.IOBase):
                    vars(layer)["close"] = layer.flush
        stream.flush()
    return stream


def _usable(stream: TextIO, descriptor: int) -> TextIO:
    """Returns the stream, or a new one like it if `detach` has taken its buffer."""
    if not isinstance(stream, io.TextIOWrapper) or stream.buffer is not None:
        return stream
    return _kept_open(
        open(descriptor, "w", buffering=1, encoding=stream.encoding, errors=stream.errors, closefd=False)
    )
