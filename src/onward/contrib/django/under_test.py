"""Keeps jobs in step with Django's test databases, under `manage.py test` and under pytest-django."""

import copy
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import Any
from weakref import WeakSet

from django.conf import settings
from django.core.exceptions import SynchronousOnlyOperation
from django.db import connections
from django.db.backends.signals import connection_created

from onward.store.db.url import parse_url

# Tells the processes of a worker that a test starts which databases the test uses.
_TEST_DATABASES = "ONWARD_DJANGO_TEST_DATABASES"

_all_connections: WeakSet[Any] = WeakSet()  # of every thread, where `django.db.connections` shows only one's


def _remember(connection: Any, **_: Any) -> None:
    if is_testing():
        _all_connections.add(connection)


connection_created.connect(_remember)


def is_testing() -> bool:
    """Whether a test runner has called Django's `setup_test_environment`."""
    state = getattr(sys.modules.get("django.test.utils"), "_TestState", None)
    return hasattr(state, "saved_data")


def refuse_if_queries_are_blocked(alias: str) -> None:
    """Raises the test runner's own error if the running test may not query this database.

    Such a test may have no test database, so the settings would lead to the real one. Django and
    pytest-django both block it in `ensure_connection`, which is called here on a copy that cannot connect.
    """
    probe: Any = copy.copy(connections[alias])
    probe.connection, probe.in_atomic_block, probe.connect = None, False, lambda: None
    with suppress(SynchronousOnlyOperation):  # raised on an event loop, and only if the test is not blocked
        probe.ensure_connection()


def is_held_by_test(connection: Any) -> bool:
    """Whether the connection is inside the transaction with which a `TestCase` surrounds a test."""
    return any(block._from_testcase for block in connection.atomic_blocks)


@contextmanager
def sharing_test_connections() -> Iterator[None]:
    """Makes all threads use the connections of the running `TestCase`, if there is one.

    Only those see the test's rows and roll back with them, and a `Sandbox` runs parts of a job in other
    threads. It runs one job at a time, while the test waits.
    """
    held = [connection for connection in list(_all_connections) if is_held_by_test(connection)]
    if not held:
        yield
        return
    handler: Any = connections
    by_thread = handler._connections
    handler._connections = SimpleNamespace(**{connection.alias: connection for connection in held})
    for connection in held:
        connection.inc_thread_sharing()
    try:
        yield
    finally:
        handler._connections = by_thread
        for connection in held:
            connection.dec_thread_sharing()


def pass_test_databases_on() -> None:
    """Makes a worker that this test starts use the test's databases. Its processes load the settings anew."""
    if is_testing():
        names = {alias: str(connections[alias].settings_dict["NAME"]) for alias in connections}
        os.environ[_TEST_DATABASES] = json.dumps(names)


def adopt_test_databases() -> None:
    """Switches to the databases of the test that has started this process, if one has."""
    for alias, name in json.loads(os.environ.get(_TEST_DATABASES, "{}")).items():
        if alias in settings.DATABASES:
            settings.DATABASES[alias]["NAME"] = name


def watch_test_database(connection: Any, close_onwards: Callable[[], None]) -> None:
    """Prepares a test database for each time that Django clones or drops it, for which it sends no signal.

    PostgreSQL does neither while Onward is connected. For SQLite, Django copies or removes one file, and
    knows nothing of the write-ahead log and the other files beside it.
    """
    creation, is_sqlite = connection.creation, connection.vendor == "sqlite"

    def name_of(suffix: Any) -> str:
        chosen = connection.settings_dict if suffix is None else creation.get_test_db_clone_settings(suffix)
        return str(chosen["NAME"])

    def clone_test_db(suffix: Any, *args: Any, **kwargs: Any) -> None:
        close_onwards()
        if is_sqlite:
            with connection.cursor() as cursor:
                cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        type(creation).clone_test_db(creation, suffix, *args, **kwargs)

    def destroy_test_db(*args: Any, suffix: Any = None, **kwargs: Any) -> None:
        close_onwards()
        name = name_of(suffix)
        type(creation).destroy_test_db(creation, *args, suffix=suffix, **kwargs)
        if is_sqlite:
            _remove_side_files(name)

    creation.clone_test_db, creation.destroy_test_db = clone_test_db, destroy_test_db


def _remove_side_files(name: str) -> None:
    """Removes what is left beside a removed SQLite file. A later file of that name would read its log."""
    location = parse_url(f"sqlite:///{name}")
    if not os.path.exists(location.target):
        for ending in ("-wal", "-shm"):
            with suppress(FileNotFoundError):
                os.remove(location.target + ending)
        shutil.rmtree(location.side_folder, ignore_errors=True)
