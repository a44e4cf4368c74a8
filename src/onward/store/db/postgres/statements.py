"""PostgreSQL's form of the statements that differ between the databases. It needs no driver.

Batches travel as a few long strings: drivers adapt lists item by item, which costs more than the insert.
"""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from operator import length_hint
from typing import NamedTuple

from onward.store.db.dialect import Dialect
from onward.store.db.transaction import Row, Transaction, chunks

# An integer, because `extra_float_digits` can round a float on its way to the client.
CLOCK_MICROSECONDS = "(date_part('epoch', clock_timestamp()) * 1000000)::bigint"
# Every value of synchronous_commit but `off` flushes the commit, and those are left as they are.
FLUSHING_COMMIT_MODE = "coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on')"
FLUSH_COMMIT = f"set_config('synchronous_commit', {FLUSHING_COMMIT_MODE}, true)"
GLOBAL_LOCK_ID = 0x6F6E77617264  # "onward" in ASCII. Every writer shares this lock, and a migration takes it
CHANNEL = "onward"  # for LISTEN and NOTIFY
_MAX_ROWS = 2000  # in one statement
_MAX_CHARS = 64 * 1024 * 1024  # far below the 1 GB that one parameter may hold
# A longer text is a parameter of its own. In JSON its escapes could double it, and one emoji beside it would
# make Python use four bytes for each character.
_MAX_CHARS_IN_JSON = 1024 * 1024

# It does not join its new values: a planner that believes the table empty would read all of it for that.
_UPDATE = """
UPDATE {table} t SET ({others}) = (
    SELECT {values} FROM jsonb_populate_record(NULL::{table}, (SELECT ?::text::jsonb) -> t.{key}::text)
) WHERE t.{key} = ANY(ARRAY(SELECT {key} FROM json_populate_recordset(NULL::{table}, ?)))
"""


@lru_cache(maxsize=512)
def translate(sql: str) -> str:
    """Turns the store's SQL into PostgreSQL's: lists become arrays, and parameters `$1`, `$2` and so on."""
    sql = sql.replace("NOT IN (?ids)", "<> ALL(?::uuid[])").replace("NOT IN (?names)", "<> ALL(?::text[])")
    sql = sql.replace("IN (?ids)", "= ANY(?::uuid[])").replace("IN (?names)", "= ANY(?::text[])")
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)


def as_text(param: object) -> str | None:
    """A parameter in PostgreSQL's text format. A list must hold strings."""
    if param is None or isinstance(param, str):
        return param
    if type(param) is list:
        quoted = (item.replace("\\", "\\\\").replace('"', '\\"') for item in param)
        return '{"' + '","'.join(quoted) + '"}' if param else "{}"
    return str(int(param)) if isinstance(param, bool) else str(param)


class PostgresStatements(Transaction):
    """The part of a `Transaction` that is the same for every kind of PostgreSQL connection."""

    dialect = Dialect.POSTGRES

    def _read_clock(self) -> float:
        return int(self.value(f"SELECT {CLOCK_MICROSECONDS}")) / 1e6

    def has_table(self, name: str) -> bool:
        """Looks the table up in the schemas of the search path."""
        # A catalogue query, unlike `to_regclass`, sees a table that was committed while we awaited a lock.
        sql = (
            "SELECT 1 FROM pg_catalog.pg_tables "
            "WHERE tablename = ?::text AND schemaname = ANY(current_schemas(false))"
        )
        return bool(self.query(sql, name))

    def insert(self, table: str, columns: str, rows: Sequence[Row], on_conflict: str = "") -> None:
        """Inserts the rows, sending many at a time as one JSON parameter."""
        names = columns.split(", ")
        for some, large in _without_large_texts(names, rows):
            source = f"SELECT {large.select(columns)} FROM json_populate_recordset(NULL::{table}, ?)"
            sql = f"INSERT INTO {table} ({columns}) {source} {on_conflict}"
            for _, text in _as_json(names, some, keyed=False):
                self.execute_later(sql, *large.texts, text)

    def update(self, table: str, columns: str, rows: Sequence[Row]) -> None:
        """Updates the rows, sending many at a time as one JSON parameter."""
        (key, _, others), names = columns.partition(", "), columns.split(", ")
        for some, large in _without_large_texts(names, rows):
            sql = _UPDATE.format(table=table, key=key, others=others, values=large.select(others))
            for chunk, text in _as_json(names, some, keyed=True):
                self.execute_later(sql, *large.texts, text, _dump([{key: row[0]} for row in chunk]))


class _LargeTexts(NamedTuple):
    """The values of one row that travel outside its JSON, and their columns."""

    columns: Sequence[str] = ()
    texts: Sequence[str] = ()

    def select(self, columns: str) -> str:
        """A list of columns, with a parameter in place of each of these."""
        if not self.columns:
            return columns
        return ", ".join("?::text" if name in self.columns else name for name in columns.split(", "))


def _without_large_texts(
    names: list[str], rows: Sequence[Row]
) -> Iterator[tuple[Sequence[Row], _LargeTexts]]:
    """Yields the rows in order. One that has large texts comes alone, with None in their places."""
    start = 0
    if max(map(length_hint, itertools.chain.from_iterable(rows)), default=0) > _MAX_CHARS_IN_JSON:
        for index, row in enumerate(rows):
            values = dict(zip(names, row, strict=True))
            if large := {
                name: text for name, text in values.items() if length_hint(text) > _MAX_CHARS_IN_JSON
            }:
                yield rows[start:index], _LargeTexts()
                rest = tuple(None if name in large else value for name, value in values.items())
                yield [rest], _LargeTexts(list(large), list(large.values()))
                start = index + 1
    yield rows[start:], _LargeTexts()


def _as_json(names: list[str], rows: Sequence[Row], keyed: bool) -> Iterator[tuple[Sequence[Row], str]]:
    """Yields some rows at a time with their JSON: an array of objects, or if `keyed` an object by key."""
    for chunk in chunks(rows, _MAX_ROWS):
        objects = [
            {name: value for name, value in zip(names, row, strict=True) if value is not None}
            for row in chunk
        ]
        text = _dump({item[names[0]]: item for item in objects} if keyed else objects)
        if len(text) > _MAX_CHARS and len(chunk) > 1:
            for row in chunk:
                yield from _as_json(names, [row], keyed)
        else:
            yield chunk, text


def _dump(data: object) -> str:
    return json.dumps(data, separators=(",", ":"), ensure_ascii=False)  # SQL_ASCII cannot read escapes


def texts_per_statement(texts: Sequence[str]) -> int:
    """How many of these texts may be joined into one parameter."""
    return max(1, min(10 * _MAX_ROWS, _MAX_CHARS // max(map(len, texts))))
