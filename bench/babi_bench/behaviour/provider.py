"""The model that a probe plays. It refuses what OpenAI's API refuses."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from aiohttp import web

from babi_bench.model.scripted import BYTES_PER_TOKEN, write_reply
from babi_bench.model.server import JSON, Call, Meter
from babi_common import messages
from babi_common.events import Usage
from babi_common.provider.codec import Reply, Request, pairing_fault

OUTPUT_TOKENS = 7


@dataclass(frozen=True)
class Response:
    text: str = ""
    calls: tuple[tuple[str, str], ...] = ()
    """Names and arguments."""
    reasoning: str = ""
    finish_reason: str = ""
    before: Callable[[], Awaitable[object]] | None = None
    """Is awaited before anything is sent."""
    midway: Callable[[], Awaitable[object]] | None = None
    """Is awaited after the first half of the stream."""
    breaks: str = ""
    """`cut` drops the connection after the first half, and `end` ends the response there."""
    status: int = 200
    """With any other, `text` is the error's message."""
    code: str | None = None
    headers: dict[str, str] = field(default_factory=dict)

    def __add__(self, other: "Response") -> "Response":
        return replace(self, calls=self.calls + other.calls)


def call(name: str, /, **arguments: Any) -> Response:
    """Add these to make several calls in one reply."""
    return Response(calls=((name, json.dumps(arguments)),))


Model = Callable[[Request], Response]


@dataclass
class Exchange:
    call: Call
    response: Response
    connection: object
    usage: Usage


class Provider:
    def __init__(self) -> None:
        self.model: Model = lambda _: Response("Done.")
        self.context_tokens = 128_000
        self.exchanges: list[Exchange] = []

    def play(self, *responses: Response) -> None:
        """One for each request that is not refused. After the last, the model says "Done."."""
        planned = iter(responses)
        self.model = lambda _: next(planned, Response("Done."))

    async def __call__(self, http: web.Request, made: Call, _: Meter) -> web.StreamResponse:
        usage = Usage(len(made.raw) // BYTES_PER_TOKEN, OUTPUT_TOKENS)
        planned = self._refusal(made.request, usage.input_tokens) or self.model(made.request)
        connection = http.transport and http.transport.get_extra_info("peername")
        self.exchanges.append(Exchange(made, planned, connection, usage))
        number = len(self.exchanges)
        if planned.before:
            await planned.before()
        if planned.status != 200:
            error = made.codec.write_error(planned.text, code=planned.code)
            refusal = made.answer(planned.status, JSON, error)
            refusal.headers.update(planned.headers)
            return refusal
        calls = [messages.Call(f"call_{number}_{n}", *c) for n, c in enumerate(planned.calls)]
        finish_reason = planned.finish_reason or ("tool_calls" if calls else "stop")
        reply = Reply(planned.text, planned.reasoning, tuple(calls), finish_reason, usage)
        content_type, pieces = write_reply(made, reply)
        body = b"".join(pieces)
        if not (planned.midway or planned.breaks):
            return made.answer(200, content_type, body)

        half = b"".join(pieces[: len(pieces) // 2]) or body[: len(body) // 2]
        made.status, made.response = 200, [half]
        response = web.StreamResponse(headers={"Content-Type": content_type})
        with suppress(ConnectionError):
            await response.prepare(http)
            await response.write(half)
            if planned.midway:
                await planned.midway()
            if planned.breaks == "cut" and http.transport:
                await asyncio.sleep(0)
                http.transport.close()
            elif not planned.breaks:
                made.response = [body]
                await response.write(body[len(half) :])
            made.ending = "cut" if planned.breaks == "cut" else "complete"
        return response

    def _refusal(self, request: Request, tokens: int) -> Response | None:
        if tokens > self.context_tokens:
            message = (
                f"This model's maximum context length is {self.context_tokens} tokens. However, "
                f"your messages resulted in {tokens} tokens."
            )
            return Response(message, status=400, code="context_length_exceeded")
        fault = pairing_fault(list(map(_without_arguments, request.messages)))
        return Response(f"The history has {fault}.", status=400) if fault else None


def _without_arguments(message: messages.Message) -> messages.Message:
    """OpenAI takes any text as an earlier call's arguments, though some providers do not."""
    calls = tuple(messages.Call(each.id, each.name, "{}") for each in message.calls)
    return messages.Message(message.role, calls=calls, call_id=message.call_id)
