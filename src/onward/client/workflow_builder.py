"""Turns a call into the jobs and edges that the store keeps. Nothing here recurses, so any depth works."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from onward.client import job_options
from onward.model import names
from onward.model.errors import ConfigurationError
from onward.model.ids import new_id, new_ids
from onward.model.new_jobs import Edge, EdgeKind, FollowUp, JobTemplate, Key, NewJob, NewWorkflow, Submission
from onward.model.task_spec import GROUP_TASK, JobOptions, dump_options
from onward.workflow import Call, Chain, Group, TaskCall

if TYPE_CHECKING:
    from onward.app import App

AnyCall = Call[Any]
Node = TaskCall[Any] | Group[Any]  # the calls that become jobs


def submission(call: AnyCall, app: "App", key: str | None = None, lock: str | None = None) -> Submission:
    if not isinstance(call, Call):
        raise TypeError(f"expected a call, not {type(call).__name__}. Make one with task.bind(...).")
    if isinstance(call, TaskCall) and call.stands_alone:
        app.require_own(call.task)
        given: Any = {name: value for name, value in (("key", key), ("lock", lock)) if value is not None}
        task = call.task.using(**given) if given else call.task
        return NewJob(new_id(), task.template, call.stored_args, task.spec)
    return _Graph(call).workflow(app, key, lock)


def app_of(call: AnyCall) -> "App":
    from onward.app import App

    for part in _reachable(call):
        if isinstance(part, TaskCall):
            return part.task.app
        if isinstance(part, Group) and part.app is not None:
            return part.app
    if (app := App.only_one()) is None:
        raise ConfigurationError(
            "an empty group has no task to tell its app by. Pass it: group(..., app=app)."
        )
    return app


def stored_follow_up(call: TaskCall[Any], inputs: Sequence[str] = (), covers: Sequence[str] = ()) -> FollowUp:
    return FollowUp(*call.task.template[:4], call.stored_args, inputs, covers)


def _parts(call: AnyCall) -> Sequence[AnyCall]:
    return call.members if isinstance(call, Chain | Group) else ()


def _follow_up_inputs(call: AnyCall) -> list[AnyCall]:
    return [source for follow_up in (*call.undos, *call.handlers) for source in follow_up.inputs]


def _reachable(first: AnyCall, within: bool = False) -> Iterator[AnyCall]:
    """`first` and all that it is made of and, unless `within`, all that it depends on."""
    seen, pending = {first}, [first]
    while pending:
        yield (call := pending.pop())
        inputs = call.inputs if isinstance(call, TaskCall) else ()
        for other in (
            _parts(call) if within else (*_parts(call), *inputs, *call.awaited, *_follow_up_inputs(call))
        ):
            if other not in seen:
                seen.add(other)
                pending.append(other)


class _Graph:
    def __init__(self, root: AnyCall) -> None:
        self._calls = list(_reachable(root))
        self._exits: dict[AnyCall, Node] = {}
        self._last = self._exit(root)
        self._inputs: dict[Node, list[Node]] = {}
        self._awaited: dict[Node, dict[Node, None]] = {}
        for call in self._calls:
            self._connect(call)
        self._order = self._parents_first()
        self._ids = dict(zip(self._order, new_ids(len(self._order)), strict=True))

    def _exit(self, call: AnyCall) -> Node:
        """The job whose result is the call's."""
        chains = []
        while isinstance(call, Chain) and call not in self._exits:
            chains.append(call)
            call = call.members[-1]
        node = call if isinstance(call, TaskCall | Group) else self._exits[call]
        self._exits.update(dict.fromkeys(chains, node))
        return node

    def _connect(self, call: AnyCall) -> None:
        if isinstance(call, Chain):
            for earlier, later in zip(call.members, call.members[1:], strict=False):
                self._hold_back(later, self._exit(earlier))
        elif isinstance(call, TaskCall | Group):
            self._inputs[call] = [
                self._exit(c) for c in (call.inputs if isinstance(call, TaskCall) else call.members)
            ]
        for earlier in call.awaited:
            self._hold_back(call, self._exit(earlier))
        sources = _follow_up_inputs(call)
        # Its own parts end before it anyway, and an edge would make a tolerated one vital.
        parts = set(_reachable(call, within=True)) if sources else ()
        for source in map(self._exit, sources):
            if source not in parts:
                self._awaited.setdefault(self._exit(call), {})[source] = None

    def _hold_back(self, call: AnyCall, until: Node) -> None:
        pending = [call]
        while pending:
            call = pending.pop()
            if isinstance(call, Chain):
                pending.append(call.members[0])
            elif isinstance(call, TaskCall | Group) and until not in self._awaited.setdefault(call, {}):
                self._awaited[call][until] = None
                pending += _parts(call)

    def _parents(self, node: Node) -> list[tuple[Node, int, EdgeKind]]:
        carries = EdgeKind.TOLERATE if isinstance(node, Group) and node.allow_failures else EdgeKind.NEED
        waits = [
            (parent, -position, EdgeKind.NEED)
            for position, parent in enumerate(self._awaited.get(node, ()), 1)
        ]
        return waits + [(parent, position, carries) for position, parent in enumerate(self._inputs[node])]

    def _parents_first(self) -> list[Node]:
        order: list[Node] = []
        placed = {self._last: False}
        path = [(self._last, iter(self._parents(self._last)))]
        while path:
            node, parents = path[-1]
            if (edge := next(parents, None)) is None:
                placed[node] = True
                order.append(path.pop()[0])
            elif edge[0] not in placed:
                placed[edge[0]] = False
                path.append((edge[0], iter(self._parents(edge[0]))))
            elif not placed[edge[0]]:
                raise ValueError(
                    f"this workflow has a cycle: {_name(edge[0])} waits, through {_name(node)}, for itself"
                )
        return order

    def _regions(self) -> dict[Node, str]:
        """Empty if a job's failure fails the workflow; else a path of the tolerated members around it."""
        regions = {self._last: ""}
        for number, node in enumerate(reversed(self._order)):
            for parent, position, link in self._parents(node):
                region = regions[node] + (f"{number}.{position}/" if link is EdgeKind.TOLERATE else "")
                regions[parent] = _shared(regions.get(parent, region), region, f"{number}-{position}/")
        return regions

    def workflow(self, app: "App", key: str | None, lock: str | None) -> NewWorkflow:
        last = self._last
        lock = self._implied_lock() if lock is None else names.checked(lock, "lock")
        regions, templates = self._regions(), _Templates(app, last, lock)
        jobs = [
            NewJob(
                self._ids[node],
                templates.of(node, regions[node]),
                node.stored_args if isinstance(node, TaskCall) else "[]",
                node.task.spec if isinstance(node, TaskCall) else None,
            )
            for node in self._order
        ]
        edges = [
            Edge(self._ids[node], position, self._ids[parent], link.value)
            for node in self._order
            for parent, position, link in self._parents(node)
        ]
        inner_first = sorted(self._calls, key=lambda call: isinstance(call, TaskCall))[::-1]
        undos = [
            self._follow_up(app, call, undo, covering=True) for call in inner_first for undo in call.undos
        ]
        handlers = [self._follow_up(app, call, handler) for call in inner_first for handler in call.handlers]
        return NewWorkflow(jobs, edges, undos, handlers, self._key(key), lock)

    def _implied_lock(self) -> str | None:
        """Its jobs' only lock is the workflow's, where it must last through a rollback or to the result.

        Of several none is, since two workflows could then each hold what the other waits for.
        """
        calls = [node for node in self._order if isinstance(node, TaskCall)]
        distinct = {call.task.settings.get("lock") for call in calls} - {None}
        at_the_end = isinstance(self._last, TaskCall) and self._last.task.settings.get("lock")
        lasting = at_the_end or any(call.undos for call in self._calls)
        return distinct.pop() if len(distinct) == 1 and lasting else None

    def _key(self, key: str | None) -> Key | None:
        if not isinstance(self._last, TaskCall):
            return None if key is None else Key("key", names.checked(key, "key"), (self._group_scope(),))
        chosen = (self._last.task if key is None else self._last.task.using(key=key)).template.key
        if chosen is not None and chosen.kind == "replace":
            raise ValueError("replace= works for a single job, not for a workflow")
        return chosen

    def _group_scope(self) -> str:
        """Keys are per task, and a group has none, so it goes by its first job's."""
        return f"{GROUP_TASK}:{_name(self._order[0])}"

    def _follow_up(
        self, app: "App", owner: AnyCall, call: TaskCall[Any], covering: bool = False
    ) -> tuple[str, FollowUp]:
        app.require_own(call.task)
        inputs = [self._ids[self._exit(source)] for source in call.inputs]
        parts = _reachable(owner, within=True) if covering and _parts(owner) else ()
        covers = [self._ids[part] for part in parts if isinstance(part, TaskCall)]
        return self._ids[self._exit(owner)], stored_follow_up(call, inputs, covers)


class _Templates:
    """Members of one task and kind share a template, which matters in a group of 100,000."""

    def __init__(self, app: "App", last: Node, lock: str | None) -> None:
        self._app, self._last, self._lock = app, last, lock
        self._made: dict[object, JobTemplate] = {}

    def of(self, node: Node, region: str) -> JobTemplate:
        extra: JobOptions = {"region": region} if region else {}
        if self._lock is not None:
            extra["workflow_lock"] = self._lock
        if isinstance(node, Group):
            return JobTemplate(GROUP_TASK, options=dump_options(extra), linked=True)
        if node.task.template.key is not None and node is not self._last:
            raise ValueError(
                f"{node.task.name} has a key inside a workflow. Give the workflow one: .enqueue(key=...)"
            )
        kind = node.task, bool(node.inputs), region
        if kind not in self._made:
            self._app.require_own(node.task)
            if node.inputs:
                extra["inputs"] = True
            own = node.task.settings
            if self._lock is not None and own.get("lock") == self._lock:
                extra["lock"] = f"{self._lock} (within its workflow)"
            self._made[kind] = job_options.template(node.task.spec, own, extra)._replace(
                key=None, linked=True
            )
        return self._made[kind]


def _shared(one: str, other: str, own: str) -> str:
    """The region of a job that serves both: whichever holds the other, else its `own` beside them."""
    if one == other:
        return one
    pairs = zip(one.split("/"), other.split("/"), strict=False)
    common = "".join(f"{part}/" for part, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    return common if common in (one, other) else common + own


def _name(node: Node) -> str:
    return node.task.name if isinstance(node, TaskCall) else "a group"
