"""The scripted model. By default a request's own history says which reply is next."""

import asyncio
import re
from collections import Counter, deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web
from msgspec.json import encode

from babi_bench.model.server import EVENT_STREAM, JSON, WORKSPACE, Call, Meter, ModelServer
from babi_bench.runs.records import Fault
from babi_bench.runs.wire import common_form, function_of
from babi_bench.script import ScriptedCall, ScriptedReply, with_declared_types
from babi_common import messages
from babi_common.events import Reasoning, Token, Usage
from babi_common.provider.codec import Reply, Request

BYTES_PER_TOKEN = 4
_WORD = re.compile(r"\s*(?:[!-~]{1,24}|\S)|\s+")
_ARGUMENT_PIECE = 32


@dataclass(frozen=True)
class ScriptedModel:
    script: Sequence[ScriptedReply]
    loop: bool = False
    """The script starts again at each user message."""
    token_seconds: float = 0.0
    """With no wait, a reply is one write, so that the time to read it is the contestant's."""
    from_row: bool = False
    played: Counter[str] | None = None
    """For each lane, if the replies go in the order of the calls. An agent that is not Babi's may
    send no history, or only a part."""

    async def __call__(self, http: web.Request, call: Call, _: Meter) -> web.StreamResponse:
        reply = self.reply_to(call.request)
        if isinstance(reply, Fault):
            return call.refuse(reply)
        call.finished, call.usage, call.reply = True, reply.usage, reply
        if not (reply.text or reply.calls):
            call.fault = Fault("contestant", "The model's reply was empty.")
        content_type, pieces = write_reply(call, reply)
        complete = call.answer(200, content_type, b"".join(pieces))
        if not self.token_seconds:
            return complete
        response = web.StreamResponse(headers={"Content-Type": content_type})
        await response.prepare(http)
        for piece in pieces:
            await asyncio.sleep(self.token_seconds)
            await response.write(piece)
        return response

    def reply_to(self, request: Request) -> Reply | Fault:
        lane, position = self._place(request.messages)
        number = len(request.messages)
        if self.played is not None:
            number, position = self.played.total(), self.played[lane]
            self.played[lane] += 1
        replies = [reply for reply in self.script if reply.when == lane]
        if position >= len(replies):
            where = f" for {lane!r}" if lane else ""
            message = f"The script has ended: it has no reply number {position + 1}{where}."
            return Fault("harness", message)
        planned, prefix = replies[position], f"call_{number}"
        calls = tuple(
            messages.Call(f"{prefix}_{index}", made.name, self._arguments(made, request))
            for index, made in enumerate(planned.tool_calls)
        )
        finish_reason, usage = "tool_calls" if calls else "stop", _usage(request, planned, calls)
        return Reply(planned.text, planned.reasoning, calls, finish_reason, usage)

    def _arguments(self, call: ScriptedCall, request: Request) -> str:
        arguments = call.arguments
        for tool in map(function_of, request.tools if self.from_row else ()):
            if tool.get("name") == call.name:
                arguments = with_declared_types(arguments, tool.get("parameters"))
        return encode(arguments).decode()

    def _place(self, history: list[messages.Message]) -> tuple[str, int]:
        """The request's lane, and how many of that lane's replies its history already holds."""
        lanes = list(dict.fromkeys(reply.when for reply in self.script if reply.when))
        system, lane, played = "", "", dict.fromkeys(["", *lanes], 0)
        for message in history:
            if message.role == "assistant":
                played[lane] += 1
            elif message.role == "system":
                system += message.content
            elif message.role == "user":
                lane = next((w for w in lanes if w in message.content or w in system), "")
                if self.loop:
                    played[lane] = 0
        return lane, played[lane]


def _usage(request: Request, reply: ScriptedReply, calls: Sequence[messages.Call]) -> Usage:
    """An output token is one piece of the stream."""
    prompt_bytes = len(encode(common_form(request)["messages"])) + len(encode(request.tools))
    thoughts, words = len(_WORD.findall(reply.reasoning)), len(_WORD.findall(reply.text))
    fragments = sum(1 + len(_argument_pieces(made)) for made in calls)
    written = thoughts + words + fragments
    return Usage(prompt_bytes // BYTES_PER_TOKEN, written, reasoning_tokens=thoughts)


def write_reply(call: Call, reply: Reply, reply_id: str = "") -> tuple[str, list[bytes]]:
    """The content type and the body: word by word, if the call asks for a stream."""
    writer = call.codec.Writer(call.body, reply_id or str(len(call.request.messages)), call.route)
    if not call.streamed:
        return JSON, [writer.document(reply)]
    pieces = [writer.start()]
    pieces += [writer.delta(Reasoning(word)) for word in _WORD.findall(reply.reasoning)]
    pieces += [writer.delta(Token(word)) for word in _WORD.findall(reply.text)]
    for made in reply.calls:
        pieces += [writer.start_call(made), *map(writer.arguments, _argument_pieces(made))]
    return EVENT_STREAM, [*pieces, writer.end(reply)]


def _argument_pieces(call: messages.Call) -> list[str]:
    starts = range(0, len(call.arguments), _ARGUMENT_PIECE)
    return [call.arguments[start : start + _ARGUMENT_PIECE] for start in starts]


@asynccontextmanager
async def scripted_model(
    script: Sequence[ScriptedReply], *, token_seconds: float = 0.0, loop: bool = False
) -> AsyncIterator[str]:
    """Serve a script to any number of sessions, with no record or limit. Yields the base URL."""
    server = ModelServer()
    source = ScriptedModel(script, loop, token_seconds)
    meter = Meter(source, WORKSPACE, ("scripted",), calls=deque(maxlen=0))
    async with server.running(), server.route(meter) as url:
        yield url
