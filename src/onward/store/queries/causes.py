"""Groups failed jobs by their cause, which `onward.model.causes` defines.

A cause is not stored. It is worked out from two short pieces of the stored error, in the same way for a
group's count, for its list and for an action on it.
"""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache, partial
from typing import NamedTuple

from onward.model.causes import cause_id
from onward.model.durations import utc
from onward.model.failure import ErrorInfo
from onward.store.db.database import Database
from onward.store.db.transaction import Row, Transaction
from onward.store.queries.indexes import LAST_ID
from onward.store.queries.summaries import ERROR_HEAD, error_from_head, load_summaries

WINDOW = 1000  # how many of the latest failed jobs a page groups by itself
_BATCH_SIZE = 200  # of failed jobs, when all are grouped. One batch may slow a request
MAX_GROUPS = 10_000
_FRAMES_LENGTH = 1500

# A stored error is a JSON list of its type, message and traceback. The traceback ends with the type and the
# message again, so its innermost frames lie as far before the end as the traceback lies behind the start.
_FRAMES_START = f"""{{}}(1, length(error) - {{}}(error, '", "Traceback') - {_FRAMES_LENGTH})"""
_FRAMES = {
    "sqlite": f"substr(error, {_FRAMES_START.format('max', 'instr')}, {_FRAMES_LENGTH + 20})",
    "postgres": f"substr(error, {_FRAMES_START.format('greatest', 'strpos')}, {_FRAMES_LENGTH + 20})",
}
# A frame as it stands in JSON text: its file, its function, and its line of code if that was known.
_FRAME = re.compile(r'File \\"([^"]*)\\", line \d+, in ([^\\]*)\\n(?: {4}((?:[^\\]|\\[^n])*)\\n)?')
_LIBRARY_FILE = re.compile(r"-packages/|/lib/python\d|^<")


@dataclass(frozen=True, slots=True)
class FailureGroup:
    """The failed jobs that have one cause."""

    cause: str  # the value of the filter `cause` that finds these jobs
    task: str
    error_type: str
    place: str  # where the error was raised, such as `shop.py, in charge`; empty if that is not known
    jobs: int
    first_at: datetime
    last_at: datetime
    job_id: str  # the one that failed last
    message: str = ""  # that job's, once `with_messages` has read it


class Failures(NamedTuple):
    """The groups among all failed jobs, or among those that failed last."""

    groups: list[FailureGroup]  # the one that failed last comes first
    jobs: int  # how many were grouped
    complete: bool


class _Failure(NamedTuple):
    """One failed job, with its cause."""

    id: str
    ended_at: float
    cause: str
    task: str
    error_type: str
    place: str


def latest_failures(tx: Transaction) -> Failures:
    """Groups the `WINDOW` jobs that failed last."""
    found = _window(tx, None, WINDOW + 1)
    groups = _Groups()
    groups.add(found[:WINDOW])
    return groups.result(complete=len(found) <= WINDOW)


def all_failures(database: Database, give_way: Callable[[], object] = lambda: None) -> Failures:
    """Groups every failed job, in one short transaction for each batch. It stops at `MAX_GROUPS` groups.

    It calls `give_way` before each batch.
    """
    groups, last = _Groups(), None
    while len(groups.latest) < MAX_GROUPS:
        give_way()
        groups.add(found := database.read(partial(_window, after=last, limit=_BATCH_SIZE)))
        if len(found) < _BATCH_SIZE:
            return groups.result(complete=True)
        last = found[-1]
    return groups.result(complete=False)


def with_messages(tx: Transaction, groups: list[FailureGroup]) -> list[FailureGroup]:
    """Gives each group the first line of its latest job's message, redacted."""
    errors = {job.id: job.error for job in load_summaries(tx, [group.job_id for group in groups])}
    return [
        replace(
            group,
            message=error.message.partition("\n")[0][:200] if (error := errors.get(group.job_id)) else "",
        )
        for group in groups
    ]


def causes_of(tx: Transaction, ids: list[str]) -> dict[str, str]:
    """Returns, by id, the cause of the latest error of each of these jobs."""
    rows = tx.query(f"{_select(tx)} WHERE id IN (?ids)", ids)
    return {failure.id: failure.cause for failure in map(_failure, rows)}


class _Groups:
    """Counts failures by cause. They must be added latest first."""

    def __init__(self) -> None:
        self.latest: dict[str, _Failure] = {}
        self._counts: dict[str, int] = {}
        self._first_at: dict[str, float] = {}

    def add(self, failures: Iterable[_Failure]) -> None:
        """Counts these failures in their groups."""
        for failure in failures:
            self.latest.setdefault(failure.cause, failure)
            self._counts[failure.cause] = self._counts.get(failure.cause, 0) + 1
            self._first_at[failure.cause] = failure.ended_at

    def result(self, complete: bool) -> Failures:
        """Returns the groups so far."""
        groups = [
            FailureGroup(
                cause=cause,
                task=last.task,
                error_type=last.error_type,
                place=last.place,
                jobs=self._counts[cause],
                first_at=utc(self._first_at[cause]),
                last_at=utc(last.ended_at),
                job_id=last.id,
            )
            for cause, last in self.latest.items()
        ]
        return Failures(groups, sum(self._counts.values()), complete)


def _select(tx: Transaction) -> str:
    return f"SELECT id, ended_at, task, {ERROR_HEAD}, {_FRAMES[tx.dialect]} FROM onward_jobs"


def _window(tx: Transaction, after: _Failure | None, limit: int) -> list[_Failure]:
    """Reads the next failed jobs, latest first."""
    sql = (
        f"{_select(tx)} WHERE state = 'failed' AND (ended_at, id) < (?, ?) "
        "ORDER BY ended_at DESC, id DESC LIMIT ?"
    )
    position = (after.ended_at, after.id) if after else (1e18, LAST_ID)
    return list(map(_failure, tx.query(sql, *position, limit)))


def _failure(row: Row) -> _Failure:
    job_id, ended_at, task, head, frames = row
    error = error_from_head(head) or ErrorInfo("", "")
    place, code = _place(tuple(_FRAME.findall(frames or "")))
    cause = cause_id(task, error.type, f"{place} {code}", error.message)
    return _Failure(job_id, ended_at, cause, task, error.type, place)


@lru_cache(maxsize=1024)
def _place(frames: tuple[tuple[str, str, str], ...]) -> tuple[str, str]:
    """Returns the innermost frame outside libraries, or else the innermost: its name, and its line of code.

    The folder and the line's number are left out, because a deploy changes them.
    """
    if not frames:
        return "", ""
    path, function, code = ([frame for frame in frames if not _LIBRARY_FILE.search(frame[0])] or frames)[-1]
    name = f"{path.rpartition('/')[2]}, in {function}"
    try:
        return json.loads(f'"{name}"'), code
    except ValueError:  # it was part of a message that only looks like a frame
        return name, code
