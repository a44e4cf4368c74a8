"""The encoding of the messages between a supervisor and a runner."""

import marshal
import struct
from typing import get_args

import pytest

from onward.model.claims import AttemptResult
from onward.model.failure import ErrorInfo
from onward.model.states import Cause
from onward.worker import protocol, wire


def test_every_message_arrives_with_its_type_however_the_bytes_are_split():
    sent = [kind(*kind._fields) for kind in get_args(protocol.Message)]
    data, decoder = b"".join(map(wire.encode, sent)), wire.MessageDecoder()
    received = [message for byte in data for message in decoder.feed(bytes([byte]))]
    assert [(type(message), message) for message in received] == [
        (type(message), message) for message in sent
    ]


def test_the_shortcut_for_a_success_is_an_ordinary_message():
    [message] = wire.MessageDecoder().feed(wire.encode_job_done(7, "null", 1.0, 2.0))
    assert type(message) is protocol.JobDone
    assert message._asdict() == {"serial": 7, "result": "null", "started": 1.0, "ended": 2.0}


@pytest.mark.parametrize("body", [b"", b"\xff", marshal.dumps(1), marshal.dumps((999, ()))])
def test_other_bytes_are_refused(body):
    with pytest.raises(ValueError):
        wire.MessageDecoder().feed(struct.pack("=I", len(body)) + body)


@pytest.mark.parametrize("error", [None, ErrorInfo("Trouble", "it broke", "Traceback")])
def test_an_attempts_result_survives_the_trip(error):
    result = AttemptResult("a", 1, Cause.RAISED, error=error, delay=2.0)
    data = wire.encode(protocol.JobEnded(0, wire.flatten_result(result)))
    [message] = wire.MessageDecoder().feed(data)
    assert wire.unflatten_result(message.attempt_result) == result
