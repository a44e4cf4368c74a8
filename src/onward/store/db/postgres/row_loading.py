"""Turns the values in PostgreSQL's results into Python values."""

import psycopg
from psycopg import pq
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Loader
from psycopg.types.string import TextLoader


class _BinaryIdLoader(Loader):
    """Reads a binary uuid as its usual text."""

    format = pq.Format.BINARY

    def load(self, data: Buffer) -> str:
        digits = data.hex()
        return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


class RowLoaders:
    """An adaptation context with psycopg's loaders, except that ids load as text.

    It is separate from the connection's own loaders, which a task's queries use.
    """

    connection = None

    def __init__(self) -> None:
        self.adapters = AdaptersMap(psycopg.adapters)
        self.adapters.register_loader("uuid", TextLoader)
        self.adapters.register_loader("uuid", _BinaryIdLoader)
