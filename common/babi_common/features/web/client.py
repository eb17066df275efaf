"""HTTP for the web tools: the address rule, redirects, retries, and caps on size and time."""

import asyncio
import codecs
import socket
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

import aiohttp
import msgspec
from yarl import URL

from babi_common.agent.context import Context
from babi_common.agent.retries import TRANSIENT_STATUSES
from babi_common.errors import DeniedError, ToolError, TransientToolError
from babi_common.features.web.addresses import blocked_kind, is_listed, is_web_url, same_origin
from babi_common.provider.client import proxy_for
from babi_common.provider.failures import retry_after

T = TypeVar("T")
_BINARY_TYPES = ("image/", "audio/", "video/", "font/", "application/pdf")
# Pages use these names for the larger sets, as browsers do.
_SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030", "iso8859-1": "cp1252", "utf-8": "utf-8-sig"}
MAX_BYTES = 5 * 2**20
MAX_SECONDS = 30.0
MAX_REDIRECTS = 10
READ_METHODS = ("GET", "HEAD", "OPTIONS")
_REDIRECTS = (301, 302, 303, 307, 308)
_MAX_HEADER_BYTES = 2**16  # Real Content-Security-Policy headers pass aiohttp's 8 KB.


@dataclass(frozen=True)
class Response:
    url: URL
    status: int
    reason: str
    headers: Mapping[str, str]
    content_type: str
    charset: str | None
    body: bytes
    cut: bool
    """The body was longer than the cap, and this is its start."""

    @property
    def status_line(self) -> str:
        return f"HTTP {self.status} {self.reason}".strip()

    @property
    def cut_note(self) -> str:
        return f"\n[The download was cut at {len(self.body):,} bytes.]" if self.cut else ""

    def text(self, declared_charset: str | None = None) -> str:
        """The body as text, or a line that describes it if it is not text."""
        try:
            name = codecs.lookup(self.charset or declared_charset or "utf-8").name
            text = self.body.decode(_SUPERSETS.get(name, name), errors="replace")
        except (LookupError, ValueError):
            text = self.body.decode("utf-8-sig", errors="replace")
        kind = self.content_type
        if "\0" in text or (text and kind.startswith(_BINARY_TYPES) and "xml" not in kind):
            return f"[Not text: {len(self.body):,} bytes of {kind or 'binary data'}.]"
        return text

    def json(self, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body, type=shape)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise ToolError(f"{self.url.host} sent an unexpected answer: {error}") from None

    def failure(self, message: str) -> ToolError:
        if self.status in TRANSIENT_STATUSES:
            return TransientToolError(message, retry_after(self.headers))
        return ToolError(message)


@dataclass(frozen=True)
class Request:
    url: URL
    method: str = "GET"
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    body: bytes | None = None
    service: URL | None = None
    """An origin from the user's settings, which the address rule does not apply to."""
    max_bytes: int = MAX_BYTES


class _BlockedAddressError(OSError):
    """An OSError, so that aiohttp tries the host's other addresses."""

    def __init__(self, kind: str) -> None:
        super().__init__("blocked address")  # aiohttp keeps the type only if all messages agree.
        self.kind = kind


async def send(
    context: Context,
    request: Request,
    before_redirect: Callable[[URL], Awaitable[None]] | None = None,
) -> Response:
    """Only a read follows redirects: any other request was approved for one URL alone."""
    seconds = MAX_SECONDS
    for _ in range(MAX_REDIRECTS + 1):
        started = time.monotonic()
        response = await _send_one(context, request, seconds)
        seconds -= time.monotonic() - started
        location = response.headers.get("Location") if response.status in _REDIRECTS else None
        if not location or request.method not in READ_METHODS or request.body:
            return response
        target = _redirect_target(request.url, location)
        if not same_origin(target, request.url):
            request = replace(request, headers=forwarded_headers(request.headers))
        request = replace(request, url=target)
        if before_redirect:
            await before_redirect(target)
    raise ToolError(f"{request.url.host} redirects more than {MAX_REDIRECTS} times.")


def forwarded_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Those that follow a redirect to another origin. Any other may hold a secret."""
    return {name: value for name, value in headers.items() if name.lower() in ("accept", "range")}


def _redirect_target(url: URL, location: str) -> URL:
    with suppress(ValueError, IndexError):
        # A signed link breaks if it is quoted again.
        target = url.join(URL(location, encoded=location.isascii() and " " not in location))
        if is_web_url(target):
            return target.with_host(target.raw_host or "").with_fragment(None)
    raise ToolError(f"{url} redirects to {location[:200]!r}, which is not a web address.")


async def _send_one(context: Context, request: Request, seconds: float) -> Response:
    url, allowed = request.url, context.settings.allowed_hosts
    where = url.host_port_subcomponent
    exempt = is_listed(url, allowed) or bool(request.service and same_origin(url, request.service))
    proxy = proxy_for(str(url.origin()))
    if proxy:
        context.settings.redactor.add("", proxy)  # An error may quote its password.
    # Separate pools, so that a connection made without the rule is never reused under it.
    rule = None if exempt or proxy else tuple(allowed)
    pool = await context.resources.get(("web", rule), partial(_pool, rule))
    try:
        async with asyncio.timeout(seconds):
            if proxy and not exempt:
                await _check_ahead_of_proxy(url, allowed)
            async with pool.request(
                request.method,
                url,
                headers=request.headers,
                data=request.body,
                proxy=proxy,
                allow_redirects=False,
            ) as reply:
                body = await _read(reply.content, request.max_bytes + 1)
    except TimeoutError:
        failure = f"{where} gave no complete answer in {MAX_SECONDS:g} s."
    except (aiohttp.ClientConnectorError, _BlockedAddressError) as error:
        cause = getattr(error, "os_error", error)
        if isinstance(cause, _BlockedAddressError):
            raise DeniedError(
                f"Refused: {where} is a {cause.kind} address. "
                f'The user can allow it with `allowed_hosts = ["{where}"]` in config.toml.'
            ) from None
        permanent = isinstance(error, aiohttp.ClientSSLError) or cause.errno == socket.EAI_NONAME
        raise (ToolError if permanent else TransientToolError)(f"{error}") from None
    except ValueError as error:
        raise ToolError(f"Cannot send this request: {error}") from None
    except aiohttp.ClientError as error:
        failure = f"The connection to {where} failed: {error}."
    else:
        cut = len(body) > request.max_bytes
        body = body[: request.max_bytes]
        kind = reply.content_type if "Content-Type" in reply.headers else ""
        status = reply.status, reply.reason or ""
        return Response(url, *status, reply.headers, kind, reply.charset, body, cut)
    if request.method not in READ_METHODS:
        failure += " The request may have taken effect: check before you repeat it."
    raise TransientToolError(failure)


async def _read(content: aiohttp.StreamReader, most: int) -> bytes:
    try:
        return await content.readexactly(most)
    except asyncio.IncompleteReadError as shorter:
        return shorter.partial


def _pool(allowed: tuple[str, ...] | None) -> aiohttp.ClientSession:
    """With `allowed`, each socket is checked as it is made, so DNS cannot change the answer."""

    def checked_socket(info: aiohttp.AddrInfoType) -> socket.socket:
        family, kind, protocol, _, address = info
        if allowed is not None:
            _check(address[0], allowed)
        return socket.socket(family, kind, protocol)

    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, socket_factory=checked_socket),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": "babi"},
        middlewares=[_send_once],
        max_line_size=_MAX_HEADER_BYTES,
        max_field_size=_MAX_HEADER_BYTES,
    )


async def _send_once(
    request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp would quietly repeat a PUT or DELETE whose connection drops."""
    try:
        return await handler(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise aiohttp.ClientConnectionError(str(error)) from error


def _check(address: str, allowed: tuple[str, ...]) -> None:
    if kind := blocked_kind(address, allowed):
        raise _BlockedAddressError(kind)


async def _check_ahead_of_proxy(url: URL, allowed: tuple[str, ...]) -> None:
    """The proxy makes the connection, so all that can be checked is what the name means here."""
    try:
        found = await asyncio.get_running_loop().getaddrinfo(url.raw_host, url.port)
    except socket.gaierror:
        return  # Behind a proxy, outside names often resolve nowhere else.
    for *_, address in found:
        _check(str(address[0]), allowed)
