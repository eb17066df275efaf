"""The one transport under the shared client: aiohttp below, wire repair above."""

import asyncio
import re
import time
from collections.abc import AsyncIterator
from functools import partial

import aiohttp
import httpx2
from aiohttp.http import HttpProcessingError

from babi_common.provider import failures
from babi_common.provider.body import TimedBody
from babi_common.provider.connecting import CONNECT_SECONDS, MAX_ERROR_BYTES, proxy_for
from babi_common.provider.exchange import Exchange, current_exchange
from babi_common.provider.failures import PassingError, ProviderError
from babi_common.provider.repair import ReplyRepair

KEEP_ALIVE_PATIENCE = 5
"""Keep-alives alone hold a stream open for this many idle timeouts."""
USAGE_WAIT_SECONDS = 5.0
"""After the finish reason, little but the usage can still come."""
REUSE_WAIT_SECONDS = 0.05
"""After `[DONE]`, the end of the body only lets the connection be used again."""


class RepairTransport(httpx2.AsyncBaseTransport):
    """Sends to the current turn's endpoint with its key alone, whatever the SDK was told."""

    def __init__(self) -> None:
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
        )

    async def aclose(self) -> None:
        await self._http.close()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        exchange = current_exchange.get()
        exchange.ending = None
        endpoint, idle = exchange.endpoint, exchange.settings.idle_timeout
        url = endpoint.chat_url
        try:
            async with asyncio.timeout(idle):
                response = await self._http.post(
                    url,
                    data=request.content,
                    headers=endpoint.headers,
                    proxy=proxy_for(url),
                    allow_redirects=False,
                )
        except (aiohttp.ClientSSLError, ValueError) as error:
            raise ProviderError(f"Cannot use {endpoint.host}: {error}") from None
        except aiohttp.ClientError as error:
            said = re.sub(r"https?://\S+", "[URL]", str(error))  # It may hold a key or a password.
            raise PassingError(f"Cannot reach {endpoint.host}: {said}", code="network") from None
        except TimeoutError:
            raise PassingError(f"{endpoint.host} sent nothing for {idle:g} s.") from None
        if response.status >= 300:
            body = await _error_body(response, idle)
            raise failures.from_response(
                response.status, response.headers, body, endpoint, exchange.model
            )
        headers = [(b"content-type", b"text/event-stream")]
        return httpx2.Response(200, headers=headers, stream=_RepairedStream(response, exchange))


async def _error_body(response: aiohttp.ClientResponse, seconds: float) -> bytes:
    body = b""
    try:
        async with response, asyncio.timeout(seconds):
            while len(body) < MAX_ERROR_BYTES and (more := await response.content.readany()):
                body += more
    except (TimeoutError, aiohttp.ClientError):
        pass  # The status says enough.
    return body[:MAX_ERROR_BYTES]


class _RepairedStream(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse, exchange: Exchange) -> None:
        self._response = response
        self._exchange = exchange

    async def aclose(self) -> None:
        self._response.release()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        exchange, idle = self._exchange, self._exchange.settings.idle_timeout
        classify = partial(
            failures.classify, None, endpoint=exchange.endpoint, model=exchange.model
        )
        repair = ReplyRepair(exchange.used_call_ids, classify)
        body, mishap = TimedBody(self._response.content), ""
        pieces_read, progressed = 0, time.monotonic()
        try:
            while received := await body.read(_patience(repair, idle)):
                if forward := repair.feed(received):
                    yield forward
                if repair.pieces_read > pieces_read:
                    pieces_read, progressed = repair.pieces_read, time.monotonic()
                elif time.monotonic() - progressed > KEEP_ALIVE_PATIENCE * _patience(repair, idle):
                    raise TimeoutError
        except TimeoutError:
            mishap = f"stalled for {idle:g} s"
        except (aiohttp.ClientError, HttpProcessingError):
            mishap = "was cut off"
        finally:
            body.close()
            self._response.release()
        closing, exchange.ending = repair.finish(mishap)
        yield closing


def _patience(repair: ReplyRepair, idle_timeout: float) -> float:
    if repair.saw_done:
        return REUSE_WAIT_SECONDS
    return min(idle_timeout, USAGE_WAIT_SECONDS) if repair.is_whole else idle_timeout
