"""The way from a call to a stored job, over Onward's own connection or inside the caller's transaction."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from onward.client import current, job_options, tracing, workflow_builder
from onward.client.signature import check_against_stored
from onward.model.ids import new_id, new_ids
from onward.model.new_jobs import NewJob, StoredJobId, Submission
from onward.model.values import encode_arguments
from onward.store.db.transaction import Transaction
from onward.store.jobs import insert, task_specs
from onward.workflow import Call, TaskCall

if TYPE_CHECKING:
    from onward.app import App
    from onward.job import Job

T = TypeVar("T")


def of_calls(app: "App", calls: Sequence[Call[Any]]) -> list[Submission]:
    return [
        NewJob(job_id, call.task.template, call.stored_args, call.task.spec)
        if type(call) is TaskCall and call.task.app is app and call.stands_alone
        else workflow_builder.submission(call, app)
        for call, job_id in zip(calls, new_ids(len(calls)), strict=True)
    ]


def of_json(
    app: "App", task: str, args: Sequence[Any], kwargs: dict[str, Any], options: job_options.EnqueueOptions
) -> list[Submission]:
    if (known := app.tasks.get(task)) is not None:
        args, kwargs = known.signature.typed(args, kwargs)
        return of_calls(app, [known.using(**options).bind(*args, **kwargs)])
    spec = app.database.read(lambda tx: task_specs.require(tx, task))
    check_against_stored(spec.name, spec.parameters, args, kwargs)
    template = job_options.template(spec, job_options.merged({}, options), {"untyped": True})
    stored = encode_arguments(tuple(args), kwargs, [name for name, _, _ in spec.parameters])
    return [NewJob(new_id(), template, stored, spec)]


def submit(app: "App", submissions: Sequence[Submission], connection: Any) -> "list[Job[Any]]":
    current.refuse_while_importing("enqueueing")
    if not submissions:
        return []
    if (telemetry := tracing.telemetry()) is None:
        return _store(app, submissions, connection)
    with telemetry.enqueueing(submissions) as traced:
        return _store(app, traced, connection)


def _store(app: "App", submissions: Sequence[Submission], connection: Any) -> "list[Job[Any]]":
    attempt = current.attempt.get()
    parent = attempt.claim.id if attempt is not None and attempt.app.location == app.location else None
    first = submissions[0]
    if len(submissions) == 1 and isinstance(first, NewJob) and first.template.is_plain:
        _add(app, connection, lambda tx: insert.submit_one(tx, first, parent), one_statement=True)
        stored = [StoredJobId(first.id, False)]
    else:
        stored = _add(app, connection, lambda tx: insert.submit(tx, submissions, parent), one_statement=False)
    if attempt is not None and attempt.task.signature.takes_context and not current.inside_step.get():
        attempt.replay.loose_jobs.update(job.id for job in stored if not job.duplicate)
    return app.announce(submissions, stored)


def _add(app: "App", connection: Any, work: Callable[[Transaction], T], one_statement: bool) -> T:
    joined = connection if connection is not None else _open_transaction(app)
    if joined is not None:
        from onward.store.db.external import adapters
        from onward.store.db.external import enqueue as joining

        try:
            handle = adapters.adapter_for(joined)
            return joining.add(app.database, handle, work, migrate=app.migrate, one_statement=one_statement)
        except joining.OtherDatabase:
            if connection is not None:
                raise
    return app.database.add(work, one_statement=one_statement)


def _open_transaction(app: "App") -> Any:
    joinable = current.joinable.get()
    return joinable[app.location] if joinable and app.location in joinable else app.ambient_connection()
