"""A fuzz target with each kind of fault, which the input's text chooses."""

import os

from onward.model.durations import seconds
from onward.triggers.clock import day_to_date
from torture.fuzz.target import Target, attempt


def _loop():
    while True:
        pass


FAULTS = {
    "wrong type": lambda: attempt(ValueError, seconds, "1", "it"),
    "not worded": lambda: attempt(ValueError, day_to_date, 10**7),
    "long message": lambda: attempt(ValueError, seconds, -1, "it" * 1000),
    "control character": lambda: attempt(ValueError, seconds, -1, "\x1b"),
    "slow": _loop,
    "large": lambda: bytearray(1 << 30),
}
FATAL_FAULTS = {"stuck in C": lambda: sum(range(10**15)), "exit": lambda: os._exit(7)}


def _check(text):
    (FAULTS | FATAL_FAULTS).get(text, lambda: attempt(ValueError, seconds, -1, "it"))()
    return True


TARGET = Target(_check, lambda chance: "", ["fine", *FAULTS], [""])
