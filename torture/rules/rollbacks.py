"""Work goes forward in order, stops when it is cancelled, and is taken back in reverse."""

from collections.abc import Iterator

from torture.evidence import CaseRecord, Evidence, Violation
from torture.ledger import Entry


def _position(name: str) -> int:
    return int(name.split()[-1][0])


def _work(case: CaseRecord, kind: str = "effect") -> list[Entry]:
    return [entry for entry in case.of(kind) if entry.name.startswith("do ")]


def _undos(case: CaseRecord, kind: str = "effect") -> list[Entry]:
    return [entry for entry in case.of(kind) if entry.name.startswith("undo ")]


def stages_keep_their_order(evidence: Evidence) -> Iterator[Violation]:
    for case in evidence.cases_of("saga", "pipeline"):
        stages = [job.args[1] for job in case.jobs if job.task in ("stage", "link")]
        for begun in _work(case, "begin"):
            done = {effect.name for effect in _work(case) if effect.time <= begun.time}
            if missing := [
                name for name in stages if _position(name) < _position(begun.name) and name not in done
            ]:
                yield Violation(case.name, f"{begun.name!r} began before {missing}")


def cancelled_code_has_stopped(evidence: Evidence) -> Iterator[Violation]:
    for case in evidence.cases_of("booking"):
        for cancel in (entry for entry in case.of("cancel") if entry.value == "cancelled"):
            for effect in (effect for effect in _work(case) if effect.time > cancel.time):
                if not evidence.excuse(
                    "work outlived its cancellation", case.beginning_of(effect), cancel.time
                ):
                    yield Violation(case.name, f"{effect.name!r} took effect after the job was cancelled")


def rollbacks_are_complete(evidence: Evidence) -> Iterator[Violation]:
    for case in evidence.cases_of("saga", "booking"):
        if case.main is None or not case.main.state.finished:
            continue
        if case.main.state != "succeeded":
            yield from _all_is_undone(evidence, case)
            yield from _undone_in_reverse(case)
        elif _undos(case):
            yield Violation(case.name, "it succeeded, and was undone")


def _all_is_undone(evidence: Evidence, case: CaseRecord) -> Iterator[Violation]:
    for effect in _work(case):
        undos = case.of("effect", f"undo {effect.name}")
        if not undos:
            yield Violation(case.name, f"{effect.name!r} was never undone")
        elif effect.time > (moment := _undos(case, "begin")[0].time) and not evidence.excuse(
            "work outlived the start of its rollback", case.beginning_of(effect), moment
        ):
            yield Violation(case.name, f"{effect.name!r} took effect after the rollback began")


def _undone_in_reverse(case: CaseRecord) -> Iterator[Violation]:
    for begun in _undos(case, "begin"):
        undone = {effect.name for effect in _undos(case) if effect.time <= begun.time}
        later = {
            f"undo {effect.name}" for effect in _work(case) if _position(effect.name) > _position(begun.name)
        }
        if later - undone:
            yield Violation(case.name, f"{begun.name!r} began before {sorted(later - undone)}")
