"""A schedule's definition in stored form, and the rule for which of its due slots run.

A slot is a time at which the schedule's trigger fires.
"""

import json
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from onward.model.ids import new_ids
from onward.model.new_jobs import Edge, FollowUp, JobTemplate, Key, NewJob, NewWorkflow, Submission
from onward.model.task_spec import JobOptions, dump_options, load_options

MISSED_POLICIES = ("once", "skip", "all")  # the values of `missed=`
OVERLAP_POLICIES = ("skip", "queue", "allow")  # the values of `overlap=`
MISSED_AFTER = 60.0  # a slot that is this many seconds late counts as missed
MAX_CATCH_UP = 1000  # the most runs that one catch-up or backfill makes


class ScheduleDefinition(NamedTuple):
    """A schedule as it was declared, in stored form. Its digest depends on the order of the fields."""

    name: str
    timetable: str  # JSON, without an anchor
    call: str  # from `dump_call`
    task: str  # of its last job
    missed: str
    overlap: str

    @property
    def digest(self) -> str:
        """A hash that changes whenever the definition does."""
        import hashlib

        return hashlib.sha256(json.dumps(self).encode()).hexdigest()[:32]


class RunKind(StrEnum):
    """Why a schedule has a run. The values are stored."""

    LIVE = "live"  # its slot fell due
    MANUAL = "manual"  # `run_now`
    BACKFILL = "backfill"  # of a slot that was missing
    RERUN = "rerun"  # a backfill of a slot that had run

    @property
    def is_backfill(self) -> bool:
        """Whether the run is for the past, and so must not affect the live schedule."""
        return self in (RunKind.BACKFILL, RunKind.RERUN)


class Firing(NamedTuple):
    """What happens to one slot of a schedule: it runs, or it is skipped."""

    slot: float
    skipped: str | None = None  # why it does not run
    missed: bool = False
    since: float | None = None  # the first of several missed slots that this one stands for
    kind: RunKind = RunKind.LIVE


def choose_firings(slots: Sequence[float], now: float, missed: str, overlap: str, busy: bool) -> list[Firing]:
    """Decides which of the due `slots`, oldest first, run and which are skipped.

    `busy` says that an earlier run is still going.
    """
    late = [slot for slot in slots if now - slot >= MISSED_AFTER]
    timely = list(slots[len(late) :])
    # With overlap="skip", one run stands for all that fell due together, unless every slot is wanted.
    as_one = overlap == "skip" and missed != "all"
    if missed == "all":
        catch_up = late
    elif missed == "once" and not (as_one and timely):
        catch_up = late[-1:]
    else:
        catch_up = []
    runs = {*catch_up, *(timely[-1:] if as_one else timely)}
    if busy and overlap == "skip":
        runs = set(catch_up if missed == "all" else ())
    skip_reason = "the previous run was still going" if busy else "a later slot was due as well"
    firings = [Firing(slot, None if slot in runs else skip_reason) for slot in (*catch_up, *timely)]
    if dropped := late[: len(late) - len(catch_up)]:
        firings.insert(0, Firing(dropped[-1], "no worker fired it in time", missed=True))
    return firings


def dump_call(new: Submission) -> str:
    """Returns the stored form of the job or workflow that a schedule runs.

    Jobs are referred to by index instead of id, so that the same call always gives the same text.
    """
    if isinstance(new, NewJob):
        return json.dumps({"jobs": [[new.template, new.args]]})
    index_of = {job.id: index for index, job in enumerate(new.jobs)}

    def follow_ups(calls: Sequence[tuple[str, FollowUp]]) -> list[Any]:
        return [
            [
                index_of[job],
                [call.task, call.queue, call.priority, call.options, call.args],
                [index_of[i] for i in call.inputs],
                [index_of[i] for i in call.covers],
            ]
            for job, call in calls
        ]

    return json.dumps(
        {
            "jobs": [[job.template, job.args] for job in new.jobs],
            "edges": [
                [index_of[edge.child], edge.position, index_of[edge.parent], edge.link] for edge in new.edges
            ],
            "undos": follow_ups(new.undos),
            "handlers": follow_ups(new.handlers),
            "key": new.key,
            "lock": new.lock,
        }
    )


def load_call(text: str, extra: JobOptions, keyed: bool = True) -> Submission:
    """Builds one run from what `dump_call` wrote, with new ids, and with the `extra` options on each job.

    Unless `keyed`, the run goes without the call's `unique=` or `replace=`.
    """
    stored = json.loads(text)
    ids = new_ids(len(stored["jobs"]))
    jobs = [
        NewJob(job_id, _load_template(fields, extra), args)
        for job_id, (fields, args) in zip(ids, stored["jobs"], strict=True)
    ]
    if "edges" not in stored:
        (job,) = jobs
        return job if keyed else job._replace(template=job.template._replace(key=None))

    def follow_ups(calls: list[Any]) -> list[tuple[str, FollowUp]]:
        return [
            (
                ids[job],
                FollowUp(*call)._replace(inputs=[ids[i] for i in inputs], covers=[ids[i] for i in covers]),
            )
            for job, call, inputs, covers in calls
        ]

    edges = [
        Edge(ids[child], position, ids[parent], link) for child, position, parent, link in stored["edges"]
    ]
    undos, handlers = follow_ups(stored["undos"]), follow_ups(stored["handlers"])
    key = _load_key(stored["key"]) if keyed else None
    return NewWorkflow(jobs, edges, undos, handlers, key, stored["lock"])


def _load_template(fields: list[Any], extra: JobOptions) -> JobTemplate:
    template = JobTemplate(*fields)
    options = dump_options({**load_options(template.options), **extra})
    return template._replace(
        options=options, labels=tuple(template.labels), key=_load_key(template.key), has_dependents=True
    )


def _load_key(fields: Any) -> Key | None:
    if not fields:
        return None
    kind, value, tasks, positional = fields
    return Key(kind, value, tuple(tasks), tuple(positional))
