"""Waits on a condition, so that no test has to sleep for a guessed time."""

import time


def wait_until(condition, timeout=30, what=None):
    """Poll `condition` and return its first truthy value; `what` names it if that never comes."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout} s for {what or 'a condition'}; last saw {value!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value
