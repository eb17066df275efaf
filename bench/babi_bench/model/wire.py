"""The little of the chat completions protocol that the model server reads and writes itself."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import msgspec
from aiohttp import web

Body = dict[str, Any]
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

MAX_REQUEST_BYTES = 64 * 2**20
EVENT_STREAM = "text/event-stream"
JSON = "application/json"


@asynccontextmanager
async def serve(chat: Handler) -> AsyncIterator[str]:
    """Answer `/{route}/v1/chat/completions` on a free loopback port, and yield the address."""
    app = web.Application(client_max_size=MAX_REQUEST_BYTES)
    app.router.add_post("/{route}/v1/chat/completions", chat)
    server = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
    await server.setup()
    try:
        await web.TCPSite(server, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{server.addresses[0][1]}"
    finally:
        await server.cleanup()


def error_body(message: str) -> bytes:
    return msgspec.json.encode({"error": {"message": message, "type": "invalid_request_error"}})


def parse_request(raw: bytes) -> Body:
    try:
        body = msgspec.json.decode(raw, type=Body)
        msgspec.convert(body.get("messages"), list[Body])
    except (ValueError, RecursionError) as error:
        refusal = error_body(f"This is not a chat completions request: {error}")
        raise web.HTTPBadRequest(text=refusal.decode(), content_type=JSON) from None
    return body


def text_of(message: Body) -> str:
    """A message's text, whether it came as a string or in parts."""
    content = message.get("content")
    if isinstance(content, list):
        return "".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
    return str(content or "")


def wants_usage(body: Body) -> bool:
    options = body.get("stream_options")
    return isinstance(options, dict) and bool(options.get("include_usage"))
