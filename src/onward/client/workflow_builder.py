"""Turns a call into the jobs and edges to store.

Each task's call becomes a job, and so does each group, to collect its members' results. A chain becomes only
edges. Nothing here recurses, so calls can nest to any depth.
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from onward.client import job_options
from onward.client.apps import AppLike
from onward.model import names
from onward.model.errors import ConfigurationError
from onward.model.ids import new_id, new_ids
from onward.model.new_jobs import Edge, EdgeKind, FollowUp, JobTemplate, Key, NewJob, NewWorkflow, Submission
from onward.model.task_spec import GROUP_TASK, JobOptions, dump_options
from onward.workflow import (
    Call,
    CallTask,
    Chain,
    Group,
    TaskCall,
    follow_up_inputs,
    members_of,
    reachable_calls,
)

AnyCall = Call[Any]
Node = TaskCall[Any] | Group[Any]  # the calls that become jobs


def build_submission(
    call: AnyCall, app: AppLike, key: str | None = None, lock: str | None = None
) -> Submission:
    """Returns the job or the workflow to insert for a call, with the `key` and `lock` of `Call.enqueue`."""
    if not isinstance(call, Call):
        raise TypeError(f"expected a call, not {type(call).__name__}. Make one with task.bind(...).")
    if isinstance(call, TaskCall) and call.is_single_job:
        _check_same_database(app, call.task)
        given: Any = {name: value for name, value in (("key", key), ("lock", lock)) if value is not None}
        task = call.task.using(**given) if given else call.task
        return NewJob(new_id(), task.template, call.stored_args, task.spec)
    return _Graph(call).workflow(app, key, lock)


def stored_follow_up(call: TaskCall[Any], inputs: Sequence[str] = (), covers: Sequence[str] = ()) -> FollowUp:
    """Returns the stored form of an undo or a failure handler.

    `inputs` are the ids of the jobs whose results it takes, and `covers` of those whose work it takes back.
    """
    template = call.task.template
    return FollowUp(
        template.task, template.queue, template.priority, template.options, call.stored_args, inputs, covers
    )


def _check_same_database(app: AppLike, task: CallTask) -> None:
    """Raises `ConfigurationError` if the task's own app uses another database than `app`."""
    if task.app is not app and task.app.location != app.location:
        raise ConfigurationError(f"{task.name} belongs to an app on {task.app.location}, not {app.location}")


class _Graph:
    """The dependencies among the jobs of one workflow. It raises `ValueError` if they form a cycle."""

    def __init__(self, root: AnyCall) -> None:
        self._calls = list(reachable_calls(root))
        self._result_nodes: dict[AnyCall, Node] = {}  # a cache for chains
        self._last = self._result_node(root)
        self._inputs: dict[Node, list[Node]] = {}  # the parents whose results each job takes
        self._awaited: dict[Node, dict[Node, None]] = {}  # those that it only waits for, as an ordered set
        for call in self._calls:
            self._add_edges(call)
        self._order = self._parents_first()
        self._ids = dict(zip(self._order, new_ids(len(self._order)), strict=True))

    def _result_node(self, call: AnyCall) -> Node:
        """Returns the job whose result is the call's. For a chain, that is its last member's."""
        chains = []
        while isinstance(call, Chain) and call not in self._result_nodes:
            chains.append(call)
            call = call.members[-1]
        node = call if isinstance(call, TaskCall | Group) else self._result_nodes[call]
        self._result_nodes.update(dict.fromkeys(chains, node))
        return node

    def _add_edges(self, call: AnyCall) -> None:
        """Records the dependencies that one call brings."""
        if isinstance(call, Chain):
            for earlier, later in zip(call.members, call.members[1:], strict=False):
                self._make_wait(later, self._result_node(earlier))
        elif isinstance(call, TaskCall | Group):
            self._inputs[call] = [
                self._result_node(c) for c in (call.inputs if isinstance(call, TaskCall) else call.members)
            ]
        for earlier in call.awaited:
            self._make_wait(call, self._result_node(earlier))
        sources = follow_up_inputs(call)
        # A call also waits for the results that its undos and handlers take, unless they are those of its
        # own members. These end first anyway, and the edge would stop a group from tolerating their failure.
        members = set(reachable_calls(call, members_only=True)) if sources else ()
        for source in map(self._result_node, sources):
            if source not in members:
                self._awaited.setdefault(self._result_node(call), {})[source] = None

    def _make_wait(self, call: AnyCall, parent: Node) -> None:
        """Makes the call wait for `parent`: a chain by its first member, and a group with all of its own."""
        pending = [call]
        while pending:
            call = pending.pop()
            if isinstance(call, Chain):
                pending.append(call.members[0])
            elif isinstance(call, TaskCall | Group) and parent not in self._awaited.setdefault(call, {}):
                self._awaited[call][parent] = None
                pending += members_of(call)

    def _parents(self, node: Node) -> list[tuple[Node, int, EdgeKind]]:
        """Returns the jobs that `node` waits for, each with the position and kind of its edge.

        The position is the parent's index among the inputs, or a negative number if its result is not used.
        """
        input_kind = EdgeKind.TOLERATE if isinstance(node, Group) and node.allow_failures else EdgeKind.NEED
        waits = [
            (parent, -position, EdgeKind.NEED)
            for position, parent in enumerate(self._awaited.get(node, ()), 1)
        ]
        return waits + [(parent, position, input_kind) for position, parent in enumerate(self._inputs[node])]

    def _parents_first(self) -> list[Node]:
        """Returns the jobs in topological order, by a depth-first search from the last one."""
        order: list[Node] = []
        placed = {self._last: False}  # False while the job is on `path`, and True once it is in `order`
        path = [(self._last, iter(self._parents(self._last)))]
        while path:
            node, parents = path[-1]
            if (edge := next(parents, None)) is None:
                placed[node] = True
                order.append(node)
                path.pop()
                continue
            parent, _, _ = edge
            if parent not in placed:
                placed[parent] = False
                path.append((parent, iter(self._parents(parent))))
            elif not placed[parent]:
                raise ValueError(
                    f"this workflow has a cycle: {_name(parent)} waits, through {_name(node)}, for itself"
                )
        return order

    def _regions(self) -> dict[Node, str]:
        """Returns each job's region, which says how far its failure reaches.

        The region is empty if the job's failure fails the workflow. Otherwise the job is inside members of
        groups that allow failures, and its region is a path with one part for each of those, outermost first.
        """
        regions = {self._last: ""}
        for number, node in enumerate(reversed(self._order)):
            for parent, position, kind in self._parents(node):
                region = regions[node] + (f"{number}.{position}/" if kind is EdgeKind.TOLERATE else "")
                regions[parent] = _common_region(regions.get(parent, region), region, f"{number}-{position}/")
        return regions

    def workflow(self, app: AppLike, key: str | None, lock: str | None) -> NewWorkflow:
        """Returns the workflow to insert."""
        last = self._last
        lock = self._implied_lock() if lock is None else names.checked(lock, "lock")
        regions, templates = self._regions(), _TemplateCache(app, last, lock)
        jobs = [
            NewJob(
                self._ids[node],
                templates.get(node, regions[node]),
                node.stored_args if isinstance(node, TaskCall) else "[]",
                node.task.spec if isinstance(node, TaskCall) else None,
            )
            for node in self._order
        ]
        edges = [
            Edge(self._ids[node], position, self._ids[parent], kind.value)
            for node in self._order
            for parent, position, kind in self._parents(node)
        ]
        # The undos and handlers of single jobs come before those of the chains and groups around them.
        inner_first = sorted(self._calls, key=lambda call: isinstance(call, TaskCall))[::-1]
        undos = [
            self._stored_follow_up(app, call, undo, is_undo=True)
            for call in inner_first
            for undo in call.undos
        ]
        handlers = [
            self._stored_follow_up(app, call, handler) for call in inner_first for handler in call.handlers
        ]
        return NewWorkflow(jobs, edges, undos, handlers, self._key(key), lock)

    def _implied_lock(self) -> str | None:
        """Returns the lock that the workflow takes over from its jobs, if any.

        If the jobs use one lock, the workflow holds it where it must last through a rollback or until the
        result. If they use several, it holds none, since two workflows could then each hold what the other
        waits for.
        """
        calls = [node for node in self._order if isinstance(node, TaskCall)]
        distinct = {call.task.enqueue_options.get("lock") for call in calls} - {None}
        last_job_has_lock = isinstance(self._last, TaskCall) and self._last.task.enqueue_options.get("lock")
        must_outlast_job = last_job_has_lock or any(call.undos for call in self._calls)
        return distinct.pop() if len(distinct) == 1 and must_outlast_job else None

    def _key(self, key: str | None) -> Key | None:
        """Returns the workflow's key: the one given to `enqueue`, or else that of its last job."""
        if not isinstance(self._last, TaskCall):
            return None if key is None else Key("key", names.checked(key, "key"), (self._group_scope(),))
        chosen = (self._last.task if key is None else self._last.task.using(key=key)).template.key
        if chosen is not None and chosen.kind == "replace":
            raise ValueError("replace= works for a single job, not for a workflow")
        return chosen

    def _group_scope(self) -> str:
        """Returns the name within which a group's key is unique.

        Keys are unique within a task. A group has no task, so it goes by that of its first job.
        """
        return f"{GROUP_TASK}:{_name(self._order[0])}"

    def _stored_follow_up(
        self, app: AppLike, owner: AnyCall, call: TaskCall[Any], is_undo: bool = False
    ) -> tuple[str, FollowUp]:
        """Returns an undo or failure handler of `owner`, with the id of the job that it is stored on."""
        _check_same_database(app, call.task)
        inputs = [self._ids[self._result_node(source)] for source in call.inputs]
        members = reachable_calls(owner, members_only=True) if is_undo and members_of(owner) else ()
        covers = [self._ids[member] for member in members if isinstance(member, TaskCall)]
        return self._ids[self._result_node(owner)], stored_follow_up(call, inputs, covers)


class _TemplateCache:
    """The templates of a workflow's jobs. Like jobs share one, which matters in a group of 100,000."""

    def __init__(self, app: AppLike, last: Node, lock: str | None) -> None:
        self._app, self._last, self._lock = app, last, lock
        self._cache: dict[object, JobTemplate] = {}

    def get(self, node: Node, region: str) -> JobTemplate:
        """Returns the template for a job in this region of the workflow."""
        extra: JobOptions = {"region": region} if region else {}
        if self._lock is not None:
            extra["workflow_lock"] = self._lock
        if isinstance(node, Group):
            return JobTemplate(GROUP_TASK, options=dump_options(extra), has_dependents=True)
        if node.task.template.key is not None and node is not self._last:
            raise ValueError(
                f"{node.task.name} has a key inside a workflow. Give the workflow one: .enqueue(key=...)"
            )
        cache_key = node.task, bool(node.inputs), region
        if cache_key not in self._cache:
            _check_same_database(self._app, node.task)
            if node.inputs:
                extra["inputs"] = True
            options = node.task.enqueue_options
            if self._lock is not None and options.get("lock") == self._lock:
                # The workflow holds this lock already, so its jobs take another among themselves.
                extra["lock"] = f"{self._lock} (within its workflow)"
            self._cache[cache_key] = job_options.build_template(node.task.spec, options, extra)._replace(
                key=None, has_dependents=True
            )
        return self._cache[cache_key]


def _common_region(one: str, other: str, new_part: str) -> str:
    """Returns the region of a job that is needed in two regions.

    If one of them contains the other, it is the outer one. Otherwise it is a new region beside them, whose
    path ends in `new_part`.
    """
    if one == other:
        return one
    pairs = zip(one.split("/"), other.split("/"), strict=False)
    common = "".join(f"{part}/" for part, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    return common if common in (one, other) else common + new_part


def _name(node: Node) -> str:
    """Returns how error messages name a job."""
    return node.task.name if isinstance(node, TaskCall) else "a group"
