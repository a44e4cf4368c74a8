"""Plays the workers' part by hand on the real store, so that a test chooses what overlaps with what."""

from datetime import UTC, datetime

import pytest

from onward import App
from onward.model.capacity import Capacity
from onward.model.claims import AttemptResult
from onward.model.failure import ErrorInfo
from onward.model.states import Cause
from onward.model.values.decoding import stored_arguments
from onward.store.engine import cycle
from onward.store.engine import prune as removal
from onward.store.engine.claim import ClaimConfig
from onward.testing import Sandbox

START = datetime(2040, 1, 2, tzinfo=UTC)  # a Monday

_LEFTOVERS = " UNION ALL ".join(
    [
        *(f"SELECT '{table}' FROM onward_{table}" for table in ("turns", "gates", "joins")),
        "SELECT 'holds' FROM onward_holds WHERE span IS NULL",
        "SELECT 'jobs' FROM onward_jobs WHERE ended_at IS NULL OR gate IS NOT NULL OR wake_at IS NOT NULL",
        "SELECT 'keys' FROM onward_keys WHERE kind = 'unique'",
        "SELECT 'workflows' FROM onward_workflows WHERE unfinished <> 0 OR ended_at IS NULL",
    ]
)


def leftovers(app):
    """The tables that still hold something for work in progress."""
    return set(app.database.read(lambda tx: tx.column(_LEFTOVERS)))


def names(claims):
    """Each claim's first argument."""
    return [first_argument(claim) for claim in claims]


def first_argument(claim):
    return stored_arguments(claim.args)[0][0]


@pytest.fixture
def app():
    return App(name="tests", keep=0)


@pytest.fixture
def box(app, url):
    with Sandbox(app, url if url.startswith("postgres") else None, start=START) as box:
        yield box


@pytest.fixture
def hands(box):
    return Hands(box)


class Hands:
    def __init__(self, box):
        self.app, self._engine = box.app, box.engine

    def claim(self, most=100, timers=True):
        self._engine.announce()
        claims = []
        while True:
            capacity = Capacity(free_threads=most - len(claims), has_threads=True)
            report = self._commit(cycle.Batch(), cycle.CycleRequest(capacity, timers))
            claims += report.claims
            if len(claims) == most or not (timers and report.made_work):
                return claims

    def succeed(self, *claims, result="null"):
        self._commit(cycle.Batch(successes=[(claim, result, 0.0, 0.0) for claim in claims]))

    def fail(self, claim, retry_in=None, harmless=False):
        error = ErrorInfo("RuntimeError", "broken")
        self.end(claim, Cause.RAISED, error=error, delay=retry_in, harmless=harmless)

    def end(self, claim, cause, **facts):
        self._commit(
            cycle.Batch(attempt_results=[AttemptResult(claim.id, claim.token, cause, 0.0, 0.0, **facts)])
        )

    def finish_all(self):
        """Lets everything succeed, and returns the names in the order of their starts."""
        started = []
        while claims := self.claim():
            started += names(claims)
            self.succeed(*claims)
        return started

    def skip(self, seconds):
        """Time passes with no worker about."""
        self._engine.now += seconds

    def prune(self):
        cursor = removal.PruneCursor()
        while cursor is not None:
            cursor = self.app.database.write(lambda tx, at=cursor: removal.prune_some(tx, 0.0, at))

    def _commit(self, batch, request=None):
        claim_config = ClaimConfig("by-hand", self.app.identity, self.app.task_specs())
        request = request or cycle.CycleRequest()
        return self.app.database.write(lambda tx: cycle.run(tx, claim_config, batch, request, 0.0))
