"""Waits on a condition, so that no test has to sleep for a guessed time."""

import time


def wait_until(condition, timeout=30, what=None):
    """Poll `condition` and return its first truthy value; `what` names it if that never comes."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.005
    while True:
        began = time.thread_time()
        if value := condition():
            return value
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout} s for {what or 'a condition'}; last saw {value!r}")
        # A costly condition is asked less often, as it takes the CPU from the processes that it waits for.
        time.sleep(max(pause, min(5 * (time.thread_time() - began), 0.25)))
        pause = min(pause * 1.5, 0.05)
