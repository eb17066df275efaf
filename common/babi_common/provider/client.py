"""The model client: sends a request in the provider's protocol, and yields the repaired reply."""

import asyncio
import re
import time
import urllib.request
from collections.abc import AsyncGenerator, Callable, Container, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Protocol, Self
from urllib.parse import urlsplit

import aiohttp
import msgspec
from aiohttp.http import HttpProcessingError

from babi_common.events import Event, Notice, Usage
from babi_common.messages import Message
from babi_common.provider import failures
from babi_common.provider.codec import Body, Codec, Delta, Reply, ReplyReader, Request
from babi_common.provider.endpoint import Endpoint
from babi_common.provider.failures import ProviderError, TransientError
from babi_common.provider.protocols import CODECS
from babi_common.settings import ProtocolName, Settings

CONNECT_SECONDS = 15
MAX_ERROR_BYTES = 2**16
KEEP_ALIVE_TIMEOUTS = 5
"""Keep-alives alone hold a stream open for this many idle timeouts."""
USAGE_WAIT_SECONDS = 5.0
"""After the finish reason, little but the usage can still come."""
REUSE_WAIT_SECONDS = 0.05
"""After the last event, the end of the body only lets the connection be used again."""
MAX_PAUSES = 20

_MODEL_SETTINGS = ("temperature", "reasoning_effort", "thinking", "search")


def codec_for(path: str) -> tuple[ProtocolName, Codec] | None:
    """For a server: the protocol of a request to this path."""
    found = (pair for pair in CODECS.items() if path.rstrip("/").endswith(tuple(pair[1].PATHS)))
    return next(found, None)


@dataclass
class ModelCall:
    """One request to a provider. The last two fields are set when it ends."""

    endpoint: Endpoint
    body: Body
    """Exactly as it is sent. The key is in a header, not here."""
    was_refused: bool = False
    usage: Usage | None = None


class Watcher(Protocol):
    def add_call(self, call: ModelCall) -> None:
        """Gets each request before it is sent."""

    def add_usage(self, usage: Usage) -> None:
        """Gets the tokens of each reply, whether it can be used or not."""

    def emit(self, event: Event) -> None: ...


def unsent_settings(settings: Settings, endpoint: Endpoint) -> list[str]:
    """The model settings that are set, but that this model or protocol does not take."""
    parameters = partial(CODECS[endpoint.protocol].parameters, endpoint=endpoint, with_tools=True)

    def is_unsent(name: str) -> bool:
        if (value := getattr(settings, name)) is None:
            return False
        other = not value if isinstance(value, bool) else None
        return parameters(settings) == parameters(
            msgspec.structs.replace(settings, **{name: other})
        )

    return list(filter(is_unsent, _MODEL_SETTINGS))


class ModelClient:
    """Shares connections among turns. It never retries."""

    async def __aenter__(self) -> Self:
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
        )
        self._checked: set[tuple[object, ...]] = set()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.close()

    async def stream(
        self,
        request: Request,
        endpoint: Endpoint,
        settings: Settings,
        used_ids: Container[str],
        adapt: Callable[[Body], Body] = lambda body: body,
        watcher: Watcher | None = None,
    ) -> AsyncGenerator[Delta | Reply]:
        """Each delta as it arrives, and then the complete reply.

        Do not wait for anything between deltas: when a connection is cut, aiohttp drops what it
        has received and nobody has read.
        """
        codec, idle = CODECS[endpoint.protocol], settings.idle_timeout
        reader = codec.Reader(partial(failures.classify, None, endpoint=endpoint), used_ids)
        if watcher:
            self._tell_of_unsent(settings, endpoint, watcher)
        continued, call = request, None
        try:
            for _ in range(MAX_PAUSES):
                sent = adapt(codec.write_request(continued, endpoint, settings))
                if watcher:
                    if call:  # The reader counts a paused reply with its continuation.
                        call.usage = Usage()
                    watcher.add_call(call := ModelCall(endpoint, sent))
                response = await self.post(endpoint, sent, idle, time_reads=False)
                if response.status >= 300:
                    if call:
                        call.was_refused = True
                    body = await error_body(response)
                    raise failures.from_response(response.status, response.headers, body, endpoint)
                problem, pieces_read, progressed = "", reader.pieces_read, time.monotonic()
                watchdog = _Watchdog(response.content, idle)
                try:
                    while received := await _read(response.content, reader):
                        for delta in reader.feed(received):
                            yield delta
                        silence = time.monotonic() - progressed
                        if reader.pieces_read > pieces_read:
                            pieces_read, progressed = reader.pieces_read, progressed + silence
                        elif silence > KEEP_ALIVE_TIMEOUTS * _wait(reader, idle):
                            raise TimeoutError
                except TimeoutError:
                    problem = f"stalled for {idle:g} s"
                except (aiohttp.ClientError, HttpProcessingError):
                    problem = "was cut off"
                finally:
                    watchdog.timer.cancel()
                    response.release()
                for delta in reader.feed(b""):
                    yield delta
                if not reader.is_paused:
                    break
                paused = reader.so_far()
                so_far = Message("assistant", paused.text, echo=paused.echo, model=endpoint.model)
                continued = replace(request, messages=[*request.messages, so_far])
                reader.resume()
            else:
                raise ProviderError(f"{endpoint.model} paused its reply {MAX_PAUSES} times.")
        finally:
            if watcher and call and reader.usage:
                call.usage = reader.usage
                watcher.add_usage(reader.usage)
        is_blank = not (reader.pieces_read or reader.is_complete or problem)
        if is_blank and response.content_type == "text/html":
            raise failures.WebPageError(f"{endpoint.host} sent a web page, and no reply.")
        yield reader.result(problem)

    def _tell_of_unsent(self, settings: Settings, endpoint: Endpoint, watcher: Watcher) -> None:
        key = endpoint, *(getattr(settings, name) for name in _MODEL_SETTINGS)
        if key not in self._checked:
            self._checked.add(key)
            if unsent := unsent_settings(settings, endpoint):
                names = ", ".join(unsent)
                watcher.emit(Notice(f"Not sent, since {endpoint.model} does not take it: {names}."))

    async def post(
        self,
        endpoint: Endpoint,
        body: Body,
        idle_timeout: float | None,
        *,
        url: str = "",
        headers: Mapping[str, str] | None = None,
        time_reads: bool = True,
    ) -> aiohttp.ClientResponse:
        """Sends the endpoint's key alone, and follows no redirect. A relay has its own headers."""
        codec = CODECS[endpoint.protocol]
        url = url or codec.url(endpoint)
        try:
            async with asyncio.timeout(idle_timeout):
                return await self._http.post(
                    url,
                    data=msgspec.json.encode(body),
                    headers=headers or codec.headers(endpoint),
                    proxy=proxy_for(url),
                    allow_redirects=False,
                    timeout=_timeouts(CONNECT_SECONDS, idle_timeout if time_reads else None),
                )
        except (aiohttp.ClientSSLError, ValueError) as error:
            raise ProviderError(f"Cannot use {endpoint.host}: {_without_urls(error)}") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            if isinstance(error, aiohttp.SocketTimeoutError) or type(error) is TimeoutError:
                raise failures.StalledError(
                    f"{endpoint.host} sent nothing for {idle_timeout:g} s."
                ) from None
            cause = f"Cannot reach {endpoint.host}: {_without_urls(error)}"
            raise TransientError(cause, code="network") from None


@lru_cache(maxsize=16)
def _timeouts(connect: float, read: float | None) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(sock_connect=connect, sock_read=read)


class _Watchdog:
    """Fails a body that has been silent too long. aiohttp's own sets a timer for each chunk."""

    CHECKS = 10

    def __init__(self, content: aiohttp.StreamReader, idle_timeout: float) -> None:
        self._content, self._interval = content, idle_timeout / self.CHECKS
        self._check(-1, 0)

    def _check(self, size: int, silent_checks: int) -> None:
        now = self._content.total_bytes
        silent_checks = silent_checks + 1 if now == size else 0
        if silent_checks < self.CHECKS:
            loop = asyncio.get_running_loop()
            self.timer = loop.call_later(self._interval, self._check, now, silent_checks)
        elif not self._content.is_eof():
            self._content.set_exception(TimeoutError())


def _without_urls(error: Exception) -> str:
    """A URL may hold a key or a password."""
    return re.sub(r"\S*(://|@)\S+", "[URL]", str(error)[:2000])


async def _read(content: aiohttp.StreamReader, reader: ReplyReader) -> bytes:
    if not reader.is_complete or content.at_eof():
        return await content.readany()
    async with asyncio.timeout(_wait(reader, USAGE_WAIT_SECONDS)):
        return await content.readany()


def _wait(reader: ReplyReader, idle_timeout: float) -> float:
    if reader.ended:
        return REUSE_WAIT_SECONDS
    return min(idle_timeout, USAGE_WAIT_SECONDS) if reader.is_complete else idle_timeout


async def error_body(response: aiohttp.ClientResponse) -> bytes:
    """As much of it as arrives. The status says enough without it."""
    body = b""
    with suppress(TimeoutError, aiohttp.ClientError):
        async with response, asyncio.timeout(CONNECT_SECONDS):
            while len(body) < MAX_ERROR_BYTES and (more := await response.content.readany()):
                body += more
    framed = re.search(rb"^data:(.+)", body, re.MULTILINE)  # DashScope frames it as an event.
    return (framed[1] if framed else body)[:MAX_ERROR_BYTES]


@lru_cache(maxsize=256)
def proxy_for(url: str) -> str | None:
    """The proxy that the environment names. aiohttp would look it up in a thread, each call."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    if host in ("localhost", "::1") or host.startswith("127.") or urllib.request.proxy_bypass(host):
        return None
    return urllib.request.getproxies().get(parts.scheme)
