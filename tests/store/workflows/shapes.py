"""Random workflows, and a plain evaluator that says what should become of them."""

from dataclasses import dataclass, field
from functools import cached_property

from onward import chain, group

LOST = "lost"


@dataclass(eq=False)
class Shape:
    name: str
    kind: str  # task, chain, group or tolerant
    after: list  # those that must succeed before it starts, its surroundings' included
    own_after: list
    inputs: list = field(default_factory=list)
    members: list = field(default_factory=list)
    fails: str | None = None  # abort, error, or once
    has_undo: bool = False
    has_handler: bool = False

    @cached_property
    def starts(self):
        return all(other.value != LOST for other in (*self.after, *self.inputs))

    @cached_property
    def value(self):
        values = [member.value for member in self.members]
        if self.kind == "chain":
            return values[-1]
        if not self.starts or self.fails in ("abort", "error") or (self.kind == "group" and LOST in values):
            return LOST
        return [self.name, *(source.value for source in self.inputs)] if self.kind == "task" else values

    def parts(self):
        return {self}.union(*(member.parts() for member in self.members))

    def contributors(self):
        """All that a successful shape rests on."""
        found, pending = set(), [self]
        while pending:
            if (shape := pending.pop()) not in found and shape.value != LOST:
                found.add(shape)
                pending += [*shape.after, *shape.inputs, *shape.members]
        return found


def random_shapes(random, prefix="", undos=False, failing=0.15):
    """Earlier ones first, and last the one that holds them all."""
    made = []

    def some(chance):
        return random.choices(made, k=random.randint(1, 2)) if made and random.random() < chance else []

    def make(depth, after):
        kinds = ["task"] * depth + ["chain", "group", "tolerant"] * (depth < 4)
        kind, own = random.choice(kinds), some(0.15)
        shape = Shape("", kind, after + own, own)
        if kind == "task":
            shape.inputs = some(0.35)
            shape.fails = random.choice(["abort", "error", "once"]) if random.random() < failing else None
            shape.has_undo = undos and random.random() < 0.7
        else:
            for _ in range(random.randint(kind == "chain" or not depth, 3)):
                earlier = shape.members[-1:] if kind == "chain" else []
                shape.members.append(make(depth + 1, earlier or shape.after))
        shape.name, shape.has_handler = f"{prefix}{len(made)}", random.random() < 0.2
        made.append(shape)
        return shape

    make(0, [])
    return made


def call_for(shapes, work, undo, handler):
    """`work` gives the task for a shape."""
    calls = {}
    for shape in shapes:
        members = [calls[member] for member in shape.members]
        if shape.kind == "task":
            call = work(shape).bind(
                shape.name, shape.fails, [calls[source].output for source in shape.inputs]
            )
        elif shape.kind == "chain":
            call = chain(*members)
        else:
            call = group(*members, allow_failures=shape.kind == "tolerant", app=undo.app)
        calls[shape] = call.after(*(calls[other] for other in shape.own_after))
        if shape.has_undo:
            call.undo(undo.bind(shape.name))
        if shape.has_handler:
            call.on_failure(handler.bind(shape.name))
    return calls[shapes[-1]]
