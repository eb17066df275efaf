"""A strict provider on loopback, which plays the replies that a test lines up.

It serves every protocol. Tests write replies, and read requests, as chat completions has them.
"""

import asyncio
import json
from dataclasses import dataclass, field
from itertools import count

from aiohttp import web

from babi_bench.model.translation import translated
from babi_common.events import Reasoning, Token
from babi_common.messages import Call
from babi_common.provider import anthropic, chat
from babi_common.provider.client import codec_for
from babi_common.provider.codec import error_kind

_ids = count(1)


def call(name, /, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)}
    return {"id": f"call_{next(_ids)}", "type": "function", "function": function}


def chunk(delta, finish=None, **fields):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}], **fields}


@dataclass
class Stream:
    """Dicts go out as events, and bytes as they are. An event or a float is waited for."""

    items: list
    then: str = "close"  # or "cut", "stall"
    is_literal: bool = False
    """The items are already in the request's protocol."""
    content_type: str = "text/event-stream"


@dataclass
class Failure:
    status: int
    message: str = "failed"
    code: str | None = None
    headers: dict = field(default_factory=dict)


def reply(text="", *calls, reasoning=""):
    """A well-formed reply, a word to a chunk, that reports 10 tokens in and 5 out."""
    items = [chunk({"role": "assistant"})]
    items += [chunk({"reasoning_content": word}) for word in _words(reasoning)]
    items += [chunk({"content": word}) for word in _words(text)]
    items += [chunk({"tool_calls": [{"index": i, **made}]}) for i, made in enumerate(calls)]
    items.append(chunk({}, "tool_calls" if calls else "stop"))
    items.append({"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5}})
    return Stream([*items, b"data: [DONE]\n\n"])


def _words(text):
    first, *rest = text.split(" ")
    return [word for word in [first, *(f" {word}" for word in rest)] if word]


class Provider:
    def __init__(self):
        self.requests = []
        self.bodies = []
        """The requests as they were sent."""
        self.paths = []
        self.headers = []
        self._replies = []

    def play(self, *replies):
        """Line up replies; the last repeats. A string is an answer, and a `call` or a list of
        them a reply of calls. A function gets the request's body and returns any of these."""
        self._replies = list(replies)

    async def __aenter__(self):
        app = web.Application(client_max_size=2**28)
        app.router.add_post("/{path:.*}", self._answer)
        self._server = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._server.setup()
        await web.TCPSite(self._server, "127.0.0.1", 0).start()
        self.root = f"http://127.0.0.1:{self._server.addresses[0][1]}"
        self.url = f"{self.root}/v1"
        return self

    async def __aexit__(self, *_):
        await self._server.cleanup()

    async def _answer(self, request):
        if not (found := codec_for(request.path)):
            raise web.HTTPNotFound
        (protocol, codec), body = found, await request.json()
        self.bodies.append(body)
        self.requests.append(body if protocol == "chat" else as_chat(codec, body))
        self.paths.append(request.path)
        self.headers.append(request.headers)
        planned = self._replies.pop(0) if len(self._replies) > 1 else self._replies[0]
        if fault := codec.history_fault(body) or _missing(protocol, body, request.headers):
            planned = Failure(400, fault)
        if callable(planned):
            planned = planned(self.requests[-1])
        if isinstance(planned, Failure):
            error = codec.write_error(planned.message, error_kind(planned.status), planned.code)
            return web.json_response(body=error, status=planned.status, headers=planned.headers)
        if isinstance(planned, str):
            planned = reply(planned)
        elif not isinstance(planned, Stream):
            planned = reply("", *(planned if isinstance(planned, list) else [planned]))
        writer = codec.Writer(body, f"r{next(_ids)}", request.path)
        if not (planned.is_literal or codec.is_streamed(body, request.headers)):
            whole = chat.Reader().read_all(b"".join(map(_event, planned.items)))
            return web.json_response(body=writer.document(whole))
        is_sdk = "X-Stainless-Lang" in request.headers
        if (protocol != "chat" or is_sdk) and not planned.is_literal:
            planned = Stream(list(translated(planned.items, writer)), planned.then)
        return await _send(request, planned)


def _missing(protocol, body, headers):
    if protocol == "anthropic" and "anthropic-version" not in headers:
        return "no anthropic-version header"
    if protocol == "responses" and headers["User-Agent"] == "babi":
        is_strict = any(tool.get("strict") is not False for tool in body.get("tools", ()))
        return "stored or strict" if is_strict or body.get("store") is not False else None
    return None


def respaced(arguments):
    return json.dumps(json.loads(arguments), ensure_ascii=False)


def as_chat(codec, body):
    request = codec.read_request(body)
    for message in request.messages if codec is anthropic else ():  # It sends objects, not text.
        message.calls = tuple(Call(c.id, c.name, respaced(c.arguments)) for c in message.calls)
    messages = list(map(_as_chat_message, request.messages))
    for spec in request.tools:
        spec["function"].pop("strict", None)
    if limit := request.options.pop("max_completion_tokens", None):
        request.options["max_tokens"] = limit
    return (
        request.options
        | {"messages": messages}
        | ({"tools": request.tools} if request.tools else {})
    )


def _as_chat_message(message):
    written = message.to_openai()
    if message.reasoning:
        written["reasoning_content"] = message.reasoning
    if message.images:
        images = [{"type": "image_url", "image_url": {"url": i.data_url}} for i in message.images]
        written["content"] = [{"type": "text", "text": message.content}, *images]
    return written


def _event(item):
    return item if isinstance(item, bytes) else f"data: {json.dumps(item)}\n\n".encode()


async def _send(request, stream):
    response = web.StreamResponse(headers={"Content-Type": stream.content_type})
    await response.prepare(request)
    for item in stream.items:
        if isinstance(item, asyncio.Event):
            await item.wait()
        elif isinstance(item, float):
            await asyncio.sleep(item)
        elif item != b"":
            await response.write(_event(item))
    if stream.then == "stall":
        await asyncio.Event().wait()
    if stream.then == "cut":
        request.transport.close()
    return response


def streamed(codec, whole, split=lambda text: [text], path=""):
    """The bytes of a `Reply` in a protocol, with each text in the pieces that `split` gives."""
    asked = {"stream_options": {"include_usage": True}, "parameters": {"incremental_output": True}}
    writer = codec.Writer({"model": "m", **asked}, "1", path)
    events = [writer.start()]
    for kind, text in (Reasoning, whole.reasoning), (Token, whole.text):
        events += [writer.delta(kind(piece)) for piece in split(text) if piece]
    for made in whole.calls:
        events += [writer.start_call(made), *map(writer.arguments, split(made.arguments))]
    return b"".join([*events, writer.end(whole)])
