"""The state machine's one decision, without a database."""

import itertools

import pytest

from onward.model.attempt_outcome import AttemptFacts, FailureCounts, decide, event_for
from onward.model.states import Cause, State

FRESH = AttemptFacts(FailureCounts())
CUT_OFF = [Cause.TIMED_OUT, Cause.CRASHED, Cause.SUSPECT, Cause.NEIGHBOUR, Cause.WORKER_DIED, Cause.SHUTDOWN]


def history(causes, **facts):
    counts, transitions = FailureCounts(), []
    for cause in causes:
        transitions.append(decide(AttemptFacts(counts, **facts), cause, 7))
        counts = transitions[-1].counts
    return transitions


@pytest.mark.parametrize(
    ("cause", "state", "outcome", "counts", "event"),
    [
        ("returned", "succeeded", "succeeded", FailureCounts(), None),
        ("raised", "queued", "failed", FailureCounts(failures=1), "retrying"),
        ("timed_out", "queued", "timed_out", FailureCounts(failures=1), "retrying"),
        ("crashed", "queued", "crashed", FailureCounts(crashes=1, run_isolated=True), "recovered"),
        ("suspect", "queued", "interrupted", FailureCounts(run_isolated=True), "recovered"),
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
def test_what_follows_a_first_ending(cause, state, outcome, counts, event):
    transition = decide(FRESH, Cause(cause), retry_delay=7)
    assert (transition.state, transition.outcome, transition.counts) == (state, outcome, counts)
    assert transition.delay == (7 if event == "retrying" else 0)
    assert event_for(transition, Cause(cause)) == event


@pytest.mark.parametrize("cause", [Cause.RAISED, Cause.TIMED_OUT])
def test_no_wait_is_a_retry_and_no_delay_is_none(cause):
    assert [decide(FRESH, cause, delay).state for delay in (0, None)] == ["queued", "failed"]


def test_the_second_crash_backs_off_and_the_third_fails():
    transitions = history([Cause.CRASHED] * 3)
    assert [(transition.state, transition.delay) for transition in transitions] == [
        ("queued", 0),
        ("queued", 1),
        ("failed", 0),
    ]
    assert "crashed 3 times" in transitions[-1].why


def test_deaths_back_off_with_jitter_and_the_tenth_fails():
    first, *middle, last = history([Cause.WORKER_DIED] * 10)
    assert (first.delay, last.state, last.counts.failures) == (0, "failed", 0)
    assert all(transition.state == "queued" and 0 < transition.delay <= 10 for transition in middle)
    assert len({history([Cause.WORKER_DIED] * 2)[1].delay for _ in range(5)}) > 1


def test_shutdowns_and_deaths_after_progress_never_count():
    transitions = history([Cause.SHUTDOWN] * 50) + history([Cause.WORKER_DIED] * 50, progressed=True)
    assert {(transition.state, transition.delay, transition.counts) for transition in transitions} == {
        ("queued", 0, FailureCounts())
    }


@pytest.mark.parametrize("cause", CUT_OFF)
def test_without_recovery_a_cut_fails_the_job_or_leaves_its_once_step_in_doubt(cause):
    transition = decide(AttemptFacts(FailureCounts(), recover=False), cause, 7)
    assert (transition.state, transition.delay) == ("failed", 0) and "recover=False" in transition.why
    assert (
        decide(AttemptFacts(FailureCounts(), recover=False, has_step_in_doubt=True), cause, 7).state
        == "in_doubt"
    )


@pytest.mark.parametrize("cause", [Cause.RAISED, Cause.UNSTARTED])
def test_without_recovery_an_error_or_a_recall_still_runs_again(cause):
    assert decide(AttemptFacts(FailureCounts(), recover=False), cause, 7).state == "queued"


def test_an_unwanted_job_never_runs_again_but_its_success_stands():
    flags = [False, True]
    for cause, delay, recover, unsettled in itertools.product(Cause, [None, 7], flags, flags):
        transition = decide(AttemptFacts(FailureCounts(), recover, True, unsettled), cause, delay)
        assert transition.state.finished and transition.delay == 0
        assert (transition.state is State.SUCCEEDED) == (cause is Cause.RETURNED)
