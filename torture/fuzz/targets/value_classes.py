"""The classes that fuzzed values may name. None of them does anything but hold data.

Only modules are imported here, so that no other class can be found under this module's name.
"""

import dataclasses
import enum
import typing

import pydantic

T = typing.TypeVar("T")


class Colour(enum.Enum):
    RED = 1
    BLUE = "blue"


class Size(enum.IntEnum):
    SMALL = 1


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Pair(typing.NamedTuple):
    left: object
    right: object = None


@dataclasses.dataclass
class Item:
    name: object
    tags: list = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True, slots=True)
class Point:
    x: object
    y: object = 0


class Order(pydantic.BaseModel, extra="allow"):
    total: typing.Any
    note: str = ""
    _seen: int = 0


class Page(pydantic.BaseModel, typing.Generic[T]):
    item: T


class Rows(pydantic.RootModel[typing.Any]):
    pass


class Declined(Exception):
    def __init__(self, code: object) -> None:
        self.code = code

    def __str__(self) -> str:
        return f"declined: {self.code}"
