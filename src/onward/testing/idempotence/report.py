"""Writes the message of a failed `check_idempotent`: the place, the difference and the fix.

In each function, `start` is what `observe()` returned before any run.
"""

import linecache
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

from onward.testing.idempotence.crash_points import CrashRun
from onward.testing.idempotence.diff import Difference, DifferenceKind, differences, short_repr
from onward.testing.idempotence.results import Moment, Place

MAX_LISTED = 6
LINE_WIDTH = 100

_STEP_KINDS = """\
  the service takes a key      ctx.step({name}, lambda: send(key=ctx.idempotency_key({name})))
  you can look the effect up   ctx.step({name}, fn, check=lookup)
  it writes to your database   ctx.transaction({name}, lambda connection: ...)
  none of these                ctx.step({name}, fn, once=True)"""


class RunResult(NamedTuple):
    """What one run of the checked job or workflow left behind."""

    observed: Any  # what `observe()` returned
    final_state: str  # the state of the job, or of a workflow's last job
    error: str | None  # of the first job that failed for good


class FailedRun(NamedTuple):
    """A run with a simulated crash whose result differs from the clean run's."""

    watch: CrashRun
    place: Place
    result: RunResult


def describe_crashes(start: Any, clean: RunResult, failures: Sequence[FailedRun]) -> str:
    """Returns the message for crashes that changed the result: the first in full, and the others' places."""
    watch, place, rerun = failures[0]
    found = list(differences(start, clean.observed, rerun.observed))
    others = [
        text for text in dict.fromkeys(str(other.place) for other in failures[1:]) if text != str(place)
    ]
    return _paragraphs(
        f"{place.task} is not safe to run twice.\nIt was cut off {place}:",
        _source_lines(place, watch.before),
        _comparison(clean, rerun, "After the cut and the rerun", found),
        _advice(watch, place, clean, rerun, {each.kind for each in found}),
        _list_with_heading("It also goes wrong when cut off:", others),
    )


def describe_duplicate(task: str, start: Any, clean: RunResult, twice: RunResult) -> str:
    """Returns the message for a job that leaves a different result when it is enqueued twice."""
    found = list(differences(start, clean.observed, twice.observed))
    return _paragraphs(
        f"{task} is not safe to enqueue twice.",
        _comparison(clean, twice, "After two jobs", found),
        _format_fix(
            "Each job has its own steps and its own ctx.idempotency_key, so those do not hold a second job "
            "back. Enqueue it with using(key=...), give its steps a check=, or make the service's key from "
            "the arguments, such as the order's id."
        ),
    )


def describe_unequal_clean_runs(start: Any, first: RunResult, second: RunResult) -> str:
    """Returns the message for two runs that differ although neither had a crash."""
    found = list(differences(start, first.observed, second.observed))
    return _paragraphs(
        "two clean runs differ, so a run that was cut off cannot be compared with them.",
        _comparison(first, second, "After another", found),
        _format_fix(
            "Make reset() clear all that observe() sees. Have observe() return values that compare with ==, "
            "without times, random values or counters that reset() leaves running."
        ),
    )


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def _list_with_heading(heading: str, lines: Sequence[str]) -> str:
    more = [f"and {len(lines) - MAX_LISTED} more"] if len(lines) > MAX_LISTED else []
    return "\n  ".join([heading, *lines[:MAX_LISTED], *more]) if lines else ""


def _source_lines(place: Place, before: Place | None) -> str:
    """Quotes the code around a crash. `before` is the last line that ran."""

    def line(at: Place) -> str:
        return f"  {at.line:>5} | {linecache.getline(at.file, at.line).strip()}"

    if place.moment is not Moment.BEFORE_LINE:
        return f"{line(place)}\n        > cut here"
    lines = ["        > cut here", line(place)]
    if before is not None:
        other_file = f"  ({before.where})" if before.file != place.file else ""
        lines.insert(0, line(before) + other_file)
    return "\n".join(lines)


def _comparison(clean: RunResult, rerun: RunResult, label: str, found: Sequence[Difference]) -> str:
    """Returns a table of both observations and their differences. `label` names the second run."""
    rows = [("After a clean run:", short_repr(clean.observed)), (f"{label}:", short_repr(rerun.observed))]
    changes = [each.text for each in found[:MAX_LISTED]]
    if len(found) > MAX_LISTED:
        changes.append("...")
    if rerun.final_state != clean.final_state:
        changes.append(f"the job ended as {rerun.final_state} instead of {clean.final_state}")
    if rerun.error and rerun.error != clean.error:
        changes.append(rerun.error)
    rows += [("Difference:" if index == 0 else "", change) for index, change in enumerate(changes)]
    width = max(len(name) for name, _ in rows) + 1
    return "\n".join(f"{name:<{width}}{text}" for name, text in rows)


def _format_fix(text: str, step_name: str | None = None) -> str:
    """Wraps a piece of advice. With `step_name`, an example of each kind of step follows."""
    advice = textwrap.fill(f"Fix: {text}", LINE_WIDTH, break_on_hyphens=False)
    return advice if step_name is None else f"{advice}\n{_STEP_KINDS.format(name=repr(step_name))}"


def _advice(
    watch: CrashRun, place: Place, clean: RunResult, rerun: RunResult, kinds: set[DifferenceKind]
) -> str:
    """Returns the likeliest fix, going by where the crash came and how the results differ."""
    step, name = f"step {place.step!r}", place.step or "name"
    if kinds == {DifferenceKind.ORDER}:
        return _format_fix(
            "Only the order differs. If these effects may come in any order, sort them in observe()."
        )
    if place.style == "transaction":
        return _format_fix(
            f"Only what {step} writes through the connection that it is given is rolled back. Write through "
            "that connection, and move any other effect into a step of its own:",
            "name",
        )
    if rerun.error and not clean.error:
        return _format_fix(
            "The rerun failed on what the first attempt had left behind. Do that work in a step that "
            "recognises it, or that cannot be left half done:",
            name,
        )
    if kinds == {DifferenceKind.LESS}:
        guard = f"the check of {step}, or a guard in it," if place.step else "a guard or flag"
        return _format_fix(
            f"The rerun skipped work, because {guard} said that it was done when it was not all done. One "
            "guard can stand for only one effect, and must be set by that effect itself. Give each effect "
            "a step of its own, or make the writes in one transaction:",
            "name",
        )
    if place.style in ("checked", "once"):
        return _format_fix(
            f"The check of {step} did not find what its function had already done, so that ran again. Make "
            "the check look up that very effect. If the function has several effects, give each its own step."
        )
    if place.step:
        return _format_fix(
            f"Step {place.step!r} had its effect but was not yet recorded, so the rerun ran it again. "
            "A plain step cannot close that gap. Give it one effect only, and choose its kind:",
            name,
        )
    about_flags = ""
    if watch.saves_metadata:
        about_flags = (
            " A flag from ctx.save does not help, as a crash can come between the effect and the flag."
        )
    return _format_fix(
        "A rerun starts from the top, and does again whatever is not in a step."
        f"{about_flags} Put the effect that comes before the cut in a step:",
        name,
    )
