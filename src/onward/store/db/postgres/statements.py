"""PostgreSQL's form of the statements that differ between the databases. It needs no driver.

Batches travel as a few long strings: drivers adapt lists item by item, which costs more than the insert.
"""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from onward.model.claims import Success
from onward.model.new_jobs import JobTemplate
from onward.store.db.dialect import Dialect
from onward.store.db.transaction import CLAIM_COLUMNS, Row, Transaction, chunks

# An integer, because `extra_float_digits` can round a float on its way to the client.
CLOCK_MICROSECONDS = "(date_part('epoch', clock_timestamp()) * 1000000)::bigint"
# Every value of synchronous_commit but `off` flushes the commit, and those are left as they are.
FLUSHING_COMMIT_MODE = "coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on')"
FLUSH_COMMIT = f"set_config('synchronous_commit', {FLUSHING_COMMIT_MODE}, true)"
COORDINATION_LOCK = 0x6F6E77617264  # "onward"
CHANNEL = "onward"
_CHUNK = 2000
_FINISH_CHUNK = 500  # finding a result takes longer the further into its array it lies
_CHUNK_CHARS = 64 * 1024 * 1024  # far below the 1 GB that one parameter may hold

_JOB_COLUMNS = "id, args, task, queue, priority, options, parent, created_at, due_at, state"

_INSERT_ONE = f"""
INSERT INTO onward_jobs ({_JOB_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?,
    date_part('epoch', statement_timestamp()), date_part('epoch', statement_timestamp()), 'queued')
"""

# Stored values are JSON on one line, so a newline can part them.
_INSERT_MANY = f"""
INSERT INTO onward_jobs ({_JOB_COLUMNS})
SELECT unnest(string_to_array(?, ',')::uuid[]), unnest(string_to_array(?, chr(10))),
    ?, ?, ?, ?, ?, ?, ?, 'queued'
"""

# The choice is made once. As a plain subquery it could run again and claim more than the limit.
_CLAIM = f"""
WITH chosen AS MATERIALIZED (
    SELECT id FROM onward_jobs WHERE state = 'queued' AND task = ? AND queue = ?
    ORDER BY priority DESC, due_at, id LIMIT ? FOR UPDATE SKIP LOCKED
), claimed AS (
    UPDATE onward_jobs SET state = 'running', worker = ?, started_at = ?,
        token = token + 1, attempt = attempt + 1
    WHERE id = ANY(ARRAY(SELECT id FROM chosen))
    RETURNING {CLAIM_COLUMNS}
)
SELECT * FROM claimed ORDER BY priority DESC, due_at, id
"""

# No update joins its new values: a planner that believes the table empty would read all of it for that.
# `width_bucket` finds a row's place among the sorted ids. `state || ''` keeps it off the index of states.
_PLACE = "width_bucket(id, $1::uuid[])"
_FINISH = f"""
UPDATE onward_jobs SET state = 'succeeded', error = NULL,
    result = (SELECT string_to_array($3, chr(10)))[{_PLACE}],
    started_at = ($4::bigint[])[{_PLACE}] / 1e6::float8 + $6,
    ended_at = ($5::bigint[])[{_PLACE}] / 1e6::float8 + $6
WHERE id = ANY($1::uuid[]) AND token = ($2::int[])[{_PLACE}] AND state || '' = 'running'
    AND linked = 0 AND cancel_reason IS NULL
"""

_UPDATE = """
UPDATE {table} t SET ({others}) = (
    SELECT {others} FROM jsonb_populate_record(NULL::{table}, (SELECT ?::text::jsonb) -> t.{key}::text)
) WHERE t.{key} = ANY(ARRAY(SELECT {key} FROM json_populate_recordset(NULL::{table}, ?)))
"""


@lru_cache(maxsize=512)
def translate(sql: str) -> str:
    """With parameters as `$1`, `$2` and so on."""
    sql = sql.replace("NOT IN (?ids)", "<> ALL(?::uuid[])").replace("NOT IN (?names)", "<> ALL(?::text[])")
    sql = sql.replace("IN (?ids)", "= ANY(?::uuid[])").replace("IN (?names)", "= ANY(?::text[])")
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)


def as_text(param: object) -> str | None:
    if param is None or isinstance(param, str):
        return param
    if type(param) is list:
        quoted = (item.replace("\\", "\\\\").replace('"', '\\"') for item in param)
        return '{"' + '","'.join(quoted) + '"}' if param else "{}"
    return str(int(param)) if isinstance(param, bool) else str(param)


class PostgresStatements(Transaction):
    dialect = Dialect.POSTGRES

    def _read_clock(self) -> float:
        return int(self.value(f"SELECT {CLOCK_MICROSECONDS}")) / 1e6

    def has_table(self, name: str) -> bool:
        # A catalogue query, unlike `to_regclass`, sees a table that was committed while we awaited a lock.
        sql = (
            "SELECT 1 FROM pg_catalog.pg_tables "
            "WHERE tablename = ?::text AND schemaname = ANY(current_schemas(false))"
        )
        return bool(self.query(sql, name))

    def insert(self, table: str, columns: str, rows: Sequence[Row], on_conflict: str = "") -> None:
        source = f"SELECT {columns} FROM json_populate_recordset(NULL::{table}, ?)"
        for _, text in _as_json(columns.split(", "), rows, keyed=False):
            self.execute(f"INSERT INTO {table} ({columns}) {source} {on_conflict}", text)

    def update(self, table: str, columns: str, rows: Sequence[Row]) -> None:
        key, _, others = columns.partition(", ")
        for chunk, text in _as_json(columns.split(", "), rows, keyed=True):
            keys = _dump([{key: row[0]} for row in chunk])
            self.execute(_UPDATE.format(table=table, key=key, others=others), text, keys)

    def insert_plain_jobs(
        self,
        template: JobTemplate,
        ids: Sequence[str],
        args: Sequence[str],
        parent: str | None,
        now: float | None,
    ) -> None:
        if len(ids) == 1 and now is None and self._now is None:
            self.execute(_INSERT_ONE, ids[0], args[0], *template[:4], parent)
            return
        size = _chunk_size(args)
        for some_ids, some_args in zip(chunks(ids, size), chunks(args, size), strict=True):
            joined = ",".join(some_ids), "\n".join(some_args)
            self.execute(_INSERT_MANY, *joined, *template[:4], parent, self.now, self.now)

    def claim_lane(self, worker: str, task: str, queue: str, count: int) -> list[Row]:
        return self.query(_CLAIM, task, queue, count, worker, self.now)

    def finish_plain_jobs(self, successes: Sequence[Success], clock_offset: float) -> list[Success]:
        recorded = 0
        size = min(_FINISH_CHUNK, _chunk_size([success[1] for success in successes]))
        for chunk in chunks(sorted(successes, key=lambda success: success[0][0]), size):
            claims, results, starts, ends = zip(*chunk, strict=True)
            recorded += self.execute(
                _FINISH,
                "{" + ",".join([claim[0] for claim in claims]) + "}",
                _integers([claim[1] for claim in claims]),
                "\n".join(results),
                _integers([int(moment * 1e6) for moment in starts]),
                _integers([int(moment * 1e6) for moment in ends]),
                clock_offset,
            )
        if recorded == len(successes):
            return []
        sql = "SELECT id, token FROM onward_jobs WHERE id IN (?ids) AND state || '' = 'succeeded'"
        finished = set(self.query(sql, [success[0].id for success in successes]))
        return [success for success in successes if success[0][:2] not in finished]


def _as_json(names: list[str], rows: Sequence[Row], keyed: bool) -> Iterator[tuple[Sequence[Row], str]]:
    """Some rows at a time, as an array of objects, or as an object of them by their first column."""
    for chunk in chunks(rows, _CHUNK):
        objects = [{n: v for n, v in zip(names, row, strict=True) if v is not None} for row in chunk]
        text = _dump({item[names[0]]: item for item in objects} if keyed else objects)
        if len(text) > _CHUNK_CHARS and len(chunk) > 1:
            for row in chunk:
                yield from _as_json(names, [row], keyed)
        else:
            yield chunk, text


def _dump(data: object) -> str:
    return json.dumps(data, separators=(",", ":"), ensure_ascii=False)  # SQL_ASCII cannot read escapes


def _integers(numbers: list[int]) -> str:
    return "{" + repr(numbers)[1:-1] + "}"


def _chunk_size(texts: Sequence[str]) -> int:
    return max(1, min(10 * _CHUNK, _CHUNK_CHARS // max(map(len, texts))))
