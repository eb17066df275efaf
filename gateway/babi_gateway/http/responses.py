"""What routes take and give: text, msgspec's values, and streams of events."""

import re
from collections.abc import AsyncIterator, Iterable
from typing import Annotated, Any
from urllib.parse import quote

import msgspec
from fastapi import Header, Response
from fastapi.responses import StreamingResponse
from pydantic import AfterValidator
from starlette.types import Receive, Scope, Send

from babi_common.errors import BabiError, InputError
from babi_common.text import well_formed
from babi_gateway.http.feed import KEEP_ALIVE, Feed
from babi_gateway.http.remote import LOST_EVENT, Remote

JSON, SSE = "application/json", "text/event-stream"
DIRECT_SEND = "babi.send"
"""In a request's scope: the server's own `send`."""

Text = Annotated[str, AfterValidator(well_formed)]
"""JSON can spell half of a character, which could be neither stored nor sent on."""
LastEventId = Annotated[str, Header(description="The `id:` of the last event that was read.")]


def json_response(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, JSON)


class _EventStream(StreamingResponse):
    """Its body skips the middleware, which has no use for it and would run for each token."""

    is_quiet = False
    """It has no event to begin with. Firefox gives a page no response until its first bytes."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._direct: Send = scope[DIRECT_SEND]
        await super().__call__(scope, receive, send)

    async def stream_response(self, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        if self.is_quiet:
            await send({"type": "http.response.body", "body": KEEP_ALIVE, "more_body": True})
        async for piece in self.body_iterator:
            await self._direct({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body", "body": b""})


def event_stream(pieces: AsyncIterator[bytes], session_id: str, feed_id: str = "") -> _EventStream:
    headers = {"X-Session-Id": quote(session_id), "X-Accel-Buffering": "no"}
    return _EventStream(pieces, 200, headers | ({"X-Feed-Id": feed_id} if feed_id else {}), SSE)


def stream_response(feed: Feed, after: int = 0) -> Response:
    if feed.ended and after == feed.count and not feed.postscript:
        return Response(status_code=204)  # What tells an EventSource to stop reconnecting.
    response = event_stream(feed.read(after), feed.owner_id, feed.id)
    response.is_quiet = feed.count <= after
    return response


async def resume(remote: Remote, last_event_id: str, session_id: str | None = None) -> Response:
    if (place := re.fullmatch(rf"(.+)-([0-9]{{1,11}}|{LOST_EVENT})", last_event_id)) is None:
        raise InputError("Last-Event-ID must be the `id:` of an event, as it was sent.")
    if place[2] == LOST_EVENT:
        return Response(status_code=204)
    feed, after = await remote.feed(place[1]), int(place[2])
    if feed is None or session_id not in (None, feed.owner_id):
        raise BabiError("Those events are no longer kept. Read the session instead.", code="gone")
    if after > feed.count and feed.ended and not feed.postscript:
        raise InputError("Last-Event-ID names an event that was never sent.")
    return stream_response(feed, after)


def documented(description: str, shape: str = "", media: Iterable[str] = (JSON,)) -> Any:
    """For a route's `responses`, since FastAPI cannot describe msgspec's types or a stream."""
    schema: dict[str, Any] = {"$ref": f"#/components/schemas/{shape}"} if shape else {}
    frame = {"properties": {"data": {"contentMediaType": JSON, "contentSchema": schema}}}
    content = {kind: {"schema": frame if shape and kind == SSE else schema} for kind in media}
    return {200: {"description": description, "content": content}}


EVENTS = documented("Each `data:` is one `Event`.", "Event", [SSE])
