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
        for candidate in sorted(set(_candidates(program)) - passed, key=_size):
            if fails(candidate):
                program = candidate
                break
            passed.add(candidate)
        else:
            return program


def _size(program: Program) -> tuple[int, str]:
    return len(program.nodes) + len(program.faults), str(program)


def _candidates(program: Program) -> Iterator[Program]:
    children = [
        Program(code.body, code.is_async, program.faults) for job, code in program.jobs.items() if job != MAIN
    ]
    for candidate in (*children, *_simpler(program)):
        if all(part.is_valid() for part in candidate.walk()):
            yield _without_idle_faults(candidate)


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
