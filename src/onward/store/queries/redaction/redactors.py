"""Builds the `Redactor` of a stored job. Whatever shows a job's text or values must pass them through it."""

from onward.model.failure import HIDDEN
from onward.model.messages import sources_of
from onward.model.records import Record
from onward.model.redaction import Redactor
from onward.store.db.transaction import Transaction
from onward.store.jobs import results
from onward.store.queries.redaction import secrets

MAX_BYTES_FOR_A_LIST = 20 * 2**20  # enough for the largest arguments of one job


def redactor_of(tx: Transaction, job_id: str) -> Redactor:
    """Returns a redactor for the text and values of one job, or raises `JobNotFound`."""
    if (redactor := redactors_of(tx, [job_id], secrets.MAX_BYTES).get(job_id)) is None:
        raise results.not_found(job_id)
    return redactor


def redactors_of(
    tx: Transaction, ids: list[str], max_bytes: int = MAX_BYTES_FOR_A_LIST
) -> dict[str, Redactor]:
    """Returns, by id, a redactor for the text and values of each of these jobs that is still stored."""
    return build_redactors(tx, dict.fromkeys(ids, "[]"), max_bytes)


def build_redactors(
    tx: Transaction, stored_args: dict[str, str], max_bytes: int = secrets.MAX_BYTES
) -> dict[str, Redactor]:
    """Returns a redactor that can also show the arguments, for each job whose stored arguments are given."""
    hidden = secrets.load_hidden(tx, list(stored_args), max_bytes) if stored_args else {}
    return {job_id: Redactor(stored_args[job_id], *each) for job_id, each in hidden.items()}


def unredacted_step_name(tx: Transaction, job_id: str, shown: str) -> str:
    """Returns the stored name of the open step, awaited signal or topic shown, redacted, as `shown`."""
    if HIDDEN not in shown:
        return shown
    sql = (
        "SELECT kind, name, detail FROM onward_records WHERE job_id = ? "
        "AND status IN ('intent', 'unproven', 'waiting')"
    )
    redactor, open_names = redactor_of(tx, job_id), set[str]()
    for kind, name, detail in tx.query(sql, job_id):
        signals, topics, _ = sources_of(Record(kind, name, detail=detail))
        open_names.update([*signals, *topics] or [name])
    if len(names := [name for name in open_names if redactor.text(name) == shown]) != 1:
        raise ValueError(
            f"{shown!r} has a part hidden, and fits {len(names)} open steps. Give the whole name"
        )
    return str(names[0])
