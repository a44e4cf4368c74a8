"""Lays out the graph of a workflow in columns. In a large workflow, one node stands for many members."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from onward.model.task_spec import GROUP_TASK
from onward.store.queries.workflows import GraphMember, WorkflowGraph

# Sizes, in pixels.
NODE_WIDTH, NODE_HEIGHT = 184, 54
COLUMN_GAP, ROW_GAP, MARGIN = 56, 14, 16
UNDO_GAP = 56  # between the work and its undos, which are drawn below it

MAX_ROWS = 8  # a longer column has one node for each task
MAX_COLUMNS = 16  # a deeper workflow is folded into `FOLDED_COLUMNS`
FOLDED_COLUMNS = 5

STATES_BY_URGENCY = [
    "in_doubt",
    "failed",
    "running",
    "queued",
    "scheduled",
    "waiting",
    "cancelled",
    "succeeded",
]


@dataclass(slots=True)
class GraphNode:
    """A box in the drawing, which stands for one member of the workflow or for several."""

    number: int
    members: list[GraphMember]
    x: int
    y: int
    undo: bool  # its members are undos
    undoable: bool = False  # one of its members has registered an undo
    counts: Counter[str] = field(default_factory=Counter)  # of its members, by state
    marks: Counter[str] = field(default_factory=Counter)  # of its members, by what `undo_marks` says

    @property
    def title(self) -> str:
        """The name of its task, or how many tasks it has."""
        tasks = {member.task for member in self.members}
        if len(tasks) > 1:
            return f"{len(tasks)} tasks"
        return "group" if GROUP_TASK in tasks else tasks.pop()

    @property
    def state(self) -> str:
        """The most urgent of its members' states."""
        return min(self.counts, key=STATES_BY_URGENCY.index)


class Drawing(NamedTuple):
    """The nodes and SVG paths of a workflow, ready for the template."""

    nodes: list[GraphNode]
    edges: list[tuple[str, str]]  # a path, and the state of the node that it leaves
    undo_edges: list[tuple[int, str]]  # an undo's node, and the path to the work that it takes back
    width: int
    height: int
    undos_at: int | None  # the y of the first undo


def draw(graph: WorkflowGraph) -> Drawing:
    """Lays out a workflow from left to right, with its undos below."""
    parents = defaultdict(list)
    for child, parent in graph.edges:
        parents[child].append(parent)
    nodes: list[GraphNode] = []
    work = [member for member in graph.members if member.id not in graph.undoes]
    undos = [member for member in graph.members if member.id in graph.undoes]
    bottom = _place(nodes, work, parents, MARGIN, undo=False)
    undos_at = bottom + UNDO_GAP if undos else None
    if undos_at is not None:
        bottom = _place(nodes, undos, parents, undos_at, undo=True)
    node_of = {member.id: node.number for node in nodes for member in node.members}
    for job_id in graph.undoable & node_of.keys():
        nodes[node_of[job_id]].undoable = True
    for job_id, mark in undo_marks(graph).items():
        nodes[node_of[job_id]].marks[mark] += 1
    edges = {
        (node_of[parent], node_of[child])
        for child, parent in graph.edges
        if parent in node_of and child in node_of
    }
    undo_edges = {
        (node_of[undo], node_of[undone]) for undo, undone in graph.undoes.items() if undone in node_of
    }
    return Drawing(
        nodes,
        [
            (_edge_path(nodes[start], nodes[end], nodes), nodes[start].state)
            for start, end in sorted(edges)
            if nodes[start].x < nodes[end].x
        ],
        [(start, _undo_path(nodes[start], nodes[end])) for start, end in sorted(undo_edges)],
        max((node.x for node in nodes), default=0) + NODE_WIDTH + MARGIN,
        bottom + MARGIN,
        undos_at,
    )


def undo_marks(graph: WorkflowGraph) -> dict[str, str]:
    """Says, by id, whether the work of each member has been undone, if the workflow has run any undos."""
    if not (graph.undoes or graph.skipped_undos):
        return {}
    states = {member.id: member.state for member in graph.members}
    outcomes = defaultdict(set)  # for each member, whether its undos have succeeded
    for undo, work in graph.undoes.items():
        for member in graph.covered.get(work, [work]):
            outcomes[member].add(states[undo] == "succeeded")
    marks = {}
    for member, state in states.items():
        if outcomes[member] == {True}:
            marks[member] = "undone"
        elif True in outcomes[member]:
            marks[member] = "partly undone"
        elif outcomes[member] or (member in graph.undoable and state == "succeeded" and graph.has_failed):
            marks[member] = "still stands"
    return marks


def _place(
    nodes: list[GraphNode], members: list[GraphMember], parents: dict[str, list[str]], top: int, undo: bool
) -> int:
    """Adds the nodes for `members`, and returns how far down they reach."""
    columns = [_bundles(column, folded) for column, folded in _columns(members, parents)]
    rows, row_height = max(map(len, columns), default=0), NODE_HEIGHT + ROW_GAP
    for column_number, bundles in enumerate(columns):
        for row_number, bundle in enumerate(bundles):
            y = top + row_number * row_height + (rows - len(bundles)) * row_height // 2
            counts = Counter(member.state for member in bundle)
            nodes.append(
                GraphNode(
                    len(nodes),
                    bundle,
                    MARGIN + column_number * (NODE_WIDTH + COLUMN_GAP),
                    y,
                    undo,
                    counts=counts,
                )
            )
    return top + rows * row_height - ROW_GAP


def _columns(
    members: list[GraphMember], parents: dict[str, list[str]]
) -> list[tuple[list[GraphMember], bool]]:
    """Puts members in columns by their depth. Each column comes with whether depths were folded together."""
    depth: dict[str, int] = {}
    for member in members:
        depth[member.id] = 1 + max(
            [depth.get(parent, -1) for parent in parents.get(member.id, ())], default=-1
        )
    layers = max(depth.values(), default=0) + 1
    folded = layers > MAX_COLUMNS
    columns = defaultdict(list)
    for member in members:
        columns[depth[member.id] * FOLDED_COLUMNS // layers if folded else depth[member.id]].append(member)
    return [(columns[number], folded) for number in sorted(columns)]


def _bundles(column: list[GraphMember], folded: bool) -> list[list[GraphMember]]:
    """Splits a column into at most `MAX_ROWS` lists of members, one for each node."""
    if len(column) <= MAX_ROWS and not folded:
        return [[member] for member in column]
    by_task = defaultdict(list)
    for member in column:
        by_task[member.task].append(member)
    bundles = list(by_task.values())
    if len(bundles) > MAX_ROWS:
        bundles.sort(key=len, reverse=True)
        bundles[MAX_ROWS - 1 :] = [[member for bundle in bundles[MAX_ROWS - 1 :] for member in bundle]]
    return bundles


def _edge_path(start: GraphNode, end: GraphNode, nodes: list[GraphNode]) -> str:
    """Returns the path of an edge. It goes round the nodes in between, or it would seem to join them."""
    x, y = start.x + NODE_WIDTH, start.y + NODE_HEIGHT // 2
    path = f"M{x} {y}"
    while x + COLUMN_GAP < end.x:
        blocking = (
            node for node in nodes if node.x == x + COLUMN_GAP and node.y - 4 < y < node.y + NODE_HEIGHT + 4
        )
        to_y = next((node.y - ROW_GAP // 2 for node in blocking), y)
        path += f"{_bend(x, y, to_y, COLUMN_GAP)}h{NODE_WIDTH}"
        x, y = x + COLUMN_GAP + NODE_WIDTH, to_y
    return path + _bend(x, y, end.y + NODE_HEIGHT // 2, COLUMN_GAP - 6)


def _bend(x: int, y: int, to_y: int, width: int) -> str:
    return f"C{x + width // 2} {y} {x + width // 2} {to_y} {x + width} {to_y}"


def _undo_path(undo: GraphNode, work: GraphNode) -> str:
    """Returns the path from an undo to its work. It runs between two columns, so it crosses no node."""
    stagger = undo.number % 4  # keeps the paths of neighbouring undos apart
    turn_x, turn_y = work.x + NODE_WIDTH + 12 + stagger * 6, undo.y - 10 - stagger * 5
    start = f"M{undo.x + NODE_WIDTH - 24} {undo.y}"
    return f"{start}V{turn_y}H{turn_x}V{work.y + NODE_HEIGHT - 10}H{work.x + NODE_WIDTH}"
