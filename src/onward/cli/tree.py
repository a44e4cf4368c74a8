"""A workflow's graph as a tree, in the order in which it runs.

Each job hangs under the last job that every path to it passes through. Those that hang under one job, at one
distance from the start, run side by side.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from onward.model.info import MemberInfo, WorkflowInfo
from onward.model.states import State
from onward.model.task_spec import GROUP_TASK

SMALL = 30  # jobs in a workflow that is drawn whole
_FIRST, _LAST, _NOTABLE = 2, 1, 4  # which branches stay when a long list is folded
_DEEPEST_FOLDED, _DEEPEST = 4, 40
_URGENCY = {State.IN_DOUBT: 3, State.FAILED: 3, State.RUNNING: 2}


class Row(NamedTuple):
    lines: str  # the tree's own, to the left
    what: MemberInfo | str


@dataclass(eq=False)
class _Node:
    member: MemberInfo | None
    above: "_Node | None" = None
    depth: int = 0  # in the tree
    distance: int = 0  # the longest path from the start
    stages: dict[int, list["_Node"]] = field(default_factory=lambda: defaultdict(list))
    states: Counter[State] = field(default_factory=Counter)  # of it and all beneath it
    urgency: int = 0


class _Branch(NamedTuple):
    """One job alone, or `nodes` with all beneath them."""

    nodes: Sequence[_Node]
    alone: bool = False


def draw(flow: WorkflowInfo, focus: str, whole: bool) -> tuple[list[Row], list[Row]]:
    """The rows of the work, and of its undos. Unless `whole`, long runs fold around what needs a look."""
    work = [member for member in flow.members if member.undoes is None]
    undos = [_Node(member) for member in flow.members if member.undoes is not None]
    for undo in undos:
        _weigh(undo, focus)
    pen = _Pen(focus, folding=not whole and len(flow.members) > SMALL)
    in_order = _in_order(_grow(work, focus))
    return list(pen.rows(in_order, "")), list(pen.rows([_Branch([undo], True) for undo in undos], ""))


def _grow(members: list[MemberInfo], focus: str) -> _Node:
    root, nodes = _Node(None), dict[str, _Node]()
    for member in members:
        parents = [nodes[parent] for parent in member.parents if parent in nodes] or [root]
        above, *others = sorted(parents, key=lambda parent: -parent.depth)
        for other in others:
            above = _meeting(above, other)
        distance = 1 + max(parent.distance for parent in parents)
        nodes[member.id] = node = _Node(member, above, above.depth + 1, distance)
        above.stages[distance].append(node)
    for node in reversed(nodes.values()):
        _weigh(node, focus)
        if node.above is not None:
            node.above.states.update(node.states)
            node.above.urgency = max(node.above.urgency, node.urgency)
    return root


def _meeting(one: _Node, other: _Node) -> _Node:
    while one is not other:
        deeper, other = (one, other) if one.depth >= other.depth else (other, one)
        one = deeper.above or other
    return one


def _is_job(node: _Node) -> bool:
    return node.member is not None and node.member.task != GROUP_TASK


def _urgency(node: _Node, focus: str) -> int:
    return 0 if node.member is None else 4 if node.member.id == focus else _URGENCY.get(node.member.state, 0)


def _weigh(node: _Node, focus: str) -> None:
    if node.member is not None and _is_job(node):
        node.states[node.member.state] += 1
        node.urgency = max(node.urgency, _urgency(node, focus))


def _in_order(first: _Node) -> list[_Branch]:
    branches, pending = [], [[first]]
    while pending:
        stage = pending.pop()
        if len(stage) > 1:
            branches.append(_Branch(stage))
            continue
        if _is_job(node := stage[0]):
            branches.append(_Branch(stage, alone=True))
        later = (node.stages[distance] for distance in sorted(node.stages, reverse=True))
        pending += filter(None, ([each for each in nodes if each.states] for nodes in later))
    return branches


def _tally(branches: Sequence[_Branch]) -> str:
    states: Counter[State] = Counter()
    for nodes, alone in branches:
        for node in nodes:
            states.update([node.member.state] if alone and node.member else node.states)
    return tallied(states)


def tallied(states: Counter[State]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in states.most_common())


class _Pen:
    def __init__(self, focus: str, folding: bool) -> None:
        self._focus, self._folding = focus, folding

    def rows(self, branches: Sequence[_Branch], margin: str) -> Iterator[Row]:
        runs = self._runs(branches, len(margin) // 3)
        for number, (shown, run) in enumerate(runs, 1):
            joint, beneath = (
                margin + lines for lines in (("└─ ", "   "), ("├─ ", "│  "))[number < len(runs)]
            )
            if shown:
                yield from self._branch(run[0], joint, beneath)
            else:
                yield Row(joint, f"… {_tally(run)}")

    def _branch(self, branch: _Branch, joint: str, beneath: str) -> Iterator[Row]:
        nodes, alone = branch
        if alone and nodes[0].member is not None:
            yield Row(joint, nodes[0].member)
        elif len(nodes) > 1:
            yield Row(joint, f"{len(nodes):,} side by side")
            yield from self.rows([_Branch([node]) for node in nodes], beneath)
        elif len(parts := _in_order(nodes[0])) == 1:
            yield from self._branch(parts[0], joint, beneath)
        else:
            yield Row(joint, "in order")
            yield from self.rows(parts, beneath)

    def _runs(self, branches: Sequence[_Branch], depth: int) -> list[tuple[bool, list[_Branch]]]:
        """Each branch that is shown, and each run of those that are not."""
        kept = self._kept(branches, depth)
        runs: list[tuple[bool, list[_Branch]]] = []
        for at, branch in enumerate(branches):
            if at in kept or not runs or runs[-1][0]:
                runs.append((at in kept, []))
            runs[-1][1].append(branch)
        return runs

    def _kept(self, branches: Sequence[_Branch], depth: int) -> set[int]:
        places = range(len(branches))
        if depth > (_DEEPEST_FOLDED if self._folding else _DEEPEST):
            return set()
        if not self._folding or len(branches) <= _FIRST + _LAST + 1 + _NOTABLE * (depth == 0):
            return set(places)
        urgency = [
            max(_urgency(node, self._focus) if alone else node.urgency for node in nodes)
            for nodes, alone in branches
        ]
        notable = sorted((at for at in places if urgency[at]), key=lambda at: -urgency[at])[:_NOTABLE]
        return {*places[:_FIRST], *notable, *places[-_LAST:]}
