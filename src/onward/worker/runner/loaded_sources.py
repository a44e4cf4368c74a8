"""Notes which version of each source file a runner loads, so that its supervisor can tell old from new."""

import os
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from types import CodeType

from onward.model.code.files import is_standard
from onward.model.failure import is_onward_file
from onward.worker.protocol import LoadedSource


def watch_imports(on_load: Callable[[LoadedSource], None]) -> None:
    """Calls `on_load` for each module that this process loads from now on, except Python's and Onward's.

    The file is read at the moment of its import. Read any later, it might hold code that was never loaded.
    """
    get_code = SourceFileLoader.get_code

    def get_and_report_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
        source = None
        if not is_standard(loader.path) and not is_onward_file(loader.path):
            with suppress(OSError), open(loader.path, "rb") as file:
                source = (_module_path(loader.path), zlib.crc32(file.read()), time.monotonic())
        code = get_code(loader, fullname)
        if source is not None:
            on_load(source)
        return code

    SourceFileLoader.get_code = get_and_report_code  # type: ignore[method-assign,assignment]


def _module_path(file: str) -> str:
    """Returns one path for both `shop.py` and `shop/__init__.py`, so that a switch counts as a change."""
    return file.removesuffix(".py").removesuffix(f"{os.sep}__init__")
