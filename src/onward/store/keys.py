"""`key`, `unique` and `replace`: one unique index, in a table that no transition of a job has to touch."""

import json
from collections.abc import Sequence

from onward.model.errors import KeyConflict
from onward.model.states import State
from onward.model.submission import Key, NewJob, Submission
from onward.model.values import fingerprint
from onward.model.values.decoding import stored_arguments
from onward.store.rows import JobRow
from onward.store.transaction import Row, Transaction, chunks

_COLUMNS = "name, kind, job_id, fingerprint"


def take_free(tx: Transaction, submissions: Sequence[Submission]) -> dict[str, Submission]:
    """Takes the keys that nobody holds, and returns by id the submissions that did not get theirs."""
    keyed = [(new, key) for new in submissions if (key := new.key) is not None]
    if not keyed:
        return {}
    # A renamed task's keys may be held under an alias, so those are looked for one by one.
    rows = sorted((_row(new, key) for new, key in keyed if len(key.tasks) == 1), key=lambda row: row[0])
    tx.insert("onward_keys", _COLUMNS, rows, "ON CONFLICT DO NOTHING")
    taken: set[str] = set()
    for some in chunks([new.id for new, _ in keyed], 10_000):
        taken.update(tx.column("SELECT job_id FROM onward_keys WHERE job_id IN (?ids)", list(some)))
    return {new.id: new for new, _ in keyed if new.id not in taken}


def contest(tx: Transaction, new: Submission) -> str | None:
    """The id of the job that stands in for `new`, or None if `new` now holds the key and is to be stored."""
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
    if key.kind == "key" and held_fingerprint != row[3]:
        raise KeyConflict(
            f"job {holder} of {key.tasks[0]} has the key {key.value!r} with other arguments. "
            "Pass the same arguments, or another key."
        )
    if key.kind == "replace" and isinstance(new, NewJob) and not _overwrite(tx, holder, new):
        tx.execute("UPDATE onward_keys SET job_id = ? WHERE name = ?", new.id, name)
        return None
    return str(holder)


def _overwrite(tx: Transaction, holder: str, new: NewJob) -> bool:
    template = new.template
    state, wake_at = template.first_state(tx.now)
    sql = (
        "UPDATE onward_jobs SET args = ?, due_at = ?, expires_at = ?, gate = NULL, wake_at = ?, "
        "state = CASE WHEN linked = 1 AND ? = 'queued' THEN 'waiting' ELSE ? END "
        "WHERE id = ? AND attempt = 0 AND ended_at IS NULL RETURNING state"
    )
    due_at = template.due_at(tx.now)
    now_in = tx.value(
        sql, new.args, due_at, template.expiry(tx.now), wake_at, state.value, state.value, holder
    )
    if now_in in ("waiting", "scheduled"):  # only a worker can give a turn, or take one back
        sql = (
            "UPDATE onward_jobs SET wake_at = CASE WHEN state = 'waiting' THEN due_at ELSE ? END "
            "WHERE id = ? "
            "AND (state = 'waiting' OR EXISTS (SELECT 1 FROM onward_turns WHERE owner = onward_jobs.id))"
        )
        tx.execute(sql, tx.now, holder)
    return now_in is not None


def give_up_unique(tx: Transaction, finished: list[JobRow]) -> None:
    """A job that may yet be retried keeps its key under a name that nobody contests."""
    if succeeded := [job.id for job in finished if job.state is State.SUCCEEDED]:
        tx.execute("DELETE FROM onward_keys WHERE job_id IN (?ids) AND kind = 'unique'", succeeded)
    if lost := [job.id for job in finished if job.state is not State.SUCCEEDED]:
        sql = (
            "UPDATE onward_keys SET kind = 'lapsed', name = CAST(job_id AS TEXT) || name "
            "WHERE job_id IN (?ids) AND kind = 'unique'"
        )
        tx.execute(sql, lost)


def take_unique_back(tx: Transaction, job_id: str) -> None:
    """If another job has taken the key meanwhile, this one runs without it."""
    sql = "DELETE FROM onward_keys WHERE job_id = ? AND kind = 'lapsed' RETURNING name"
    rows = [(name.removeprefix(job_id), "unique", job_id, "") for name in tx.column(sql, job_id)]
    tx.insert("onward_keys", _COLUMNS, rows, "ON CONFLICT DO NOTHING")


def _name(key: Key, task: str) -> str:
    return f"{key.kind}\x1f{task}\x1f{key.value}"


def _row(new: Submission, key: Key) -> Row:
    return _name(key, key.tasks[0]), key.kind, new.id, _fingerprint(new, key) if key.kind == "key" else ""


def _fingerprint(new: Submission, key: Key) -> str:
    if isinstance(new, NewJob):
        args, kwargs = stored_arguments(new.args)
        named = dict(zip(key.positional, args, strict=False))
        # A name can be both a positional-only parameter's and one of `**kwargs`.
        return fingerprint([args, kwargs] if named.keys() & kwargs else [args[len(named) :], named | kwargs])
    return fingerprint(
        [[job.template.task, json.loads(job.args)] for job in new.jobs[:-1]] + [json.loads(new.jobs[-1].args)]
    )
