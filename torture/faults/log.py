"""The record of the faults that were injected, and how long a fault lasts."""

import random
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from torture import settings

LONG_SHARE = 0.15  # of faults: those that outlast a lease


@dataclass
class Fault:
    """One injected fault: its kind, its time span, and the processes that it hit."""

    kind: str
    start: float  # from before it was caused
    end: float = float("inf")  # until after it was lifted
    supervisor: int | None = None
    runners: tuple[int, ...] = ()


class FaultLog(list[Fault]):
    """The faults so far, in the order in which they began."""

    @contextmanager
    def recording(
        self, kind: str, supervisor: int | None = None, runners: Sequence[int] = ()
    ) -> Iterator[None]:
        fault = Fault(kind, time.time(), supervisor=supervisor, runners=tuple(runners))
        self.append(fault)
        try:
            yield
        finally:
            fault.end = time.time()


def duration(rng: random.Random, long_share: float = LONG_SHARE) -> float:
    return settings.LEASE * (rng.uniform(1.5, 3) if rng.random() < long_share else rng.uniform(0.01, 0.2))
