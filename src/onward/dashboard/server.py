"""Serves the dashboard by itself, behind a token."""

import gc
import os
import secrets
import signal
import socket
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import quote

import uvicorn

from onward.dashboard import create
from onward.dashboard.auth import TokenAuthorizer, is_loopback
from onward.dashboard.templating import environment
from onward.model.errors import ConfigurationError

if TYPE_CHECKING:
    from onward.app import App

DEFAULT_PORT = 8765


def listen(host: str = "127.0.0.1", port: int | None = None) -> socket.socket:
    """Opens the socket to serve on. Without a port it takes `DEFAULT_PORT`, or else any that is free."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    if port is None:
        with suppress(OSError):
            return socket.create_server((host, DEFAULT_PORT), family=family)
    try:
        return socket.create_server((host, port or 0), family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise ConfigurationError(
            f"cannot listen on {host}:{port or 0}: {reason}. Choose another --port or --host."
        ) from None


def serve(app: "App", listener: socket.socket, read_only: bool = False, hosts: Iterable[str] = ()) -> None:
    """Prints the sign-in address, and serves the dashboard until SIGINT or SIGTERM."""
    host, port = listener.getsockname()[:2]
    secret = os.environ.get("ONWARD_TOKEN", "").strip() or secrets.token_urlsafe(24)
    site = create(app, authorize=TokenAuthorizer(secret, port), read_only=read_only, hosts=hosts)
    app.database.read(lambda tx: tx.now)  # a database that cannot be used fails here
    for name in environment.list_templates():  # or the first visitor would wait for them
        environment.get_template(name)
    # Without an access log, as the sign-in address holds the token.
    config = uvicorn.Config(
        site,
        log_level="warning",
        access_log=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=5,
    )
    server = uvicorn.Server(config)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(
            signal_number, server.handle_exit
        )  # uvicorn raises the signal again when it has stopped
    printed_host = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
    title = "read-only dashboard" if read_only else "dashboard"
    print(f"Onward's {title} for {app.location}. Sign in at:")
    print(f"http://{printed_host}:{port}/?token={quote(secret, safe='')}", flush=True)
    if not is_loopback(host):
        print("Other machines can reach this, and it speaks plain HTTP: put TLS before it.", file=sys.stderr)
    gc.freeze()  # all that is loaded stays, so no request need wait for a collection to look through it
    server.run([listener])
