"""Decides whether two calls are the same, for `key=` and for `ctx.spawn`.

They are the same if they run the same tasks with equal arguments. It makes no difference whether an argument
is passed by position or by keyword, whether a default is left out or spelled out, or whether a task goes by
its name or by an alias. Options such as `delay=` are no part of a call.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from inspect import Parameter
from typing import Any, NamedTuple

from onward.model.errors import UnreadableValue, UnstorableValue
from onward.model.new_jobs import Edge, NewJob, Submission
from onward.model.task_spec import TaskSpec, load_options
from onward.model.values import encode, fingerprint, stored_arguments
from onward.model.values.decoding import Reader
from onward.model.values.text import TAG, parse
from onward.text.format import to_plain_json


class JobCall(NamedTuple):
    """The call of one job, in stored form. A workflow is a list of these, parents before children."""

    task: str
    args: str
    options: str | None
    inputs: Sequence[int] = ()  # the places in that list of the jobs whose results it takes
    spec: TaskSpec | None = None  # None for a group, and for a call that was read from the database

    @property
    def names(self) -> list[str]:
        """Its task's name and aliases."""
        return [self.spec.name, *self.spec.aliases] if self.spec else [self.task]

    @property
    def is_untyped(self) -> bool:
        """Whether its arguments are plain JSON, from a caller who did not have the task's code."""
        return "untyped" in load_options(self.options)


def calls_of(new: Submission) -> list[JobCall]:
    """The calls that a job or workflow is made of."""
    inputs = {} if isinstance(new, NewJob) else input_places([job.id for job in new.jobs], new.edges)
    return [
        JobCall(job.template.task, job.args, job.template.options, inputs.get(job.id, ()), job.spec)
        for job in new.members
    ]


def input_places(job_ids: Sequence[str], edges: Iterable[Edge]) -> dict[str, list[int]]:
    """For each job that takes results, the places in `job_ids` of the jobs that give them."""
    places = {job_id: place for place, job_id in enumerate(job_ids)}
    inputs = defaultdict(list)
    for edge in sorted(edges):
        if edge.position >= 0 and edge.parent in places:  # the other edges only order their jobs
            inputs[edge.child].append(places[edge.parent])
    return inputs


def default_fingerprints(default: Any) -> list[str]:
    """The fingerprints of a parameter's default: as it is stored, then as plain JSON. Empty if unstorable."""
    try:
        return [fingerprint(parse(encode(default))), fingerprint(to_plain_json(default))]
    except UnstorableValue:
        return []  # no argument can equal it, since every argument is stored


def arguments_fingerprint(calls: Sequence[JobCall]) -> str:
    """A fingerprint of all but the tasks' names, for a later comparison that may not have the calls."""
    return fingerprint([[_arguments(call, call.spec), call.inputs] for call in calls])


def first_difference(earlier: Sequence[JobCall], later: Sequence[JobCall]) -> int | None:
    """The first place at which two lists of calls differ, or None if they are the same.

    Both are read by the signatures of `later`, so a deploy that adds a defaulted parameter changes nothing.
    """
    for place, (old, new) in enumerate(zip(earlier, later, strict=False)):
        if not _is_same(old, new):
            return place
    return None if len(earlier) == len(later) else min(len(earlier), len(later))


def _is_same(earlier: JobCall, later: JobCall) -> bool:
    if earlier.task not in later.names or list(earlier.inputs) != list(later.inputs):
        return False
    if earlier.args == later.args:
        return True
    as_json = earlier.is_untyped or later.is_untyped
    old, new = (_arguments(call, later.spec, decoded=True, as_json=as_json) for call in (earlier, later))
    return old == new


def _arguments(
    call: JobCall, spec: TaskSpec | None, decoded: bool = False, as_json: bool = False
) -> dict[str, str]:
    """The fingerprint of each argument by its parameter, without those that equal their defaults."""
    args, kwargs = stored_arguments(call.args)
    parameters = spec.parameters if spec else []
    positional = [name for name, kind, _ in parameters if kind <= Parameter.POSITIONAL_OR_KEYWORD]
    # A keyword with the name of a positional-only parameter goes to `**kwargs`, so it must be kept apart.
    taken = {name for name, kind, _ in parameters if kind == Parameter.POSITIONAL_ONLY}
    taken.update(positional[: len(args)])
    given = {positional[at] if at < len(positional) else f"*{at}": value for at, value in enumerate(args)}
    for name, value in kwargs.items():
        given[name if name.isidentifier() and name not in taken else f"**{name}"] = value
    found = {
        name: fingerprint(_as_read_now(value, as_json) if decoded and TAG in call.args else value)
        for name, value in given.items()
    }
    for name, _, default in parameters:
        if isinstance(default, list) and found.get(name) in (default if as_json else default[:1]):
            del found[name]
    return found


def _as_read_now(stored: Any, as_json: bool) -> Any:
    """A stored argument as today's classes read it, so that a new defaulted field makes no difference."""
    with suppress(UnreadableValue, UnstorableValue):
        value = Reader().read_root(stored)
        return to_plain_json(value) if as_json else parse(encode(value))
    return stored
