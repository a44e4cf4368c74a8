"""What goes wrong while a program runs. To add a fault, add a class here and list it in `FAULTS`."""

import time
from dataclasses import dataclass
from random import Random
from typing import ClassVar, NamedTuple, Self

from onward import Abort
from torture.programs import internals
from torture.programs.case import Case
from torture.programs.interpreter import Flow, Glitch, Refused

AROUND_CALL = ("before the call of", "after the call of")
AROUND_EFFECT = ("before the effect of", "after the effect of")
ROUND = "in round"  # the moment of a fault that the operator injects from outside; its place is a number
LAST_ROUND = 6


class Place(NamedTuple):
    """A node or job, with the moments at which it lets a fault in."""

    name: str
    moments: tuple[str, ...]
    is_timed: bool = False  # it is in a race or under a timeout, so that its speed matters
    is_transaction: bool = False


@dataclass(frozen=True)
class Fault:
    """Strikes the first `times` times that the program comes to a moment of a place."""

    place: str
    moment: str
    times: int = 1

    chance: ClassVar[float]  # at each place, in a program that has this kind of fault

    @classmethod
    def generate(cls, random: Random, place: Place, signals: list[str]) -> Self | None:
        """A random fault at this place, or None if this kind does not fit it."""
        raise NotImplementedError

    @classmethod
    def chance_at(cls, place: Place) -> float:
        """How likely this kind is at a place."""
        return cls.chance

    @property
    def action(self) -> str:
        """What it does, in words."""
        raise NotImplementedError

    async def inject(self, flow: Flow, label: str) -> None:
        """Strikes. `label` is unique to this strike."""
        raise NotImplementedError

    def __str__(self) -> str:
        times = f", {self.times} times" if self.times > 1 else ""
        return f"{self.action} {self.moment} {self.place}{times}"


@dataclass(frozen=True)
class Crash(Fault):
    """The process dies."""

    chance = 0.2
    action = "crash"

    @classmethod
    def generate(cls, random, place, signals):
        # Between an effect and its record is where most can go wrong.
        weights = [3 if moment == AROUND_EFFECT[1] else 1 for moment in place.moments]
        return cls(place.name, random.choices(place.moments, weights)[0], random.choice((1, 1, 1, 1, 2)))

    async def inject(self, flow, label):
        internals.crash()


@dataclass(frozen=True)
class Error(Fault):
    """A step's function raises. Only `Glitch` comes after the effect, as the others say there was none."""

    error: type[Exception] = Glitch

    chance = 0.35

    @classmethod
    def generate(cls, random, place, signals):
        if AROUND_EFFECT[0] not in place.moments:
            return None
        error = random.choice((Glitch, Glitch, Glitch, Refused, Refused, Abort))
        moment = random.choice(AROUND_EFFECT) if error is Glitch else AROUND_EFFECT[0]
        return cls(place.name, moment, random.choice((1, 1, 1, 2, 5)), error)

    @property
    def action(self):
        return f"raise {self.error.__name__}"

    async def inject(self, flow, label):
        raise self.error(f"{self.place}!{label}")


@dataclass(frozen=True)
class Delay(Fault):
    """A step's function is slow, and on a later run it is quick."""

    seconds: float = 0.04

    @classmethod
    def chance_at(cls, place):
        return 0.6 if place.is_timed else 0

    @classmethod
    def generate(cls, random, place, signals):
        if AROUND_EFFECT[0] not in place.moments:
            return None
        seconds = random.choice((0.002, 0.008, 0.02, 0.04, 0.04))
        return cls(place.name, random.choice(AROUND_EFFECT), random.choice((1, 1, 2)), seconds)

    @property
    def action(self):
        return f"take {self.seconds} s"

    async def inject(self, flow, label):
        await flow.pause(self.seconds)


@dataclass(frozen=True)
class Stall(Fault):
    """A rerun stands still for longer than its timeouts, as on a busy machine."""

    action = "stall a rerun"

    @classmethod
    def chance_at(cls, place):
        return 0.05 if place.is_timed else 0

    @classmethod
    def generate(cls, random, place, signals):
        return cls(place.name, random.choice(AROUND_CALL), times=3)

    async def inject(self, flow, label):
        if flow.ctx.attempt > 1:
            time.sleep(0.03)


@dataclass(frozen=True)
class BadCommit(Fault):
    """The next commit is slow or lost, its reply is lost, or the process that makes it dies."""

    how: str = "slow"

    @classmethod
    def chance_at(cls, place):
        return 0.5 if place.is_timed else 0.15

    @classmethod
    def generate(cls, random, place, signals):
        weights = {"slow": 20 if place.is_timed else 1, "lost": 4, "reply lost": 4}
        weights |= {"crash before": 1, "crash after": 1}
        (how,) = random.choices(list(weights), list(weights.values()))
        moments = [moment for moment in place.moments if moment not in (AROUND_CALL[1], AROUND_EFFECT[0])]
        return cls(place.name, random.choice(moments), how=how)

    @property
    def action(self):
        return f"next commit: {self.how},"

    async def inject(self, flow, label):
        internals.request_bad_commit(flow.case.folder, self.how)


@dataclass(frozen=True)
class OperatorAction(Fault):
    """Something that a person does, in one of the operator's rounds or just as the job comes to a place."""

    @staticmethod
    def random_time(random: Random, place: Place) -> tuple[str, str]:
        """A place and a moment."""
        if random.random() < 0.5:
            return str(random.randint(0, LAST_ROUND)), ROUND
        # Onward refuses to change a job from inside a transaction's function.
        return place.name, random.choice(AROUND_CALL if place.is_transaction else place.moments)

    def perform(self, case: Case) -> None:
        """Does it."""
        raise NotImplementedError

    async def inject(self, flow, label):
        with internals.undisturbed():
            self.perform(flow.case)


@dataclass(frozen=True)
class Signal(OperatorAction):
    """A signal that may be early, in time or late."""

    name: str = ""

    chance = 0.6

    @classmethod
    def generate(cls, random, place, signals):
        return cls(*cls.random_time(random, place), name=random.choice(signals)) if signals else None

    @property
    def action(self):
        return f"signal {self.name}"

    def perform(self, case):
        case.signal(self.name)


@dataclass(frozen=True)
class Cancel(OperatorAction):
    """The main job is cancelled."""

    chance = 0.05
    action = "cancel main"

    @classmethod
    def generate(cls, random, place, signals):
        return cls(*cls.random_time(random, place))

    def perform(self, case):
        case.cancel()


# In this order they strike at one moment, so those that end the step come last.
FAULTS: tuple[type[Fault], ...] = (Signal, Cancel, BadCommit, Stall, Delay, Error, Crash)
