"""A schedule's definition in stored form, and the rule for which of its due slots run."""

import hashlib
import json
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from onward.model.ids import new_ids
from onward.model.new_jobs import Edge, FollowUp, JobTemplate, Key, NewJob, NewWorkflow, Submission
from onward.model.task_spec import JobOptions, dump_options, load_options

MISSED = ("once", "skip", "all")
OVERLAP = ("skip", "queue", "allow")
MISSED_AFTER = 60.0
MOST_CATCH_UP = 1000


class ScheduleDefinition(NamedTuple):
    name: str
    timetable: str  # JSON, without an anchor
    call: str  # from `dump_call`
    task: str  # of its last job
    missed: str
    overlap: str

    @property
    def digest(self) -> str:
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
    slot: float
    skipped: str | None = None  # why it does not run
    missed: bool = False
    since: float | None = None  # the first of several missed slots that this one stands for
    kind: RunKind = RunKind.LIVE


def choose(slots: Sequence[float], now: float, missed: str, overlap: str, busy: bool) -> list[Firing]:
    """What becomes of the `slots` that are due, oldest first. `busy`: an earlier run is still going."""
    late = [slot for slot in slots if now - slot >= MISSED_AFTER]
    timely = list(slots[len(late) :])
    # With overlap="skip", one run stands for all that fell due together, unless every slot is wanted.
    as_one = overlap == "skip" and missed != "all"
    catch_up = late if missed == "all" else late[-1:] if missed == "once" and not (as_one and timely) else []
    runs = {*catch_up, *(timely[-1:] if as_one else timely)}
    if busy and overlap == "skip":
        runs = set(catch_up if missed == "all" else ())
    why_not = "the previous run was still going" if busy else "a later slot was due as well"
    firings = [Firing(slot, None if slot in runs else why_not) for slot in (*catch_up, *timely)]
    if dropped := late[: len(late) - len(catch_up)]:
        firings.insert(0, Firing(dropped[-1], "no worker fired it in time", missed=True))
    return firings


def dump_call(new: Submission) -> str:
    """With positions for ids, so that the same call always gives the same text."""
    if isinstance(new, NewJob):
        return json.dumps({"jobs": [[new.template, new.args]]})
    at = {job.id: position for position, job in enumerate(new.jobs)}

    def follow_ups(calls: Sequence[tuple[str, FollowUp]]) -> list[Any]:
        return [
            [at[job], call[:5], [at[i] for i in call.inputs], [at[i] for i in call.covers]]
            for job, call in calls
        ]

    return json.dumps(
        {
            "jobs": [[job.template, job.args] for job in new.jobs],
            "edges": [[at[edge.child], edge.position, at[edge.parent], edge.link] for edge in new.edges],
            "undos": follow_ups(new.undos),
            "handlers": follow_ups(new.handlers),
            "key": new.key,
            "lock": new.lock,
        }
    )


def load_call(text: str, extra: JobOptions, keyed: bool = True) -> Submission:
    """One run of a frozen call, each of its jobs with the `extra` options.

    Unless `keyed`, the run goes without the call's `unique=` or `replace=`.
    """
    frozen = json.loads(text)
    ids = new_ids(len(frozen["jobs"]))
    jobs = [
        NewJob(job_id, _template(fields, extra), args)
        for job_id, (fields, args) in zip(ids, frozen["jobs"], strict=True)
    ]
    if "edges" not in frozen:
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
        Edge(ids[child], position, ids[parent], link) for child, position, parent, link in frozen["edges"]
    ]
    undos, handlers = follow_ups(frozen["undos"]), follow_ups(frozen["handlers"])
    key = _key(frozen["key"]) if keyed else None
    return NewWorkflow(jobs, edges, undos, handlers, key, frozen["lock"])


def _template(fields: list[Any], extra: JobOptions) -> JobTemplate:
    template = JobTemplate(*fields)
    options = dump_options({**load_options(template.options), **extra})
    return template._replace(
        options=options, labels=tuple(template.labels), key=_key(template.key), linked=True
    )


def _key(fields: Any) -> Key | None:
    return Key(fields[0], fields[1], tuple(fields[2]), tuple(fields[3])) if fields else None
