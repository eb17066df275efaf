"""The scripted model. It keeps no state: a request's own history says which reply is next."""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from aiohttp import web
from msgspec.json import encode

from babi_bench.model import wire
from babi_bench.script import ScriptedReply
from babi_common.events import Usage
from babi_common.provider.chat import write_usage

BYTES_PER_TOKEN = 4
_WORD = re.compile(r"\s*(?:[!-~]{1,24}|\S)|\s+")
_ARGUMENT_PIECE = 32


@dataclass
class Played:
    status: int
    content_type: str
    pieces: list[bytes]
    usage: Usage | None = None


def play(script: Sequence[ScriptedReply], body: wire.Body, *, loop: bool = False) -> Played:
    """The response to one request: streamed word by word if it asks for a stream."""
    lane, position = _place(script, body["messages"], loop)
    replies = [reply for reply in script if reply.when == lane]
    if position >= len(replies):
        where = f" for {lane!r}" if lane else ""
        message = f"The script has ended: it has no reply number {position + 1}{where}."
        return Played(400, wire.JSON, [wire.error_body(message)])
    reply = replies[position]
    calls = [
        {
            "id": f"call_{len(body['messages'])}_{index}",
            "type": "function",
            "function": {"name": call.name, "arguments": encode(call.arguments).decode()},
        }
        for index, call in enumerate(reply.tool_calls)
    ]
    deltas = _deltas(reply, calls)
    prompt_bytes = len(encode(body["messages"])) + len(encode(body.get("tools") or []))
    thoughts = len(_WORD.findall(reply.reasoning))
    usage = Usage(prompt_bytes // BYTES_PER_TOKEN, len(deltas), reasoning_tokens=thoughts)
    head = {"id": f"chatcmpl-{position}", "created": 1, "model": body.get("model", "scripted")}
    finish = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}

    if not body.get("stream"):
        extras = {"reasoning_content": reply.reasoning, "tool_calls": calls}
        whole = {"role": "assistant", "content": reply.text} | {
            k: v for k, v in extras.items() if v
        }
        head |= {"object": "chat.completion", "usage": write_usage(usage)}
        document = head | {"choices": [finish | {"message": whole}]}
        return Played(200, wire.JSON, [encode(document)], usage)

    start = b"data: " + encode(head | {"object": "chat.completion.chunk"})[:-1] + b',"choices":['
    pieces = [
        b'%b{"index":0,"delta":%b,"finish_reason":null}]}\n\n' % (start, encode(delta))
        for delta in [{"role": "assistant", "content": ""}, *deltas]
    ]
    pieces.append(b"%b%b]}\n\n" % (start, encode(finish | {"delta": {}})))
    if wire.wants_usage(body):
        pieces.append(b'%b],"usage":%b}\n\n' % (start, encode(write_usage(usage))))
    return Played(200, wire.EVENT_STREAM, [*pieces, b"data: [DONE]\n\n"], usage)


def _place(
    script: Sequence[ScriptedReply], messages: list[wire.Body], loop: bool
) -> tuple[str, int]:
    """The request's lane, and how many of that lane's replies its history already holds."""
    lanes = list(dict.fromkeys(reply.when for reply in script if reply.when))
    system, lane, played = "", "", dict.fromkeys(["", *lanes], 0)
    for message in messages:
        role = message.get("role")
        if role == "assistant":
            played[lane] += 1
        elif role in ("system", "developer"):
            system += wire.text_of(message)
        elif role == "user":
            text = wire.text_of(message)
            lane = next((when for when in lanes if when in text or when in system), "")
            if loop:
                played[lane] = 0
    return lane, played[lane]


def _deltas(reply: ScriptedReply, calls: list[dict[str, Any]]) -> list[dict[str, Any]]:
    deltas: list[dict[str, Any]] = [
        {"reasoning_content": w} for w in _WORD.findall(reply.reasoning)
    ]
    deltas += [{"content": word} for word in _WORD.findall(reply.text)]
    for index, call in enumerate(calls):
        opening = call | {"index": index, "function": call["function"] | {"arguments": ""}}
        deltas.append({"tool_calls": [opening]})
        arguments = call["function"]["arguments"]
        for at in range(0, len(arguments), _ARGUMENT_PIECE):
            function = {"arguments": arguments[at : at + _ARGUMENT_PIECE]}
            deltas.append({"tool_calls": [{"index": index, "function": function}]})
    return deltas


@asynccontextmanager
async def scripted_model(
    script: Sequence[ScriptedReply], *, token_seconds: float = 0.0, loop: bool = False
) -> AsyncIterator[str]:
    """Serve a script on loopback to any number of sessions, and yield the base URL.

    With `loop`, the script starts over at each user message.
    """

    async def chat(request: web.Request) -> web.StreamResponse:
        played = play(script, wire.parse_request(await request.read()), loop=loop)
        headers = {"Content-Type": played.content_type}
        if not token_seconds:
            return web.Response(status=played.status, headers=headers, body=b"".join(played.pieces))
        response = web.StreamResponse(status=played.status, headers=headers)
        await response.prepare(request)
        for piece in played.pieces:
            await asyncio.sleep(token_seconds)
            await response.write(piece)
        return response

    async with wire.serve(chat) as address:
        yield f"{address}/scripted/v1"
