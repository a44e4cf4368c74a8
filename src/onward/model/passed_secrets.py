"""Keeps a redacted value hidden when a job passes it to a job that it enqueues.

The new job may run on another worker, and outlive the one that enqueued it. So it carries those of the
values that it repeats, which it stores in plain text anyway.
"""

import json
from collections.abc import Sequence

from onward.model.new_jobs import NewJob, Submission
from onward.model.task_spec import dump_options, load_options


def with_repeated_secrets(new: Submission, secrets: Sequence[str]) -> Submission:
    """Returns a job or workflow whose options name each of `secrets` that its arguments or options hold."""
    if isinstance(new, NewJob):
        options = _with_secrets(new.template.options, new.args, secrets)
        return new._replace(template=new.template._replace(options=options))
    undos, handlers = (
        [
            (owner, call._replace(options=_with_secrets(call.options, call.args, secrets)))
            for owner, call in calls
        ]
        for calls in (new.undos, new.handlers)
    )
    jobs = [
        job._replace(
            template=job.template._replace(options=_with_secrets(job.template.options, job.args, secrets))
        )
        for job in new.jobs
    ]
    return new._replace(jobs=jobs, undos=undos, handlers=handlers)


def _with_secrets(options: str | None, args: str, secrets: Sequence[str]) -> str | None:
    # Stored text is JSON in ASCII, so a secret occurs there in its escaped form.
    found = [
        text
        for text in secrets
        if text and any(json.dumps(text)[1:-1] in part for part in (args, options or ""))
    ]
    return dump_options({**load_options(options), "secrets": found}) if found else options
