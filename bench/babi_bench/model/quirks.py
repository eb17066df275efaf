"""Serves a quirk as a strict provider would, which refuses a history that it could not take."""

import asyncio
import json
from contextlib import suppress
from typing import Any

from aiohttp import web

from babi_bench.model.server import EVENT_STREAM, JSON, Call, Meter
from babi_bench.quirk import Quirk, Response, event_text
from babi_bench.runs.wire import common_form

_MESSAGE_ECHOES = ("reasoning_content", "reasoning_details", "extra_content")
_CALL_FIELDS = {"index", "id", "type", "function"}


class QuirkPlayer:
    """The Nth request gets the Nth response, and the last repeats."""

    def __init__(self, quirk: Quirk) -> None:
        self._responses = quirk.responses
        self._played: list[Response] = []

    async def __call__(self, http: web.Request, call: Call, _: Meter) -> web.StreamResponse:
        written = common_form(call.request)["messages"]
        if fault := call.codec.history_fault(call.body) or self._lost_echo(written):
            refusal = call.codec.write_error(f"The history has {fault}.")
            planned = Response(400, json=json.loads(refusal))
        else:
            planned = self._responses[min(len(self._played), len(self._responses) - 1)]
            self._played.append(planned)

        kind, pieces = _body(planned)
        body = "".join(pieces).encode()
        call.answer(planned.status, kind, body)
        call.note(call.reader().read_all(planned.status, body))
        response = web.StreamResponse(status=planned.status, headers={"Content-Type": kind})
        response.headers.update(planned.headers)
        with suppress(ConnectionError):  # The contestant may disconnect at any point.
            await response.prepare(http)
            for piece in pieces:
                await response.write(piece.encode())
            if planned.then == "cut" and http.transport:
                http.transport.close()
            if planned.then == "stall":
                await asyncio.Event().wait()
        return response

    def _lost_echo(self, messages: list[dict[str, Any]]) -> str | None:
        """Pairs the history's tool-calling messages with the complete replies that had calls.

        It looks at the quirk's own data. The codec's reading of it is part of what is tested.
        """
        replies = [_deltas(played) for played in self._played if played.then == "close"]
        replies = [deltas for deltas in replies if any(d.get("tool_calls") for d in deltas)]
        calling = [message for message in messages if message.get("tool_calls")]
        for deltas, message in zip(reversed(replies), reversed(calling), strict=False):
            for name in _MESSAGE_ECHOES:
                if any(delta.get(name) for delta in deltas) and not message.get(name):
                    return f"a tool-calling message that lost its {name}"
            fragments = [call for delta in deltas for call in delta.get("tool_calls") or ()]
            for name in {key for call in fragments for key in call if call[key]} - _CALL_FIELDS:
                if not any(call.get(name) for call in message["tool_calls"]):
                    return f"a call that lost its {name}"
        return None


def _body(planned: Response) -> tuple[str, list[str]]:
    if planned.sse is not None:
        return EVENT_STREAM, [event_text(item) for item in planned.sse]
    if planned.json is not None:
        return JSON, [json.dumps(planned.json)]
    return "text/html", [planned.text or ""]


def _deltas(played: Response) -> list[dict[str, Any]]:
    chunks = [chunk for chunk in played.sse or [played.json] if isinstance(chunk, dict)]
    choices = [choice for chunk in chunks for choice in chunk.get("choices") or [chunk]]
    deltas = (choice.get("delta") or choice.get("message") for choice in choices)
    return [delta for delta in deltas if isinstance(delta, dict)]
