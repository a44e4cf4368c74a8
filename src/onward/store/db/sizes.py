"""Reads stored values by their sizes, so that no query returns more than a bounded number of bytes."""

from collections.abc import Iterable, Iterator

from onward.store.db.transaction import Row, Transaction

INLINE_BYTES = 16 * 1024  # a value up to this size comes with its row, of which a query may return thousands
PAGE_BYTES = 8 * 1024 * 1024  # of larger values in one query, unless one alone is larger
LEFT_OUT = ""  # stands for a larger value. No stored value is empty


def if_small(column: str) -> str:
    """An SQL expression for a column's value, or `LEFT_OUT` if that is large."""
    return f"CASE WHEN octet_length({column}) > {INLINE_BYTES} THEN '' ELSE {column} END"


def read_each(tx: Transaction, column: str, job_ids: list[str]) -> Iterator[tuple[str, str]]:
    """Yields each job's id with its value in a column of `onward_jobs`, holding only a page at a time."""
    sql = "SELECT id, {} FROM onward_jobs WHERE id IN (?ids)"
    for page in in_pages(tx.query(sql.format(f"octet_length({column})"), job_ids) if job_ids else ()):
        yield from tx.query(sql.format(column), page)


def in_pages(sized: Iterable[Row]) -> Iterator[list[str]]:
    """Takes pairs of an id and a size. Yields the ids in lists of `PAGE_BYTES`, or of one that is larger."""
    page: list[str] = []
    total = 0
    for key, size in sized:
        if page and total + (size or 0) > PAGE_BYTES:
            yield page
            page, total = [], 0
        page.append(key)
        total += size or 0
    if page:
        yield page
