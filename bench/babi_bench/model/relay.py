"""Passes requests on to a live provider, with the key that workers never hold."""

import asyncio
import time
from collections.abc import AsyncIterator
from functools import partial

import aiohttp
import msgspec
from aiohttp import web

from babi_bench.model import rewriting
from babi_bench.model.blame import ResponseReader
from babi_bench.model.server import EVENT_STREAM, Call, Meter
from babi_bench.runs.records import Fault
from babi_bench.runs.redaction import blanked
from babi_common.provider.client import ModelClient, error_body
from babi_common.provider.codec import Body
from babi_common.provider.endpoint import Endpoint, resolve_endpoint
from babi_common.provider.failures import ProviderError, retry_after
from babi_common.provider.profile import Profile
from babi_common.provider.retries import MAX_RETRY_AFTER_SECONDS, backoff
from babi_common.redaction import Redactor
from babi_common.settings import Provider, Settings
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


Throttles = dict[tuple[str, str], Throttle]
"""By host and model. The contestants on one machine share them."""


class Relay:
    """One contestant's way to its provider."""

    def __init__(self, client: ModelClient, settings: Settings, throttles: Throttles) -> None:
        self._client, self._settings, self._throttles = client, settings, throttles
        self._routes: dict[tuple[str, str], tuple[Endpoint, Profile]] = {}

    def _route(self, call: Call) -> tuple[Endpoint, Profile]:
        """The provider of the call's model. A request is passed on in its own protocol."""
        if (key := (call.model, call.protocol)) not in self._routes:
            settings = self._settings.replace(protocol=call.protocol)
            if name := settings.split_model(call.model)[1]:
                own = settings.providers.get(name, Provider())
                own = msgspec.structs.replace(own, protocol=call.protocol)
                settings = settings.replace(providers=settings.providers | {name: own})
            self._routes[key] = resolve_endpoint(settings, call.model), Profile()
        return self._routes[key]

    async def __call__(self, http: web.Request, call: Call, meter: Meter) -> web.StreamResponse:
        settings, (endpoint, profile) = self._settings, self._route(call)
        sent = blanked(meter.redactor, msgspec.json.decode(call.raw))
        usage = rewriting.usage_request(call.protocol, sent)
        added = rewriting.parameters(call.request, settings, endpoint) | usage
        call.profile = profile

        def written() -> Body:
            body = rewriting.with_settings(sent, call.request, settings, endpoint, profile)
            return body | profile.adapt(usage, set(), {})

        path = next(path for path in call.codec.PATHS if call.route.rstrip("/").endswith(path))
        headers = rewriting.headers(http.headers, endpoint)
        post = partial(self._client.post, url=endpoint.url(path), headers=headers)
        # The contestant is not to blame for a field that the harness set.
        body = written()
        new_reader = partial(ResponseReader, endpoint, call.body, added.keys() - {"model"})
        throttle = self._throttles.setdefault((endpoint.host, endpoint.model), Throttle())
        idle = settings.idle_timeout if call.streamed else None
        reader = new_reader()
        try:
            while True:
                await throttle.wait(call, meter)
                reader = new_reader()
                async with await post(endpoint, body, idle) as upstream:
                    if upstream.status < 300:
                        first = await upstream.content.readany()
                        # Some providers, DashScope among them, put a 429 inside the stream.
                        if not (b"error" in first and new_reader().read_all(200, first).throttled):
                            throttle.answered()
                        elif throttle.refused(None):
                            continue
                        pieces = _recorded(first, upstream, call, reader, meter.redactor)
                        return await _forward(http, call, upstream, pieces, reader, endpoint.host)
                    said = await _refusal(upstream, meter)
                reader.read_all(upstream.status, said)
                is_refused = upstream.status in (400, 422)
                if is_refused and profile.learn(reader.signs, added, settings.extra_body):
                    before, body = body, written()
                    if body != before:  # Otherwise the contestant sent that field itself.
                        continue
                if not (reader.throttled and throttle.refused(retry_after(upstream.headers))):
                    break
        except (ProviderError, aiohttp.ClientError, TimeoutError) as error:
            reader.fault = Fault("provider", meter.redactor.blank(_unreachable(error, endpoint)))
            return call.refuse(reader.fault, 502)
        finally:
            _note_ending(call, reader)
            if dropped := {name for name, other in profile.fields.items() if other is None}:
                plain = rewriting.parameters(call.request, Settings(), endpoint) | usage
                call.refused_settings = {n for n in dropped if added.get(n) != plain.get(n)}
        response = call.answer(upstream.status, upstream.content_type, said)
        response.headers.update({h: v for h in _RETRY_HEADERS if (v := upstream.headers.get(h))})
        return response


async def _refusal(upstream: aiohttp.ClientResponse, meter: Meter) -> bytes:
    if upstream.status == 407:  # A proxy's page may repeat the password that it refused.
        return b""
    text = (await error_body(upstream)).decode(errors="replace")
    return meter.redactor.blank(without_passwords(text)).encode()


def _unreachable(error: Exception, endpoint: Endpoint) -> str:
    if isinstance(error, ProviderError):
        return error.message
    problem = "sent nothing" if isinstance(error, TimeoutError) else "cut the connection"
    return f"{endpoint.host} {problem} before its reply began."


def _note_ending(call: Call, reader: ResponseReader) -> None:
    call.silence = reader.longest_silence
    if call.ending == "abandoned":
        call.silence = time.monotonic() - reader.heard
        if reader.is_complete:  # A client may leave as soon as it has the complete reply.
            reader.finish()
            call.has_reply = True
    call.note(reader)


async def _forward(
    http: web.Request,
    call: Call,
    upstream: aiohttp.ClientResponse,
    pieces: AsyncIterator[bytes],
    reader: ResponseReader,
    host: str,
) -> web.StreamResponse:
    call.status = upstream.status
    response = web.StreamResponse(headers={"Content-Type": upstream.content_type})
    if upstream.content_type == EVENT_STREAM and rewriting.must_hide_usage(
        call.protocol, call.body
    ):
        pieces = _without_usage(pieces)
    try:
        await response.prepare(http)
        async for piece in pieces:
            await response.write(piece)
    except (aiohttp.ClientError, TimeoutError, ConnectionError) as error:
        if http.transport is None or http.transport.is_closing():
            return response
        http.transport.close()  # The contestant must see the cut too.
        call.ending = "cut"
        problem = "stalled" if isinstance(error, TimeoutError) else "was cut off"
        reader.finish(f"from {host} {problem}")
    else:
        call.ending = "complete"
        reader.finish()
    call.has_reply = True
    return response


async def _recorded(
    piece: bytes,
    upstream: aiohttp.ClientResponse,
    call: Call,
    reader: ResponseReader,
    redactor: Redactor,
) -> AsyncIterator[bytes]:
    call.first_byte = time.monotonic()
    while piece:
        if b'"error"' in piece:  # An error can come with status 200, and repeat the key.
            text = redactor.blank(piece.decode(errors="surrogateescape"))
            piece = text.encode(errors="surrogateescape")
        call.response.append(piece)
        reader.feed(piece)
        yield piece
        piece = await upstream.content.readany()


async def _without_usage(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    unfinished = b""
    async for piece in pieces:
        lines, line_end, unfinished = (unfinished + piece).rpartition(b"\n")
        if kept := rewriting.without_usage(lines + line_end):
            yield kept
    yield unfinished
