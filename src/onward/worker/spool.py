"""A queue of bytes in temporary files, for what a supervisor must not hold in memory."""

import io
from collections import deque
from dataclasses import dataclass
from typing import IO

SEGMENT_BYTES = 64 * 1024 * 1024  # a file of this size takes no more, so that it can be freed once it is read


@dataclass(slots=True)
class _Segment:
    file: IO[bytes]
    written: int = 0
    read: int = 0


class Spool:
    """Gives bytes back in the order in which they were written.

    Its files have no names, so they vanish with the process. What no file takes is kept in memory.
    """

    def __init__(self) -> None:
        self._segments: deque[_Segment] = deque()
        self.error: str | None = None  # why it has last had to use memory

    def write(self, data: bytes | bytearray) -> None:
        """Adds bytes at the end."""
        try:
            if not self._segments or self._segments[-1].written >= SEGMENT_BYTES:
                import tempfile  # it is slow to import, and most workers never need it

                self._segments.append(_Segment(tempfile.TemporaryFile(buffering=0)))  # noqa: SIM115
            self._append(data)
        except OSError as error:
            self.error = error.strerror
            self._segments.append(_Segment(io.BytesIO()))
            self._append(data)

    def _append(self, data: bytes | bytearray) -> None:
        """Adds all of `data` to the last segment, or else nothing."""
        segment, left = self._segments[-1], memoryview(data)
        segment.file.seek(segment.written)
        while left:
            left = left[segment.file.write(left) :]
        segment.written += len(data)

    def read(self, size: int) -> bytes:
        """Removes and returns the first `size` bytes, which must have been written."""
        parts = []
        while size:
            segment = self._segments[0]
            segment.file.seek(segment.read)
            parts.append(part := segment.file.read(min(size, segment.written - segment.read)))
            segment.read, size = segment.read + len(part), size - len(part)
            if segment.read == segment.written:
                self._segments.popleft().file.close()
        return b"".join(parts)

    def close(self) -> None:
        """Drops what is unread."""
        while self._segments:
            self._segments.pop().file.close()
