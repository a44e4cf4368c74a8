"""What a fuzz target is, and what counts as a clear error."""

import dis
from collections.abc import Callable, Sequence
from random import Random
from typing import Any, NamedTuple

MAX_MESSAGE_CHARS = 1000
REFUSED: Any = object()  # what `attempt` returns in place of a value


class Target(NamedTuple):
    """A family of parsers, with the means to make input for them."""

    check: Callable[[str], bool]  # returns whether the input was accepted; any exception is a finding
    generate: Callable[[Random], str]  # makes an input from a grammar
    seeds: Sequence[str]
    words: Sequence[str]  # the dictionary, from which mutations insert
    mutate: Callable[[Random, str, str], str] | None = None  # a mutation that knows the input's structure


def attempt(expected: type[Exception], function: Callable[..., Any], *args: Any) -> Any:
    """Returns the function's value, or `REFUSED` if it raises a clear error of the `expected` type."""
    try:
        return function(*args)
    except expected as error:
        require_clear(error)
        return REFUSED


def require_clear(error: Exception) -> None:
    """Fails unless Onward worded this error itself, in a short message that can be printed."""
    last = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    frame = last.tb_frame
    # A `ValueError` from `int()` or `datetime` has the documented type, but does not say what to change.
    is_raise_statement = dis.opname[frame.f_code.co_code[last.tb_lasti]] in ("RAISE_VARARGS", "RERAISE")
    if not (is_raise_statement and frame.f_globals["__name__"].startswith("onward.")):
        raise error
    message = str(error)
    assert 0 < len(message) <= MAX_MESSAGE_CHARS, f"the error's message has {len(message):,} characters"
    assert message.isprintable(), f"the error's message has control characters: {message!a}"
    assert "MemoryError" not in message, "it ran out of memory"
