"""Sends a response that was planned in full, and ends it as planned."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from aiohttp import web

from babi_bench.model.server import Call

HTML = "text/html"

Then = Literal["close", "cut", "stall"]


@dataclass(frozen=True)
class Planned:
    status: int
    """0 for no response at all."""
    content_type: str = ""
    pieces: Sequence[bytes] = ()
    then: Then = "close"
    headers: Mapping[str, str] = field(default_factory=dict)


async def send(http: web.Request, call: Call, planned: Planned) -> web.StreamResponse:
    headers = {"Content-Type": planned.content_type, **planned.headers}
    response = web.StreamResponse(status=planned.status or 504, headers=headers)
    with suppress(ConnectionError):  # The contestant may disconnect at any point.
        if planned.status:
            body = b"".join(planned.pieces)
            call.answer(planned.status, planned.content_type, body)
            call.note(call.reader().read_all(planned.status, body))
            await response.prepare(http)
        for piece in filter(None, planned.pieces):
            await response.write(piece)
        if planned.then == "cut" and http.transport:
            call.ending = "cut"
            http.transport.close()
        if planned.then == "stall":
            call.ending = "abandoned"
            await asyncio.Event().wait()
    return response
