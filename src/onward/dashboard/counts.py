"""How many jobs are in each state: read afresh while they are few, and counted aside when they are many."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from onward.dashboard.caching import Cached
from onward.model.states import State
from onward.store.queries import counts
from onward.store.queries.counts import Lane

if TYPE_CHECKING:
    from onward.app import App

CAP = 5000


class Count(NamedTuple):
    jobs: int
    capped: bool  # there are more, which are still being counted

    def __str__(self) -> str:
        return f"{self.jobs:,}{'+' * self.capped}"


class Counts:
    def __init__(self, lanes: dict[State, list[Lane]], capped: set[State]) -> None:
        self._lanes, self.capped = lanes, capped

    def of(self, state: State, queue: str | None = None, task: str | None = None) -> Count:
        return Count(sum(lane.jobs for lane in self.lanes(state, queue, task)), state in self.capped)

    def lanes(self, state: State, queue: str | None = None, task: str | None = None) -> Iterator[Lane]:
        return (
            lane for lane in self._lanes[state] if queue in (None, lane.queue) and task in (None, lane.task)
        )

    @property
    def queues(self) -> set[str]:
        return {lane.queue for lanes in self._lanes.values() for lane in lanes} - {""}

    @property
    def tasks(self) -> set[str]:
        return {lane.task for lanes in self._lanes.values() for lane in lanes} - {""}


class Counter:
    def __init__(self, app: "App") -> None:
        self._app = app
        self._in_full = {state: Cached(partial(self._read, state, None)) for state in State}
        self._many: dict[State, Cached[list[Lane]]] = {}

    def read(self) -> Counts:
        lanes, capped = {}, set()
        for state in State:
            kept = self._many.get(state)
            lanes[state] = kept.get() if kept else self._read(state, CAP)
            if _total(lanes[state]) < CAP:
                self._many.pop(state, None)
                continue
            self._many.setdefault(state, Cached(partial(self._read, state, CAP)))
            if (in_full := self._in_full[state].latest()) and _total(in_full) >= CAP:
                lanes[state] = in_full
            else:
                capped.add(state)
        return Counts(lanes, capped)

    def expire(self) -> None:
        self._many.clear()

    def _read(self, state: State, cap: int | None) -> list[Lane]:
        return self._app.database.read(lambda tx: counts.lanes(tx, state, cap))


def _total(lanes: list[Lane]) -> int:
    return sum(lane.jobs for lane in lanes)
