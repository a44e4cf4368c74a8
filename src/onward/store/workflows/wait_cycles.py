"""What waits for what, as plain data, and how to find the cycles in it that nothing can end."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple


class WaitNode(NamedTuple):
    """Something that can be waited for: a job, a whole workflow, or a run of a schedule."""

    kind: str  # "job", "workflow" or "run"
    id: str


class WaitReason(Enum):
    """Why a node waits. The value is how the error message says it."""

    JOIN = "joins"
    LOCK = "needs the lock {lock!r}, held by"
    OVERLAP = "may not overlap"
    EDGE = "comes after"
    ROLLBACK = "waits for the rollback of"
    MEMBER = "waits for"


@dataclass(frozen=True, slots=True)
class Wait:
    """What one node waits for. With `any_will_do` the first target to end frees it, else only the last."""

    reason: WaitReason
    targets: list[WaitNode]
    any_will_do: bool = False
    lock: str | None = None


def _waiters(links: Mapping[WaitNode, list[WaitNode]]) -> dict[WaitNode, list[WaitNode]]:
    """The links reversed: who waits for each node."""
    waiters = defaultdict(list)
    for node, targets in links.items():
        for target in targets:
            waiters[target].append(node)
    return waiters


def find_stuck(waits: Mapping[WaitNode, Wait]) -> dict[WaitNode, list[WaitNode]]:
    """The nodes that can never go on, each with those of its targets that cannot either."""
    needed = {
        node: 1 if wait.any_will_do else len(wait.targets) for node, wait in waits.items() if wait.targets
    }
    waiters = _waiters({node: wait.targets for node, wait in waits.items()})
    free = [node for node in waiters if node not in needed]
    while free:
        for waiter in waiters.get(free.pop(), ()):
            if waiter in needed:
                needed[waiter] -= 1
                if not needed[waiter]:
                    del needed[waiter]
                    free.append(waiter)
    return {node: [target for target in waits[node].targets if target in needed] for node in needed}


def find_cycles(stuck: Mapping[WaitNode, list[WaitNode]]) -> list[list[WaitNode]]:
    """One cycle from each deadlock that does not itself wait for another, whose end might free it."""
    waiters = _waiters(stuck)

    def roots(candidates: Iterable[WaitNode]) -> list[WaitNode]:
        """The candidates that do not wait, directly or not, for an earlier one."""
        found, covered = [], set[WaitNode]()
        for candidate in candidates:
            if candidate in covered:
                continue
            found.append(candidate)
            pending = [candidate]
            while pending:
                if (node := pending.pop()) not in covered:
                    covered.add(node)
                    pending += waiters.get(node, ())
        return found

    cycles = []
    # After one pass in each direction, no root waits for any other.
    for node in roots(reversed(roots(sorted(stuck)))):
        path: dict[WaitNode, int] = {}
        while node not in path:
            path[node] = len(path)
            node = stuck[node][0]
        cycles.append(list(path)[path[node] :])
    return cycles
