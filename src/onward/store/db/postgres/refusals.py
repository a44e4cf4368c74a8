"""Finds the SQLSTATE code with which a server refuses a connection, whatever language it speaks.

libpq reports a failed connection only as text. It puts the code in that text if it is told to after it has
begun to connect, which psycopg has no method for. So this connects once more, and calls libpq directly.
"""

import ctypes
import re
import select
import sys
import time

from psycopg import pq

_VERBOSE = 2  # PQERRORS_VERBOSE
_EVENTS = {pq.PollingStatus.READING: select.POLLIN, pq.PollingStatus.WRITING: select.POLLOUT}


def sqlstate(conninfo: str, timeout: float) -> str | None:
    """Returns the code with which the server refuses to connect, or None if it accepts or is silent."""
    deadline = time.monotonic() + timeout
    pgconn, status = pq.PGconn.connect_start(conninfo.encode()), pq.PollingStatus.WRITING
    try:
        _libpq().PQsetErrorVerbosity(ctypes.c_void_p(pgconn.pgconn_ptr), _VERBOSE)
        while status in _EVENTS and pgconn.status != pq.ConnStatus.BAD:
            poll = select.poll()
            poll.register(pgconn.socket, _EVENTS[status])
            if not poll.poll(max(0.0, deadline - time.monotonic()) * 1000):
                return None
            status = pq.PollingStatus(pgconn.connect_poll())
        found = re.search(rb":  ([0-9A-Z]{5}): ", pgconn.error_message)
        return found[1].decode() if found and pgconn.status == pq.ConnStatus.BAD else None
    finally:
        pgconn.finish()


def _libpq() -> ctypes.CDLL:
    """Returns the copy of libpq that psycopg uses."""
    if pq.__impl__ == "python":
        library: ctypes.CDLL = sys.modules["psycopg.pq._pq_ctypes"].pq
        return library
    return ctypes.CDLL(sys.modules[pq.PGconn.__module__].__file__)  # a library offers what it links to
