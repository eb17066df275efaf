"""The model server. It gives each trial a secret address, records its calls, and limits them."""

import asyncio
import math
import os
import re
import secrets
import time
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Iterator,
    MutableSequence,
    Sequence,
)
from contextlib import (
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    suppress,
)
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web

from babi_bench.model.blame import ResponseReader
from babi_bench.model.rewriting import plain_endpoint, with_settings, with_system_prompt
from babi_bench.runs.records import Ending, Fault, WireCall
from babi_bench.spans import Span, covered
from babi_common.events import Usage
from babi_common.messages import Message
from babi_common.provider.client import codec_for
from babi_common.provider.codec import Body, Codec, Reply, Request, error_kind
from babi_common.provider.profile import Profile
from babi_common.provider.protocols import CODECS
from babi_common.redaction import Redactor
from babi_common.settings import ProtocolName, Settings

EVENT_STREAM = "text/event-stream"
JSON = "application/json"
WORKSPACE = "/workspace"
"""Stands for the trial's own folder in recorded requests, so that trials can be compared."""
MAX_REQUEST_BYTES = 64 * 2**20
MAX_FAILED_CALLS = 1000
"""In a turn. No retry policy makes more, so the contestant is in a loop."""

_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_shared = lru_cache(maxsize=16)(msgspec.json.decode)


@dataclass(kw_only=True)
class Call:
    """One request and its response. Times are on the host's monotonic clock."""

    protocol: ProtocolName
    route: str
    streamed: bool
    raw: bytes
    """As it was sent. `body` and `request` have `WORKSPACE` in place of the trial's folder."""
    body: Body
    request: Request
    model: str
    started: float
    ended: float = 0.0
    first_byte: float | None = None
    status: int = 0
    response: list[bytes] = field(default_factory=list)
    ending: Ending = "abandoned"
    has_reply: bool = False
    """All of it was sent, even if the connection then stayed open or broke."""
    finished: bool = False
    """The model ended its reply, usable or not, so the provider should have reported usage."""
    usage: Usage | None = None
    reply: Reply | None = None
    """If it can be used."""
    fault: Fault | None = None
    profile: Profile | None = None
    """What the relay knows that its provider refuses."""
    refused_settings: Collection[str] = ()
    silence: float = 0.0
    """The longest wait for the provider. For an abandoned call, the last wait."""

    @property
    def codec(self) -> Codec:
        return CODECS[self.protocol]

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

    def refuse(self, fault: Fault, status: int = 400) -> web.Response:
        self.fault = fault
        return self.answer(status, JSON, self.codec.write_error(fault.message, error_kind(status)))

    def reader(self) -> ResponseReader:
        return ResponseReader(plain_endpoint(self.model, self.protocol), self.body)

    def note(self, reader: ResponseReader) -> None:
        self.fault, self.finished, self.usage = reader.fault, reader.finished, reader.usage
        self.reply = reader.reply

    def record(self, settings: Settings) -> WireCall:
        """With the model settings, which the relay adds if the contestant did not send them."""
        endpoint = plain_endpoint(self.model, self.protocol)
        return WireCall(
            protocol=self.protocol,
            streamed=self.streamed,
            request=with_settings(self.body, self.request, settings, endpoint, self.profile),
            status=self.status,
            response=b"".join(self.response).decode(errors="replace"),
            ending="complete" if self.is_step else self.ending,
            fault=self.fault,
        )


@dataclass
class Meter:
    """One trial's calls, and its limits."""

    source: "Source"
    workspace: str
    models: tuple[str, ...]
    """A request for any other model goes to the first of these."""
    max_steps: int | None = None
    """In each turn."""
    has_many_turns: bool = False
    """It is a workflow, so only a request's own history tells how long its turn has been."""
    system_prompt: str = ""
    """Added to that of each request, for a contestant whose prompt is not Babi's."""
    redactor: Redactor = field(default_factory=lambda: Redactor(None))
    while_waiting: Callable[[], AbstractContextManager[None]] = nullcontext
    calls: MutableSequence[Call] = field(default_factory=list)
    throttled: list[Span] = field(default_factory=list)
    """When its requests were held back for the provider's rate limit."""
    refused: Call | None = None
    """The request that went over a limit. It is not among `calls`."""
    stopped: Fault | None = None
    """Why the server ended the trial, if not for its time."""
    unserved: Fault | None = None
    """Why the server could not take one of its requests, which is not among `calls`."""
    timed_out: bool = False
    handlers: set[asyncio.Task[Any]] = field(default_factory=set)
    _on_stop: Callable[[], None] = lambda: None
    _turn_start: int = 0
    _pauses: list[Span] = field(default_factory=list)

    @property
    def is_over(self) -> bool:
        return self.timed_out or self.stopped is not None

    @contextmanager
    def enforcing(self, seconds: float, on_stop: Callable[[], None]) -> Iterator[None]:
        """Start the clock, which a rate limit pauses. Reaching any limit calls `on_stop`."""
        loop, started = asyncio.get_running_loop(), time.monotonic()
        timer: asyncio.TimerHandle

        def check_time() -> None:
            nonlocal timer
            now = time.monotonic()
            waited = covered(self.throttled + self._pauses, (started, now))
            if (left := started + seconds + waited - now) > 0:
                timer = loop.call_later(left, check_time)
            elif not self.is_over:
                self.timed_out = True
                on_stop()

        self._on_stop = on_stop
        timer = loop.call_later(seconds, check_time)
        try:
            yield
        finally:
            timer.cancel()
            self._on_stop = lambda: None

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the clock, for a wait that is not the contestant's."""
        self._pauses.append((started := time.monotonic(), math.inf))
        try:
            yield
        finally:
            self._pauses[-1] = started, time.monotonic()

    def start_turn(self) -> None:
        self._turn_start = len(self.calls)

    def stop(self, fault: Fault) -> None:
        if not self.is_over:
            self.stopped = fault
            self._on_stop()

    def check_steps(self, history: Sequence[Message] = ()) -> None:
        """Before a new call. A failed call is no step, and one in progress may become one."""
        if self.max_steps is None or len(self.calls) - self._turn_start < self.max_steps:
            return
        if self.has_many_turns:
            turn, latest = [], takewhile(lambda m: m.role != "user", reversed(history))
            steps = sum(message.role == "assistant" for message in latest)
        else:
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
"""Answers a call, and fills in how that went: a script, a quirk, a recording or the relay."""


@dataclass
class SharedAddress:
    """One base URL for all trials of an agent whose clients are built once, at its import."""

    url: str
    ports: Path
    """For each connection, a link from its port to the id of the worker that made it."""
    meters: dict[str, Meter] = field(default_factory=dict)
    """By the id of the worker that runs the trial."""

    @contextmanager
    def serving(self, worker: int, meter: Meter) -> Iterator[None]:
        self.meters[str(worker)] = meter
        try:
            yield
        finally:
            del self.meters[str(worker)]

    def meter_for(self, http: web.Request, route: str) -> Meter:
        """Clients that are built later, and programs that the agent starts, name their worker."""
        _, first, *rest = route.split("/")
        worker = rest[0] if first == "worker" and rest else None
        if worker is None and len(self.meters) == 1:
            (worker,) = self.meters
        elif worker is None and http.transport:
            with suppress(OSError):
                worker = os.readlink(f"{self.ports}/{http.transport.get_extra_info('peername')[1]}")
        if worker in self.meters:
            return self.meters[worker]
        message = "The agent called the model outside a trial, such as while it was imported. "
        message += 'Put that code under `if __name__ == "__main__":`.'
        if worker is None and self.meters:
            message = "Babi cannot tell which trial this client's call belongs to. Use --jobs 1."
            for meter in self.meters.values():
                meter.stop(Fault("harness", message))
        refusal = CODECS["chat"].write_error(message)
        raise web.HTTPBadRequest(text=refusal.decode(), content_type=JSON)


class ModelServer:
    def __init__(self) -> None:
        self._meters: dict[str, Meter] = {}
        self._shared: dict[str, SharedAddress] = {}
        self._address = ""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Listen on a free loopback port."""
        loop = asyncio.get_running_loop()
        server = web.Server(  # With no router, which would cost a tenth of each call.
            self._handle,  # type: ignore[arg-type]
            request_factory=partial(web.Request, loop=loop, client_max_size=MAX_REQUEST_BYTES),
            handler_cancellation=True,
            access_log=None,
        )
        runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            self._address = f"http://127.0.0.1:{runner.addresses[0][1]}"
            yield
        finally:
            await runner.cleanup()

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

    def share(self, ports: Path) -> SharedAddress:
        secret = secrets.token_hex(16)
        self._shared[secret] = SharedAddress(f"{self._address}/{secret}/v1", ports)
        return self._shared[secret]

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        started = time.monotonic()
        secret, _, rest = request.path[1:].partition("/")
        shared, route = self._shared.get(secret), f"/{rest}"
        raw = await _read_body(request) if shared or secret in self._meters else b""
        meter = shared.meter_for(request, route) if shared else self._meters.get(secret)
        if meter is None:
            raise web.HTTPNotFound
        call = _read_call(request, route, raw, meter, started)
        meter.check_steps(call.request.messages)
        if meter.is_over:
            meter.refused = meter.refused or call
            return call.refuse(meter.stopped or Fault("contestant", "The trial is out of time."))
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


async def _read_body(http: web.Request) -> bytes:
    if http.headers.get("Expect", "").lower() == "100-continue" and http.transport:
        http.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")  # curl asks before a large body.
    return await http.read()


def _decode_body(raw: bytes) -> Body:
    """The tools are often most of a request, and the same in each. Calls share them, read-only."""
    return {
        name: _decode_shared(bytes(text)) if name == "tools" else msgspec.json.decode(text)
        for name, text in _decode_fields(raw).items()
    }


def _read_call(http: web.Request, route: str, raw: bytes, meter: Meter, started: float) -> Call:
    if http.method != "POST" or (found := codec_for(route)) is None:
        served = ", ".join(path for codec in CODECS.values() for path in codec.PATHS)
        asked = f"{http.method} {re.sub(r'^/worker/[0-9]+', '', route)}"
        message = f"Babi's model server has no {asked}. It takes POST to {served}."
        if http.method == "POST":  # Many clients only probe with a GET.
            meter.unserved = Fault("harness", message)
        refusal = CODECS["chat"].write_error(message, error_kind(404))
        raise web.HTTPNotFound(text=refusal.decode(), content_type=JSON)
    (protocol, codec), folder = found, msgspec.json.encode(meter.workspace)[1:-1]
    try:
        if meter.system_prompt:
            prompted = with_system_prompt(protocol, _decode_body(raw), meter.system_prompt)
            raw = msgspec.json.encode(prompted)
        body = _decode_body(raw.replace(folder, WORKSPACE.encode()))
        request = codec.read_request(body)
    except (ValueError, RecursionError) as error:
        refusal = codec.write_error(f"This is not a valid request to {route}: {error}")
        raise web.HTTPBadRequest(text=refusal.decode(), content_type=JSON) from None
    return Call(
        protocol=protocol,
        route=route,
        streamed=codec.is_streamed(body, http.headers),
        raw=raw,
        body=body,
        request=request,
        model=body["model"] if body.get("model") in meter.models else meter.models[0],
        started=started,
    )
