"""Finds the jobs that a caller's open transaction holds, so that workers can pass over them.

An enqueue with `replace=` locks its key, and then the job that has the key if that has not started. A caller
may keep both locked for any time. Whoever has locked the key can rely on no caller taking the job.
"""

from onward.store.db.savepoints import SAVEPOINT
from onward.store.db.transaction import Transaction

UNSTARTED = "attempt + 0 = 0 AND ended_at IS NULL"

_KEYS = "SELECT job_id FROM onward_keys k WHERE job_id IN (?ids) AND kind = 'replace'"
_KEYS_OF_UNSTARTED = f"{_KEYS} AND (SELECT 1 FROM onward_jobs WHERE id = k.job_id AND {UNSTARTED}) = 1"


def with_locked_keys(tx: Transaction, job_ids: list[str]) -> set[str]:
    """Those of these jobs whose key another transaction has locked. It locks the keys of the others."""
    return _locked_by_others(tx, _KEYS, job_ids)


def among(tx: Transaction, job_ids: list[str]) -> set[str]:
    """Those of these jobs whose rows a caller holds. No caller can take the others before the commit."""
    suspects = _locked_by_others(tx, _KEYS_OF_UNSTARTED, job_ids)
    return _locked_by_others(tx, "SELECT id FROM onward_jobs WHERE id IN (?ids)", list(suspects))


def _locked_by_others(tx: Transaction, sql: str, job_ids: list[str]) -> set[str]:
    if tx.dialect.capabilities.local_file or not job_ids:
        return set()
    stored = tx.query_later(sql, job_ids)
    free = tx.column(f"{sql} FOR UPDATE SKIP LOCKED", job_ids)
    return {job_id for (job_id,) in stored()}.difference(free)


def wait_for(tx: Transaction, job_ids: list[str], even_if_started: bool) -> None:
    """Waits until no caller holds these jobs' keys, and then holds nothing.

    An action on many jobs does this first, so that it does not wait with the other jobs locked.
    """
    if len(job_ids) > 1 and not tx.dialect.capabilities.local_file:
        tx.execute_later(SAVEPOINT.begin)
        tx.execute_later(
            f"{_KEYS if even_if_started else _KEYS_OF_UNSTARTED} ORDER BY name FOR UPDATE", job_ids
        )
        for statement in SAVEPOINT.rollback:
            tx.execute_later(statement)
