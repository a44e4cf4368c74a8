"""Tells the source files of libraries from those of the user's own code."""

import os
from functools import cache

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


@cache
def is_installed(filename: str) -> bool:
    """Whether the file belongs to an installed package."""
    return any(f"{os.sep}{kind}-packages{os.sep}" in filename for kind in ("site", "dist"))


@cache
def is_standard(filename: str) -> bool:
    """Whether the file belongs to Python's standard library."""
    return filename.startswith((_STANDARD_LIBRARY, "<frozen ")) and not is_installed(filename)
