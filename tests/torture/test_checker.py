"""The torture run's checker, on made-up evidence. `make torture` is the run itself."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from onward import State
from torture import report, settings
from torture.breakage import BREAKAGES, broken_source
from torture.evidence import Evidence
from torture.faults.log import Fault
from torture.ledger import Entry, Ledger
from torture.programs import rules as program_rules
from torture.programs.ledger import Entry as ProgramEntry
from torture.programs.nodes.steps import Step
from torture.programs.program import Program
from torture.rules import RULES, effects, limits, programs, rollbacks

FIRST_WORKER, FIRST_RUNNER = 100, 101
TAKEN_OVER_AT = datetime.fromtimestamp(2.9, UTC)


def evidence_of(timeline, faults=(), *, outcome="interrupted", state="succeeded", resource="mutex a"):
    """Each line is a time, case, attempt, kind and name. Attempt N runs on worker N00."""
    cases = {}
    for line in timeline.strip().splitlines():
        moment, case, attempt, kind, *name = line.split()
        entries = cases.setdefault(case, [Entry(case, "acknowledged", "", None, case, None, 0, 1, 1)])
        worker = int(attempt) * 100
        entries.append(
            Entry(case, kind, " ".join(name), moment, case, int(attempt), float(moment), worker + 1, worker)
        )
    attempts = [SimpleNamespace(number=1, outcome=outcome, ended_at=TAKEN_OVER_AT)]
    jobs = [
        SimpleNamespace(
            id=case, task="any", queue="default", args=(case, resource), attempts=attempts, state=State(state)
        )
        for case in cases
    ]
    return Evidence(cases, jobs, [], list(faults))


def fault(kind, start, end, supervisor=FIRST_WORKER):
    return Fault(kind, start, end, supervisor, (FIRST_RUNNER,) if kind == "freeze worker" else ())


IN_FLIGHT = """
    1 payment-1 1 begin checked
    3 payment-1 2 start
    3 payment-1 2 begin checked
    4 payment-1 2 effect checked
    5 payment-1 1 effect checked
"""


@pytest.mark.parametrize(
    ("faults", "outcome", "excused"),
    [
        ([fault("freeze worker", 1.5, 4.9)], "interrupted", True),
        ([fault("partition", 1.5, 4.9)], "interrupted", True),
        ([fault("too few connections", 1.5, 4.9, supervisor=None)], "interrupted", True),
        ([fault("too few connections", 3.5, 4.9, supervisor=None)], "interrupted", False),
        ([fault("open transaction", 1.5, 4.9, supervisor=None)], "interrupted", False),
        ([fault("latency", 1.5, 4.9)], "interrupted", False),
        ([], "interrupted", False),
        ([fault("freeze worker", 1.5, 4.9)], "failed", False),
        ([fault("freeze worker", 1.5, 4.9, supervisor=300)], "interrupted", False),
        ([fault("freeze worker", 1.1, 1.2), fault("freeze worker", 3.5, 4.9)], "interrupted", False),
        ([fault("freeze runner", 1.5, 4.9)], "interrupted", False),
    ],
)
def test_only_a_fault_on_that_worker_at_that_time_excuses_a_checked_repeat(faults, outcome, excused):
    evidence = evidence_of(IN_FLIGHT, faults, outcome=outcome)
    assert len(list(effects.checked_effects_are_single(evidence))) == (not excused)
    assert evidence.excused.total() == excused


def test_no_fault_excuses_an_effect_that_the_lookup_could_see_or_a_once_effect():
    frozen = [fault("freeze worker", 1.5, 4.9)]
    visible = IN_FLIGHT.replace("5 payment-1 1 effect checked", "").replace(
        "3 payment-1 2 start", "1.2 payment-1 1 effect checked\n3 payment-1 2 start"
    )
    assert list(effects.checked_effects_are_single(evidence_of(visible, frozen)))
    assert list(effects.once_effects_are_single(evidence_of(IN_FLIGHT.replace("checked", "once"), frozen)))
    assert list(effects.keyed_effects_are_single(evidence_of(IN_FLIGHT.replace("checked", "keyed"), frozen)))


@pytest.mark.parametrize(
    ("kind", "resource", "excused"),
    [
        ("freeze supervisor", "mutex a", True),
        ("partition", "mutex a", False),
        ("partition", "locked a", False),
        ("slow commit", "locked a", False),
    ],
)
def test_a_partition_excuses_neither_a_lock_nor_a_limit(kind, resource, excused):
    timeline = "1 mutex-1 1 start\n3 mutex-2 2 start\n4 mutex-2 2 left\n5 mutex-1 1 left"
    assert len(
        list(limits.limits_hold(evidence_of(timeline, [fault(kind, 1.5, 4.9)], resource=resource)))
    ) == (not excused)


def test_one_start_too_many_breaks_a_rate():
    starts = [f"{number / 100} rated-{number} 1 start" for number in range(11)]
    assert not list(limits.rates_hold(evidence_of("\n".join(starts[:10]))))
    assert list(limits.rates_hold(evidence_of("\n".join(starts))))


@pytest.mark.parametrize(
    ("undone", "complaint"), [("2 1", None), ("2", "never undone"), ("1 2", "began before")]
)
def test_a_rollback_must_be_whole_and_in_reverse(undone, complaint):
    calls = ["do 1", "do 2", *(f"undo do {number}" for number in undone.split())]
    timeline = "\n".join(
        f"{at} saga-1 1 {kind} {call}" for at, call in enumerate(calls) for kind in ("begin", "effect")
    )
    found = [what for _, what in rollbacks.rollbacks_are_complete(evidence_of(timeline, state="failed"))]
    assert [complaint in what for what in found] == [True] * bool(complaint)


def test_a_line_that_was_cut_short_is_no_effect_and_hides_no_other(tmp_path):
    ledger = Ledger(tmp_path)
    ledger.note("payment-1", "effect", "once", "torn")
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-5])
    assert ledger.look_up("payment-1", "once") is None
    ledger.note("payment-1", "effect", "once", "whole")
    assert ledger.look_up("payment-1", "once") == "whole"


@pytest.mark.parametrize("name", BREAKAGES)
def test_each_breakage_still_fits_the_source(name):
    compile(broken_source(name), name, "exec")
    assert set(BREAKAGES[name].caught_by) <= RULES.keys()


@pytest.mark.parametrize(("started", "violations"), [(2, 1), (4, 0)])
def test_a_held_job_may_start_only_after_its_hold_is_lifted(started, violations):
    timeline = f"1 guarded-1 1 held\n3 guarded-1 1 lifted\n{started} guarded-1 1 start"
    assert len(list(limits.held_jobs_wait(evidence_of(timeline)))) == violations


@pytest.mark.parametrize(
    ("kind", "began_at", "faults", "broken"),
    [
        ("checked", 1, [fault("partition", 1.5, 4.9)], set()),
        ("checked", 1, [], {"no_repeat", "one_attempt"}),
        ("once", 1, [fault("partition", 1.5, 4.9)], {"no_repeat"}),
        ("plain", 4.5, [fault("partition", 1.5, 4.9)], {"one_attempt"}),
        ("plain", 4.5, [fault("freeze worker", 1.5, 4.4)], set()),
    ],
)
def test_a_lost_attempt_of_a_program_may_finish_its_step_and_begin_none(kind, began_at, faults, broken):
    lines = [(0.5, 1, "start"), (began_at, 1, "run"), (3, 2, "start"), (3.5, 2, "run")]
    lines += [(4, 2, "effect"), (5, 1, "effect")]
    entries = []
    for moment, attempt, what in sorted(lines):
        name, value = ("main", {"id": "program-1", "saved": []}) if what == "start" else ("pay", f"#{moment}")
        worker = attempt * 100
        entries.append(ProgramEntry(what, name, value, "main", attempt, {}, moment, worker + 1, worker))
    evidence = evidence_of("0.5 program-1 1 start", faults)
    jobs = {"main": program_rules.JobEnd("succeeded")}
    evidence.programs = {
        "program-1": program_rules.Evidence(Program((Step("pay", kind),), False), entries, jobs)
    }
    assert {what.partition(":")[0] for _, what in programs.programs_keep_their_rules(evidence)} == broken


@pytest.mark.parametrize(
    ("faults", "jobs", "featured", "falls_short"),
    [
        (5000, 250_000, 125_000, False),
        (4999, 250_000, 125_000, True),
        (5000, 249_999, 125_000, True),
        (5000, 260_000, 129_999, True),
    ],
)
def test_a_full_run_fails_if_it_falls_short_of_any_figure(faults, jobs, featured, falls_short):
    plan = settings.RunPlan("sqlite", "", 1, 1000, settings.FULL_JOBS, settings.FULL_FAULTS, False, 1, "")
    assert bool(report.shortfall(plan, faults, jobs, featured)) == falls_short
