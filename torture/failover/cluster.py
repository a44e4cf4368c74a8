"""A Patroni cluster of three PostgreSQL servers with its etcd, on loopback and in scratch folders."""

import json
import os
import secrets
import signal
import sys
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import psycopg

from tests.support import programs
from tests.support.processes import live_processes
from tests.support.servers import Server, free_port
from tests.support.waiting import wait_until

# In seconds. A dead primary is replaced once its `ttl` has run out, and 20 is the least that Patroni allows.
TIMING = {"ttl": 20, "loop_wait": 2, "retry_timeout": 5}
MEMBERS = 3
PATRONI = Path(__file__).parents[2] / ".venv-patroni/bin/patroni"  # `make failover` installs it
SETTLE_TIMEOUT = 120


def _program(name: str) -> Path:
    return programs.find(name) or sys.exit(programs.advice(name))


def _send(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


class Etcd(Server):
    """The store in which Patroni elects its leader."""

    ready = "ready to serve client requests"

    def command(self) -> list[Any]:
        clients, peers = f"http://127.0.0.1:{self.port}", f"http://127.0.0.1:{free_port()}"
        return [
            *("env", "ETCD_UNSUPPORTED_ARCH=arm64", self.program),  # before 3.5, it needs this on Arm
            *("--name=only", "--data-dir=data", f"--initial-cluster=only={peers}"),
            *(f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}"),
            *(f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"),
        ]


class Member(Server):
    """One Patroni, and the PostgreSQL server that it runs."""

    ready = "INFO:"
    kill_signal = signal.SIGTERM  # on which Patroni stops its server

    def __init__(self, name: str, etcd: Etcd, password: str, is_synchronous: bool) -> None:
        super().__init__(PATRONI)
        self.name, self.api_port = name, free_port()
        self.admin_url = f"postgresql://postgres:{password}@127.0.0.1:{self.port}/postgres"
        self._etcd, self._password, self._is_synchronous = etcd, password, is_synchronous

    def __exit__(self, *details: object) -> None:
        self.kill(signal.SIGQUIT)  # which lets the server give back its shared memory
        super().__exit__(*details)

    def command(self) -> list[Any]:
        api, server = f"127.0.0.1:{self.api_port}", f"127.0.0.1:{self.port}"
        shared = {
            **TIMING,
            "synchronous_mode": self._is_synchronous,
            "synchronous_mode_strict": self._is_synchronous,
            "maximum_lag_on_failover": 2**30,
            "postgresql": {"use_pg_rewind": True, "parameters": {"wal_keep_size": "256MB"}},
        }
        config = {
            "scope": "onward",
            "name": self.name,
            "etcd3": {"host": f"127.0.0.1:{self._etcd.port}"},
            "restapi": {"listen": api, "connect_address": api},
            "watchdog": {"mode": "off"},
            "bootstrap": {"dcs": shared, "initdb": [{"encoding": "UTF8"}, "data-checksums"]},
            "postgresql": {
                "listen": server,
                "connect_address": server,
                "data_dir": str(self.folder / "data"),
                "bin_dir": str(_program("postgres").resolve().parent),
                "pgpass": str(self.folder / "pgpass"),
                "authentication": {
                    "superuser": {"username": "postgres", "password": self._password},
                    "replication": {"username": "replicator", "password": self._password},
                },
                "pg_hba": [f"host {name} all 127.0.0.1/32 scram-sha-256" for name in ("all", "replication")],
                "basebackup": {"checkpoint": "fast"},
                # With mmap, a killed server leaves nothing behind in /dev/shm.
                "parameters": {"unix_socket_directories": "", "dynamic_shared_memory_type": "mmap"},
            },
        }
        return [self.program, self._write("patroni.yml", json.dumps(config))]

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        """Runs a statement as the superuser. Returns no rows if the server cannot be reached."""
        with (
            suppress(psycopg.OperationalError),
            psycopg.connect(self.admin_url, autocommit=True, connect_timeout=2) as connection,
        ):
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else []
        return []

    def ask_patroni(self, path: str, body: dict[str, str] | None = None) -> bytes:
        """Calls Patroni's HTTP API."""
        data = None if body is None else json.dumps(body).encode()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{self.api_port}{path}", data, SETTLE_TIMEOUT) as response:
            return response.read()

    def freeze(self) -> None:
        """Stops Patroni and the server. The kernel keeps their sockets open."""
        _send(self._pids(), signal.SIGSTOP)
        _send(self._pids(), signal.SIGSTOP)  # for any that were being started

    def thaw(self) -> None:
        _send(self._pids(), signal.SIGCONT)

    def kill(self, number: int = signal.SIGKILL) -> None:
        """Kills Patroni, and sends the server's processes `number`. None of them sees another die."""
        self.freeze()
        pids = self._pids()
        self._stop_with(signal.SIGKILL)
        _send(pids, number)
        _send(pids, signal.SIGCONT)
        wait_until(lambda: not live_processes().keys() & pids, what=f"{self.name} to end")
        # Its number may be another process's by the next start.
        (self.folder / "data/postmaster.pid").unlink(missing_ok=True)

    def hold_back_replication(self) -> None:
        """Stops the processes that send this server's log to its standbys."""
        _send([pid for (pid,) in self.query("SELECT pid FROM pg_stat_replication")], signal.SIGSTOP)

    def _pids(self) -> list[int]:
        """Patroni, the server, which Patroni starts apart from itself, and all their descendants."""
        tree = {self.process.pid} if self.process and self.process.poll() is None else set()
        with suppress(FileNotFoundError, IndexError):
            # In single-user mode, in which Patroni replays the log after a crash, the number is negative.
            tree.add(abs(int((self.folder / "data/postmaster.pid").read_text().split()[0])))
        parents = live_processes()
        while children := {pid for pid, parent in parents.items() if parent in tree} - tree:
            tree |= children
        return sorted(tree)


class Cluster(ExitStack):
    """The running cluster. `url` names all its members, the first primary first, as an ordinary role."""

    def __init__(self) -> None:
        super().__init__()
        self.members: list[Member] = []

    def start(self, is_synchronous: bool) -> None:
        self._is_synchronous, password = is_synchronous, secrets.token_hex(8)
        etcd = self.enter_context(Etcd(_program("etcd")))
        for number in range(1, MEMBERS + 1):
            self.members.append(self.enter_context(Member(f"db{number}", etcd, password, is_synchronous)))
            wait_until(lambda: "I am (db1), the leader" in self.members[0].log, SETTLE_TIMEOUT, "a leader")
        primary = self.wait_until_whole()
        primary.query(f"CREATE ROLE shop LOGIN PASSWORD '{password}'")
        primary.query("CREATE SCHEMA shop AUTHORIZATION shop")
        addresses = ",".join(f"127.0.0.1:{member.port}" for member in self.members)
        self.url = f"postgresql://shop:{password}@{addresses}/postgres"

    def wait_until_whole(self) -> Member:
        """Waits until the others follow the primary, and one could take over. Returns the primary."""

        def primary() -> Member | None:
            with suppress(OSError):
                roles = self.roles()
                leader = next((member for member in self.members if roles.get(member.name) == "leader"), None)
                if leader and ("sync_standby" in roles.values() or not self._is_synchronous):
                    following = leader.query("SELECT 1 FROM pg_stat_replication WHERE state = 'streaming'")
                    return leader if len(following) == MEMBERS - 1 else None
            return None

        return wait_until(primary, SETTLE_TIMEOUT, "all members to follow one primary")

    def roles(self) -> dict[str, str]:
        """Patroni's view of each member: `leader`, `sync_standby` or `replica`."""
        listed = json.loads(self.members[0].ask_patroni("/cluster"))["members"]
        return {member["name"]: member["role"] for member in listed}
