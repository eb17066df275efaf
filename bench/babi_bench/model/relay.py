"""Passes requests on to a live provider, with the key that workers never hold."""

import asyncio
import re
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial
from typing import Self

import aiohttp
import msgspec
from aiohttp import web

from babi_bench.model import wire
from babi_bench.model.blame import ReplyReader
from babi_bench.model.redaction import blanked
from babi_bench.model.server import Call, Meter, read_chunks
from babi_bench.runs.records import Fault
from babi_common.provider import chat
from babi_common.provider.client import CONNECT_SECONDS, MAX_ERROR_BYTES, proxy_for
from babi_common.provider.endpoint import Endpoint
from babi_common.provider.failures import classify, retry_after
from babi_common.provider.retries import MAX_RETRY_AFTER_SECONDS, backoff
from babi_common.settings import Settings
from babi_common.text import without_passwords

PATIENCE_SECONDS = 600.0
"""A provider that has throttled every request for this long is out of quota, not busy."""
_RETRY_HEADERS = ("Retry-After", "Retry-After-Ms")


class Throttle:
    """Holds back every request to a model that said 429, until it may be asked again."""

    def __init__(self) -> None:
        self._since = self._until = 0.0
        self._refusals = 0

    async def wait(self, call: Call, meter: Meter) -> None:
        while (now := time.monotonic()) < self._until:
            # From the call's start, since the tries that were refused are no model time either.
            meter.throttled.append((call.started, self._until))
            await asyncio.sleep(self._until - now)

    def refused(self, asked: float | None) -> bool:
        """Note a 429, and say whether to wait and ask again."""
        now = time.monotonic()
        if not self._refusals:
            self._since = now
        if now - self._since > PATIENCE_SECONDS or (asked or 0) > MAX_RETRY_AFTER_SECONDS:
            return False
        self._refusals += now >= self._until  # Requests refused together count once.
        self._until = max(self._until, now + max(asked or 0, backoff(self._refusals)))
        return True

    def answered(self) -> None:
        self._refusals = 0


class Relay:
    def __init__(self, settings: Settings, endpoint: Endpoint) -> None:
        self._settings = settings
        self._endpoint = endpoint
        self._throttles: dict[str, Throttle] = {}

    async def __aenter__(self) -> Self:
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.close()

    async def __call__(self, request: web.Request, call: Call, meter: Meter) -> web.StreamResponse:
        throttle = self._throttles.setdefault(call.model, Throttle())
        body, parameters = self._body(call, meter)
        new_reader = partial(ReplyReader, call.model, self._endpoint, parameters)
        reader = new_reader()
        try:
            while True:
                await throttle.wait(call, meter)
                reader = new_reader()
                async with await self._post(body) as upstream:
                    if upstream.status < 300:
                        first = await upstream.content.readany()
                        if not self._is_throttle(first, call):
                            throttle.answered()
                        elif throttle.refused(None):
                            continue
                        return await self._forward(request, call, upstream, first, reader)
                    text = (await _error_body(upstream)).decode(errors="replace")
                # A proxy's page may repeat the password that it refused.
                text = "" if upstream.status == 407 else without_passwords(text)
                said = meter.redactor.blank(text).encode()
                is_throttle = reader.refused(upstream.status, said).code == "rate_limit"
                if not (is_throttle and throttle.refused(retry_after(upstream.headers))):
                    break
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            # A URL may hold a key or a password.
            cause = meter.redactor.blank(re.sub(r"\S*(://|@)\S+", "[URL]", str(error)[:2000]))
            if isinstance(error, aiohttp.InvalidURL):
                cause = "its URL, or the proxy's, is not valid"
            message = f"Cannot reach {self._endpoint.host}: {cause or 'it sent nothing'}"
            reader.fault = Fault("provider", message)
            return call.answer(502, wire.JSON, wire.error_body(message))
        finally:
            call.fault, call.silence = reader.fault, reader.longest_silence
            if call.ending == "abandoned":
                call.silence = time.monotonic() - reader.heard
                if reader.is_complete:
                    reader.finish()
                    call.fault, call.has_reply = reader.fault, True
        response = call.answer(upstream.status, upstream.content_type, said)
        response.headers.update({h: v for h in _RETRY_HEADERS if (v := upstream.headers.get(h))})
        return response

    def _is_throttle(self, first: bytes, call: Call) -> bool:
        """Some providers, DashScope among them, say 200 and then open the stream with a 429."""
        errors = [chunk for chunk in read_chunks(first) if chunk.get("error")]
        failures = (classify(None, error, self._endpoint) for error in errors)
        return any(failure.code == "rate_limit" for failure in failures)

    def _body(self, call: Call, meter: Meter) -> tuple[wire.Body, set[str]]:
        """The request with the run's model settings, and the names of the fields that those set."""
        settings, body = self._settings, blanked(meter.redactor, wire.parse_request(call.raw))
        with_tools = bool(body.get("tools"))
        for name in plain_parameters(settings, call.model, body):
            body.pop(name, None)
        if settings.max_tokens:
            body.pop("max_completion_tokens", None)  # A program's own would compete with it.
        ours = chat.parameters(
            settings, replace(self._endpoint, model=call.model), with_tools=with_tools
        )
        if body.get("stream"):
            ours["stream_options"] = {"include_usage": True}
        return body | ours, ours.keys() - {"model"}

    async def _post(self, body: wire.Body) -> aiohttp.ClientResponse:
        settings, url = self._settings, chat.url(self._endpoint)
        idle = settings.idle_timeout if body.get("stream") else None
        return await self._http.post(
            url,
            data=msgspec.json.encode(body),
            headers=self._endpoint.headers,
            proxy=proxy_for(url),
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=idle),
        )

    async def _forward(
        self,
        request: web.Request,
        call: Call,
        upstream: aiohttp.ClientResponse,
        first: bytes,
        reader: ReplyReader,
    ) -> web.StreamResponse:
        call.status = upstream.status
        response = web.StreamResponse(headers={"Content-Type": upstream.content_type})
        pieces = _recorded(first, upstream, call, reader)
        if upstream.content_type == wire.EVENT_STREAM and not wire.wants_usage(call.request):
            pieces = _less_usage(pieces)
        try:
            await response.prepare(request)
            async for piece in pieces:
                await response.write(piece)
        except (aiohttp.ClientError, TimeoutError, ConnectionError) as error:
            if request.transport is None or request.transport.is_closing():
                return response
            request.transport.close()  # The contestant must see the cut too.
            call.ending = "cut"
            problem = "stalled" if isinstance(error, TimeoutError) else "was cut off"
            reader.finish(f"from {self._endpoint.host} {problem}")
        else:
            call.ending = "complete"
            reader.finish()
        call.has_reply = True
        return response


def plain_parameters(settings: Settings, model: str, body: wire.Body) -> wire.Body:
    """The model settings as a worker words them, since it takes the relay for a plain server."""
    plain = Endpoint("compatible", "", model, "")
    return chat.parameters(settings, plain, with_tools=bool(body.get("tools")))


async def _error_body(upstream: aiohttp.ClientResponse) -> bytes:
    try:
        return await upstream.content.readexactly(MAX_ERROR_BYTES)
    except asyncio.IncompleteReadError as shorter:
        return shorter.partial


async def _recorded(
    piece: bytes, upstream: aiohttp.ClientResponse, call: Call, reader: ReplyReader
) -> AsyncIterator[bytes]:
    call.first_byte = time.monotonic()
    while piece:
        call.response.append(piece)
        reader.feed(piece)
        yield piece
        piece = await upstream.content.readany()


async def _less_usage(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """The meter asked for the usage chunk. A client that did not may fail on its empty choices."""
    unfinished = b""
    async for piece in pieces:
        whole, line_end, unfinished = (unfinished + piece).rpartition(b"\n")
        if kept := without_usage_chunk(whole + line_end):
            yield kept
    yield unfinished


def without_usage_chunk(events: bytes) -> bytes:
    def is_usage(line: bytes) -> bool:
        chunks = read_chunks(line) if b'"usage"' in line else []
        return any(chunk.get("usage") and not chunk.get("choices") for chunk in chunks)

    return b"".join(line for line in events.splitlines(keepends=True) if not is_usage(line))
