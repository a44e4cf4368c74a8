"""Lays a workflow out in columns, folding its members together until a person can take it in."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from onward.model.task_spec import GROUP_TASK
from onward.store.queries.workflows import Graph

WIDTH, HEIGHT, ACROSS, DOWN, MARGIN = 184, 54, 56, 14, 16
MOST_ROWS, MOST_COLUMNS, FOLDED_COLUMNS = 8, 16, 5
BAND = 56  # between the work and its undos

Member = tuple[str, str, str]  # id, task and state


@dataclass(slots=True)
class Node:
    number: int
    members: list[Member]
    x: int
    y: int
    undo: bool
    undoable: bool = False
    counts: Counter[str] = field(default_factory=Counter)

    @property
    def title(self) -> str:
        tasks = {task for _, task, _ in self.members}
        return f"{len(tasks)} tasks" if len(tasks) > 1 else "group" if GROUP_TASK in tasks else tasks.pop()

    @property
    def state(self) -> str:
        """The one that most deserves a look."""
        return min(self.counts, key=URGENCY.index)


class Drawing(NamedTuple):
    nodes: list[Node]
    edges: list[tuple[str, str]]  # a path, and the state of the node that it leaves
    undo_edges: list[tuple[int, str]]  # an undo's node, and the path to the work that it takes back
    width: int
    height: int
    undos_at: int | None


URGENCY = ["in_doubt", "failed", "running", "queued", "scheduled", "waiting", "cancelled", "succeeded"]


def draw(graph: Graph) -> Drawing:
    parents = defaultdict(list)
    for child, parent in graph.edges:
        parents[child].append(parent)
    nodes: list[Node] = []
    bottom = _place(
        nodes, [m for m in graph.members if m[0] not in graph.undoes], parents, MARGIN, undo=False
    )
    undos_at = bottom + BAND if graph.undoes else None
    if undos_at is not None:
        bottom = _place(
            nodes, [m for m in graph.members if m[0] in graph.undoes], parents, undos_at, undo=True
        )
    home = {member[0]: node.number for node in nodes for member in node.members}
    for job in graph.undoable & home.keys():
        nodes[home[job]].undoable = True
    links = {(home[parent], home[child]) for child, parent in graph.edges if parent in home and child in home}
    undone = {(home[undo], home[work]) for undo, work in graph.undoes.items() if work in home}
    return Drawing(
        nodes,
        [
            (_across(nodes[a], nodes[b], nodes), nodes[a].state)
            for a, b in sorted(links)
            if nodes[a].x < nodes[b].x
        ],
        [(a, _up(nodes[a], nodes[b])) for a, b in sorted(undone)],
        max((node.x for node in nodes), default=0) + WIDTH + MARGIN,
        bottom + MARGIN,
        undos_at,
    )


def _place(
    nodes: list[Node], members: list[Member], parents: dict[str, list[str]], top: int, undo: bool
) -> int:
    """Adds the nodes for `members`, and returns how far down they reach."""
    columns = [_bundles(column, folded) for column, folded in _columns(members, parents)]
    rows, pitch = max(map(len, columns), default=0), HEIGHT + DOWN
    for across, bundles in enumerate(columns):
        for down, bundle in enumerate(bundles):
            y = top + down * pitch + (rows - len(bundles)) * pitch // 2
            counts = Counter(state for _, _, state in bundle)
            nodes.append(Node(len(nodes), bundle, MARGIN + across * (WIDTH + ACROSS), y, undo, counts=counts))
    return top + rows * pitch - DOWN


def _columns(members: list[Member], parents: dict[str, list[str]]) -> list[tuple[list[Member], bool]]:
    depth: dict[str, int] = {}
    for job, _, _ in members:
        depth[job] = 1 + max([depth.get(parent, -1) for parent in parents.get(job, ())], default=-1)
    layers = max(depth.values(), default=0) + 1
    folded = layers > MOST_COLUMNS
    columns = defaultdict(list)
    for member in members:
        columns[depth[member[0]] * FOLDED_COLUMNS // layers if folded else depth[member[0]]].append(member)
    return [(columns[number], folded) for number in sorted(columns)]


def _bundles(column: list[Member], folded: bool) -> list[list[Member]]:
    if len(column) <= MOST_ROWS and not folded:
        return [[member] for member in column]
    by_task = defaultdict(list)
    for member in column:
        by_task[member[1]].append(member)
    bundles = list(by_task.values())
    if len(bundles) > MOST_ROWS:
        bundles.sort(key=len, reverse=True)
        bundles[MOST_ROWS - 1 :] = [[member for bundle in bundles[MOST_ROWS - 1 :] for member in bundle]]
    return bundles


def _across(start: Node, end: Node, nodes: list[Node]) -> str:
    """It goes round the nodes in between, or it would seem to join them."""
    x, y = start.x + WIDTH, start.y + HEIGHT // 2
    path = f"M{x} {y}"
    while x + ACROSS < end.x:
        blocking = (node for node in nodes if node.x == x + ACROSS and node.y - 4 < y < node.y + HEIGHT + 4)
        to_y = next((node.y - DOWN // 2 for node in blocking), y)
        path += f"{_bend(x, y, to_y, ACROSS)}h{WIDTH}"
        x, y = x + ACROSS + WIDTH, to_y
    return path + _bend(x, y, end.y + HEIGHT // 2, ACROSS - 6)


def _bend(x: int, y: int, to_y: int, width: int) -> str:
    return f"C{x + width // 2} {y} {x + width // 2} {to_y} {x + width} {to_y}"


def _up(undo: Node, work: Node) -> str:
    """Through the gap beside the work's column, where it crosses no node."""
    gap, lane = work.x + WIDTH + 12 + undo.number % 4 * 6, undo.y - 10 - undo.number % 4 * 5
    return f"M{undo.x + WIDTH - 24} {undo.y}V{lane}H{gap}V{work.y + HEIGHT - 10}H{work.x + WIDTH}"
