"""Sees what a PostgreSQL driver is about to send, whichever library or cursor has asked for it."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

Check = Callable[[str], None]  # is given the SQL, or "" if that is not known. It raises to refuse it

# The methods of asyncpg's protocol, and of psycopg2's cursors, that send a statement.
_ASYNCPG_SENDERS = ("query", "prepare", "bind", "bind_execute", "bind_execute_many", "copy_in", "copy_out")
_PSYCOPG2_SENDERS = ("execute", "executemany", "callproc", "copy_expert", "copy_from")


def checking_statements(driver: Any, check: Check) -> AbstractContextManager[None]:
    """Calls `check` before each statement on a connection of psycopg, asyncpg or psycopg2, in the block."""
    if hasattr(driver, "wait"):
        return _on_psycopg(driver, check)
    if hasattr(driver, "get_server_pid"):
        return _replacing(driver, "_protocol", _CheckedProtocol(driver._protocol, check))
    return _replacing(driver, "cursor_factory", _checked_cursor_class(driver, check))


def backslash_escapes(driver: Any) -> bool:
    """Whether the server reads a backslash as an escape in every string."""
    if hasattr(driver, "get_server_pid"):
        return bool(driver.get_settings().standard_conforming_strings == "off")
    return bool(driver.info.parameter_status("standard_conforming_strings") == "off")


@contextmanager
def _on_psycopg(driver: Any, check: Check) -> Iterator[None]:
    # All that psycopg 3 sends goes through this method, as a generator that has the SQL among its arguments.
    wait = driver.wait

    def checked_wait(generator: Any, *args: Any, **kwargs: Any) -> Any:
        given = inspect.getgeneratorlocals(generator) if inspect.isgenerator(generator) else {}
        check(_text(given.get("query") or given.get("statement"), driver))
        return wait(generator, *args, **kwargs)

    driver.wait = checked_wait
    try:
        yield
    finally:
        del driver.wait


class _CheckedProtocol:
    """Stands in for the object through which an asyncpg connection talks to the server."""

    def __init__(self, protocol: Any, check: Check) -> None:
        self._protocol, self._check = protocol, check

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._protocol, name)
        if name not in _ASYNCPG_SENDERS:
            return attribute

        def checked(*args: Any, **kwargs: Any) -> Any:
            # This is the SQL, or a prepared statement that has it.
            first = args[1] if name == "prepare" else args[0] if args else kwargs.get("state")
            self._check(_text(getattr(first, "query", first), None))
            return attribute(*args, **kwargs)

        return checked


def _checked_cursor_class(driver: Any, check: Check) -> type:
    """Returns a class like that of a psycopg2 connection's cursors. The connection itself takes no hook."""
    from psycopg2.extensions import cursor  # type: ignore[import-untyped]

    base, factory = driver.cursor_factory or cursor, None

    def checked(name: str) -> Callable[..., Any]:
        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            if driver.cursor_factory is factory:  # a cursor may outlive the block
                check(_text(args[0] if args else kwargs.get("query") or kwargs.get("sql"), driver))
            return getattr(base, name)(self, *args, **kwargs)

        return method

    factory = type(base.__name__, (base,), {name: checked(name) for name in _PSYCOPG2_SENDERS})
    return factory


@contextmanager
def _replacing(driver: Any, name: str, value: object) -> Iterator[None]:
    previous = getattr(driver, name)
    setattr(driver, name, value)
    try:
        yield
    finally:
        setattr(driver, name, previous)


def _text(query: Any, driver: Any) -> str:
    if isinstance(query, bytes):
        return query.decode(errors="replace")
    if hasattr(query, "as_string"):  # composed with the driver's `sql` module
        return str(query.as_string(driver))
    return query if isinstance(query, str) else ""
