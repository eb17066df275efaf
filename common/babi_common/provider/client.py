"""The model client: sends a request in the provider's protocol, and yields the repaired reply."""

import asyncio
import re
import time
import urllib.request
from collections.abc import AsyncGenerator, Callable, Container
from contextlib import suppress
from functools import lru_cache, partial
from typing import Self
from urllib.parse import urlsplit

import aiohttp
import msgspec
from aiohttp.http import HttpProcessingError

from babi_common.provider import chat, failures
from babi_common.provider.codec import Body, Codec, Delta, Reply, ReplyReader, Request
from babi_common.provider.endpoint import Endpoint
from babi_common.provider.failures import ProviderError, TransientError
from babi_common.settings import Settings

CODECS: dict[str, Codec] = {"chat": chat}

CONNECT_SECONDS = 15
MAX_ERROR_BYTES = 2**16
KEEP_ALIVE_TIMEOUTS = 5
"""Keep-alives alone hold a stream open for this many idle timeouts."""
USAGE_WAIT_SECONDS = 5.0
"""After the finish reason, little but the usage can still come."""
REUSE_WAIT_SECONDS = 0.05
"""After the last event, the end of the body only lets the connection be used again."""


class ModelClient:
    """Shares connections among turns. It never retries."""

    async def __aenter__(self) -> Self:
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
        )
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
    ) -> AsyncGenerator[Delta | Reply]:
        """Each delta as it arrives, and then the complete reply.

        Do not wait for anything between deltas: when a connection is cut, aiohttp drops what it
        has received and nobody has read.
        """
        codec, idle = CODECS[endpoint.protocol], settings.idle_timeout
        sent = adapt(codec.write_request(request, endpoint, settings))
        response = await self.post(endpoint, sent, idle)
        if response.status >= 300:
            body = await error_body(response)
            raise failures.from_response(response.status, response.headers, body, endpoint)
        reader = codec.Reader(partial(failures.classify, None, endpoint=endpoint), used_ids)
        problem, pieces_read, progressed = "", 0, time.monotonic()
        try:
            while received := await _read(response.content, reader):
                for delta in reader.feed(received):
                    yield delta
                if reader.pieces_read > pieces_read:
                    pieces_read, progressed = reader.pieces_read, time.monotonic()
                elif time.monotonic() - progressed > KEEP_ALIVE_TIMEOUTS * _wait(reader, idle):
                    raise TimeoutError
        except TimeoutError:
            problem = f"stalled for {idle:g} s"
        except (aiohttp.ClientError, HttpProcessingError):
            problem = "was cut off"
        finally:
            response.release()
        for delta in reader.feed(b""):
            yield delta
        yield reader.result(problem)

    async def post(
        self, endpoint: Endpoint, body: Body, idle_timeout: float | None
    ) -> aiohttp.ClientResponse:
        """Sends the endpoint's key alone, and follows no redirect."""
        url = CODECS[endpoint.protocol].url(endpoint)
        try:
            async with asyncio.timeout(idle_timeout):
                return await self._http.post(
                    url,
                    data=msgspec.json.encode(body),
                    headers=endpoint.headers,
                    proxy=proxy_for(url),
                    allow_redirects=False,
                    timeout=aiohttp.ClientTimeout(
                        sock_connect=CONNECT_SECONDS, sock_read=idle_timeout
                    ),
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
    return body[:MAX_ERROR_BYTES]


@lru_cache(maxsize=256)
def proxy_for(url: str) -> str | None:
    """The proxy that the environment names. aiohttp would look it up in a thread, each call."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    if host in ("localhost", "::1") or host.startswith("127.") or urllib.request.proxy_bypass(host):
        return None
    return urllib.request.getproxies().get(parts.scheme)
