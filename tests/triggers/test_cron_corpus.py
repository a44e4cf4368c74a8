"""Cases from Cronos, Quartz.NET and Quartz, in the JSON Lines file that $ONWARD_CRON_CASES names."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path

import pytest

from onward.triggers import cron, trigger_from_spec


def fault_in(case):
    try:
        trigger = cron(case["expr"], case.get("tz", "UTC"), case["dialect"])
    except ValueError as error:
        return None if case.get("invalid") else f"refused: {error}"
    if case.get("invalid"):
        return "accepted"
    assert trigger.describe()
    trigger = trigger_from_spec(trigger.spec())
    moment = datetime.fromisoformat(case["after"])
    expected = [datetime.fromisoformat(text).astimezone(UTC) for text in case["next"]]
    for wanted in [*expected, None] if case.get("exhausted") else expected:
        moment = trigger.next_after(moment)
        if moment != wanted:
            return f"gave {moment}, not {wanted}"
    return None


@pytest.mark.skipif("ONWARD_CRON_CASES" not in os.environ, reason="ONWARD_CRON_CASES is not set")
def test_every_outside_case_gives_its_answer():
    lines = Path(os.environ["ONWARD_CRON_CASES"]).read_text(encoding="utf-8").splitlines()
    cases = [json.loads(line) for line in lines]
    assert cases
    faults = [f"{case}: {fault}" for case in cases if (fault := fault_in(case))]
    assert not faults, "\n".join(faults)
