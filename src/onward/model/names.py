"""Checks the names that users give, and derives the stored names of modules and classes."""

import os
import sys
from collections.abc import Iterable

MAX_NAME_BYTES = 500  # two of them fit one PostgreSQL index entry


def checked(name: object, what: str) -> str:
    """Returns `name` if both databases can store and index it, and raises otherwise.

    `what` names it in the error.
    """
    if not isinstance(name, str):
        raise TypeError(f"{what} must be a string, not {type(name).__name__}")
    if not name.strip():
        raise ValueError(f"{what} must not be empty")
    if len(name) > MAX_NAME_BYTES or len(name.encode(errors="replace")) > MAX_NAME_BYTES:
        raise ValueError(f"{what} must be at most {MAX_NAME_BYTES} bytes long")
    if not name.isprintable() and any(c < " " or "\ud800" <= c <= "\udfff" for c in name):
        raise ValueError(f"{what} must not hold control characters or lone surrogates: {name!a}")
    return str.__str__(name)


def module_name(name: str) -> str:
    """Returns the name under which a worker imports a module, which for a script is not `__main__`."""
    if name not in ("__main__", "__mp_main__"):
        return name
    main = sys.modules.get(name)
    if spec := getattr(main, "__spec__", None):
        return str(spec.name)
    path = getattr(main, "__file__", None)
    return os.path.splitext(os.path.basename(path))[0] if path else name


def class_name(cls: type) -> str:
    """Returns the name under which a class is stored: `module:qualname`."""
    return f"{module_name(cls.__module__)}:{cls.__qualname__}"


def suggestion(name: str, known: Iterable[str]) -> str:
    """Returns ` Did you mean 'x'?` for the known name that is closest to `name`, or else an empty string."""
    import difflib

    by_folded = {candidate.casefold(): candidate for candidate in known}
    typed = name.strip().casefold()
    # A task's name without its module is too short to resemble the whole.
    nearest = [folded for folded in by_folded if folded.endswith(f".{typed}") and typed not in by_folded]
    nearest = nearest or difflib.get_close_matches(typed, by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
