"""Stores calls as jobs, over Onward's own connection or inside the caller's transaction.

Enqueueing has two halves. First, calls become submissions: the jobs and workflows to insert. Then `submit`
inserts those.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from onward import drafts
from onward.client import callers_transaction, current, job_options, tracing, workflow_builder
from onward.client.apps import AppLike
from onward.client.declaring.signature import check_against_stored
from onward.job import Job
from onward.model import tenants
from onward.model.errors import DatabaseUnavailable
from onward.model.ids import new_id, new_ids
from onward.model.new_jobs import NewJob, StoredJobId, Submission, newly_stored
from onward.model.values import encode_arguments
from onward.store.db.transaction import Transaction
from onward.store.jobs import insert, task_specs
from onward.workflow import Call, TaskCall

if TYPE_CHECKING:
    from onward.store.db.external.adapters import Adapter, AfterCommit

_Insert = Callable[[Transaction], list[StoredJobId]]


def submissions_for(app: AppLike, calls: Sequence[Call[Any]]) -> list[Submission]:
    """Returns the job or workflow to insert for each call, in the same order."""
    return [
        # A shortcut for the commonest call, as there may be 100,000 of them.
        NewJob(job_id, call.task.template, call.stored_args, call.task.spec)
        if type(call) is TaskCall and call.task.app is app and call.is_single_job
        else workflow_builder.build_submission(call, app)
        for call, job_id in zip(calls, new_ids(len(calls)), strict=True)
    ]


def job_for_stored_task(
    app: AppLike, task: str, args: Sequence[Any], kwargs: dict[str, Any], options: job_options.EnqueueOptions
) -> NewJob:
    """Returns the job to insert for a task whose code is not here, going by the spec that a worker stored.

    The job is marked as untyped, so the worker converts its JSON arguments to the annotated types.
    """
    spec = app.database.read(lambda tx: task_specs.require(tx, task))
    check_against_stored(spec.name, spec.parameters, args, kwargs)
    if spec.tenant is not None and options.get("tenant") is None:
        options = {**options, "tenant": tenants.named_by(spec.tenant, args, kwargs)}
    template = job_options.build_template(spec, job_options.merge({}, options), {"untyped": True})
    stored_args = encode_arguments(tuple(args), kwargs, [name for name, _, _ in spec.parameters])
    return NewJob(new_id(), template, stored_args, spec)


def submit(app: AppLike, submissions: Sequence[Submission], connection: Any = None) -> list[Job[Any]]:
    """Inserts jobs and workflows in one transaction, and returns a handle for each.

    `connection` is the caller's own, whose transaction the insert then joins.
    """
    current.refuse_while_importing("enqueueing")
    if not submissions:
        return []
    attempt = current.attempt.get()
    submissions = drafts.prepare(app, submissions, None if attempt is None else attempt.options)
    if (telemetry := tracing.telemetry()) is None:
        return _insert(app, submissions, connection)
    with telemetry.enqueueing(submissions) as traced:
        return _insert(app, traced, connection)


async def asubmit(app: AppLike, build: Callable[[], Sequence[Submission]], connection: Any) -> list[Job[Any]]:
    """Does what `submit` does, without blocking the event loop.

    `build` returns the submissions. It runs in the other thread too, as a large workflow takes time to build.
    """
    if connection is None:
        return await app._storage.run_enqueue(lambda: submit(app, build()))
    from onward.store.db.external.async_adapters import run_in_thread

    return await run_in_thread(connection, lambda blocking: submit(app, build(), blocking))


def run_again(app: AppLike, job_id: str, check: Callable[[Transaction, str], None] | None = None) -> Job[Any]:
    """Enqueues a fresh copy of a finished job or of its whole workflow, and links the two.

    `check` is given the id of the original, and may refuse. It runs in the transaction that links them, which
    then comes first, so that of two callers only one passes.
    """
    from onward.store.jobs import copies

    app.database.refuse_inside_transaction("run_again")
    new, original_id = app.database.read(lambda tx: copies.copy_of(tx, job_id), snapshot=True)
    if check is None:
        (job,) = submit(app, [_with_stored_specs(app, new)])
        callers_transaction.add(app, None, lambda _: lambda tx: copies.link(tx, original_id, job.id), False)
        return job

    def check_and_link(tx: Transaction) -> None:
        check(tx, original_id)
        copies.link(tx, original_id, new.id)

    app.database.write(check_and_link)
    try:
        return submit(app, [_with_stored_specs(app, new)])[0]
    except DatabaseUnavailable:  # the copy may have been stored
        raise
    except Exception:
        app.database.write(lambda tx: copies.unlink(tx, original_id, new.id), repeatable=True)
        raise


def _with_stored_specs(app: AppLike, new: Submission) -> Submission:
    """Gives each job whose task's code is not here the spec that a worker stored, which names its events."""
    if not (elsewhere := {job.template.task for job in new.members if job.template.task not in app.tasks}):
        return new
    specs = app.database.read(lambda tx: task_specs.load(tx, elsewhere))
    jobs = [job._replace(spec=specs.get(job.template.task)) for job in new.members]
    return jobs[0] if isinstance(new, NewJob) else new._replace(jobs=jobs)


def _is_heard_elsewhere(job: NewJob) -> bool:
    """Whether workers listen for a job whose task's code is not here. Only a stored spec names events."""
    return job.spec is not None and "enqueued" in job.spec.events


def _insert(app: AppLike, submissions: Sequence[Submission], connection: Any) -> list[Job[Any]]:
    """Inserts the submissions, as children of the running job if there is one, and notifies listeners."""
    attempt = current.attempt.get()
    parent = attempt.claim.id if attempt is not None and attempt.app.location == app.location else None
    first = submissions[0]
    if isinstance(first, NewJob):
        heard_by_workers = _is_heard_elsewhere(first)
    else:
        heard_by_workers = any(map(_is_heard_elsewhere, first.jobs))
    if heard_by_workers or "enqueued" in app.listeners.by_event:
        stored = _write_and_notify(app, connection, submissions, parent, heard_by_workers)
    elif len(submissions) == 1 and isinstance(first, NewJob) and first.template.is_plain:
        callers_transaction.add(
            app, connection, lambda _: lambda tx: insert.submit_one(tx, first, parent), True
        )
        if attempt is None:  # the commonest enqueue, which needs nothing below
            return [Job(app, first.id)]
        stored = [StoredJobId(first.id, False)]
    else:
        stored = callers_transaction.add(
            app, connection, lambda _: lambda tx: insert.submit(tx, submissions, parent), False
        )
    if attempt is not None and attempt.task.signature.takes_context and not current.inside_step.get():
        # No step records these jobs, so a rerun of the task would enqueue them again.
        attempt.replay.jobs_enqueued_outside_steps.update(job.id for job in stored if not job.duplicate)
    return [Job(app, job_id, duplicate) for job_id, duplicate in stored]


def _write_and_notify(
    app: AppLike,
    connection: Any,
    submissions: Sequence[Submission],
    parent: str | None,
    heard_by_workers: bool,
) -> list[StoredJobId]:
    """Inserts the submissions, and has the listeners hear of the jobs if and when those are committed.

    This process calls them if it will learn of the commit. Otherwise the events are stored with the jobs, so
    that they commit or roll back together, and a worker calls the listeners.
    """
    from onward.store.jobs import events

    after_commit: AfterCommit | None = None

    def work_for(adapter: "Adapter | None") -> _Insert:
        nonlocal after_commit
        if heard_by_workers:
            after_commit = None
        elif adapter is not None:
            after_commit = adapter.after_commit()
        else:
            after_commit = None if app.database.is_inside_transaction() else lambda call: call()
        return work if after_commit is not None else work_and_store_events

    def work(tx: Transaction) -> list[StoredJobId]:
        return insert.submit(tx, submissions, parent)

    def work_and_store_events(tx: Transaction) -> list[StoredJobId]:
        stored = work(tx)
        new = newly_stored(submissions, stored)
        heard = [job for job in new if _is_heard_elsewhere(job) or app.listeners.hears_enqueued(job)]
        events.insert(tx, list(map(events.enqueued, heard)))
        return stored

    stored = callers_transaction.add(app, connection, work_for, one_statement=False)
    if after_commit is not None:
        after_commit(partial(app.listeners.notify_enqueued, submissions, stored))
    return stored
