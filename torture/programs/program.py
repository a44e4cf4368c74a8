"""A program: the code of a task, and the faults that it meets."""

from dataclasses import dataclass
from functools import cached_property

from torture.programs.case import MAIN
from torture.programs.faults import Fault
from torture.programs.nodes.base import Body, Node, Part, block
from torture.programs.nodes.waits import Spawn


@dataclass(frozen=True)
class Program(Part):
    """Plain data, which `interpreter.Tasks` runs."""

    body: Body
    is_async: bool
    faults: tuple[Fault, ...] = ()

    @cached_property
    def nodes(self) -> dict[str, Node]:
        """Every node, by name."""
        return {part.name: part for part in self.walk() if isinstance(part, Node)}

    @cached_property
    def jobs(self) -> dict[str, "Program | Spawn"]:
        """The code of every job, by name."""
        return {MAIN: self} | {name: node for name, node in self.nodes.items() if isinstance(node, Spawn)}

    @cached_property
    def owners(self) -> dict[str, str]:
        """For each node's name, the name of the job that runs it."""
        owners = {}
        for job, code in self.jobs.items():  # parents come first, so the innermost job wins
            for node in code.body:
                owners |= {part.name: job for part in node.walk() if isinstance(part, Node)}
        return owners

    @property
    def size(self) -> int:
        """How many nodes and faults it has."""
        return len(self.nodes) + len(self.faults)

    def __str__(self) -> str:
        lines = block(f"{'async ' if self.is_async else ''}def {MAIN}(ctx)", self.body)
        return "\n".join([*lines, *(f"# fault: {fault}" for fault in self.faults)])
