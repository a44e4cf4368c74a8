"""Reads all that a job runs with, in its runner, if that was too large to come with its claim."""

from onward.model.claims import Claim, ReplayData
from onward.model.errors import UnstorableValue
from onward.model.task_spec import load_options
from onward.store.db.transaction import Transaction
from onward.store.jobs import records
from onward.store.payloads.inline import INPUT_SIZES, RECORD_SIZES
from onward.store.schedules import scheduler
from onward.store.workflows import dependencies

MAX_BYTES = 256 * 1024 * 1024  # of one job's inputs, and of the records that it replays

_JOB = f"""
SELECT args, options, (SELECT sum(size) FROM ({INPUT_SIZES}) inputs),
    (SELECT sum(size) FROM ({RECORD_SIZES}) records)
FROM onward_jobs j WHERE id = ? AND token = ?
"""


def load(tx: Transaction, claim: Claim) -> Claim | None:
    """The claim with nothing left out, or None if it is lost.

    Raises `UnstorableValue`, without reading them, if the job's inputs or records are past the limit.
    """
    if not (rows := tx.query(_JOB, claim.id, claim.token)):
        return None
    ((args, options_text, input_bytes, record_bytes),) = rows
    options = load_options(options_text)
    input_bytes = input_bytes if options.get("inputs") else None  # a restart has no use for its first inputs
    _check(
        input_bytes, "the results that this job takes as arguments", "Return ids instead of whole records."
    )
    _check(record_bytes, "the steps that this job has recorded", "Return less from each, or use ctx.restart.")
    schedules = [options["schedule_id"]] if "schedule_id" in options else []
    data = ReplayData(*claim.replay_data or ())._replace(
        inputs=dependencies.inputs_of(tx, [claim.id]).get(claim.id, ()) if input_bytes else (),
        records=records.for_rerun(tx, [claim.id])[claim.id] if record_bytes and claim.attempt > 1 else (),
        previous_result=next(iter(scheduler.previous_results(tx, schedules).values()), None),
        is_partial=False,
    )
    return claim._replace(args=args, options=options_text, replay_data=tuple(data))


def _check(size: int | None, what: str, advice: str) -> None:
    if size is not None and size > MAX_BYTES:
        raise UnstorableValue(
            f"{what} add up to {size / 2**20:,.1f} MiB, and the limit is {MAX_BYTES / 2**20:,g} MiB. {advice}"
        )
