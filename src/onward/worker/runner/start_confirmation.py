"""Checks, before any of a job's code runs, that it is in time: for its `expires`, rate and breaker."""

import sys
import time

from onward.model import clocks, starts
from onward.model.claims import AttemptResult, Claim
from onward.model.states import Cause
from onward.worker.runner.channel import Channel


def confirm_start(channel: Channel, serial: int, claim: Claim) -> bool:
    """Stores that the job starts, and returns whether it may run. If not, it has been handed back."""
    if (wait := _time_until_start(claim)) > 0:
        time.sleep(wait)
    if (deadline := starts.deadline(claim)) is None:
        return _start_or_hand_back(channel, serial, claim, True)
    stored = clocks.lease_clock() < deadline and channel.store(serial, [starts.CONFIRMED])()
    return _start_or_hand_back(channel, serial, claim, stored and _is_in_time(channel, deadline))


async def aconfirm_start(channel: Channel, serial: int, claim: Claim) -> bool:
    """Like `confirm_start`, on the event loop."""
    while (wait := _time_until_start(claim)) > 0:  # the loop may wake a little early
        await sys.modules["asyncio"].sleep(wait)
    if (deadline := starts.deadline(claim)) is None:
        return _start_or_hand_back(channel, serial, claim, True)
    stored = clocks.lease_clock() < deadline and await channel.astore(serial, [starts.CONFIRMED])()
    return _start_or_hand_back(channel, serial, claim, stored and _is_in_time(channel, deadline))


def _time_until_start(claim: Claim) -> float:
    """How long the job must wait for the slot of a rate that it was given ahead of time."""
    return starts.times(claim).start_after - clocks.lease_clock()


def _is_in_time(channel: Channel, deadline: float) -> bool:
    # The write may have waited through an outage, so the time and the lease are checked after it.
    return clocks.lease_clock() < deadline and channel.leased()


def _start_or_hand_back(channel: Channel, serial: int, claim: Claim, may_start: bool) -> bool:
    if (
        may_start
        and clocks.lease_clock() < starts.times(claim).stale_at
        and channel.failure_streaks.allows(claim)
    ):
        return True
    channel.send_ended(serial, AttemptResult(claim.id, claim.token, Cause.UNSTARTED))
    return False
