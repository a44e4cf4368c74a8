"""Reads stored values by their sizes, so that no query returns more than a bounded number of bytes."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from onward.store.db.transaction import Row, Transaction

INLINE_BYTES = 16 * 1024  # a value up to this size comes with its row, of which a query may return thousands
PAGE_BYTES = 8 * 1024 * 1024  # of larger values in one query, unless one alone is larger
LEFT_OUT = ""  # stands for a larger value. No stored value is empty


def if_small(column: str) -> str:
    """An SQL expression for a column's value, or `LEFT_OUT` if that is large."""
    return f"CASE WHEN octet_length({column}) > {INLINE_BYTES} THEN '' ELSE {column} END"


def in_pages(sized: Iterable[Row], page_bytes: int | None = None) -> Iterator[list[str]]:
    """Takes pairs of an id and a size. Yields the ids in pages, or alone if one is larger."""
    page, total = list[str](), 0
    for item, size in sized:
        total += size or 0
        if page and total > (page_bytes or PAGE_BYTES):
            yield page
            page, total = [], size or 0
        page.append(item)
    if page:
        yield page


class Scan(NamedTuple):
    """Rows that may be many and large, in the order of a key."""

    source: str  # what follows FROM, up to the end of a WHERE clause
    columns: Sequence[str]
    key: Sequence[str]  # those of the columns that are unique together

    def page(self, tx: Transaction, after: Row, count: int, *params: object, columns: str = "") -> list[Row]:
        """The next rows after the key `after`, or from the start if that is empty."""
        key = ", ".join(self.key)
        beyond = f"AND ({key}) > ({', '.join('?' * len(after))})" if after else ""
        sql = (
            f"SELECT {columns or ', '.join(self.columns)} FROM {self.source} {beyond} ORDER BY {key} LIMIT ?"
        )
        return tx.query(sql, *params, *after, count)

    def key_of(self, row: Row) -> Row:
        """A row's key."""
        return tuple(row[self.columns.index(column)] for column in self.key)

    def pages(
        self, tx: Transaction, large: Sequence[str], count: int, *params: object
    ) -> Iterator[list[Row]]:
        """Yields all the rows, at most `count` at a time, and a page's worth of the columns in `large`."""
        size = " + ".join(["0", *(f"coalesce(octet_length({column}), 0)" for column in large)])
        after = Row()
        while sized := self.page(tx, after, count, *params, columns=size):
            for length in map(len, in_pages(("", row_size) for (row_size,) in sized)):
                if rows := self.page(tx, after, length, *params):
                    yield rows
                    after = self.key_of(rows[-1])


def read_each(tx: Transaction, column: str, job_ids: list[str]) -> Iterator[tuple[str, str]]:
    """Yields each job's id with its value in a column of `onward_jobs`, holding only a page at a time."""
    sql = "SELECT id, {} FROM onward_jobs WHERE id IN (?ids)"
    for page in in_pages(tx.query(sql.format(f"octet_length({column})"), job_ids) if job_ids else ()):
        yield from tx.query(sql.format(column), page)
