"""Hides a redacted value that is part of a queue's name from logs, metrics, traces and listeners.

Those are written by code that does not read a job's arguments, or outlive the job. So the name to show is
worked out once, at the enqueue, and stored in the job's options.
"""

from collections.abc import Callable, Container

from onward.model.failure import redact
from onward.model.new_jobs import FollowUp, JobTemplate, NewJob, Submission
from onward.model.passed_secrets import may_hold_secrets, secrets_among, secrets_of_call
from onward.model.task_spec import dump_options, load_options


def with_shown_queues(new: Submission, declared: Container[str]) -> Submission:
    """Returns a job or workflow whose options say how to show each queue that holds a secret.

    `declared` are the queues that tasks name. Those are in the code, and so are no secret.
    """
    if isinstance(new, NewJob):
        if not may_hold_secrets(new.template.options) or (new.spec and new.spec.queue == new.template.queue):
            return new
        return _job_with(new, _options_maker(declared, []))
    follow_ups = (call for _, call in (*new.undos, *new.handlers))
    if all(
        queue in declared
        for queue in {*(job.template.queue for job in new.jobs), *(call.queue for call in follow_ups)}
    ):
        return new
    shared = secrets_among(new)
    if not shared:
        return new
    options_for = _options_maker(declared, shared)
    undos, handlers = (
        [(owner, call._replace(options=options_for(call, call.args))) for owner, call in some]
        for some in (new.undos, new.handlers)
    )
    return new._replace(
        jobs=[_job_with(job, options_for) for job in new.jobs], undos=undos, handlers=handlers
    )


def with_shown_queue(call: FollowUp, declared: Container[str], secrets: list[str]) -> FollowUp:
    """Does the same for the undo of a step, given the `secrets` of the step's job."""
    return call._replace(options=_options_maker(declared, secrets)(call, call.args))


_OptionsMaker = Callable[[JobTemplate | FollowUp, str], str | None]


def _job_with(job: NewJob, options_for: _OptionsMaker) -> NewJob:
    return job._replace(template=job.template._replace(options=options_for(job.template, job.args)))


def _options_maker(declared: Container[str], shared: list[str]) -> _OptionsMaker:
    """Returns the function that gives the options to store for a call with these stored arguments."""
    without_shared: dict[str, str] = {}

    def options_for(call: JobTemplate | FollowUp, args: str) -> str | None:
        if call.queue in declared:
            return call.options
        if call.queue not in without_shared:
            without_shared[call.queue] = redact(shared, call.queue)
        shown = without_shared[call.queue]
        if may_hold_secrets(call.options):
            shown = redact(secrets_of_call(call.options, args), shown)
        if shown == call.queue:
            return call.options
        return dump_options({**load_options(call.options), "shown_queue": shown})

    return options_for
