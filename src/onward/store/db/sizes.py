"""Reads stored values by their sizes, so that no query returns more than a bounded number of bytes."""

from collections.abc import Iterator

from onward.store.db.transaction import Transaction

INLINE_BYTES = 16 * 1024  # a value up to this size comes with its row, of which a query may return thousands
PAGE_BYTES = 8 * 1024 * 1024  # of larger values in one query, unless one alone is larger
LEFT_OUT = ""  # stands for a larger value. No stored value is empty


def if_small(column: str) -> str:
    """An SQL expression for a column's value, or `LEFT_OUT` if that is large."""
    return f"CASE WHEN octet_length({column}) > {INLINE_BYTES} THEN '' ELSE {column} END"


def read_each(tx: Transaction, column: str, job_ids: list[str]) -> Iterator[tuple[str, str]]:
    """Yields each job's id with its value in a column of `onward_jobs`, holding only a page at a time."""
    sql = "SELECT id, {} FROM onward_jobs WHERE id IN (?ids)"
    pages: list[list[str]] = []
    total = 0
    for job_id, size in tx.query(sql.format(f"octet_length({column})"), job_ids) if job_ids else ():
        total += size or 0
        if not pages or total > PAGE_BYTES:
            pages.append([])
            total = size or 0
        pages[-1].append(job_id)
    for page in pages:
        yield from tx.query(sql.format(column), page)
