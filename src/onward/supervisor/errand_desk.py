"""Finds runners for errands, and sees that each errand ends."""

import time
from collections import deque

from onward.supervisor import errands
from onward.supervisor.child import Child
from onward.supervisor.crew import Crew
from onward.supervisor.errands import Delivery, Errand, Judgement
from onward.supervisor.journal import Journal
from onward.supervisor.outbox import Outbox


class ErrandDesk:
    def __init__(self, crew: Crew, outbox: Outbox, journal: Journal) -> None:
        self._crew, self._outbox, self._journal = crew, outbox, journal
        self.waiting: deque[Errand] = deque()
        self._under_suspicion = False  # one was cut off beside a job, so the next gets a runner to itself

    def unfinished(self) -> list[Errand]:
        return [*self.waiting, *(child.errand for child in self._crew.children if child.errand is not None)]

    def takes_notices(self) -> bool:
        under_way = any(isinstance(errand, Delivery) for errand in self.unfinished())
        return not under_way and any(child.usable for child in self._crew.children)

    def place(self) -> None:
        while self.waiting and (child := self._runner_for(self.waiting[0])):
            child.errand = errand = self.waiting.popleft()
            errand.active_at = time.monotonic()
            child.send(*errand.message())
        if self.waiting:
            self._crew.grow()

    def _runner_for(self, errand: Errand) -> Child | None:
        """A busy one serves if there can be no other, so that long jobs cannot hold up an alarm."""
        alone = self._crew.expects_another() or (self._under_suspicion and isinstance(errand, Delivery))
        free = (
            child
            for child in self._crew.children
            if child.usable and child.errand is None and not (child.held and (alone or child.exclusive))
        )
        return min(free, key=lambda child: len(child.held), default=None)

    def heard(self, child: Child, event: str) -> None:
        if isinstance(errand := child.errand, Delivery):
            del errand.notices[event]
            self._outbox.batch.heard.append(event)
            errand.active_at = time.monotonic()
            if not errand.notices:
                child.errand, self._under_suspicion = None, False

    def judged(self, child: Child, delay: float | None) -> None:
        if isinstance(errand := child.errand, Judgement):
            self._outbox.batch.endings.append(errand.ending._replace(delay=delay))
            child.errand = None

    def is_overdue(self, child: Child, now: float) -> bool:
        return child.errand is not None and now - child.errand.active_at > errands.PATIENCE

    def cut_off(self, child: Child, fate: str | None) -> None:
        """`fate` says what befell the errand, if that may be its own fault."""
        if (errand := child.errand) is None:
            return
        if fate is not None:
            self._journal.say("error", f"{errand} {fate}")
            self._under_suspicion |= bool(child.held)
        self._abandon(errand, charged=fate is not None and not child.held)
        child.errand = None

    def abandon_all(self) -> None:
        while self.waiting:
            self._abandon(self.waiting.popleft(), charged=False)
        for child in self._crew.children:
            if child.errand is not None:
                self.cut_off(child, None)
                child.retiring = True
                if not child.held:
                    child.kill()

    def _abandon(self, errand: Errand, charged: bool) -> None:
        if isinstance(errand, Judgement):
            self._outbox.batch.endings.append(errand.ending)
        elif unheard := list(errand.notices):
            self._outbox.batch.unheard += [(unheard[:1], charged), (unheard[1:], False)]
