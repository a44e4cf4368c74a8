"""Shares a worker's budget of PostgreSQL connections among its runners.

A runner needs a permit for each connection that it opens, and returns the permit when it has closed it.
"""

from collections import Counter
from typing import NamedTuple

from onward.model.worker_config import MAX_DEFAULT_CONNECTIONS, MIN_CONNECTIONS
from onward.text.format import format_count
from onward.worker import protocol
from onward.worker.clock import NEVER, Clock
from onward.worker.log import WorkerLog
from onward.worker.pool.runner_handle import RunnerHandle

SUPERVISOR_CONNECTIONS = 2  # one for its work, and one that listens and sends late heartbeats
SHARE_FOR = 0.5  # how far ahead runners are told to pass their connections on
LOG_AFTER = 0.1  # of waiting for a permit
SPARE_KEPT_FOR = 10.0  # after its last use by the supervisor
LOG_INTERVAL = 60.0
REFUSAL_EXPIRES = 10.0  # a runner that still wants a connection tries again sooner than this


class _Holder(NamedTuple):
    """One of a runner's two pools."""

    runner: RunnerHandle
    for_user: bool  # its connections are for `ctx.transaction`


class ConnectionBudget:
    """Grants permits in turn, and has runners pass their connections on while another has none.

    One permit is never used for `ctx.transaction`, whose function may wait for a lock that is held by a job
    that needs a connection.
    """

    def __init__(self, fixed: int | None, log: WorkerLog, clock: Clock) -> None:
        self._fixed, self._log, self._clock = fixed, log, clock
        self.size = fixed or MIN_CONNECTIONS  # with the supervisor's own
        self._basis = "as --connections says"
        self._held: Counter[_Holder] = Counter()
        self._waiting: dict[_Holder, float] = {}  # since when, oldest first
        self._share_until = 0.0
        self._spare_used_at: float | None = None  # set while the supervisor has a third connection
        self._logged_at = {"warning": -NEVER, "outage": -NEVER}
        self._refusal = ""
        self._refused_since, self._refused_at = NEVER, -NEVER

    def resize(self, server_limit: int, workers: int) -> None:
        """Sets the default budget: an equal part of half the server's connections, within limits."""
        if self._fixed is None:
            self.size = max(
                MIN_CONNECTIONS, min(MAX_DEFAULT_CONNECTIONS, server_limit // 2 // max(1, workers))
            )
            self._basis = f"as the server allows {server_limit} and has {format_count(workers, 'worker')}"

    def handle(self, runner: RunnerHandle, report: protocol.ConnectionReport) -> None:
        """Acts on a runner's message about its connections."""
        match report:
            case protocol.WantConnection():
                self._waiting[_Holder(runner, report.for_user)] = self._clock.now()
            case protocol.ReturnConnections():
                self._held -= Counter({_Holder(runner, report.for_user): report.permits})
            case protocol.ConnectionOpened():
                self._refused_since = NEVER
            case protocol.ConnectionRefused():
                self._note_refusal(report)
        self.check()

    def take_spare(self) -> bool:
        """Returns whether the supervisor may use one more connection now. Runners come first."""
        has_room = self._room(for_user=True) >= (1 if self._spare_used_at is None else 0)
        if may_use := has_room and not self._waiting and self._refused_since == NEVER:
            self._spare_used_at = self._clock.now()
        return may_use

    def wants_spare_back(self) -> bool:
        """Returns whether the supervisor is to close its extra connection, and then call `return_spare`."""
        used_at = self._spare_used_at
        return used_at is not None and (bool(self._waiting) or self._clock.now() - used_at > SPARE_KEPT_FOR)

    def return_spare(self) -> None:
        """Notes that the supervisor's extra connection is closed."""
        self._spare_used_at = None
        self.check()

    def remove(self, runner: RunnerHandle) -> None:
        """Takes back the permits of a runner that has died."""
        for for_user in (False, True):
            self._held.pop(_Holder(runner, for_user), None)
            self._waiting.pop(_Holder(runner, for_user), None)

    def check(self) -> None:
        """Grants the permits that are free, and asks for connections to be passed on if more are needed."""
        if not self._waiting and not self._held:
            return
        now = self._clock.now()
        for holder in sorted(self._waiting, key=lambda holder: holder in self._held):
            if self._room(holder.for_user) > 0:
                del self._waiting[holder]
                self._held[holder] += 1
                holder.runner.send(protocol.GrantConnection(holder.for_user))
        if self._waiting and now - min(self._waiting.values()) > LOG_AFTER:
            self._log_now_and_then(
                "warning",
                f"jobs are waiting for a database connection: this worker's budget is {self.size}, "
                f"{self._basis}. For more, raise --connections, and the server's max_connections if need be",
            )
        is_refused = self._refused_since < NEVER and now - self._refused_at < REFUSAL_EXPIRES
        is_short = (
            is_refused or self._room(for_user=True) < 0 or not self._waiting.keys() <= self._held.keys()
        )
        if is_short and self._share_until - now < SHARE_FOR / 2:
            self._share_until = now + SHARE_FOR
            for runner in {holder.runner for holder in (*self._held, *self._waiting)}:
                runner.send(protocol.ShareConnections(self._share_until))

    def refused_for(self, seconds: float) -> str | None:
        """Returns the server's reason, if for that long it has refused every runner that asked."""
        is_current = self._clock.now() - self._refused_at < REFUSAL_EXPIRES
        return self._refusal if is_current and self._refused_at - self._refused_since > seconds else None

    def _room(self, for_user: bool) -> int:
        for_runners = self.size - SUPERVISOR_CONNECTIONS - (0 if self._spare_used_at is None else 1)
        room = for_runners - self._held.total()
        held_for_user = sum(count for holder, count in self._held.items() if holder.for_user)
        return min(room, for_runners - 1 - held_for_user) if for_user else room

    def _note_refusal(self, report: protocol.ConnectionRefused) -> None:
        self._log_now_and_then("outage", f"jobs are waiting for a database connection: {report.reason}")
        if report.has_none:
            now = self._clock.now()
            if self._refused_since == NEVER or now - self._refused_at >= REFUSAL_EXPIRES:
                self._refused_since = now
            self._refusal, self._refused_at = report.reason, now

    def _log_now_and_then(self, label: str, text: str) -> None:
        if (now := self._clock.now()) - self._logged_at[label] >= LOG_INTERVAL:
            self._logged_at[label] = now
            self._log.write(label, text)
