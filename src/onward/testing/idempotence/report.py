"""Writes the report of a failed check: the place, the difference and the fix."""

import linecache
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

from onward.testing.idempotence import diff
from onward.testing.idempotence.crash_points import Watch
from onward.testing.idempotence.diff import Difference, Way, shown
from onward.testing.idempotence.results import Moment, Place

MOST_LISTED = 6
WIDTH = 100

_KINDS = """\
  the service takes a key      ctx.step({name}, lambda: send(key=ctx.idempotency_key({name})))
  you can look the effect up   ctx.step({name}, fn, check=lookup)
  it writes to your database   ctx.transaction({name}, lambda connection: ...)
  none of these                ctx.step({name}, fn, once=True)"""


class Outcome(NamedTuple):
    observed: Any
    attempt_result: str  # the state of the job, or of a workflow's last job
    error: str | None  # of the first job that failed for good


def of_cuts(start: Any, clean: Outcome, failures: Sequence[tuple[Watch, Place, Outcome]]) -> str:
    watch, place, rerun = failures[0]
    found = list(diff.between(start, clean.observed, rerun.observed))
    others = [
        text for text in dict.fromkeys(str(other) for _, other, _ in failures[1:]) if text != str(place)
    ]
    return _paragraphs(
        f"{place.task} is not safe to run twice.\nIt was cut off {place}:",
        _source(place, watch.before),
        _comparison(clean, rerun, "After the cut and the rerun", found),
        _advice(watch, place, clean, rerun, {each.way for each in found}),
        _listed("It also goes wrong when cut off:", others),
    )


def of_duplicate(task: str, start: Any, clean: Outcome, twice: Outcome) -> str:
    found = list(diff.between(start, clean.observed, twice.observed))
    return _paragraphs(
        f"{task} is not safe to enqueue twice.",
        _comparison(clean, twice, "After two jobs", found),
        _fix(
            "Each job has its own steps and its own ctx.idempotency_key, so those do not hold a second job "
            "back. Enqueue it with using(key=...), give its steps a check=, or make the service's key from "
            "the arguments, such as the order's id."
        ),
    )


def of_unsteady(start: Any, first: Outcome, second: Outcome) -> str:
    found = list(diff.between(start, first.observed, second.observed))
    return _paragraphs(
        "two clean runs differ, so a run that was cut off cannot be compared with them.",
        _comparison(first, second, "After another", found),
        _fix(
            "Make reset() clear all that observe() sees. Have observe() return values that compare with ==, "
            "without times, random values or counters that reset() leaves running."
        ),
    )


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def _listed(heading: str, lines: Sequence[str]) -> str:
    more = [f"and {len(lines) - MOST_LISTED} more"] * (len(lines) > MOST_LISTED)
    return "\n  ".join([heading, *lines[:MOST_LISTED], *more]) if lines else ""


def _source(place: Place, before: Place | None) -> str:
    def line(at: Place) -> str:
        return f"  {at.line:>5} | {linecache.getline(at.file, at.line).strip()}"

    if place.moment is not Moment.BEFORE_LINE:
        return f"{line(place)}\n        > cut here"
    ran = [] if before is None else [line(before) + (f"  ({before.where})" * (before.file != place.file))]
    return "\n".join([*ran, "        > cut here", line(place)])


def _comparison(clean: Outcome, rerun: Outcome, label: str, found: Sequence[Difference]) -> str:
    rows = [("After a clean run", shown(clean.observed)), (label, shown(rerun.observed))]
    changes = [each.text for each in found[:MOST_LISTED]] + ["..."] * (len(found) > MOST_LISTED)
    if rerun.attempt_result != clean.attempt_result:
        changes.append(f"the job ended as {rerun.attempt_result} instead of {clean.attempt_result}")
    if rerun.error and rerun.error != clean.error:
        changes.append(rerun.error)
    rows += [("" if at else "Difference", change) for at, change in enumerate(changes)]
    width = max(len(name) for name, _ in rows) + 2
    return "\n".join(f"{name + ':' * bool(name):<{width}}{text}" for name, text in rows)


def _fix(text: str, kinds_for: str | None = None) -> str:
    advice = textwrap.fill(f"Fix: {text}", WIDTH, break_on_hyphens=False)
    return advice if kinds_for is None else f"{advice}\n{_KINDS.format(name=repr(kinds_for))}"


def _advice(watch: Watch, place: Place, clean: Outcome, rerun: Outcome, ways: set[Way]) -> str:
    step, name = f"step {place.step!r}", place.step or "name"
    if ways == {Way.ORDER}:
        return _fix("Only the order differs. If these effects may come in any order, sort them in observe().")
    if place.style == "transaction":
        return _fix(
            f"Only what {step} writes through the connection that it is given is rolled back. Write through "
            "that connection, and move any other effect into a step of its own:",
            "name",
        )
    if rerun.error and not clean.error:
        return _fix(
            "The rerun failed on what the first attempt had left behind. Do that work in a step that "
            "recognises it, or that cannot be left half done:",
            name,
        )
    if ways == {Way.LESS}:
        guard = f"the check of {step}, or a guard in it," if place.step else "a guard or flag"
        return _fix(
            f"The rerun skipped work, because {guard} said that it was done when it was not all done. One "
            "guard can stand for only one effect, and must be set by that effect itself. Give each effect "
            "a step of its own, or make the writes in one transaction:",
            "name",
        )
    if place.style in ("checked", "once"):
        return _fix(
            f"The check of {step} did not find what its function had already done, so that ran again. Make "
            "the check look up that very effect. If the function has several effects, give each its own step."
        )
    if place.step:
        return _fix(
            f"Step {place.step!r} had its effect but was not yet recorded, so the rerun ran it again. "
            "A plain step cannot close that gap. Give it one effect only, and choose its kind:",
            name,
        )
    flag = " A flag from ctx.save does not help, as a crash can come between the effect and the flag."
    return _fix(
        "A rerun starts from the top, and does again whatever is not in a step."
        f"{flag * watch.saves_metadata} Put the effect that comes before the cut in a step:",
        name,
    )
