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
from onward.model.values.decoding import Decoder
from onward.model.values.plain_json import to_plain_json
from onward.model.values.text import TAG, parse


class JobCall(NamedTuple):
    """The call of one job, in stored form. A workflow is a list of these, parents before children."""

    task: str
    args: str
    options: str | None
    inputs: Sequence[int] = ()  # the indexes, in that list, of the jobs whose results it takes
    spec: TaskSpec | None = None  # None for a group, and for a call that was read from the database

    @property
    def names(self) -> list[str]:
        """The name and the aliases of its task."""
        return [self.spec.name, *self.spec.aliases] if self.spec else [self.task]

    @property
    def is_untyped(self) -> bool:
        """Whether its arguments are plain JSON, from a caller who did not have the task's code."""
        return "untyped" in load_options(self.options)


def calls_of(new: Submission) -> list[JobCall]:
    """Returns the calls that a job or workflow is made of."""
    inputs = {} if isinstance(new, NewJob) else input_places([job.id for job in new.jobs], new.edges)
    return [
        JobCall(job.template.task, job.args, job.template.options, inputs.get(job.id, ()), job.spec)
        for job in new.members
    ]


def input_places(job_ids: Sequence[str], edges: Iterable[Edge]) -> dict[str, list[int]]:
    """Maps each job that takes results to the indexes in `job_ids` of the jobs that give them."""
    indexes = {job_id: index for index, job_id in enumerate(job_ids)}
    inputs = defaultdict(list)
    for edge in sorted(edges):
        if edge.position >= 0 and edge.parent in indexes:  # the other edges only order their jobs
            inputs[edge.child].append(indexes[edge.parent])
    return inputs


def default_fingerprints(default: Any) -> list[str]:
    """Returns two fingerprints of a parameter's default: in stored form, then as plain JSON.

    The list is empty if the default cannot be stored.
    """
    try:
        return [fingerprint(parse(encode(default))), fingerprint(to_plain_json(default))]
    except UnstorableValue:
        return []  # no argument can equal it, since every argument is stored


def arguments_fingerprint(calls: Sequence[JobCall]) -> str:
    """Returns a fingerprint of the calls' arguments and inputs, without the names of their tasks.

    It serves a later comparison that may no longer have the calls.
    """
    return fingerprint([[_fingerprints_by_parameter(call, call.spec), call.inputs] for call in calls])


def first_difference(earlier: Sequence[JobCall], later: Sequence[JobCall]) -> int | None:
    """Returns the first index at which two lists of calls differ, or None if they are the same.

    Both are read with the signatures of `later`, so a deploy that adds a defaulted parameter changes nothing.
    """
    for index, (old, new) in enumerate(zip(earlier, later, strict=False)):
        if not _is_same(old, new):
            return index
    return None if len(earlier) == len(later) else min(len(earlier), len(later))


def _is_same(earlier: JobCall, later: JobCall) -> bool:
    if earlier.task not in later.names or list(earlier.inputs) != list(later.inputs):
        return False
    if earlier.args == later.args:
        return True
    as_json = earlier.is_untyped or later.is_untyped
    old, new = (
        _fingerprints_by_parameter(call, later.spec, decoded=True, as_json=as_json)
        for call in (earlier, later)
    )
    return old == new


def _fingerprints_by_parameter(
    call: JobCall, spec: TaskSpec | None, decoded: bool = False, as_json: bool = False
) -> dict[str, str]:
    """Returns the fingerprint of each argument by parameter name, without those that equal their defaults."""
    args, kwargs = stored_arguments(call.args)
    parameters = spec.parameters if spec else []
    positional = [name for name, kind, _ in parameters if kind <= Parameter.POSITIONAL_OR_KEYWORD]
    # A keyword with the name of a positional-only parameter goes to `**kwargs`, so it must be kept apart.
    taken = {name for name, kind, _ in parameters if kind == Parameter.POSITIONAL_ONLY}
    taken.update(positional[: len(args)])
    given = {
        positional[position] if position < len(positional) else f"*{position}": value
        for position, value in enumerate(args)
    }
    for name, value in kwargs.items():
        given[name if name.isidentifier() and name not in taken else f"**{name}"] = value
    found = {
        name: fingerprint(_reencode(value, as_json) if decoded and TAG in call.args else value)
        for name, value in given.items()
    }
    for name, _, default in parameters:
        if isinstance(default, list) and found.get(name) in (default if as_json else default[:1]):
            del found[name]
    return found


def _reencode(stored: Any, as_json: bool) -> Any:
    """Decodes a stored argument with today's classes and encodes it again.

    A field with a default that a class has gained since then makes no difference to the result.
    """
    with suppress(UnreadableValue, UnstorableValue):
        value = Decoder().read_root(stored)
        return to_plain_json(value) if as_json else parse(encode(value))
    return stored
