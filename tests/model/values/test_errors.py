import json
import subprocess
import threading
from dataclasses import dataclass
from urllib.error import URLError

import pytest
from pydantic import BaseModel, Field, ValidationError, field_validator

from onward.model.errors import Abort, JobFailed, RetryAfter, UnreadableValue
from onward.model.failure import ErrorInfo
from onward.model.values import MAX_BYTES, decode_error, encode_error


class Declined(OSError, ValueError):
    made = 0

    def __new__(cls, *, code):
        Declined.made += 1
        return super().__new__(cls)

    def __init__(self, *, code):
        super().__init__(f"declined: {code}")
        self.code, self.lock = code, threading.Lock()


@dataclass(frozen=True, slots=True)
class Slotted(Exception):
    amount: tuple


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


class Payment(BaseModel):
    cents: int = Field(gt=0)
    card: str
    note: str

    @field_validator("card")
    @classmethod
    def known(cls, card):
        raise ValueError("unknown card")


def caught(fn, *args, **kwargs):
    with pytest.raises(Exception) as raised:
        fn(*args, **kwargs)
    return raised.value


def again(error):
    text = encode_error(error)
    assert text.isascii() and len(text) <= MAX_BYTES
    return decode_error(text)


@pytest.mark.parametrize(
    ("error", "attributes"),
    [
        (ValueError("\0\udc80", (1,)), ["args"]),
        (KeyError("k"), ["args"]),
        (KeyError(object()), []),
        (ValueError("lost", threading.Lock()), []),
        (OSError("plain"), ["errno", "args"]),
        (OSError(2, "gone", "a", None, "b"), ["errno", "strerror", "filename", "filename2", "args"]),
        (BlockingIOError(11, "busy", 5), ["characters_written"]),
        (caught(b"\xff".decode), ["object", "start", "reason"]),
        (caught(json.loads, "{"), ["pos", "doc"]),
        (caught(compile, "a b", "f.py", "exec"), ["lineno", "filename"]),
        (ImportError("no", name="m"), ["name", "msg"]),
        (StopIteration(3), ["value"]),
        (URLError(TimeoutError("slow")), []),
        (subprocess.CalledProcessError(2, ["ls"], b"out"), ["returncode", "cmd", "output"]),
        (Declined(code=(5, 1)), ["code", "args"]),
        (Slotted((1,)), ["amount"]),
        (Abort("why"), ["args"]),
        (RetryAfter(30), ["delay"]),
        (JobFailed("id", ErrorInfo("E", "m")), ["error", "job_id"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_error_comes_back_with_its_class_message_and_attributes(error, attributes):
    made = Declined.made
    back = again(error)
    assert (type(back), str(back)) == (type(error), str(error))
    assert [getattr(back, name) for name in attributes] == [getattr(error, name) for name in attributes]
    assert Declined.made == made


def test_a_group_keeps_its_members_and_an_error_its_cause_and_notes():
    group = ExceptionGroup("both", [KeyError("k"), ExceptionGroup("inner", [OSError(2, "gone")])])
    group.__cause__ = ValueError("root")
    group.add_note("a note")
    back = again(group)
    assert (repr(back), str(back)) == (repr(group), str(group))
    assert (repr(back.__cause__), back.__notes__) == ("ValueError('root')", ["a note"])


def test_a_validation_error_keeps_its_details():
    error = caught(Payment, cents=0, card="x")
    back = again(error)
    assert (type(back), str(back), back.json()) == (ValidationError, str(error), error.json())


@pytest.mark.parametrize("base", [KeyError, ConnectionError, Declined])
def test_an_unknown_class_falls_back_to_its_nearest_base(base):
    class Local(base):
        def __str__(self):
            return "its own words"

    back = again(Local(code=1) if base is Declined else Local("x"))
    assert (type(back), str(back)) == (base, "its own words")


def test_only_exception_classes_are_rebuilt():
    text = encode_error(ValueError("x"))
    for name in ("builtins:SystemExit", "subprocess:Popen", "os:system"):
        assert type(decode_error(text.replace("builtins:ValueError", name))) is Exception
    with pytest.raises(UnreadableValue, match="corrupt"):
        decode_error("[]")


def test_any_error_can_be_stored():
    looped = ValueError("loop")
    looped.me = looped.__cause__ = looped
    for error in (looped, Unprintable(), ValueError("x" * 2 * MAX_BYTES), ValueError(*["é" * 60_000] * 200)):
        assert type(again(error)) is type(error)
