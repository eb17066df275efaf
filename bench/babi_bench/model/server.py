"""The model server. Each trial gets a secret address, and every request to it is recorded."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, MutableSequence
from contextlib import (
    AbstractContextManager,
    asynccontextmanager,
    nullcontext,
)
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import msgspec
from aiohttp import web

from babi_bench.model import wire
from babi_bench.runs.records import Ending, Fault, WireCall
from babi_common.events import Usage
from babi_common.provider import chat
from babi_common.provider.failures import TransientError
from babi_common.provider.framing import Chunk, ChunkReader
from babi_common.redaction import Redactor

WORKSPACE = "/workspace"
"""Stands for the trial's own folder in recorded requests, so that trials can be compared."""
MAX_FAILED_CALLS = 1000
"""In a turn. No retry policy makes more, so the contestant is in a loop."""


def read_chunks(body: bytes) -> list[Chunk]:
    """The JSON chunks of a response, or of a piece of one. A malformed one has none."""
    reader = ChunkReader()
    try:
        return reader.feed(body) + reader.finish()
    except TransientError:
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
    ending: Ending = "abandoned"
    has_reply: bool = False
    """All of it was sent, even if the connection then stayed open or broke."""
    fault: Fault | None = None
    silence: float = 0.0
    """The longest wait for the provider. For an abandoned call, the last wait."""

    @property
    def is_step(self) -> bool:
        return self.has_reply and self.fault is None

    @property
    def was_answered(self) -> bool:
        return 200 <= self.status < 300

    def answer(self, status: int, content_type: str, body: bytes) -> web.Response:
        self.status, self.response, self.first_byte = status, [body], time.monotonic()
        self.ending, self.has_reply = "complete", self.was_answered
        return web.Response(status=status, body=body, headers={"Content-Type": content_type})

    def record(self) -> WireCall:
        response = b"".join(self.response).decode(errors="replace")
        ending = "complete" if self.is_step else self.ending
        return WireCall(
            request=self.request,
            status=self.status,
            response=response,
            ending=ending,
            fault=self.fault,
        )

    def read_usage(self) -> tuple[bool, Usage | None]:
        """Whether the reply came to its end, and the tokens that it reported."""
        if self.usage is not None:
            return True, self.usage
        reply = chat.Reader().read_all(b"".join(self.response))
        return bool(reply.finish_reason), reply.usage


@dataclass
class Meter:
    source: "Source"
    workspace: str
    models: tuple[str, ...]
    """A request for any other model goes to the first of these."""
    max_steps: int | None = None
    """In each turn."""
    redactor: Redactor = field(default_factory=lambda: Redactor(None))
    while_waiting: Callable[[], AbstractContextManager[None]] = nullcontext
    calls: MutableSequence[Call] = field(default_factory=list)
    throttled: list[tuple[float, float]] = field(default_factory=list)
    """When its requests were held back for the provider's rate limit."""
    refused: Call | None = None
    """The request that went over a limit. It is not among `calls`."""
    stopped: Fault | None = None
    """Why the server ended the trial, if it did."""
    on_stop: Callable[[], object] = lambda: None
    handlers: set[asyncio.Task[Any]] = field(default_factory=set)
    _turn_start: int = 0

    def start_turn(self) -> None:
        self._turn_start = len(self.calls)

    def stop(self, fault: Fault) -> None:
        self.stopped = self.stopped or fault
        self.on_stop()

    def check_limits(self) -> None:
        """Before a new call. A failed call is no step, and one in progress may become one."""
        if self.max_steps is None or len(self.calls) - self._turn_start < self.max_steps:
            return
        turn = list(islice(self.calls, self._turn_start, None))
        steps = sum(call.is_step or not call.ended for call in turn)
        if steps >= self.max_steps:
            message = f"Stopped at the limit of {self.max_steps} model calls (--max-steps)."
            self.stop(Fault("contestant", message))
        elif len(turn) - steps >= MAX_FAILED_CALLS:
            last = turn[-1].fault or Fault("contestant", "")
            message = f"Stopped after {MAX_FAILED_CALLS:,} failed model calls. {last.message}"
            self.stop(Fault(last.blame, message.strip()))


Source = Callable[[web.Request, Call, Meter], Awaitable[web.StreamResponse]]


class ModelServer:
    def __init__(self) -> None:
        self._meters: dict[str, Meter] = {}
        self._address = ""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with wire.serve(self._chat) as self._address:
            yield

    @asynccontextmanager
    async def route(self, meter: Meter) -> AsyncIterator[str]:
        """A base URL that only its holder knows, so other local users cannot use the relay.

        On leaving, every call has ended.
        """
        secret = secrets.token_hex(16)
        self._meters[secret] = meter
        try:
            yield f"{self._address}/{secret}/v1"
        finally:
            del self._meters[secret]
            if handlers := [handler for handler in meter.handlers if handler.cancel()]:
                await asyncio.wait(handlers)

    async def _chat(self, request: web.Request) -> web.StreamResponse:
        started = time.monotonic()
        route = request.match_info["route"]
        raw = await request.read() if route in self._meters else b""
        if (meter := self._meters.get(route)) is None:
            raise web.HTTPNotFound
        folder = msgspec.json.encode(meter.workspace)[1:-1]
        body = wire.parse_request(raw.replace(folder, WORKSPACE.encode()))
        model = body["model"] if body.get("model") in meter.models else meter.models[0]
        call = Call(raw, body, model, started)
        meter.check_limits()
        if meter.stopped:
            meter.refused = meter.refused or call
            return call.answer(400, wire.JSON, wire.error_body(meter.stopped.message))
        meter.calls.append(call)
        handler = asyncio.current_task()
        assert handler
        meter.handlers.add(handler)
        try:
            with meter.while_waiting():
                return await meter.source(request, call, meter)
        finally:
            call.ended = time.monotonic()
            meter.handlers.discard(handler)
