"""The faults that hit the database, and so every worker and the client."""

import time
from collections.abc import Callable
from contextlib import closing
from random import Random
from typing import Any

from tests.support.servers import Postgres
from torture.cluster import ROLE, connect
from torture.faults import slow_disk
from torture.faults.log import LONG_SHARE, FaultLog, duration


class SQLiteFaults:
    """SQLite has no server to lose. Its outages are those of its one write lock."""

    def __init__(self, url: str, log: FaultLog) -> None:
        self._url, self._log = url, log

    def lock(self, rng: Random) -> None:
        with closing(connect(self._url)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            with self._log.recording("lock database"):
                time.sleep(duration(rng, LONG_SHARE / 3))
                connection.execute("ROLLBACK")

    def slow_commits(self, rng: Random) -> None:
        with self._log.recording("slow commit"), slow_disk.stalled():
            time.sleep(duration(rng, LONG_SHARE / 3))


class PostgresFaults:
    """Acts on the server as its superuser, whom no limit on connections keeps out."""

    def __init__(self, server: Postgres, log: FaultLog) -> None:
        self._server, self._log = server, log
        self._admin = connect(server.url)

    def drop_connection(self, rng: Random) -> None:
        sessions = self._sessions()
        if pids := [pid for pid, busy in sessions if busy] or [pid for pid, _ in sessions]:
            with self._log.recording("drop connection"):
                self._admin.execute(f"SELECT pg_terminate_backend({rng.choice(pids)})")

    def restart(self, rng: Random) -> None:
        self._outage("restart database", self._server.stop, rng)

    def crash(self, rng: Random) -> None:
        self._outage("crash database", self._server.crash, rng)

    def slow_commits(self, rng: Random) -> None:
        """Has each commit wait for a standby that does not exist. It keeps its locks, and is not visible."""
        with self._log.recording("slow commit"):
            self._configure("SET synchronous_standby_names = absent")
            time.sleep(duration(rng))
            self._configure("RESET synchronous_standby_names")

    def refuse_connections(self, rng: Random) -> None:
        """Ends some sessions, and allows too few for all of them to come back."""
        pids = [pid for pid, _ in self._sessions()]
        ended = rng.sample(pids, rng.randint(len(pids) // 8, len(pids) // 3))
        with self._log.recording("too few connections"):
            self._admin.execute(f"ALTER ROLE {ROLE} CONNECTION LIMIT {len(pids) - len(ended)}")
            for pid in ended:
                self._admin.execute(f"SELECT pg_terminate_backend({pid})")
            time.sleep(duration(rng, 0.4))
            self._admin.execute(f"ALTER ROLE {ROLE} CONNECTION LIMIT -1")

    def _sessions(self) -> list[Any]:
        """The pid of each session of the workers and the client, and whether it is busy."""
        query = f"SELECT pid, state <> 'idle' FROM pg_stat_activity WHERE usename = '{ROLE}' ORDER BY pid"
        return self._admin.execute(query).fetchall()

    def _configure(self, change: str) -> None:
        self._admin.execute(f"ALTER SYSTEM {change}")
        self._admin.execute("SELECT pg_reload_conf()")

    def _outage(self, kind: str, end: Callable[[], None], rng: Random) -> None:
        self._admin.close()
        with self._log.recording(kind):
            end()
            time.sleep(duration(rng))
            self._server.start()
        self._admin = connect(self._server.url)
