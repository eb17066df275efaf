"""Checks the host, origin and token before any route runs, since this port runs commands."""

import hmac
from urllib.parse import urlsplit

from fastapi import Request
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from babi_common.errors import BabiError
from babi_gateway.http.errors import MAX_BODY_BYTES, TOO_LARGE, error_response
from babi_gateway.http.policy import HEADERS
from babi_gateway.http.responses import DIRECT_SEND
from babi_gateway.http.service import Options

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
OPEN_PATHS = ("/", "/healthz", "/docs", "/openapi.json")


class PageKeys:
    """The page's credential, in two halves that are useless apart.

    A browser sends a cookie to every port of a host, so any other local server would learn it.
    The other half stays in the page's storage, which belongs to one port.
    """

    def __init__(self, token: str, request: Request) -> None:
        self.cookie = hmac.new(token.encode(), b"cookie", "sha256").hexdigest()
        self.key = hmac.new(token.encode(), b"page", "sha256").hexdigest()
        # By port, so that two servers do not overwrite each other's.
        self.cookie_name = f"babi-{request.url.port or 'default'}"


class AccessControl:
    def __init__(self, app: ASGIApp, options: Options) -> None:
        self._app = app
        self._token = options.token
        self._names = {n.lower() for n in (*LOOPBACK_NAMES, options.host, *options.public_names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        scope[DIRECT_SEND] = send
        error = self._check(Request(scope))
        app = error_response(scope["path"], error) if error else self._app
        await app(scope, receive, send_with_headers)

    def _check(self, request: Request) -> BabiError | None:
        headers, path = request.headers, request.scope["path"]
        host = headers.get("host", "").lower()
        # A foreign name that resolves here is how a web page would get past the browser's rules.
        if _hostname(host) not in {*self._names, request.scope["server"][0]}:
            problem = "The Host header does not name this server. To add a name: --public-name."
            return BabiError(problem, code="forbidden")
        if "origin" in headers and headers["origin"].lower().partition("://")[2] != host:
            return BabiError("No page from another origin may call this server.", code="forbidden")
        if not (path in OPEN_PATHS or path.startswith("/static/") or self._is_authorized(request)):
            problem = "The token is missing or wrong. Send `Authorization: Bearer TOKEN`."
            return BabiError(problem, code="unauthorized")
        # FastAPI holds any body to the limit, but would answer this one in plain text.
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return BabiError(TOO_LARGE, code="too_large")
        return None

    def _is_authorized(self, request: Request) -> bool:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return _same(token.strip(), self._token)
        page = PageKeys(self._token, request)
        cookie, key = request.cookies.get(page.cookie_name), request.query_params.get("page")
        return _same(cookie or "", page.cookie) and _same(key or "", page.key)


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(), secret.encode())


def _hostname(host: str) -> str | None:
    try:
        parts = urlsplit(f"//{host}")
        plain = parts.netloc == host and "@" not in host and parts.port != 0
    except ValueError:
        return None
    return parts.hostname if plain else None
