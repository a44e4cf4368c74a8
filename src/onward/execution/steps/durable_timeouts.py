"""Keeps an asyncio timeout running while its job is suspended.

`asyncio.wait_for(ctx.areceive(...), 60)` sets a timer on the event loop, and a suspension would drop it. So
its deadline is stored like a sleep's. The job wakes then, comes to the same wait, and the timer is fired.
"""

import asyncio

from onward.execution.attempt_state import AttemptState
from onward.execution.mode import Mode
from onward.execution.replay.branches import Branches, Timer
from onward.execution.steps import direct_writes
from onward.model.records import Record, RecordKind, RecordStatus


async def fire_or_store(attempt: AttemptState, mode: Mode, branches: Branches) -> bool:
    """Stores the deadlines of the timeouts around a job's waits, or fires one that has passed.

    It is for a job that is about to be suspended. True if the caller has to look again, as a timeout may have
    fired.
    """
    replay = attempt.replay
    order = replay.order_in("")
    order.name_timeouts()
    around = branches.timeouts_around(call.task for call in order.suspended if call.task is not None)
    if not (timeouts := [timer for timer in around if not timer.is_stored]):
        replay.awaited.update((RecordKind.TIMER.value, timer.name) for timer in around)
        return False
    with replay.busy():
        for timer in sorted(timeouts, key=lambda timer: timer.handle.when()):
            if await _has_passed(attempt, mode, timer):
                timer.fire_now()
                break
            timer.is_stored = True
    return True


async def _has_passed(attempt: AttemptState, mode: Mode, timer: Timer) -> bool:
    """Whether the timer's stored deadline has passed. The first call stores that deadline."""
    left = max(0.0, timer.handle.when() - asyncio.get_running_loop().time())
    wait = Record(RecordKind.TIMER.value, timer.name, RecordStatus.WAITING.value)
    answer = await mode.offload(lambda _: direct_writes.reach_wait(attempt, wait, left, timed=False))
    return answer.value is not None
