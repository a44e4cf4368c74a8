"""Who gets in. Every request passes these checks before it reaches a route."""

import hmac
import inspect
import ipaddress
from collections.abc import Callable, Iterable
from typing import Final

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onward.client import job_options
from onward.dashboard import responses
from onward.model.errors import ConfigurationError

Authorize = Callable[[Request], object]

READ_ONLY: Final = "read-only"
SIGN_IN_DAYS = 30

_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "referrer-policy": "same-origin",  # with `no-referrer`, browsers send a form's Origin as null
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


def host_name(address: str) -> str:
    """Of `HOST:PORT` or a URL."""
    host = address.strip().lower().rpartition("://")[2].rstrip("/")
    if host.startswith("["):
        return host[1:].partition("]")[0]
    return host.partition(":")[0] if host.count(":") == 1 else host


def is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"


class Token:
    """The `authorize` of `onward dashboard`: a bearer token, or the cookie that its sign-in address sets."""

    def __init__(self, secret: str, port: int) -> None:
        if not (secret and secret.isascii() and secret.isprintable()):
            raise ConfigurationError("$ONWARD_TOKEN must be printable ASCII, as it travels in a header")
        self._secret = secret.encode()
        self._cookie = f"onward_{port}"  # a host's ports share their cookies
        self._pass = hmac.new(self._secret, b"onward sign-in", "sha256").hexdigest()

    def __call__(self, request: Request) -> bool:
        scheme, _, bearer = request.headers.get("authorization", "").strip().partition(" ")
        if scheme.lower() == "bearer":
            return self._is_secret(bearer)
        if self._is_secret(request.query_params.get("token", "")) and request.method == "GET":
            secure = "; Secure" if request.scope["scheme"] == "https" else ""
            request.state.onward_cookie = (
                f"{self._cookie}={self._pass}; Path=/; Max-Age={SIGN_IN_DAYS * 86400}; "
                f"HttpOnly; SameSite=Lax{secure}"
            )
            return True
        return hmac.compare_digest(request.cookies.get(self._cookie, "").encode(), self._pass.encode())

    def _is_secret(self, given: str) -> bool:
        return hmac.compare_digest(given.strip().encode(), self._secret)


class Policy:
    def __init__(self, authorize: Authorize, read_only: bool, hosts: Iterable[str]) -> None:
        self._authorize, self._read_only = authorize, read_only
        self._hosts = {host_name(host) for host in job_options.listed(hosts, "a host's name")}
        self._standalone = isinstance(authorize, Token)

    async def admit(self, request: Request) -> Response | None:
        """Raises `HTTPException` to refuse, or returns what `authorize` wants sent instead."""
        self._check_host(request)
        self._check_origin(request)
        if responses.own_path(request).startswith("/static/"):
            return None
        verdict = await run_in_threadpool(self._authorize, request)
        if inspect.isawaitable(verdict):
            verdict = await verdict
        if isinstance(verdict, Response):
            return verdict
        if not verdict and self._standalone:
            advice = "open the address that `onward dashboard` printed, or send its token as a bearer token"
            raise HTTPException(401, advice, {"www-authenticate": "Bearer"})
        if not verdict:
            raise HTTPException(403, "you are not allowed to see this dashboard")
        request.state.onward_read_only = self._read_only or verdict == READ_ONLY
        if request.state.onward_read_only and _changes(request):
            raise HTTPException(403, "this dashboard is read-only")
        return None

    def _check_host(self, request: Request) -> None:
        """Against DNS rebinding. On a public address with no `hosts`, names are the outer app's affair."""
        name, bound = host_name(request.headers.get("host", "")), (request.scope.get("server") or ("",))[0]
        checked = self._standalone or self._hosts or is_loopback(bound)
        if checked and not (is_loopback(name) or name == bound or name in self._hosts):
            option = "--allow-host" if self._standalone else "hosts= in onward.dashboard.create"
            raise HTTPException(
                403, f"the host {name[:100]!r} is not allowed. If it is yours, add it with {option}"
            )

    def _check_origin(self, request: Request) -> None:
        origin, host = request.headers.get("origin"), request.headers.get("host", "").lower()
        site = request.headers.get("sec-fetch-site")
        # Behind a proxy that rewrites Host, the browser's own word must do.
        ours = origin is None or origin.lower().partition("://")[2] == host
        ours = ours or (site == "same-origin" and host_name(str(origin)) in self._hosts)
        if not ours or (_changes(request) and site not in (None, "same-origin", "none")):
            raise HTTPException(403, "this request comes from another site, so it is refused")


def _changes(request: Request) -> bool:
    return request.method not in ("GET", "HEAD")


class Guard:
    def __init__(self, app: ASGIApp, policy: Policy) -> None:
        self._app, self._policy = app, policy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)  # no route takes a WebSocket
        request = Request(scope)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                if cookie := getattr(request.state, "onward_cookie", None):
                    headers.append("set-cookie", cookie)
            await send(message)

        try:
            instead = await self._policy.admit(request)
        except HTTPException as refusal:
            instead = responses.refusal(request, refusal)
        return await (instead or self._app)(scope, receive, send_with_headers)
