"""Keeps a redacted value hidden when a job passes it to a job that it enqueues, or to its next run.

The new job may run on another worker, and outlive the one that enqueued it. So it carries those of the
values that it repeats, which it stores in plain text anyway.
"""

import json
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from onward.model.new_jobs import NewJob, Submission
from onward.model.redaction import merge_secrets, secrets_in
from onward.model.task_spec import JobOptions, dump_options, load_options

MAX_KEPT_LENGTH = 2000  # in characters, of the secrets that a restart keeps without finding them
MAX_SHARED_CALLS = 200  # the calls of a new workflow whose secrets are looked for in its others


class NextRun(NamedTuple):
    """What an attempt that has called `ctx.restart` reports in place of a result."""

    args: str  # in stored form
    secrets: list[str]  # of the run that ends, which the job may still hold

    def dump(self) -> str:
        """Returns it as one text."""
        return f"{json.dumps(self.secrets)}\n{self.args}"

    @classmethod
    def load(cls, text: str) -> "NextRun":
        """Reads what `dump` wrote."""
        secrets, _, args = text.partition("\n")
        return cls(args, json.loads(secrets))


def next_run(args: str, options: JobOptions, secrets: Sequence[str]) -> NextRun:
    """Returns a job's next run, with the `secrets` of the run that ends.

    Unread messages and signals may hold any of them. But they add up from run to run, so once they are
    many, only those stay that the new arguments or the options repeat.
    """
    if "" not in secrets and sum(map(len, secrets)) <= MAX_KEPT_LENGTH:
        return NextRun(args, list(secrets))
    kept = options.copy()
    # These go with the run that ends.
    kept.pop("secrets", None)
    kept.pop("given", None)
    return NextRun(args, _repeated(secrets, args, dump_options(kept)))


def may_hold_secrets(options: str | None) -> bool:
    """A quick test of a job's stored options, which spares most jobs all the rest."""
    return options is not None and ('"redact":' in options or '"secrets":' in options)


def secrets_of_call(stored_options: str | None, args: str) -> list[str]:
    """Returns the secrets in one call's stored options and arguments."""
    options = load_options(stored_options)
    return merge_secrets([secrets_in(args, options.get("redact", [])), options.get("secrets", ())])


def secrets_among(new: Submission) -> list[str]:
    """Returns the secrets that the calls of a new workflow share. A single job has none to share."""
    if isinstance(new, NewJob):
        return []
    calls = [(job.template.options, job.args) for job in new.jobs]
    calls += [(call.options, call.args) for _, call in (*new.undos, *new.handlers)]
    holders = (call for call in calls if may_hold_secrets(call[0]))
    return merge_secrets(secrets_of_call(*call) for call in islice(holders, MAX_SHARED_CALLS))


def with_repeated_secrets(new: Submission, secrets: Sequence[str]) -> Submission:
    """Returns a job or workflow whose options name each of `secrets` that its arguments or options hold."""
    if isinstance(new, NewJob):
        options = _with_secrets(new.template.options, new.args, new.template.queue, secrets)
        return new._replace(template=new.template._replace(options=options))
    undos, handlers = (
        [
            (owner, call._replace(options=_with_secrets(call.options, call.args, call.queue, secrets)))
            for owner, call in calls
        ]
        for calls in (new.undos, new.handlers)
    )
    jobs = [
        job._replace(
            template=job.template._replace(
                options=_with_secrets(job.template.options, job.args, job.template.queue, secrets)
            )
        )
        for job in new.jobs
    ]
    return new._replace(jobs=jobs, undos=undos, handlers=handlers)


def _with_secrets(options: str | None, args: str, queue: str, secrets: Sequence[str]) -> str | None:
    if not (found := _repeated(secrets, args, options, json.dumps(queue))):
        return options
    own = load_options(options)
    return dump_options({**own, "secrets": merge_secrets([found, own.get("secrets", ())])})


def _repeated(secrets: Sequence[str], *stored: str | None) -> list[str]:
    # Stored text is JSON in ASCII, so a secret occurs there in its escaped form.
    return [
        text for text in secrets if text and any(json.dumps(text)[1:-1] in (part or "") for part in stored)
    ]
