"""The state machine: one function decides what follows the end of any claim."""

import random
from dataclasses import dataclass, replace

from onward.model.states import CUT_OFF, Cause, Outcome, State

MAX_CRASHES = 3
MAX_DEATHS = 10
CRASH_BACKOFF = 1.0

_OUTCOMES = {
    Cause.RETURNED: Outcome.SUCCEEDED,
    Cause.RAISED: Outcome.FAILED,
    Cause.TIMED_OUT: Outcome.TIMED_OUT,
    Cause.CRASHED: Outcome.CRASHED,
    Cause.SUSPECT: Outcome.INTERRUPTED,
    Cause.NEIGHBOUR: Outcome.INTERRUPTED,
    Cause.WORKER_DIED: Outcome.INTERRUPTED,
    Cause.SHUTDOWN: Outcome.INTERRUPTED,
    Cause.CANCELLED: Outcome.CANCELLED,
    Cause.VETOED: Outcome.CANCELLED,
    Cause.SUSPENDED: Outcome.SUSPENDED,
    Cause.DOUBT: Outcome.FAILED,
}


@dataclass(frozen=True, slots=True)
class FailureCounts:
    """What a job has been charged since it was enqueued or last retried by hand."""

    failures: int = 0
    crashes: int = 0
    deaths: int = 0
    alone: bool = False  # it may have crashed a shared runner, so it gets one to itself


@dataclass(frozen=True, slots=True)
class AttemptFacts:
    tally: FailureCounts
    recover: bool = True
    cancel_requested: bool = False  # it was cancelled, or its workflow failed, while it ran
    unsettled_step: bool = False  # a `once` step began and has no outcome
    progressed: bool = False  # this attempt recorded something new


@dataclass(frozen=True, slots=True)
class Transition:
    """`QUEUED` stands for "run again after `delay`", and `WAITING` for "suspended"."""

    state: State
    outcome: Outcome | None
    tally: FailureCounts
    delay: float = 0.0
    why: str = ""  # set where the job fails for a reason that its attempt's error does not give


def decide(standing: AttemptFacts, cause: Cause, retry_delay: float | None = None) -> Transition:
    move = _follow(standing, cause, retry_delay)
    if move.outcome in CUT_OFF and not standing.recover:
        move = replace(move, state=State.FAILED, delay=0.0, why="recover=False forbids another attempt")
    if move.state is State.FAILED and move.outcome in CUT_OFF and standing.unsettled_step:
        move = replace(move, state=State.IN_DOUBT)
    if standing.cancel_requested and not move.state.finished:
        move = replace(move, state=State.CANCELLED, delay=0.0, why="")
    return move


def _follow(standing: AttemptFacts, cause: Cause, retry_delay: float | None) -> Transition:
    tally, outcome = standing.tally, _OUTCOMES.get(cause)
    if standing.progressed:
        tally = replace(tally, deaths=0)
    match cause:
        case Cause.RETURNED:
            return Transition(State.SUCCEEDED, outcome, tally)
        case Cause.RAISED | Cause.TIMED_OUT:
            tally = replace(tally, failures=tally.failures + 1)
            if retry_delay is None:
                return Transition(State.FAILED, outcome, tally)
            return Transition(State.QUEUED, outcome, tally, retry_delay)
        case Cause.CRASHED:
            tally = replace(tally, crashes=tally.crashes + 1, alone=True)
            if tally.crashes >= MAX_CRASHES:
                return Transition(State.FAILED, outcome, tally, why=f"it crashed {tally.crashes} times")
            return Transition(State.QUEUED, outcome, tally, CRASH_BACKOFF * (tally.crashes - 1))
        case Cause.WORKER_DIED:
            tally = replace(tally, deaths=tally.deaths + (not standing.progressed))
            if tally.deaths >= MAX_DEATHS:
                why = f"{tally.deaths} workers died under it with nothing new recorded"
                return Transition(State.FAILED, outcome, tally, why=why)
            return Transition(State.QUEUED, outcome, tally, _death_backoff(tally.deaths))
        case Cause.SUSPECT:
            return Transition(State.QUEUED, outcome, replace(tally, alone=True))
        case Cause.NEIGHBOUR | Cause.SHUTDOWN | Cause.UNSTARTED:
            return Transition(State.QUEUED, outcome, tally)
        case Cause.CANCELLED | Cause.VETOED:
            return Transition(State.CANCELLED, outcome, tally)
        case Cause.SUSPENDED:
            return Transition(State.WAITING, outcome, tally)
        case Cause.DOUBT:
            return Transition(State.IN_DOUBT, outcome, tally)


def _death_backoff(deaths: int) -> float:
    # The jitter parts jobs that died together, so that the innocent stop sharing a worker with the guilty.
    return 0.0 if deaths <= 1 else min(0.25 * 2.0 ** (deaths - 1), 10.0) * random.uniform(0.5, 1.0)


def event_for(move: Transition, cause: Cause) -> str | None:
    """The event of a move that leaves the job unfinished; a finished job's event is its state."""
    if move.state is State.IN_DOUBT:
        return "in_doubt"
    if move.state is not State.QUEUED or move.outcome is None:
        return None
    return "retrying" if cause in (Cause.RAISED, Cause.TIMED_OUT) else "recovered"
