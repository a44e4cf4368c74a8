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

MAX_UNFOLDED_JOBS = 30  # a workflow with more jobs than this is folded
_KEEP_FIRST, _KEEP_LAST, _KEEP_URGENT = 2, 1, 4  # which branches stay when a long list is folded
_MAX_FOLDED_DEPTH, _MAX_DEPTH = 4, 40
# When a list is folded, the most urgent branches stay. The job that was asked about outranks them all.
_FOCUS_URGENCY = 4
_URGENCY = {State.IN_DOUBT: 3, State.FAILED: 3, State.RUNNING: 2}


class TreeRow(NamedTuple):
    """One printed line of the tree."""

    prefix: str  # the lines of the tree, to the left of the content
    content: MemberInfo | str  # a job, or a heading or summary


@dataclass(eq=False)
class _TreeNode:
    """A member's place in the tree. The root has no member."""

    member: MemberInfo | None
    tree_parent: "_TreeNode | None" = None
    depth: int = 0  # in the tree
    distance: int = 0  # the longest path from the start
    # Its children in the tree, by distance. Those at one distance run side by side.
    stages: dict[int, list["_TreeNode"]] = field(default_factory=lambda: defaultdict(list))
    states: Counter[State] = field(default_factory=Counter)  # of it and all beneath it
    urgency: int = 0  # the highest of it and all beneath it


class _Branch(NamedTuple):
    """One entry of a list in the tree: a job `alone`, or `nodes` with all that is beneath them."""

    nodes: Sequence[_TreeNode]
    alone: bool = False


class _Section(NamedTuple):
    """One branch that is shown, or consecutive branches that are folded into one line."""

    shown: bool
    branches: list[_Branch]


def draw(workflow: WorkflowInfo, focus: str, full: bool) -> tuple[list[TreeRow], list[TreeRow]]:
    """Returns the rows of a workflow's jobs, and the rows of its undos.

    Unless `full`, a large workflow is folded. What stays is the job with the id `focus`, and jobs that have
    failed, are in doubt or are running.
    """
    work = [member for member in workflow.members if member.undoes is None]
    undos = [_TreeNode(member) for member in workflow.members if member.undoes is not None]
    for undo in undos:
        _count_own_job(undo, focus)
    renderer = _TreeRenderer(focus, folding=not full and len(workflow.members) > MAX_UNFOLDED_JOBS)
    in_order = _in_order(_build_tree(work, focus))
    return list(renderer.rows(in_order, "")), list(
        renderer.rows([_Branch([undo], alone=True) for undo in undos], "")
    )


def _build_tree(members: list[MemberInfo], focus: str) -> _TreeNode:
    """Builds the tree and returns its root. Each member must come after its parents."""
    root, nodes = _TreeNode(None), dict[str, _TreeNode]()
    for member in members:
        parents = [nodes[parent] for parent in member.parents if parent in nodes] or [root]
        tree_parent, *others = sorted(parents, key=lambda parent: -parent.depth)
        for other in others:
            tree_parent = _common_ancestor(tree_parent, other)
        distance = 1 + max(parent.distance for parent in parents)
        nodes[member.id] = node = _TreeNode(member, tree_parent, tree_parent.depth + 1, distance)
        tree_parent.stages[distance].append(node)
    for node in reversed(nodes.values()):
        _count_own_job(node, focus)
        if node.tree_parent is not None:
            node.tree_parent.states.update(node.states)
            node.tree_parent.urgency = max(node.tree_parent.urgency, node.urgency)
    return root


def _common_ancestor(one: _TreeNode, other: _TreeNode) -> _TreeNode:
    while one is not other:
        deeper, other = (one, other) if one.depth >= other.depth else (other, one)
        one = deeper.tree_parent or other
    return one


def _is_job(node: _TreeNode) -> bool:
    return node.member is not None and node.member.task != GROUP_TASK


def _urgency(node: _TreeNode, focus: str) -> int:
    if node.member is None:
        return 0
    return _FOCUS_URGENCY if node.member.id == focus else _URGENCY.get(node.member.state, 0)


def _count_own_job(node: _TreeNode, focus: str) -> None:
    """Adds the node's own job to its state counts and its urgency."""
    if node.member is not None and _is_job(node):
        node.states[node.member.state] += 1
        node.urgency = max(node.urgency, _urgency(node, focus))


def _in_order(first: _TreeNode) -> list[_Branch]:
    """Flattens a node and its descendants into the branches that run one after another."""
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


def _summarise(branches: Sequence[_Branch]) -> str:
    states: Counter[State] = Counter()
    for nodes, alone in branches:
        for node in nodes:
            states.update([node.member.state] if alone and node.member else node.states)
    return format_state_counts(states)


def format_state_counts(states: Counter[State]) -> str:
    """Formats counts as in "3 succeeded, 1 failed", the most common first."""
    return ", ".join(f"{count:,} {state}" for state, count in states.most_common())


class _TreeRenderer:
    """Turns branches into rows, and folds long lists if `folding` is on."""

    def __init__(self, focus: str, folding: bool) -> None:
        self._focus, self._folding = focus, folding

    def rows(self, branches: Sequence[_Branch], margin: str) -> Iterator[TreeRow]:
        """Yields the rows of sibling branches, each starting with `margin`."""
        sections = self._sections(branches, len(margin) // 3)
        for number, (shown, section_branches) in enumerate(sections, 1):
            is_last = number == len(sections)
            prefix = margin + ("└─ " if is_last else "├─ ")
            child_margin = margin + ("   " if is_last else "│  ")
            if shown:
                yield from self._branch(section_branches[0], prefix, child_margin)
            else:
                yield TreeRow(prefix, f"… {_summarise(section_branches)}")

    def _branch(self, branch: _Branch, prefix: str, child_margin: str) -> Iterator[TreeRow]:
        nodes, alone = branch
        if alone and nodes[0].member is not None:
            yield TreeRow(prefix, nodes[0].member)
        elif len(nodes) > 1:
            yield TreeRow(prefix, f"{len(nodes):,} side by side")
            yield from self.rows([_Branch([node]) for node in nodes], child_margin)
        elif len(parts := _in_order(nodes[0])) == 1:
            yield from self._branch(parts[0], prefix, child_margin)
        else:
            yield TreeRow(prefix, "in order")
            yield from self.rows(parts, child_margin)

    def _sections(self, branches: Sequence[_Branch], depth: int) -> list[_Section]:
        """Splits siblings into the branches that are shown and the stretches that are folded."""
        kept = self._indexes_to_show(branches, depth)
        sections: list[_Section] = []
        for index, branch in enumerate(branches):
            if index in kept or not sections or sections[-1].shown:
                sections.append(_Section(index in kept, []))
            sections[-1].branches.append(branch)
        return sections

    def _indexes_to_show(self, branches: Sequence[_Branch], depth: int) -> set[int]:
        indexes = range(len(branches))
        if depth > (_MAX_FOLDED_DEPTH if self._folding else _MAX_DEPTH):
            return set()
        max_unfolded = _KEEP_FIRST + _KEEP_LAST + 1 + (_KEEP_URGENT if depth == 0 else 0)
        if not self._folding or len(branches) <= max_unfolded:
            return set(indexes)
        urgency = [
            max(_urgency(node, self._focus) if alone else node.urgency for node in nodes)
            for nodes, alone in branches
        ]
        most_urgent = sorted(
            (index for index in indexes if urgency[index]), key=lambda index: -urgency[index]
        )[:_KEEP_URGENT]
        return {*indexes[:_KEEP_FIRST], *most_urgent, *indexes[-_KEEP_LAST:]}
