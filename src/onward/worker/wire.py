"""Turns the messages of `protocol.py` into bytes, and back.

A message is sent as a length, then its tag and fields as `marshal` data, which is fast.
"""

import marshal
import struct
from typing import Any, get_args

from onward.model.claims import AttemptResult
from onward.model.failure import ErrorInfo
from onward.worker.protocol import Fields, JobDone, Message
from onward.worker.spool import Spool

LARGE_MESSAGE = 1024 * 1024  # bytes

# The runner's main thread gives its writes negative request numbers, and reads their replies from a pipe of
# its own, in this form: the request number, and whether the write was stored.
DIRECT_REPLY = struct.Struct("=q?")
_LENGTH = struct.Struct("=I")

_TYPE_OF_TAG: dict[int, Any] = dict(enumerate(get_args(Message)))
_TAG_OF_TYPE = {message_type: tag for tag, message_type in _TYPE_OF_TAG.items()}
_JOB_DONE_TAG = _TAG_OF_TYPE[JobDone]


def encode(message: Message) -> bytes:
    """Returns the bytes to send for a message."""
    data = marshal.dumps((_TAG_OF_TYPE[type(message)], tuple(message)))
    return _LENGTH.pack(len(data)) + data


def encode_job_done(serial: int, result: str, started: float, ended: float) -> bytes:
    """Encodes a `JobDone` without the cost of building one, because this runs once for each job."""
    data = marshal.dumps((_JOB_DONE_TAG, (serial, result, started, ended)))
    return _LENGTH.pack(len(data)) + data


class MessageDecoder:
    """Splits a stream of bytes into messages.

    With a `spool`, a large message waits there until it is whole, as every runner may be sending one at once.
    """

    def __init__(self, spool: Spool | None = None) -> None:
        self._buffer, self._spool = bytearray(), spool
        self._spooled = 0
        self.missing = 0  # how many bytes of a message in the spool are still to come

    def feed(self, data: bytes) -> list[Message]:
        """Returns the messages that `data` completes. Raises ValueError for bytes that are no message."""
        if self.missing:
            return self._feed_large(data)
        buffer, messages, start = self._buffer, [], 0
        buffer += data
        # Local names and `tuple.__new__` save time, as the loop runs once for each job.
        size, read_length, loads, new = len(buffer), _LENGTH.unpack_from, marshal.loads, tuple.__new__
        header = _LENGTH.size
        try:
            while (body := start + header) <= size and (end := body + read_length(buffer, start)[0]) <= size:
                tag, fields = loads(buffer[body:end])
                messages.append(new(_TYPE_OF_TAG[tag], fields))
                start = end
        except (EOFError, TypeError, KeyError) as error:
            raise ValueError("the bytes are not a message") from error
        if body <= size and end - body > LARGE_MESSAGE and self._spool is not None:
            self._spool.write(buffer[body:])
            self._spooled, self.missing, start = size - body, end - size, size
        del buffer[:start]
        return messages

    def _feed_large(self, data: bytes) -> list[Message]:
        assert self._spool is not None
        part, rest = data[: self.missing], data[self.missing :]
        self._spool.write(part)
        self._spooled, self.missing = self._spooled + len(part), self.missing - len(part)
        if self.missing:
            return []
        try:
            tag, fields = marshal.loads(self._spool.read(self._spooled))
            message = tuple.__new__(_TYPE_OF_TAG[tag], fields)
        except (EOFError, TypeError, KeyError) as error:
            raise ValueError("the bytes are not a message") from error
        return [message, *self.feed(rest)]


def flatten_result(attempt_result: AttemptResult) -> Fields:
    """Returns an attempt's result as plain values, which a message can carry."""
    error = attempt_result.error
    plain_error: Any = None if error is None else (error.type, error.message, error.traceback)
    return tuple(attempt_result._replace(cause=str(attempt_result.cause), error=plain_error))


def unflatten_result(fields: Fields) -> AttemptResult:
    """Reverses `flatten_result`."""
    attempt_result = AttemptResult._make(fields)
    plain_error: Any = attempt_result.error
    return attempt_result if plain_error is None else attempt_result._replace(error=ErrorInfo(*plain_error))
