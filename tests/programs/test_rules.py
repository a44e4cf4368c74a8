"""Each rule of the checker passes a good ledger, and fails a bad one."""

import pytest

from torture.programs.ledger import Entry
from torture.programs.nodes.changes import Patched, Restart
from torture.programs.nodes.messages import Emit, Messages
from torture.programs.nodes.steps import Save, Step
from torture.programs.nodes.waits import Receive, Spawn
from torture.programs.program import Program
from torture.programs.rules import RULES, Evidence, JobEnd, check

PROGRAM = Program(
    (
        Step("plain"),
        Step("pay", "once"),
        Step("book", undo=True),
        Save("mark"),
        Receive("approve", 1),
        Messages("topic"),
        Emit("item"),
        Patched("patch"),
        Spawn("child", (Spawn("grandchild", (), False),), False),
        Spawn("loose", (), False, detach=True),
    ),
    is_async=True,
)


def did(kind, name, value=None, attempt=1, **path):
    return Entry(kind, name, value, "main", attempt, path)


def start(attempt, saved=(), job="main", job_id="1"):
    return Entry("start", job, {"id": job_id, "saved": saved}, job, attempt)


def raised(in_except):
    return did("raise", "main", {"error": "Glitch", "in_except": in_except})


def signal(accepted):
    answer = {"value": "yes", "accepted": accepted}
    return [Entry("sending", "approve", "yes"), Entry("signal", "approve", answer)]


def cancel(*untouched):
    return Entry("cancel", "main", {"state": "cancelled", "untouched": untouched})


def evidence(*entries, **jobs):
    ends = {job: JobEnd(end) if isinstance(end, str) else end for job, end in jobs.items()}
    return Evidence(PROGRAM, list(entries), {"main": JobEnd("succeeded")} | ends)


PAST_THE_PATCH = (
    did("run", "plain", "plain", **{"passed patch": True}),
    did("effect", "plain", "receipt"),
    did("result", "plain", "receipt"),
)

# The rule, a ledger that breaks it, and the nearest one that does not.
CASES = [
    (
        "doubts",
        evidence(main=JobEnd("succeeded", unsettled=("pay",))),
        evidence(main=JobEnd("cancelled", unsettled=("pay",))),
    ),
    (
        "no_repeat",
        evidence(did("effect", "pay"), did("effect", "pay")),
        evidence(did("effect", "plain"), did("effect", "plain")),
    ),
    (
        "no_repeat",
        evidence(start(1, job="child"), start(1, job="child", job_id="2")),
        evidence(start(1, job="child"), start(2, job="child")),
    ),
    (
        "undone",
        evidence(did("effect", "book"), main="failed"),
        evidence(did("effect", "book"), did("undo", "book"), main="failed"),
    ),
    (
        "undone",
        evidence(did("undo", "book"), did("effect", "book"), main="cancelled"),
        evidence(did("undo", "book"), main="cancelled"),
    ),
    ("undone", evidence(did("effect", "book"), did("undo", "book")), evidence(did("effect", "book"))),
    (
        "same_path",
        evidence(did("effect", "pay", race=0), did("run", "plain", attempt=2, race=1)),
        evidence(did("run", "pay", race=0), did("run", "plain", attempt=2, race=1)),
    ),
    (
        "same_path",
        evidence(did("effect", "pay", plain="cancelled"), did("run", "plain", "plain", attempt=2)),
        evidence(did("effect", "pay"), did("run", "plain", "plain", attempt=2)),
    ),
    (
        "same_path",
        evidence(did("effect", "mark", race=0), raised(in_except=False), did("return", "main", race=1)),
        evidence(did("effect", "mark", race=0), raised(in_except=True), did("return", "main", race=1)),
    ),
    (
        "same_path",
        evidence(
            *(did("effect", "mark", race=0), did("effect", "pay", race=0)),
            *(raised(in_except=True), did("return", "main", race=1)),
        ),
        evidence(did("effect", "pay", race=0), raised(in_except=True), did("return", "main", race=0)),
    ),
    (
        "recorded",
        evidence(did("effect", "plain", "r"), did("result", "plain", "r"), did("run", "plain")),
        evidence(did("effect", "plain", "r"), did("run", "plain")),
    ),
    (
        "recorded",
        evidence(did("effect", "mark"), start(2)),
        evidence(did("effect", "mark"), start(2, saved=["mark"])),
    ),
    (
        "true_results",
        evidence(did("write", "pay", "r"), did("result", "pay", "r")),
        evidence(did("effect", "pay", "r"), did("result", "pay", "r")),
    ),
    (
        "one_attempt",
        evidence(start(1), start(2), did("effect", "plain")),
        evidence(start(1), did("effect", "plain"), start(2)),
    ),
    (
        "signals",
        evidence(did("effect", "pay", approve="SignalTimeout"), *signal(True)),
        evidence(did("effect", "pay", approve="SignalTimeout"), *signal(False)),
    ),
    (
        "signals",
        evidence(did("effect", "pay", approve="cancelled"), *signal(True)),
        evidence(*signal(True), did("effect", "pay", approve="cancelled")),
    ),
    (
        "signals",
        evidence(*signal(False), did("result", "approve", "yes")),
        evidence(*signal(True), did("result", "approve", "yes")),
    ),
    ("children", evidence(cancel("grandchild")), evidence(cancel("loose"))),
    ("children", evidence(loose="cancelled"), evidence(child="cancelled")),
    (
        "retried",
        evidence(main=JobEnd("failed", (("Glitch", "first"), ("Glitch", "first")))),
        evidence(main=JobEnd("failed", (("Glitch", "first"), ("Glitch", "second")))),
    ),
    ("no_surprise", evidence(did("unexpected", "pay", "KeyError")), evidence(did("error", "pay", "Glitch"))),
    (
        "no_surprise",
        evidence(main=JobEnd("failed", (("StepMisuse", ""),))),
        evidence(main=JobEnd("failed", (("Abort", ""),))),
    ),
    (
        "no_surprise",
        evidence(did("error", "pay", "Disconnected()")),
        evidence(*[did("write", "pay")] * 3, did("error", "pay", "Disconnected()")),
    ),
    (
        "messages",
        evidence(Entry("sent", "topic", "hello")),
        evidence(Entry("sent", "topic", "hello"), main=JobEnd("succeeded", unread=("hello",))),
    ),
    (
        "stream",
        evidence(did("emit", "item")),
        evidence(did("emit", "item"), main=JobEnd("succeeded", stream=("item",))),
    ),
    (
        "patches",
        evidence(*PAST_THE_PATCH, did("result", "patch", True, attempt=2)),
        evidence(*PAST_THE_PATCH, did("result", "patch", False, attempt=2)),
    ),
    ("settles", evidence(main="waiting"), evidence(main="failed")),
    ("settles", evidence(did("effect", "child")), evidence(did("effect", "child"), child="succeeded")),
]


@pytest.mark.parametrize(("rule", "bad", "good"), CASES, ids=[case[0] for case in CASES])
def test_a_rule_tells_a_bad_ledger_from_a_good_one(rule, bad, good):
    assert [violation.rule for violation in check(bad)] == [rule]
    assert check(bad, ignored=[rule]) == []
    assert check(good) == []


def test_every_rule_has_a_case():
    assert {case[0] for case in CASES} == set(RULES)


@pytest.mark.parametrize(("called", "stored"), [(True, True), (True, False), (False, True)])
def test_an_undo_is_dropped_only_by_a_restart_that_was_called_and_stored(called, stored):
    program = Program((Restart("again", (Step("book", undo=True),)),), is_async=True)
    entries = [start(1), did("effect", "book", "book#1"), *([did("restart", "main")] if called else [])]
    evidence = Evidence(program, entries, {"main": JobEnd("cancelled", restarted=stored)})
    assert bool(list(RULES["undone"](evidence))) != (called and stored)
