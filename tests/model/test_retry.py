import json
import math
from dataclasses import FrozenInstanceError
from datetime import timedelta

import pytest

from onward.model.durations import MAX_DURATION
from onward.model.errors import Abort, RetryAfter
from onward.model.retry import DEFAULT, NEVER, Retry


@pytest.mark.parametrize(
    ("policy", "waits"),
    [
        (Retry.linear(5, retries=3), [5, 10, 15]),
        (Retry.fixed(timedelta(minutes=1), retries=2), [60, 60]),
        (Retry.delays([1, timedelta(hours=1)]), [1, 3600]),
        (Retry.exponential(retries=5, cap=100, jitter=0), [3, 9, 27, 81, 100]),
        (Retry.custom(lambda n, error: timedelta(seconds=n) if n < 3 else None), [1, 2]),
        (NEVER, []),
    ],
)
def test_each_policy_waits_and_then_stops(policy, waits):
    counts = range(1, len(waits) + 2)
    assert [policy.delay(n) for n in counts] == [*waits, None]
    assert [policy.after(n, OSError()) for n in counts] == [(wait, None) for wait in [*waits, None]]
    assert policy.retries == (None if policy.is_custom else len(waits))


def test_the_default_spreads_ten_retries():
    waits = {DEFAULT.delay(2) for _ in range(200)}
    assert 8.1 <= min(waits) < 9 < max(waits) <= 9.9
    assert DEFAULT.delay(10) and DEFAULT.delay(11) is None


@pytest.mark.parametrize("n", [17, 47, 1025, 100_000, 2**62])
def test_late_waits_neither_overflow_nor_pass_the_cap(n):
    waits = {Retry.exponential(retries=2**62).delay(n) for _ in range(50)}
    assert 86400 * 0.9 <= min(waits) < max(waits) <= 86400
    assert Retry.exponential(first=0, retries=2**62).delay(n) == 0
    assert Retry.linear(MAX_DURATION, retries=2**62).delay(n) == MAX_DURATION


@pytest.mark.parametrize(
    ("error", "wait", "final"),
    [
        (ConnectionResetError(), 5, False),
        (ValueError(), None, False),
        (PermissionError(), None, True),
        (Abort("no"), None, True),
        (RetryAfter(30), 30, False),
    ],
)
def test_the_error_decides_whether_to_retry(error, wait, final):
    policy = Retry.fixed(5, retries=1, on=[OSError, Abort], stop_on=PermissionError)
    for same in (policy, Retry.from_spec(policy.spec())):
        assert same.after(1, error) == (wait, None)
        assert same.after(2, error) == (None, None)
        assert same.stops_on(error) is final


def test_a_custom_function_sees_the_error_and_can_end_retry_after():
    policy = Retry.custom(lambda n, error: len(error.args) if n == 1 else None, stop_on=KeyError)
    assert policy.after(1, OSError(1, 2)).delay == 2
    assert policy.after(1, KeyError()).delay is None
    assert [policy.after(n, RetryAfter(30)).delay for n in (1, 2)] == [30, None]


@pytest.mark.parametrize(
    "answer", [math.nan, math.inf, -1, 10**400, "5", True, KeyError("hunter2")], ids=type
)
def test_a_broken_custom_function_falls_back_to_the_default(answer):
    def choose(failures, error):
        if isinstance(answer, Exception):
            raise answer
        return answer

    delay, problem = Retry.custom(choose).after(1, OSError())
    assert delay == pytest.approx(3, abs=0.31)
    assert "default policy" in problem and "hunter2" not in problem
    assert Retry.custom(choose).after(11, OSError()).delay is None


def test_retry_after_without_a_delay_follows_the_policy():
    class Careless(RetryAfter):
        def __init__(self):
            pass

    delay, problem = Retry.fixed(5).after(1, Careless())
    assert delay == 5 and "RetryAfter" in problem


@pytest.mark.parametrize(
    ("policy", "shown", "words"),
    [
        (NEVER, "Retry.delays([])", "no retries"),
        (
            Retry.linear(5, 3),
            "Retry.linear(5, retries=3)",
            "3 retries, after 5 s and then 5 s longer each time",
        ),
        (Retry.delays([1, 60]), "Retry.delays([1, 60])", "2 retries, after 1 s, 60 s"),
        (
            Retry.fixed(0.5, 1, on=OSError, stop_on=(KeyError,)),
            "Retry.fixed(0.5, retries=1, on=[OSError], stop_on=[KeyError])",
            "1 retry, after 500 ms; only on OSError; never on KeyError",
        ),
        (
            DEFAULT,
            "Retry.exponential(first=3, factor=3, retries=10, cap=86400, jitter=0.1)",
            "10 retries, after 3 s and then 3 times as long each time, give or take 10%, at most 24 h",
        ),
    ],
)
def test_a_policy_is_a_value_that_can_be_stored_and_shown(policy, shown, words):
    assert {Retry.from_spec(json.loads(json.dumps(policy.spec())))} == {policy}
    assert (repr(policy), policy.describe()) == (shown, words)
    with pytest.raises(FrozenInstanceError):
        policy.retries = 1


def test_a_stored_policy_needs_none_of_the_users_code():
    spec = Retry.custom(lambda n, error: 1, stop_on=KeyError).spec()
    assert spec == {"kind": "custom", "stop_on": ["builtins:KeyError"]}
    policy = Retry.from_spec(spec | {"on": ["not.loaded:Error", "builtins:OSError"]})
    assert policy.is_custom and policy.stops_on(KeyError())
    assert "not loaded" in policy.after(1, OSError()).problem


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda: Retry.fixed(-1), ValueError, "delay must be zero or more"),
        (lambda: Retry.linear("5"), TypeError, "step must be seconds"),
        (lambda: Retry.fixed(1, retries=-1), ValueError, "retries"),
        (lambda: Retry.fixed(1, retries=1.5), TypeError, "retries"),
        (lambda: Retry.exponential(factor=0.5), ValueError, "factor"),
        (lambda: Retry.exponential(jitter=math.nan), ValueError, "jitter"),
        (lambda: Retry.delays(5), TypeError, "list of waits"),
        (lambda: Retry.delays([1, -1]), ValueError, r"delays\[1\]"),
        (lambda: Retry.delays(iter(int, 1)), ValueError, "at most"),
        (lambda: Retry.fixed(1, on=OSError()), TypeError, "not an instance of OSError"),
        (lambda: Retry.fixed(1, stop_on=[int]), TypeError, "stop_on takes"),
        (lambda: Retry.fixed(1, on=()), ValueError, "no class"),
        (lambda: Retry.custom(5), TypeError, "function"),
        (lambda: Retry.custom(lambda n: 1), TypeError, "two arguments"),
        (lambda: Retry.from_spec({"kind": "spec"}), ValueError, "corrupt"),
        (lambda: DEFAULT.delay(0), ValueError, "from 1"),
    ],
)
def test_bad_settings_are_refused_at_once(make, kind, message):
    with pytest.raises(kind, match=message):
        make()


@pytest.mark.parametrize(
    ("policy", "errors", "delay"),
    [
        (Retry.fixed(5), [ValueError(), Abort()], None),
        (Retry.fixed(5), [ValueError(), ExceptionGroup("", [Abort()])], None),
        (Retry.fixed(5), [ValueError(), RetryAfter(60), RetryAfter(1)], 60),
        (Retry.fixed(5, stop_on=KeyError), [ValueError(), KeyError()], None),
        (Retry.fixed(5, stop_on=ExceptionGroup), [ValueError()], None),
        (Retry.fixed(5, on=OSError), [ConnectionError(), TimeoutError()], 5),
        (Retry.fixed(5, on=OSError), [ConnectionError(), ValueError()], None),
        (Retry.fixed(5, on=ExceptionGroup), [ValueError()], 5),
        (Retry.fixed(5, on=ExceptionGroup), [ValueError(), Abort()], None),
        (Retry.custom(lambda _, error: 7 if isinstance(error, OSError) else None), [OSError()], 7),
    ],
)
def test_an_exception_group_is_judged_by_its_members(policy, errors, delay):
    assert policy.after(1, ExceptionGroup("", errors)).delay == delay


def test_a_group_declares_no_effect_only_if_all_its_members_do():
    groups = [ExceptionGroup("", [Abort(), other]) for other in (Abort(), ValueError())]
    assert [Retry.fixed(5).stops_on(group) for group in groups] == [True, False]
