"""Decides what follows the end of a claim: success, failure, another attempt, a wait, or doubt."""

import random
from dataclasses import dataclass, replace

from onward.model.claims import AttemptResult
from onward.model.failure import ErrorInfo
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
    Cause.RESTARTED: Outcome.RESTARTED,
    Cause.STEP_TIMED_OUT: Outcome.TIMED_OUT,
    Cause.DOUBT: Outcome.FAILED,
}


@dataclass(frozen=True, slots=True)
class FailureCounts:
    """How often a job has failed in each way since it was enqueued or last retried by hand."""

    failures: int = 0  # attempts that raised or timed out
    crashes: int = 0  # attempts whose process crashed
    deaths: int = 0  # workers that died while they ran it, since it last recorded something new
    run_isolated: bool = False  # it may have crashed a shared runner, so it gets one to itself


@dataclass(frozen=True, slots=True)
class AttemptFacts:
    """What is known about a job when its claim ends, apart from why it ended."""

    counts: FailureCounts
    recover: bool = True  # it may run again after an attempt that was stopped from outside
    cancel_requested: bool = False  # it was cancelled, or its workflow failed, while it ran
    has_step_in_doubt: bool = False  # a `once` step began and has no outcome
    progressed: bool = False  # this attempt recorded something new


@dataclass(frozen=True, slots=True)
class Transition:
    """What is to become of a job whose claim has ended.

    The state `QUEUED` stands for "run again after `delay`", and `WAITING` for "suspended". The outcome is
    None if the claim does not count as an attempt.
    """

    state: State
    outcome: Outcome | None
    counts: FailureCounts
    delay: float = 0.0
    why: str = ""  # set where the job fails for a reason that its attempt's error does not give


def decide(facts: AttemptFacts, cause: Cause, retry_delay: float | None = None) -> Transition:
    """Chooses the transition for a claim that ended for `cause`.

    `retry_delay` is what the retry policy chose after an error or a timeout. None means no more retries.
    """
    transition = _transition_for(facts, cause, retry_delay)
    if transition.outcome in CUT_OFF and not facts.recover and cause is not Cause.STEP_TIMED_OUT:
        transition = replace(
            transition, state=State.FAILED, delay=0.0, why="recover=False forbids another attempt"
        )
    if transition.state is State.FAILED and transition.outcome in CUT_OFF and facts.has_step_in_doubt:
        transition = replace(transition, state=State.IN_DOUBT)
    if facts.cancel_requested and not transition.state.finished:
        transition = replace(transition, state=State.CANCELLED, delay=0.0, why="")
    return transition


def _transition_for(facts: AttemptFacts, cause: Cause, retry_delay: float | None) -> Transition:
    """The usual transition for a cause, before `recover=False` or a cancellation overrides it."""
    counts, outcome = facts.counts, _OUTCOMES.get(cause)
    if facts.progressed:
        counts = replace(counts, deaths=0)
    match cause:
        case Cause.RETURNED:
            return Transition(State.SUCCEEDED, outcome, counts)
        case Cause.RAISED | Cause.TIMED_OUT:
            counts = replace(counts, failures=counts.failures + 1)
            if retry_delay is None:
                return Transition(State.FAILED, outcome, counts)
            return Transition(State.QUEUED, outcome, counts, retry_delay)
        case Cause.CRASHED:
            counts = replace(counts, crashes=counts.crashes + 1, run_isolated=True)
            if counts.crashes >= MAX_CRASHES:
                return Transition(State.FAILED, outcome, counts, why=f"it crashed {counts.crashes} times")
            return Transition(State.QUEUED, outcome, counts, CRASH_BACKOFF * (counts.crashes - 1))
        case Cause.WORKER_DIED:
            if not facts.progressed:
                counts = replace(counts, deaths=counts.deaths + 1)
            if counts.deaths >= MAX_DEATHS:
                why = f"{counts.deaths} workers died under it with nothing new recorded"
                return Transition(State.FAILED, outcome, counts, why=why)
            return Transition(State.QUEUED, outcome, counts, _death_backoff(counts.deaths))
        case Cause.SUSPECT:
            return Transition(State.QUEUED, outcome, replace(counts, run_isolated=True))
        case Cause.NEIGHBOUR | Cause.SHUTDOWN | Cause.UNSTARTED | Cause.STEP_TIMED_OUT:
            return Transition(State.QUEUED, outcome, counts)
        case Cause.RESTARTED:
            return Transition(State.QUEUED, outcome, FailureCounts())
        case Cause.CANCELLED | Cause.VETOED:
            return Transition(State.CANCELLED, outcome, counts)
        case Cause.SUSPENDED:
            return Transition(State.WAITING, outcome, counts)
        case Cause.DOUBT:
            return Transition(State.IN_DOUBT, outcome, counts)


def _death_backoff(deaths: int) -> float:
    """The delay before a job runs again after its worker died.

    The jitter separates jobs that died together, so that the others stop sharing a worker with the one that
    kills it.
    """
    return 0.0 if deaths <= 1 else min(0.25 * 2.0 ** (deaths - 1), 10.0) * random.uniform(0.5, 1.0)


def event_for(transition: Transition, cause: Cause) -> str | None:
    """The event for listeners, if the transition leaves the job unfinished.

    A finished job's event is its state.
    """
    if transition.state is State.IN_DOUBT:
        return "in_doubt"
    if transition.state is not State.QUEUED or transition.outcome is None:
        return None
    if cause in (Cause.RESTARTED, Cause.STEP_TIMED_OUT):  # the job itself has not failed
        return None
    return "retrying" if cause in (Cause.RAISED, Cause.TIMED_OUT) else "recovered"


def unlogged_error(attempt_result: AttemptResult, transition: Transition) -> ErrorInfo | None:
    """The error of a failed attempt that its runner has not logged.

    A job that only makes way, for a shutdown or for a neighbour, has not failed unless that ends it.
    """
    made_way = attempt_result.cause in (Cause.NEIGHBOUR, Cause.SHUTDOWN, Cause.CANCELLED, Cause.VETOED)
    has_failed = not made_way or transition.state in (State.FAILED, State.IN_DOUBT)
    if not has_failed or attempt_result.is_logged:
        return None
    return ErrorInfo(*attempt_result.error_to_log) if attempt_result.error_to_log else attempt_result.error
