"""Makes a failing program as small as it can be and still fail."""

from collections.abc import Callable, Iterator
from dataclasses import MISSING, fields, is_dataclass, replace
from typing import Any

from torture.programs.case import MAIN
from torture.programs.faults import ROUND, Signal
from torture.programs.nodes import Node
from torture.programs.program import Program


def shrink(program: Program, fails: Callable[[Program], bool]) -> Program:
    """Takes simpler programs for as long as `fails` accepts one."""
    passed: set[Program] = set()
    while True:
        before, position = program, 0
        candidates = _candidates(program)
        while position < len(candidates):
            candidate = candidates[position]
            if candidate not in passed and fails(candidate):
                # Go on from the same position: the bolder cuts before it have just been tried in vain.
                program, candidates = candidate, _candidates(candidate)
            else:
                passed.add(candidate)
                position += 1
        if program == before:
            return program


def _candidates(program: Program) -> list[Program]:
    """The programs that are one simplification away, smallest first."""
    children = [
        Program(code.body, code.is_async, program.faults) for job, code in program.jobs.items() if job != MAIN
    ]
    fewer_kinds = [
        replace(program, faults=tuple(fault for fault in program.faults if type(fault) is not kind))
        for kind in {type(fault) for fault in program.faults}
    ]
    candidates = {
        _without_idle_faults(candidate)
        for candidate in (*children, *fewer_kinds, *_simpler(program))
        if all(part.is_valid() for part in candidate.walk())
    }
    return sorted(candidates, key=lambda candidate: (candidate.size, str(candidate)))


def _without_idle_faults(program: Program) -> Program:
    names = {MAIN, *program.nodes}
    faults = tuple(
        fault
        for fault in program.faults
        if (fault.moment == ROUND or fault.place in names)
        and (not isinstance(fault, Signal) or fault.name in names)
    )
    return replace(program, faults=faults)


def _simpler(value: Any) -> Iterator[Any]:
    """Each value that differs from this one by one simplification, at any depth."""
    if isinstance(value, tuple):
        for index, item in enumerate(value):
            substitutes = [(), *((simpler,) for simpler in _simpler(item))]
            if isinstance(item, Node):
                substitutes += item.replacements()
            for substitute in substitutes:
                yield value[:index] + substitute + value[index + 1 :]
    elif is_dataclass(value) and not isinstance(value, type):
        for field in fields(value):
            current = getattr(value, field.name)
            if field.default is not MISSING and current != field.default:
                yield replace(value, **{field.name: field.default})
            for simpler in _simpler(current):
                yield replace(value, **{field.name: simpler})
