"""Enforces `key=`, `unique=` and `replace=`.

All three use one unique index, in a table of its own, so that a plain job's transitions never touch it.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from onward.model.call_identity import calls_of, first_difference
from onward.model.errors import KeyConflict
from onward.model.new_jobs import Key, NewJob, Submission
from onward.model.states import State
from onward.model.values import fingerprint
from onward.model.values.decoding import stored_arguments
from onward.store.db.connection import LockBusy
from onward.store.db.savepoints import SAVEPOINT
from onward.store.db.transaction import Transaction, chunks
from onward.store.jobs.keys import replacing, stored_calls
from onward.store.jobs.unit_of_work import JobRow


class _KeyRow(NamedTuple):
    """A row of `onward_keys`."""

    name: str
    kind: str
    job_id: str
    fingerprint: str


_COLUMNS = ", ".join(_KeyRow._fields)
_HELD = f"SELECT {_COLUMNS} FROM onward_keys WHERE name IN (?names)"
_CALLS_PER_ROUND_TRIP = 100
_PROBE_TIMEOUT_MS = 5


def take_free_keys(tx: Transaction, submissions: Sequence[Submission]) -> dict[str, Submission]:
    """Takes the keys that nobody holds, and returns by id the submissions that did not get theirs."""
    keyed = [(new, key) for new in submissions if (key := new.key) is not None]
    if not keyed:
        return {}
    # A renamed task's keys may be held under an alias, so those are looked for first.
    rows = sorted((_row(new, key) for new, key in keyed if len(key.tasks) == 1), key=lambda row: row.name)
    tx.insert("onward_keys", _COLUMNS, rows, "ON CONFLICT DO NOTHING")
    taken: set[str] = set()
    for some in chunks([new.id for new, _ in keyed], 10_000):
        taken.update(tx.column("SELECT job_id FROM onward_keys WHERE job_id IN (?ids)", list(some)))
    return {new.id: new for new, _ in keyed if new.id not in taken}


def resolve_conflicts(
    tx: Transaction, refused: list[Submission], parent: str | None, store: Callable[[list[Submission]], None]
) -> dict[str, str]:
    """Decides about submissions that did not get their keys from `take_free_keys`, as if one after another.

    It passes those that get their keys after all to `store`. For the others it returns, by id, the job that
    takes their place.
    """
    stand_ins: dict[str, str] = {}
    while refused:
        holders = _holders(tx, refused)
        store([new for new in refused if new.id in holders and holders[new.id].job_id == new.id])
        again = [new for new in refused if new.id not in holders]
        tx.insert("onward_keys", _COLUMNS, _rows_of(again), "ON CONFLICT DO NOTHING")
        later = [
            (new, holders[new.id])
            for new in refused
            if new.id in holders and holders[new.id].job_id != new.id
        ]
        again += _check_same_calls(tx, [(new, held) for new, held in later if held.kind == "key"])
        again += _replace(tx, [(new, held) for new, held in later if held.kind == "replace"], parent)
        undecided = {new.id for new in again}
        stand_ins |= {new.id: held.job_id for new, held in later if new.id not in undecided}
        refused = [new for new in refused if new.id in undecided]
    return stand_ins


def _rows_of(submissions: Sequence[Submission]) -> list[_KeyRow]:
    """The rows of the first submission with each key, in the order in which to insert them."""
    rows = (_row(new, new.key) for new in reversed(submissions) if new.key is not None)
    return sorted({row.name: row for row in rows}.values())


def _holders(tx: Transaction, submissions: Sequence[Submission]) -> dict[str, _KeyRow]:
    """By each submission's id, the stored row of its key, if it has one. Those of `replace=` are locked."""
    keys = {new.id: new.key for new in submissions if new.key is not None}
    names: dict[str, set[str]] = defaultdict(set)
    for key in keys.values():
        names[" ORDER BY name FOR UPDATE" if key.kind == "replace" else ""].update(_names(key))
    answers = [
        tx.query_later(_HELD + lock, list(some))
        for lock, all_names in names.items()
        for some in chunks(sorted(all_names), 10_000)
    ]
    held = {row.name: row for rows in answers for row in map(_KeyRow._make, rows())}
    return {new_id: held[name] for new_id, key in keys.items() for name in _names(key) if name in held}


def _check_same_calls(tx: Transaction, repeats: list[tuple[Submission, _KeyRow]]) -> list[Submission]:
    """Raises `KeyConflict` unless each repeats the call of the job that holds its key.

    Returns those whose holders were removed while they were being compared.
    """
    unlike, without_holder = [], []
    for new, held in repeats:  # an exact repeat is known by its fingerprint, without reading the holder
        assert new.key is not None
        offered = _fingerprint(new, new.key)
        if held.fingerprint not in (offered, offered.partition(":")[0]):  # 0.1.0 stored only the first part
            unlike.append((new, new.key, held.job_id))
    for some in chunks(unlike, _CALLS_PER_ROUND_TRIP):
        stored = stored_calls.load_many(tx, [holder for _, _, holder in some])
        for (new, key, holder), calls in zip(some, stored, strict=True):
            if first_difference(calls, calls_of(new)) is None:
                continue
            if tx.query("SELECT 1 FROM onward_keys WHERE job_id = ?", holder):
                raise KeyConflict(
                    f"job {holder} of {key.tasks[0]} has the key {key.value!r} with other arguments. "
                    "Pass the same arguments, or another key."
                )
            without_holder.append(new)
    return without_holder


def _replace(
    tx: Transaction, repeats: list[tuple[Submission, _KeyRow]], parent: str | None
) -> list[Submission]:
    """Overwrites each holder with the last of its repeats. If it has started, the first of them gets its key.

    Returns the repeats of such holders.
    """
    by_key: dict[_KeyRow, list[NewJob]] = defaultdict(list)
    for new, held in repeats:
        if isinstance(new, NewJob):
            by_key[held].append(new)
    replaced = replacing.overwrite(tx, {held.job_id: some[-1] for held, some in by_key.items()}, parent)
    too_late = {held: some for held, some in by_key.items() if held.job_id not in replaced}
    tx.update("onward_keys", "name, job_id", [(held.name, some[0].id) for held, some in too_late.items()])
    return [new for some in too_late.values() for new in some]


def await_callers(tx: Transaction, submissions: Sequence[Submission]) -> None:
    """Waits until no other open transaction has used these keys, and then holds nothing.

    That may be a caller's, which can stay open for any time. So this comes before locks that workers need.
    """
    if tx.dialect.capabilities.local_file or not (rows := _rows_of(submissions)):
        return
    tx.execute_later(SAVEPOINT.begin)
    _touch(tx, rows)
    for statement in SAVEPOINT.rollback:
        tx.execute_later(statement)


def held_by_callers(tx: Transaction, submissions: Sequence[Submission]) -> set[str]:
    """The ids of those whose keys another open transaction has used, so that storing them would wait."""
    keyed = [new for new in submissions if new.key is not None]
    if tx.dialect.capabilities.local_file or not keyed:
        return set()
    tx.execute(SAVEPOINT.begin)
    try:
        tx.execute_later("SELECT set_config('lock_timeout', ?, true)", str(_PROBE_TIMEOUT_MS))
        _touch(tx, _rows_of(keyed))
        tx.query("SELECT 1")
        is_free = True
    except LockBusy:
        is_free = False
    undo, release = SAVEPOINT.rollback
    tx.execute(undo)
    tx.execute_later(release)
    if is_free or len(keyed) == 1:
        return set() if is_free else {keyed[0].id}
    middle = len(keyed) // 2
    return held_by_callers(tx, keyed[:middle]) | held_by_callers(tx, keyed[middle:])


def _touch(tx: Transaction, rows: list[_KeyRow]) -> None:
    """Waits for all that taking these keys would wait for. It is to be rolled back."""
    tx.insert("onward_keys", _COLUMNS, rows, "ON CONFLICT DO NOTHING")
    if replacing_names := [row.name for row in rows if row.kind == "replace"]:
        tx.execute_later(f"{_HELD} ORDER BY name FOR UPDATE", replacing_names)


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


def _names(key: Key) -> list[str]:
    return [_name(key, task) for task in key.tasks]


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
