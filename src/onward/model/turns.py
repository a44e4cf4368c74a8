"""The order in which tenants' jobs start: a weighted round robin within each priority.

Tenants take turns in the order of their names. In its turn a tenant starts as many jobs as its weight, oldest
first. All that is remembered is whose turn it is, so an idle tenant costs nothing and saves up nothing.

A line is a set of waiting jobs, such as a task queue. Only its front is read: the next few tenants, and the
first few jobs of each. The order goes as far as those fronts prove it.
"""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import groupby
from typing import Generic, NamedTuple, TypeVar

Line = TypeVar("Line", bound=Hashable)

_MAX_PRIORITIES = 32  # for which the turn is remembered

_Place = tuple[int, bool, str]  # sorts by priority, and then by how soon a tenant's turn comes


class Turn(NamedTuple):
    """Whose turn it is, and how many jobs that tenant has started in it."""

    tenant: str
    used: int = 0


@dataclass(slots=True)
class Turns:
    """Whose turn it is at each priority."""

    first: str = ""  # who begins at a priority that has had no turn yet
    by_priority: dict[int, Turn] = field(default_factory=dict)

    def at(self, priority: int) -> Turn:
        """Whose turn it is at this priority."""
        return self.by_priority.get(priority) or Turn(self.first)

    def move_to(self, priority: int, turn: Turn) -> None:
        """Notes the turn in which the latest job of this priority has started."""
        self.by_priority.pop(priority, None)
        self.by_priority[priority] = turn
        if len(self.by_priority) > _MAX_PRIORITIES:
            del self.by_priority[next(iter(self.by_priority))]

    def dump(self) -> str:
        """The stored form."""
        return json.dumps([self.first, list(self.by_priority.items())])

    @classmethod
    def load(cls, text: str | None) -> "Turns":
        """Reads what `dump` wrote, or begins afresh."""
        first, pairs = json.loads(text) if text else ("", [])
        return cls(first, {priority: Turn(*turn) for priority, turn in pairs})


class Share(NamedTuple):
    """The first jobs that one tenant has in a line at one priority."""

    priority: int
    tenant: str
    weight: int  # 0 while the tenant is paused
    jobs: list[tuple[float, str]]  # the due time and id of each
    has_more: bool  # it may have jobs beyond these


class Front(NamedTuple):
    """The next shares of a line."""

    shares: list[Share]
    has_more: bool  # the line may have shares beyond these


class Pick(NamedTuple, Generic[Line]):
    """A job, at its place in the order."""

    line: Line
    priority: int
    tenant: str
    used: int  # of the tenant's turn, with this job
    job_id: str


class Shortage(Enum):
    """What the fronts lacked for the order to go on."""

    TENANTS = auto()
    JOBS = auto()


@dataclass(slots=True)
class _Contender(Generic[Line]):
    """One tenant's jobs at one priority, from all lines, with the oldest last."""

    tenant: str
    weight: int
    jobs: list[tuple[float, str, Line]]
    has_more: bool


class TurnOrder(Generic[Line]):
    """Yields the jobs of some lines in turn. If it ends before the lines do, `shortage` says why."""

    def __init__(self, turns: Turns, fronts: Mapping[Line, Front]) -> None:
        self._turns, self._fronts = turns, fronts
        self.shortage: Shortage | None = None

    def _place(self, share: Share) -> _Place:
        return -share.priority, share.tenant < self._turns.at(share.priority).tenant, share.tenant

    def __iter__(self) -> Iterator[Pick[Line]]:
        by_place = defaultdict(list)
        ends = []
        for line, front in self._fronts.items():
            places = list(map(self._place, front.shares))
            for place, share in zip(places, front.shares, strict=True):
                by_place[place].append((line, share))
            if front.has_more:
                ends.append(max(places))
        known_until = min(ends, default=None)  # a tenant that was not read may come right after this place
        known = sorted(place for place in by_place if known_until is None or place <= known_until)
        for negative_priority, level in groupby(known, key=lambda place: place[0]):
            is_whole = known_until is None or negative_priority < known_until[0]
            contenders = (_contender(by_place[place]) for place in level)
            yield from self._rounds(-negative_priority, contenders, is_whole)
            if self.shortage is not None:
                return

    def _rounds(
        self, priority: int, contenders: Iterator[_Contender[Line]], is_whole: bool
    ) -> Iterator[Pick[Line]]:
        """Yields the jobs of one priority. Without all its tenants, only the first round is known."""
        turn: Turn | None = self._turns.at(priority)
        while True:
            staying = []
            for each in contenders:
                used = turn.used if turn is not None and turn.tenant == each.tenant else 0
                while used < each.weight and each.jobs:
                    used += 1
                    _, job_id, line = each.jobs.pop()
                    yield Pick(line, priority, each.tenant, used, job_id)
                if used < each.weight and each.has_more:
                    self.shortage = Shortage.JOBS
                    return
                if each.weight and (each.jobs or each.has_more):
                    staying.append(each)
            if not is_whole:
                self.shortage = Shortage.TENANTS
            if not (is_whole and staying):
                return
            contenders, turn = iter(staying), None


def _contender(shares: list[tuple[Line, Share]]) -> _Contender[Line]:
    """Joins a tenant's shares, up to the first job that one which was not read might come before."""
    jobs = [(due_at, job_id, line) for line, share in shares for due_at, job_id in share.jobs]
    ends = [max(share.jobs) for _, share in shares if share.has_more]
    if ends and len(shares) > 1:
        known_until = min(ends)
        jobs = [job for job in jobs if job[:2] <= known_until]
    jobs.sort(key=lambda job: job[:2], reverse=True)
    _, first = shares[0]
    return _Contender(first.tenant, first.weight, jobs, bool(ends))
