"""Throwaway servers on loopback, from the system's binaries, as root or not."""

import base64
import hashlib
import hmac
import os
import pwd
import random
import re
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.waiting import wait_until

# Kills a server and removes its folder once our end of its pipe closes. That happens however this process
# ends, kill -9 included.
CLEANUP_SCRIPT = """
cat >/dev/null
if [ -f "$1/running" ]; then
    pid=$(cat "$1/running")
    kill -s "$2" "$pid"
    for _ in 1 2 3 4 5; do kill -0 "$pid" && sleep 1; done
fi
rm -rf "$1"
"""


def free_port():
    """Returns a free port below the range of outgoing ones, so none takes it while its server is down."""
    while True:
        port = random.SystemRandom().randrange(15000, 32000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port


def with_port(url, port):
    """Returns the URL with another port."""
    parts = urlsplit(url)
    return parts._replace(netloc=f"{parts.netloc.rpartition(':')[0]}:{port}").geturl()


def _folder_in_memory():
    """Returns a folder whose files stay in memory, or None if there is none with plenty of room."""
    folder = "/dev/shm"
    return folder if os.access(folder, os.W_OK) and shutil.disk_usage(folder).free > 4 * 2**30 else None


def _quick_scram_secret(password):
    """Returns a password as PostgreSQL stores it, hashed once. The usual 4,096 rounds slow every login."""
    salt = secrets.token_bytes(16)
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, 1)
    stored_key = hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
    parts = salt, stored_key, hmac.digest(salted, b"Server Key", "sha256")
    return "SCRAM-SHA-256$1:{}${}:{}".format(*(base64.b64encode(part).decode() for part in parts))


class Server:
    """A server that runs for the length of a `with` block.

    A subclass defines `command()`, and `ready`, the text in the log that shows it is up.
    """

    ready: str
    kill_signal = signal.SIGKILL

    def __init__(self, program, parent_folder=None):
        self.program = Path(program).resolve()
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="onward-server-", dir=parent_folder))
        self.process = None
        self._cleanup_process = subprocess.Popen(
            ["sh", "-c", CLEANUP_SCRIPT, "cleanup", self.folder, self.kill_signal.name.removeprefix("SIG")],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._account = {}
        if os.geteuid() == 0:  # PostgreSQL and PgBouncer refuse to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._stop_with(self.kill_signal)
        self._cleanup_process.communicate()

    @property
    def log(self):
        """All that the server has printed so far."""
        return (self.folder / "log").read_text(errors="replace")

    def start(self):
        """Starts the server, and waits until it is up."""
        already_logged = len(self.log) if self.process else 0
        self.process = self._spawn(self.command())
        (self.folder / "running").write_text(str(self.process.pid))

        def is_up():
            assert self.process.poll() is None, f"{self.program.name} did not start:\n{self.log}"
            return self.ready in self.log[already_logged:]

        wait_until(is_up, timeout=60, what=f"{self.program.name} to start")

    def _spawn(self, command):
        with (self.folder / "log").open("a") as log:
            return subprocess.Popen(
                command,
                cwd=self.folder,
                env={"PATH": os.defpath, "LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self._account,
            )

    def _write(self, name, text):
        path = self.folder / name
        path.write_text(text)
        path.chmod(0o644)
        return path

    def _stop_with(self, signal_number):
        if self.process:
            self.process.send_signal(signal_number)
            self.process.wait()
            (self.folder / "running").unlink(missing_ok=True)


class Postgres(Server):
    """A PostgreSQL server. `url` leads to an empty database.

    Only with `durable=True` does it flush to disk, and take as long over a login as one in production.
    """

    ready = "ready to accept connections"
    kill_signal = signal.SIGQUIT

    def __init__(self, program, *, durable=False, **settings):
        super().__init__(program, None if durable else _folder_in_memory())
        self.password = f"secret{secrets.token_hex(8)}"
        self.url = self.url_of("postgres")
        self.settings = {"max_connections": 200, "fsync": "on" if durable else "off", **settings}
        self._admin_url = self.url_of("template1")
        initdb = [self.program.with_name("initdb"), "--no-sync", "--encoding=UTF8", "--locale=C"]
        self._major_version = int(re.search(rb"\d+", subprocess.check_output([self.program, "-V"]))[0])
        is_quick = not durable and self._major_version >= 14  # an older initdb cuts the long secret short
        secret = self._write("pw", _quick_scram_secret(self.password) if is_quick else self.password)
        login = ["--username=onward", "--auth=scram-sha-256", f"--pwfile={secret}"]
        assert self._spawn([*initdb, *login, "data"]).wait() == 0, self.log

    def command(self):
        """Returns the command that starts it, on loopback unless the settings say otherwise."""
        address = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": ""}
        settings = [f"--{name}={value}" for name, value in (address | self.settings).items()]
        return [self.program, "-D", "data", *settings]

    def url_of(self, database):
        """Returns the URL of one of its databases, with the password."""
        return f"postgresql://onward:{self.password}@127.0.0.1:{self.port}/{database}"

    def admin(self, statement):
        """Run one statement outside the databases under test, even while the server is read-only."""
        import psycopg

        writable = "-c default_transaction_read_only=off"
        with psycopg.connect(self._admin_url, autocommit=True, options=writable) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def create_database(self, copy_of=None):
        """Creates a database, empty or a copy of the one at a URL, and returns its URL."""
        name = f"scratch_{secrets.token_hex(6)}"
        template = urlsplit(copy_of).path[1:] if copy_of else "template0"
        # From PostgreSQL 15 the default is to copy through the log, which takes twice the work.
        strategy = "STRATEGY file_copy" if self._major_version >= 15 else ""
        self.admin(f"CREATE DATABASE {name} TEMPLATE {template} {strategy}")
        return self.url_of(name)

    def drop_database(self, url):
        """Drops a database, and ends any session on it."""
        name = urlsplit(url).path[1:]
        if self._major_version >= 13:
            self.admin(f"DROP DATABASE {name} WITH (FORCE)")
            return
        self.admin(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        self.admin(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'")
        self.admin(f"DROP DATABASE {name}")

    def stop(self):
        """Shut down cleanly, ending every session. `start()` brings it back on the same port."""
        self._stop_with(signal.SIGINT)

    def crash(self):
        """End every process at once with no checkpoint, so that `start()` replays the log."""
        self._stop_with(signal.SIGQUIT)

    def read_only(self, on=True):
        """Refuse writes in open and new sessions, as a demoted primary does; `read_only(False)` undoes it."""
        self.admin(f"ALTER SYSTEM SET default_transaction_read_only = {on}")
        self.admin("SELECT pg_reload_conf()")
        query = "SHOW default_transaction_read_only"
        wait_until(lambda: sql(self.url, query) == [("on" if on else "off",)], what="the setting to apply")


class Standby(Postgres):
    """A streaming standby of a `Postgres`, with the same password. Its `application_name` is `standby`."""

    ready = "started streaming"

    def __init__(self, primary):
        Server.__init__(self, primary.program, _folder_in_memory())
        self.password, self._major_version = primary.password, primary._major_version
        self.url, self._admin_url = self.url_of("postgres"), self.url_of("template1")
        self.settings = primary.settings | {"cluster_name": "standby"}
        options = ["--pgdata=data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        backup = [self.program.with_name("pg_basebackup"), f"--dbname={primary.url}", *options]
        assert self._spawn(backup).wait() == 0, self.log

    def promote(self):
        """Makes it a primary, and waits until it accepts writes."""
        assert self.admin("SELECT pg_promote()") == [(True,)]


class PgBouncer(Server):
    """A pooler in transaction mode.

    It has `pool_size` server connections for each database, used in turn, and no prepared statements.
    """

    ready = "process up"

    def __init__(self, program, postgres, pool_size=2):
        super().__init__(program)
        self.postgres, self._pool_size = postgres, pool_size

    def command(self):
        """Writes the configuration, and returns the command that starts it."""
        users = self._write("users", f'"onward" "{self.postgres.password}"\n')
        settings = {
            "listen_addr": "127.0.0.1",
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "scram-sha-256",
            "auth_file": users,
            "pool_mode": "transaction",
            "default_pool_size": self._pool_size,
            "server_round_robin": 1,
            "max_client_conn": 400,
        }
        if self._version() >= (1, 21):
            settings["max_prepared_statements"] = 0
        lines = ["[databases]", f"* = host=127.0.0.1 port={self.postgres.port}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in settings.items()]
        return [self.program, self._write("pgbouncer.ini", "\n".join(lines) + "\n")]

    def _version(self):
        number = subprocess.check_output([self.program, "--version"], text=True).split()[1]
        return tuple(map(int, number.split(".")[:2]))


def sql(url, statement, params=()):
    """Run and commit one statement on either database, with `?` placeholders; returns a list of tuples."""
    if url.startswith("sqlite:"):
        import sqlite3

        connection = sqlite3.connect(url.removeprefix("sqlite:///"), timeout=30, isolation_level=None)
        connection.execute("PRAGMA wal_autocheckpoint = 0")  # Checkpoints are Onward's to schedule.
    else:
        import psycopg

        connection = psycopg.connect(url, autocommit=True)
        statement = statement.replace("%", "%%").replace("?", "%s")
    try:
        cursor = connection.execute(statement, params)
        return cursor.fetchall() if cursor.description else []
    finally:
        connection.close()


def blocking_writes(url):
    """A connection that keeps everyone from writing a job's records until it is closed."""
    if url.startswith("sqlite:"):
        import sqlite3

        connection = sqlite3.connect(url.removeprefix("sqlite:///"), timeout=30, isolation_level=None)
        connection.execute("BEGIN IMMEDIATE")
    else:
        import psycopg

        connection = psycopg.connect(url)
        connection.execute("LOCK TABLE onward_records IN EXCLUSIVE MODE")
    return connection
