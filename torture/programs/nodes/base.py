"""What all nodes share."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, ClassVar, Self

from torture.programs.interpreter import Flow

if TYPE_CHECKING:
    from torture.programs.generator import Generator


@dataclass(frozen=True)
class Part:
    """A node, or a piece of one. The shrinker shortens its tuples and resets its fields to defaults."""

    def parts(self) -> Iterator["Part"]:
        """The parts directly inside this one."""
        for field in fields(self):
            value = getattr(self, field.name)
            items = value if isinstance(value, tuple) else (value,)
            yield from (item for item in items if isinstance(item, Part))

    def walk(self) -> Iterator["Part"]:
        """This part and all inside it, at any depth."""
        yield self
        for part in self.parts():
            yield from part.walk()

    def is_valid(self) -> bool:
        """Whether it still makes sense after shrinking."""
        return True


@dataclass(frozen=True)
class Node(Part):
    """One statement of a program. Its name is unique there."""

    name: str

    weight: ClassVar[float] = 1  # how often it is chosen
    is_compound: ClassVar[bool] = False  # it holds other nodes
    needs_async: ClassVar[bool] = False
    suspends: ClassVar[bool] = False  # so it cannot be inside a step

    @classmethod
    def generate(cls, generator: "Generator") -> Self:
        """A random node of this kind."""
        raise NotImplementedError

    async def run(self, flow: Flow) -> None:
        """Does what the statement says."""
        raise NotImplementedError

    def lines(self) -> list[str]:
        """The statement as Python-like text, without `await`."""
        raise NotImplementedError

    def replacements(self) -> Iterable["Body"]:
        """The simpler code that the shrinker may put in its place."""
        return ()


Body = tuple[Node, ...]


def block(header: str, body: Iterable[Node]) -> list[str]:
    """A header with its indented body."""
    lines = [line for node in body for line in node.lines()] or ["pass"]
    return [f"{header}:", *indented(lines)]


def indented(lines: Iterable[str]) -> list[str]:
    """The lines, one level deeper."""
    return [f"    {line}" for line in lines]
