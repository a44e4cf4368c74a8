"""The state machine's one decision, without a database."""

import itertools

import pytest

from onward.model.attempt_outcome import AttemptFacts, FailureCounts, decide, event_for
from onward.model.states import Cause, State

FRESH = AttemptFacts(FailureCounts())
CUT_OFF = [Cause.TIMED_OUT, Cause.CRASHED, Cause.SUSPECT, Cause.NEIGHBOUR, Cause.WORKER_DIED, Cause.SHUTDOWN]


def history(causes, **facts):
    tally, moves = FailureCounts(), []
    for cause in causes:
        moves.append(decide(AttemptFacts(tally, **facts), cause, 7))
        tally = moves[-1].tally
    return moves


@pytest.mark.parametrize(
    ("cause", "state", "outcome", "tally", "event"),
    [
        ("returned", "succeeded", "succeeded", FailureCounts(), None),
        ("raised", "queued", "failed", FailureCounts(failures=1), "retrying"),
        ("timed_out", "queued", "timed_out", FailureCounts(failures=1), "retrying"),
        ("crashed", "queued", "crashed", FailureCounts(crashes=1, alone=True), "recovered"),
        ("suspect", "queued", "interrupted", FailureCounts(alone=True), "recovered"),
        ("neighbour", "queued", "interrupted", FailureCounts(), "recovered"),
        ("worker_died", "queued", "interrupted", FailureCounts(deaths=1), "recovered"),
        ("shutdown", "queued", "interrupted", FailureCounts(), "recovered"),
        ("cancelled", "cancelled", "cancelled", FailureCounts(), None),
        ("vetoed", "cancelled", "cancelled", FailureCounts(), None),
        ("suspended", "waiting", "suspended", FailureCounts(), None),
        ("doubt", "in_doubt", "failed", FailureCounts(), "in_doubt"),
        ("unstarted", "queued", None, FailureCounts(), None),
    ],
)
def test_what_follows_a_first_ending(cause, state, outcome, tally, event):
    move = decide(FRESH, Cause(cause), retry_delay=7)
    assert (move.state, move.outcome, move.tally) == (state, outcome, tally)
    assert move.delay == (7 if event == "retrying" else 0)
    assert event_for(move, Cause(cause)) == event


@pytest.mark.parametrize("cause", [Cause.RAISED, Cause.TIMED_OUT])
def test_no_wait_is_a_retry_and_no_delay_is_none(cause):
    assert [decide(FRESH, cause, delay).state for delay in (0, None)] == ["queued", "failed"]


def test_the_second_crash_backs_off_and_the_third_fails():
    moves = history([Cause.CRASHED] * 3)
    assert [(move.state, move.delay) for move in moves] == [("queued", 0), ("queued", 1), ("failed", 0)]
    assert "crashed 3 times" in moves[-1].why


def test_deaths_back_off_with_jitter_and_the_tenth_fails():
    first, *middle, last = history([Cause.WORKER_DIED] * 10)
    assert (first.delay, last.state, last.tally.failures) == (0, "failed", 0)
    assert all(move.state == "queued" and 0 < move.delay <= 10 for move in middle)
    assert len({history([Cause.WORKER_DIED] * 2)[1].delay for _ in range(5)}) > 1


def test_shutdowns_and_deaths_after_progress_never_count():
    moves = history([Cause.SHUTDOWN] * 50) + history([Cause.WORKER_DIED] * 50, progressed=True)
    assert {(move.state, move.delay, move.tally) for move in moves} == {("queued", 0, FailureCounts())}


@pytest.mark.parametrize("cause", CUT_OFF)
def test_without_recovery_a_cut_fails_the_job_or_leaves_its_once_step_in_doubt(cause):
    move = decide(AttemptFacts(FailureCounts(), recover=False), cause, 7)
    assert (move.state, move.delay) == ("failed", 0) and "recover=False" in move.why
    assert (
        decide(AttemptFacts(FailureCounts(), recover=False, unsettled_step=True), cause, 7).state
        == "in_doubt"
    )


@pytest.mark.parametrize("cause", [Cause.RAISED, Cause.UNSTARTED])
def test_without_recovery_an_error_or_a_recall_still_runs_again(cause):
    assert decide(AttemptFacts(FailureCounts(), recover=False), cause, 7).state == "queued"


def test_an_unwanted_job_never_runs_again_but_its_success_stands():
    flags = [False, True]
    for cause, delay, recover, unsettled in itertools.product(Cause, [None, 7], flags, flags):
        move = decide(AttemptFacts(FailureCounts(), recover, True, unsettled), cause, delay)
        assert move.state.finished and move.delay == 0
        assert (move.state is State.SUCCEEDED) == (cause is Cause.RETURNED)
