"""Makes a random program from a seed."""

import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from random import Random

from torture.programs.case import MAIN
from torture.programs.faults import FAULTS, Fault, Place
from torture.programs.nodes import NODES, Body
from torture.programs.nodes.changes import Restart
from torture.programs.nodes.errors import Raise
from torture.programs.nodes.steps import STEP_KINDS, Step
from torture.programs.program import Program

MAX_DEPTH = 3

# What can be left out of programs: a kind of node or fault, or a variant of a node.
FEATURES = (
    *(kind.__name__.lower() for kind in (*NODES, *FAULTS) if kind is not Step),
    *(kind for kind in STEP_KINDS if kind != "plain"),
    *("undo", "join", "detach", "batched", "aliases", "close", "async"),
)


@dataclass
class Generator:
    """Where in a program the next node goes. The copies for inner code share the lists and the counter."""

    random: Random
    without: Collection[str]
    is_async: bool = False
    is_timed: bool = False  # in a race or under a timeout
    in_step: bool = False
    depth: int = 0
    places: list[Place] = field(default_factory=list)
    signals: list[str] = field(default_factory=list)
    numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    def allows(self, feature: str) -> bool:
        """Whether this program may have the feature."""
        return feature not in self.without

    def maybe(self, chance: float, feature: str = "") -> bool:
        """True with this chance, unless the feature is left out."""
        return self.random.random() < chance and self.allows(feature)

    def name(self, prefix: str) -> str:
        """A name that no other node has."""
        return f"{prefix}{next(self.numbers)}"

    def add_place(self, name: str, moments: tuple[str, ...], is_transaction: bool = False) -> str:
        """Offers a node to faults, and returns its name."""
        self.places.append(Place(name, moments, self.is_timed, is_transaction))
        return name

    def body(self, longest: int = 2, **context: bool) -> Body:
        """Random code one level deeper. `context` sets fields, such as `in_step`, for that code."""
        inner = replace(self, depth=self.depth + 1, **context)
        kinds = [
            kind
            for kind in NODES
            if inner.allows(kind.__name__.lower())
            and (inner.is_async or not kind.needs_async)
            and not (inner.in_step and kind.suspends)
            and not (inner.depth > MAX_DEPTH and kind.is_compound)
        ]
        # Compound nodes grow rarer with depth, which keeps programs small.
        weights = [kind.weight / inner.depth**2 if kind.is_compound else kind.weight for kind in kinds]
        count = self.random.randint(1, longest) if inner.depth == 1 or self.maybe(0.5) else 1
        return tuple(kind.generate(inner) for kind in self.random.choices(kinds, weights, k=count))

    def job(self, name: str) -> tuple[bool, Body]:
        """Whether a new job is async, and its code."""
        is_async = self.maybe(0.75, "async")
        own = replace(self, is_async=is_async, is_timed=False, in_step=False)
        body = own.body(longest=4 if name == MAIN else 2)
        if self.maybe(0.2, "restart"):
            body = (Restart.generate(own), *body)
        own.add_place(name, ("at the end of",))
        if self.maybe(0.25, "raise"):
            body += (Raise.generate(own),)
        return is_async, body

    def faults(self) -> tuple[Fault, ...]:
        """Random faults at the places of the code that has been made."""
        faults = [
            kind.generate(self.random, place, self.signals)
            for kind in FAULTS
            for place in self.places
            if self.maybe(kind.chance_at(place), kind.__name__.lower())
        ]
        return tuple(fault for fault in faults if fault is not None)


def generate(seed: int, without: Collection[str] = ()) -> Program:
    """The program of this seed, which has none of the features in `without`."""
    random = Random(seed)
    # Each program lacks some features at random, so that the others meet more often than in an even mix.
    omitted = [feature for feature in FEATURES if random.random() < 0.25 and feature != "async"]
    generator = Generator(random, {*without, *omitted})
    is_async, body = generator.job(MAIN)
    return Program(body, is_async, generator.faults())
