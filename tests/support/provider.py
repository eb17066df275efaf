"""A strict provider on loopback, which plays the replies that a test lines up."""

import asyncio
import json
from dataclasses import dataclass, field
from itertools import count

from aiohttp import web

from babi_bench.model.quirks import history_fault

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
        self.headers = []
        self._replies = []

    def play(self, *replies):
        """Line up replies; the last repeats. A string is an answer, and a `call` or a list of
        them a reply of calls. A function gets the request's body and returns any of these."""
        self._replies = list(replies)

    async def __aenter__(self):
        app = web.Application(client_max_size=2**28)
        app.router.add_post("/{base:.*}/chat/completions", self._answer)
        self._server = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._server.setup()
        await web.TCPSite(self._server, "127.0.0.1", 0).start()
        self.root = f"http://127.0.0.1:{self._server.addresses[0][1]}"
        self.url = f"{self.root}/v1"
        return self

    async def __aexit__(self, *_):
        await self._server.cleanup()

    async def _answer(self, request):
        body = await request.json()
        self.requests.append(body)
        self.headers.append(request.headers)
        planned = self._replies.pop(0) if len(self._replies) > 1 else self._replies[0]
        if fault := history_fault(body["messages"]):
            planned = Failure(400, fault)
        if callable(planned):
            planned = planned(body)
        if isinstance(planned, Failure):
            error = {"error": {"message": planned.message, "code": planned.code}}
            return web.json_response(error, status=planned.status, headers=planned.headers)
        if isinstance(planned, str):
            planned = reply(planned)
        elif not isinstance(planned, Stream):
            planned = reply("", *(planned if isinstance(planned, list) else [planned]))
        return await _send(request, planned)


async def _send(request, stream):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for item in stream.items:
        if isinstance(item, asyncio.Event):
            await item.wait()
        elif isinstance(item, float):
            await asyncio.sleep(item)
        else:
            data = item if isinstance(item, bytes) else f"data: {json.dumps(item)}\n\n".encode()
            await response.write(data)
    if stream.then == "stall":
        await asyncio.Event().wait()
    if stream.then == "cut":
        request.transport.close()
    return response
