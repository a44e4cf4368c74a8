"""Enforces `key=`, `unique=` and `replace=`.

All three use one unique index, in a table of its own, so that a plain job's transitions never touch it.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

from onward.model.call_identity import calls_of, first_difference
from onward.model.errors import KeyConflict
from onward.model.new_jobs import Key, NewJob, Submission
from onward.model.states import State
from onward.model.values import fingerprint
from onward.model.values.decoding import stored_arguments
from onward.store.db.transaction import Transaction, chunks
from onward.store.jobs import replacing, stored_calls
from onward.store.jobs.unit_of_work import JobRow


class _KeyRow(NamedTuple):
    """A row of `onward_keys`."""

    name: str
    kind: str
    job_id: str
    fingerprint: str


_COLUMNS = ", ".join(_KeyRow._fields)


def take_free_keys(tx: Transaction, submissions: Sequence[Submission]) -> dict[str, Submission]:
    """Takes the keys that nobody holds, and returns by id the submissions that did not get theirs."""
    keyed = [(new, key) for new in submissions if (key := new.key) is not None]
    if not keyed:
        return {}
    # A renamed task's keys may be held under an alias, so those are looked for one by one.
    rows = sorted((_row(new, key) for new, key in keyed if len(key.tasks) == 1), key=lambda row: row.name)
    tx.insert("onward_keys", _COLUMNS, rows, "ON CONFLICT DO NOTHING")
    taken: set[str] = set()
    for some in chunks([new.id for new, _ in keyed], 10_000):
        taken.update(tx.column("SELECT job_id FROM onward_keys WHERE job_id IN (?ids)", list(some)))
    return {new.id: new for new, _ in keyed if new.id not in taken}


def resolve_conflict(tx: Transaction, new: Submission, parent: str | None) -> str | None:
    """Decides about a submission that did not get its key from `take_free_keys`.

    Returns the id of the job that takes its place, or None if `new` now holds the key and is to be stored.
    """
    key = new.key
    assert key is not None
    row = _row(new, key)
    lock = "FOR UPDATE" if key.kind == "replace" else ""
    while True:
        sql = f"SELECT name, job_id, fingerprint FROM onward_keys WHERE name IN (?names) {lock}"
        if held := tx.query(sql, [_name(key, task) for task in key.tasks]):
            break
        tx.insert("onward_keys", _COLUMNS, [row], "ON CONFLICT DO NOTHING")
    name, holder, held_fingerprint = held[0]
    if holder == new.id:
        return None
    if key.kind == "key" and not _is_same_call(tx, holder, held_fingerprint, new, row.fingerprint):
        if not tx.query("SELECT 1 FROM onward_keys WHERE job_id = ?", holder):
            return resolve_conflict(tx, new, parent)  # the holder was removed while it was being compared
        raise KeyConflict(
            f"job {holder} of {key.tasks[0]} has the key {key.value!r} with other arguments. "
            "Pass the same arguments, or another key."
        )
    if key.kind == "replace" and isinstance(new, NewJob) and not replacing.overwrite(tx, holder, new, parent):
        tx.execute("UPDATE onward_keys SET job_id = ? WHERE name = ?", new.id, name)
        return None
    return str(holder)


def _is_same_call(tx: Transaction, holder: str, held: str, new: Submission, offered: str) -> bool:
    """Whether `new` repeats the call of the job that holds its key.

    An exact repeat is known by its fingerprint, without reading the holder.
    """
    of_arguments, _, _ = offered.partition(":")
    if held in (offered, of_arguments):  # a key that Onward 0.1.0 stored has only the first part
        return True
    return first_difference(stored_calls.load(tx, holder), calls_of(new)) is None


def release_unique(tx: Transaction, finished: list[JobRow]) -> None:
    """Frees the `unique=` keys of finished jobs.

    A job that may yet be retried keeps its key under a name that nobody else asks for.
    """
    if succeeded := [job.id for job in finished if job.state is State.SUCCEEDED]:
        tx.execute_later("DELETE FROM onward_keys WHERE job_id IN (?ids) AND kind = 'unique'", succeeded)
    if unsuccessful := [job.id for job in finished if job.state is not State.SUCCEEDED]:
        sql = (
            "UPDATE onward_keys SET kind = 'lapsed', name = CAST(job_id AS TEXT) || name "
            "WHERE job_id IN (?ids) AND kind = 'unique'"
        )
        tx.execute_later(sql, unsuccessful)


def retake_unique(tx: Transaction, job_ids: list[str]) -> None:
    """Gives retried jobs their `unique=` keys back.

    If another job has taken a key meanwhile, the job that had it runs without it.
    """
    sql = "DELETE FROM onward_keys WHERE job_id IN (?ids) AND kind = 'lapsed' RETURNING name, job_id"
    rows = [(name.removeprefix(job_id), "unique", job_id, "") for name, job_id in tx.query(sql, job_ids)]
    tx.insert("onward_keys", _COLUMNS, rows, "ON CONFLICT DO NOTHING")


def _name(key: Key, task: str) -> str:
    return f"{key.kind}\x1f{task}\x1f{key.value}"


def _row(new: Submission, key: Key) -> _KeyRow:
    arguments = _fingerprint(new, key) if key.kind == "key" else ""
    return _KeyRow(_name(key, key.tasks[0]), key.kind, new.id, arguments)


def _fingerprint(new: Submission, key: Key) -> str:
    """A digest of the arguments as they were passed.

    A workflow's has a second part, which says which job takes which result.
    """
    if isinstance(new, NewJob):
        args, kwargs = stored_arguments(new.args)
        named = dict(zip(key.positional, args, strict=False))
        # A name can be both a positional-only parameter's and one of `**kwargs`.
        return fingerprint([args, kwargs] if named.keys() & kwargs else [args[len(named) :], named | kwargs])
    earlier = [[job.template.task, json.loads(job.args)] for job in new.jobs[:-1]]
    arguments = fingerprint([*earlier, json.loads(new.jobs[-1].args)])
    return f"{arguments}:{fingerprint([call.inputs for call in calls_of(new)])}"
