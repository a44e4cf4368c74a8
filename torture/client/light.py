"""Enqueues the light and the plain jobs, in batches."""

import itertools
import random
from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any

from onward import Call, DatabaseUnavailable, chain
from torture import settings
from torture.workload import app, light
from torture.world import ledger

# A worker stops prefetching when it meets an interrupted job, so here each sync job costs it a transaction.
SYNC_JOBS_A_BATCH = 4
PIPELINE = ("do 1", "do 2", "do 3")
RESOURCES = {"ordered": 2, "throttled": 8, "shielded": 6}  # how many locks, limits and tenants there are


class LightClient:
    """Notes in the ledger each job that Onward acknowledged. One that it did not may or may not exist."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(f"light {seed}")
        self._numbers: dict[str, itertools.count[int]] = defaultdict(itertools.count)
        self._to_repeat: list[tuple[str, Call[Any]]] = []
        self._plain_offered = self._plain_batches = 0
        self.acknowledged: Counter[str] = Counter(plain=0, featured=0)

    def enqueue_light(self, seconds: float) -> None:
        """Enqueues this many seconds' worth. The jobs that have a key are enqueued again with the next."""
        mix = settings.LIGHT_MIX
        kinds = self._random.choices(list(mix), list(mix.values()), k=round(seconds * sum(mix.values())))
        new = [(case := self._new_case(kind), self._call(case, kind)) for kind in kinds]
        repeats = self._to_repeat
        self._to_repeat = [each for each, kind in zip(new, kinds, strict=True) if kind == "deduplicated"]
        if _enqueue(new + repeats):
            self.acknowledged["featured"] += len(new) + (len(PIPELINE) - 1) * kinds.count("pipeline")

    def enqueue_plain(self, total: int) -> None:
        """Enqueues as many as it takes to have offered `total` since the start."""
        cases = [self._new_case("plain") for _ in range(total - self._plain_offered)]
        # Every other batch has tenants, so that workers claim both with and without turns.
        names = (None, "x", "y") if self._plain_batches % 2 else (None,)
        in_turn = itertools.cycle([light.async_plain.using(tenant=name) for name in names])
        tasks = itertools.chain([light.plain] * SYNC_JOBS_A_BATCH, in_turn)
        self._plain_batches += 1
        self._plain_offered += len(cases)
        if _enqueue([(case, next(tasks).bind(case)) for case in cases]):
            self.acknowledged["plain"] += len(cases)

    def _new_case(self, kind: str) -> str:
        return f"{kind}-{next(self._numbers[kind])}"

    def _call(self, case: str, kind: str) -> Call[Any]:
        resource = f"{kind} {self._random.randrange(RESOURCES.get(kind, 1))}"
        match kind:
            case "stepped":
                return light.stepped.bind(case, self._random.choice(("keyed", "keyed", "checked", "once")))
            case "deduplicated":
                return light.deduplicated.using(key=case).bind(case)
            case "pipeline":
                return chain(*(light.link.bind(case, name) for name in PIPELINE))
            case "napper":
                return light.napper.bind(case)
            case "ordered":
                return light.ordered.using(lock=resource).bind(case, resource)
        return app.tasks[kind].bind(case, resource)


def _enqueue(calls: list[tuple[str, Call[Any]]]) -> bool:
    with suppress(DatabaseUnavailable):
        for (case, _), job in zip(calls, app.enqueue_many(call for _, call in calls), strict=True):
            ledger.note(case, "acknowledged", job=job.id)
        return True
    return False
