"""SQLite's form of the statements that differ between the databases."""

import json
import re
import time
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import lru_cache
from operator import itemgetter

from onward.model.claims import Success
from onward.model.new_jobs import JobTemplate
from onward.store.db.dialect import Dialect
from onward.store.db.transaction import CLAIM_COLUMNS, Row, Transaction

_INSERT_PLAIN = """
INSERT INTO onward_jobs (id, args, task, queue, priority, options, parent, created_at, due_at, state)
VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 'queued')
"""

_CLAIM = f"""
UPDATE onward_jobs SET state = 'running', worker = ?, started_at = ?, token = token + 1, attempt = attempt + 1
WHERE rowid IN (
    SELECT rowid FROM onward_jobs WHERE state = 'queued' AND task = ? AND queue = ?
    ORDER BY priority DESC, due_at, id LIMIT ?
)
RETURNING {CLAIM_COLUMNS}
"""

_FINISH = """
UPDATE onward_jobs SET state = 'succeeded', result = ?, started_at = ?, ended_at = ?, error = NULL
WHERE id = ? AND token = ? AND state = 'running' AND linked = 0 AND cancel_reason IS NULL
"""


@lru_cache(maxsize=512)
def translate(sql: str) -> str:
    sql = re.sub(r"\(\?(ids|names)\)", "(SELECT value FROM json_each(?))", sql)
    return re.sub(r"\bFOR UPDATE( SKIP LOCKED)?", "", sql)


def bind(params: Sequence[object]) -> list[object]:
    return [json.dumps(param) if type(param) is list else param for param in params]


class SQLiteStatements(Transaction):
    dialect = Dialect.SQLITE

    @abstractmethod
    def execute_many(self, sql: str, rows: Iterable[Row]) -> int: ...

    def _read_clock(self) -> float:
        return time.time()

    def take_global_lock(self) -> None:
        """The only writer is coordinated with everyone."""

    def has_table(self, name: str) -> bool:
        return bool(self.query("SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?", name))

    def insert(self, table: str, columns: str, rows: Sequence[Row], on_conflict: str = "") -> None:
        if rows:
            places = ", ".join("?" * len(rows[0]))
            self.execute_many(f"INSERT INTO {table} ({columns}) VALUES ({places}) {on_conflict}", rows)

    def update(self, table: str, columns: str, rows: Sequence[Row]) -> None:
        if rows:
            key, *others = columns.split(", ")
            changes = ", ".join(f"{column} = ?" for column in others)
            self.execute_many(f"UPDATE {table} SET {changes} WHERE {key} = ?", [(*r[1:], r[0]) for r in rows])

    def insert_plain_jobs(
        self,
        template: JobTemplate,
        ids: Sequence[str],
        args: Sequence[str],
        parent: str | None,
        now: float | None,
    ) -> None:
        shared = (*template[:4], parent, self.now, self.now)
        self.execute_many(_INSERT_PLAIN, [job + shared for job in zip(ids, args, strict=True)])

    def claim_lane(self, worker: str, task: str, queue: str, count: int) -> list[Row]:
        rows = self.query(_CLAIM, worker, self.now, task, queue, count)
        rows.sort(key=itemgetter(6, 0))
        rows.sort(key=itemgetter(5), reverse=True)
        return rows

    def finish_plain_jobs(self, successes: Sequence[Success], clock_offset: float) -> list[Success]:
        rows = [
            (result, started + clock_offset, ended + clock_offset, claim[0], claim[1])
            for claim, result, started, ended in successes
        ]
        if self.execute_many(_FINISH, rows) == len(rows):
            return []
        sql = "SELECT id, token FROM onward_jobs WHERE id IN (?ids) AND +state = 'succeeded'"
        recorded = set(self.query(sql, [row[3] for row in rows]))
        return [success for success in successes if success[0][:2] not in recorded]
