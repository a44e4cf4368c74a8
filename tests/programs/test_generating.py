"""Making programs, and shrinking those that fail."""

import pytest

from onward import Context
from torture.programs.faults import FAULTS, Crash
from torture.programs.generator import generate
from torture.programs.nodes import NODES
from torture.programs.nodes.steps import STEP_KINDS, Step
from torture.programs.nodes.waits import Spawn
from torture.programs.search import Settings, run_seeds, shrink_failure
from torture.programs.shrinker import shrink

SEEDS = range(1, 201)


def nodes_of(programs):
    return [node for program in programs for node in program.nodes.values()]


def test_a_seed_always_gives_the_same_program():
    assert [generate(seed) for seed in SEEDS] == [generate(seed) for seed in SEEDS]
    assert len({str(generate(seed)) for seed in SEEDS}) > 0.9 * len(SEEDS)


def test_programs_have_every_kind_of_node_and_fault():
    programs = [generate(seed) for seed in SEEDS]
    assert {type(node) for node in nodes_of(programs)} == set(NODES)
    assert {node.kind for node in nodes_of(programs) if isinstance(node, Step)} == set(STEP_KINDS)
    assert {type(fault) for program in programs for fault in program.faults} == set(FAULTS)
    assert {program.is_async for program in programs} == {True, False}


def test_features_can_be_left_out():
    programs = [generate(seed, without=("detach", "async", "crash")) for seed in SEEDS]
    spawns = [node for node in nodes_of(programs) if isinstance(node, Spawn)]
    assert spawns and not any(spawn.detach or spawn.is_async for spawn in spawns)
    assert not any(node.needs_async for node in nodes_of(programs))
    assert not any(isinstance(fault, Crash) for program in programs for fault in program.faults)


def test_shrinking_keeps_only_what_the_failure_needs():
    def has_a_transaction(program):
        return any(isinstance(node, Step) and node.kind == "transaction" for node in program.nodes.values())

    programs = [program for program in map(generate, range(1, 41)) if has_a_transaction(program)]
    assert max(program.size for program in programs) > 20
    for program in programs:
        smallest = shrink(program, has_a_transaction)
        assert smallest.size == 1 and smallest.body == (Step(smallest.body[0].name, "transaction"),)


@pytest.mark.slow
def test_a_broken_engine_is_caught_and_the_program_is_shrunk(monkeypatch):
    real_step = Context.step

    def step_that_ignores_once(self, name, fn, **options):
        return real_step(self, name, fn, **options | {"once": False})

    monkeypatch.setattr(Context, "step", step_that_ignores_once)
    settings = Settings(without=("async",))
    failures = run_seeds(settings, None, range(1, 101)).failures
    assert {failure.violation.rule for failure in failures} == {"no_repeat"}
    largest = max(failures, key=lambda failure: failure.evidence.program.size)

    smallest = shrink_failure(settings, None, largest, seconds=120)

    assert smallest.evidence.program.size == 2 < largest.evidence.program.size
    assert "once=True" in str(smallest) and "# fault: " in str(smallest)
    assert f"Seed {largest.seed} breaks the rule no_repeat" in str(smallest)
