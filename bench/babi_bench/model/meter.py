"""The model server. Each trial gets a secret address, and every request to it is recorded."""

import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, MutableSequence
from contextlib import (
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from dataclasses import dataclass, field

import msgspec
from aiohttp import web

from babi_bench.model import wire
from babi_bench.runs.records import WireCall
from babi_common.events import Usage
from babi_common.provider.failures import PassingError
from babi_common.provider.framing import Chunk, ChunkReader
from babi_common.provider.usage import parse_usage

WORKSPACE = "/workspace"
"""Stands for the trial's own folder in recorded requests, so that trials can be compared."""


def read_chunks(body: bytes) -> list[Chunk]:
    """The JSON chunks of a response, or of a piece of one. A malformed one has none."""
    reader = ChunkReader()
    try:
        return reader.feed(body) + reader.finish()
    except PassingError:
        return []


@dataclass
class Call:
    """One request and its response. Times are on the host's monotonic clock."""

    raw: bytes
    request: wire.Body
    model: str
    started: float
    ended: float = 0.0
    first_byte: float | None = None
    status: int = 0
    response: list[bytes] = field(default_factory=list)
    usage: Usage | None = None
    """Set by a source that knows it without reading the response."""
    failure: str = ""
    """Why the provider gave no whole response."""

    @property
    def was_answered(self) -> bool:
        return 200 <= self.status < 300

    def answer(self, status: int, content_type: str, body: bytes) -> web.Response:
        self.status, self.response, self.first_byte = status, [body], time.monotonic()
        return web.Response(status=status, body=body, headers={"Content-Type": content_type})

    def record(self) -> WireCall:
        response = b"".join(self.response).decode(errors="replace")
        return WireCall(request=self.request, status=self.status, response=response)

    def read_usage(self) -> tuple[bool, Usage | None]:
        """Whether the reply came to its end, and the tokens that it reported."""
        if self.usage is not None:
            return True, self.usage
        finished, usage = False, None
        for chunk in read_chunks(b"".join(self.response)):
            choices = chunk.get("choices")
            choice = choices[0] if isinstance(choices, list) and choices else None
            choice = choice if isinstance(choice, dict) else {}
            finished = finished or bool(choice.get("finish_reason"))
            if reported := chunk.get("usage") or choice.get("usage"):
                usage = parse_usage(reported, usage)
        return finished, usage


@dataclass
class Meter:
    source: "Source"
    workspace: str
    models: tuple[str, ...]
    """A request for any other model goes to the first of these."""
    while_waiting: Callable[[], AbstractContextManager[None]] = nullcontext
    calls: MutableSequence[Call] = field(default_factory=list)
    throttled: list[tuple[float, float]] = field(default_factory=list)
    """When its requests were held back for the provider's rate limit."""


Source = Callable[[web.Request, Call, Meter], Awaitable[web.StreamResponse]]


class ModelServer:
    def __init__(self) -> None:
        self._meters: dict[str, Meter] = {}
        self._address = ""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with wire.serve(self._chat) as self._address:
            yield

    @contextmanager
    def route(self, meter: Meter) -> Iterator[str]:
        """A base URL that only its holder knows, so other local users cannot use the relay."""
        secret = secrets.token_hex(16)
        self._meters[secret] = meter
        try:
            yield f"{self._address}/{secret}/v1"
        finally:
            del self._meters[secret]

    async def _chat(self, request: web.Request) -> web.StreamResponse:
        started = time.monotonic()
        meter = self._meters.get(request.match_info["route"])
        if meter is None:
            raise web.HTTPNotFound
        raw = await request.read()
        folder = msgspec.json.encode(meter.workspace)[1:-1]
        body = wire.parse_request(raw.replace(folder, WORKSPACE.encode()))
        model = body["model"] if body.get("model") in meter.models else meter.models[0]
        call = Call(raw, body, model, started)
        meter.calls.append(call)
        try:
            with meter.while_waiting():
                return await meter.source(request, call, meter)
        finally:
            call.ended = time.monotonic()
