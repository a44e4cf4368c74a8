"""Stores the standard types that are made of other values, such as `Counter`, `deque` and `Fraction`.

Each is stored as a list of *parts*, which are stored like any other value.
"""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from typing import Any, NamedTuple

from onward.model.values.text import MAX_DECIMAL_INT_BITS, CannotStore, corrupt, expect

# The stored name only chooses among these, so the database cannot have anything else called.
_FACTORIES: dict[str | None, Any] = {None: None} | {
    cls.__name__: cls for cls in (int, float, str, bool, list, dict, set, tuple, Counter, OrderedDict, deque)
}


class Composite(NamedTuple):
    """How one type is taken apart and put together."""

    split: Callable[[Any], list[Any]]
    build: Callable[..., Any]


def _split_defaultdict(value: "defaultdict[Any, Any]") -> list[Any]:
    for name, factory in _FACTORIES.items():
        if value.default_factory is factory:
            return [dict(value), name]
    raise CannotStore("its default_factory is not a built-in type; convert it to a plain dict")


class _LowestTerms(NamedTuple):
    """The parts of a fraction that have no common factor."""

    numerator: int
    denominator: int


def _build_fraction(numerator: Any, denominator: Any) -> Any:
    from fractions import Fraction
    from numbers import Rational

    if expect(int, denominator) <= 0:
        raise corrupt("it has a fraction whose denominator is not positive")
    if denominator.bit_length() <= MAX_DECIMAL_INT_BITS:
        return Fraction(expect(int, numerator), denominator)
    # It was stored in lowest terms. Reducing it again takes time by the square of its length, which
    # `Fraction` skips when it copies another rational number.
    Rational.register(_LowestTerms)
    lowest_terms: Any = _LowestTerms(expect(int, numerator), denominator)
    return Fraction(lowest_terms)


COMPOSITES: dict[str, Composite] = {
    "Counter": Composite(lambda value: [dict(value)], lambda items: Counter(expect(dict, items))),
    "OrderedDict": Composite(lambda value: [dict(value)], lambda items: OrderedDict(expect(dict, items))),
    "defaultdict": Composite(
        _split_defaultdict, lambda items, factory: defaultdict(_FACTORIES[factory], expect(dict, items))
    ),
    "deque": Composite(
        lambda value: [list(value), value.maxlen], lambda items, maxlen: deque(expect(list, items), maxlen)
    ),
    "bytearray": Composite(lambda value: [bytes(value)], lambda data: bytearray(expect(bytes, data))),
    "complex": Composite(
        lambda value: [value.real, value.imag],
        lambda real, imaginary: complex(expect(float, real), expect(float, imaginary)),
    ),
    "Fraction": Composite(lambda value: [value.numerator, value.denominator], _build_fraction),
}
DICT_TAGS = ("Counter", "OrderedDict", "defaultdict")  # these equal the dict that is their first part


def composite_tag(cls: type) -> str | None:
    """Returns the tag under which exactly this class is stored, or None if it is not in `COMPOSITES`."""
    is_standard = cls.__module__ in ("builtins", "collections", "fractions")
    return cls.__name__ if is_standard and cls.__name__ in COMPOSITES else None
