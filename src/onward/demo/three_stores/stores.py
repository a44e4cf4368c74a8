"""Three stores that share no transaction. Their data is in $THREE_STORES, else in ./stores.

Each `put` sets a product to a value, or removes it, so doing it twice is the same as doing it once.
"""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

MAX_TITLE_LENGTH = 40


@dataclass(frozen=True)
class Product:
    """What each store holds under a product's number."""

    title: str
    cents: int


class Refused(Exception):
    """A store will never take this product, and has changed nothing."""


def _data_path(*parts: str) -> Path:
    path = Path(os.environ.get("THREE_STORES", "stores"), *parts)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


class Table:
    """A store that keeps products in a SQLite table."""

    file = "table.db"
    schema = "CREATE TABLE IF NOT EXISTS products (title TEXT NOT NULL, cents INTEGER NOT NULL)"

    @contextmanager
    def connected(self) -> Iterator[sqlite3.Connection]:
        """Yields a connection, and commits at the end of the block."""
        with closing(sqlite3.connect(_data_path(self.file), timeout=30)) as connection, connection:
            connection.execute(self.schema)
            yield connection

    def get(self, number: int) -> Product | None:
        """Returns the product, or None if there is none."""
        with self.connected() as connection:
            row = connection.execute("SELECT title, cents FROM products WHERE rowid = ?", [number]).fetchone()
        return Product(*row) if row else None

    def put(self, number: int, product: Product | None) -> None:
        """Sets the product, or removes it if `product` is None."""
        with self.connected() as connection:
            connection.execute("DELETE FROM products WHERE rowid = ?", [number])
            if product is not None:
                sql = "INSERT INTO products (rowid, title, cents) VALUES (?, ?, ?)"
                connection.execute(sql, [number, product.title, product.cents])


class SearchIndex(Table):
    """A store with full-text search, in a database of its own."""

    file = "index.db"
    schema = "CREATE VIRTUAL TABLE IF NOT EXISTS products USING fts5(title, cents UNINDEXED)"

    def put(self, number: int, product: Product | None) -> None:
        """Sets or removes the product. Raises `Refused` if its title is too long."""
        if product is not None and len(product.title) > MAX_TITLE_LENGTH:
            raise Refused(f"titles end at {MAX_TITLE_LENGTH} characters")
        super().put(number, product)

    def search(self, word: str) -> list[int]:
        """Returns the numbers of the products that have the word in their title."""
        phrase = '"' + word.replace('"', '""') + '"'
        with self.connected() as connection:
            rows = connection.execute("SELECT rowid FROM products WHERE products MATCH ?", [phrase])
            return [number for (number,) in rows]


class Folder:
    """A store that keeps each product in a JSON file."""

    def get(self, number: int) -> Product | None:
        """Returns the product, or None if it has no file."""
        path = _data_path("files", f"{number:d}.json")
        return Product(**json.loads(path.read_bytes())) if path.exists() else None

    def put(self, number: int, product: Product | None) -> None:
        """Replaces the product's file atomically, or removes it if `product` is None."""
        path, draft = _data_path("files", f"{number:d}.json"), _data_path("drafts", f"{number:d}.json")
        if product is None:
            path.unlink(missing_ok=True)
            return
        with draft.open("w") as file:
            json.dump(asdict(product), file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)  # a reader, or a crash, finds the old file or the new one


STORES: dict[str, Table | Folder] = {"table": Table(), "index": SearchIndex(), "folder": Folder()}


def read_all(number: int) -> dict[str, Product | None]:
    """Returns what each store holds for a product, by the store's name."""
    return {name: store.get(number) for name, store in STORES.items()}
