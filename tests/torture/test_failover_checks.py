"""Each rule of the failover run's checker passes a clean history, and fails one that breaks it."""

import pytest

from torture.failover.checks import LOST, violations
from torture.ledger import Entry

PAYMENT = ["acknowledged a", "start a", "effect a", "posted a", "end a"]
CHAIN = ["start a 0", "end a 0", "start b 1", "end b 1", "start c 2", "end c 2"]
DONE = dict.fromkeys("abc", "succeeded")


def broken_rules(lines, states=DONE, postings=1):
    """Each line is an entry's kind, its job and perhaps a number."""
    entries = [
        Entry("case", kind, "", int(value[0]) if value else None, job, 1, 0.0, 0, 0)
        for kind, job, *value in map(str.split, lines)
    ]
    return [violation.rule for violation in violations({"case": entries}, states, ["case"] * postings)]


@pytest.mark.parametrize(
    "lines",
    [
        PAYMENT,
        [*CHAIN[:2], *CHAIN],  # A stage may run again.
        ["enter a", "enter b", "leave b"],  # The first was interrupted.
        ["slot a 1", "slot a 1", "slot b 2"],
    ],
)
def test_a_clean_history_passes(lines):
    assert broken_rules(lines) == []


@pytest.mark.parametrize(
    ("lines", "stored", "rule"),
    [
        (PAYMENT, {"states": {}}, LOST),
        (PAYMENT, {"states": {"a": "in_doubt"}}, "a job did not succeed"),
        (PAYMENT[:-1], {}, "an acknowledged job never ran to its end"),
        ([*PAYMENT, "start b"], {}, "one enqueue or key made two jobs"),
        ([*PAYMENT, "effect a"], {}, "a once step repeated"),
        (PAYMENT, {"postings": 2}, "a transaction step committed twice"),
        (PAYMENT, {"postings": 0}, "a transaction step is lost"),
        (CHAIN[2:], {}, "a chain ran out of order"),
        (CHAIN[:4], {}, "a chain stopped halfway"),
        (["enter a", "enter b", "leave a"], {}, "a lock was held twice"),
        (["slot a 1", "slot b 1"], {}, "a slot fired twice"),
        (["slot a 1", "slot b 3"], {}, "a slot never fired"),
    ],
)
def test_a_broken_history_fails(lines, stored, rule):
    assert broken_rules(lines, **stored) == [rule]
