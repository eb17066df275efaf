"""Serves a quirk as a strict provider would, which refuses a history that it could not take."""

import asyncio
import json
from contextlib import suppress
from typing import Any

from aiohttp import web

from babi_bench.quirk import Quirk, Response, event_text

MAX_STALL_SECONDS = 600
POLL_SECONDS = 0.05
_MESSAGE_ECHOES = ("reasoning_content", "reasoning_details", "extra_content")
_CALL_FIELDS = {"index", "id", "type", "function"}


class QuirkPlayer:
    """The Nth request gets the Nth response, and the last repeats."""

    def __init__(self, quirk: Quirk) -> None:
        self.sent: list[tuple[int, str]] = []
        self._responses = quirk.responses
        self._played: list[Response] = []

    async def respond(self, request: web.Request, body: dict[str, Any]) -> web.StreamResponse:
        messages = body.get("messages", [])
        if fault := history_fault(messages) or self._lost_echo(messages):
            refusal = {"message": f"The history has {fault}.", "type": "invalid_request_error"}
            planned = Response(400, json={"error": refusal})
        else:
            planned = self._responses[min(len(self._played), len(self._responses) - 1)]
            self._played.append(planned)

        kind, pieces = _body(planned)
        self.sent.append((planned.status, "".join(pieces)))
        response = web.StreamResponse(status=planned.status, headers={"Content-Type": kind})
        response.headers.update(planned.headers)
        with suppress(ConnectionError):  # The contestant may hang up at any point.
            await response.prepare(request)
            for piece in pieces:
                await response.write(piece.encode())
            if planned.then == "cut" and request.transport:
                request.transport.close()
            for _ in range(int(MAX_STALL_SECONDS / POLL_SECONDS) if planned.then == "stall" else 0):
                if request.transport is None:
                    break
                await asyncio.sleep(POLL_SECONDS)
        return response

    def _lost_echo(self, messages: list[dict[str, Any]]) -> str | None:
        """Pairs the history's tool-calling messages with the whole replies that had calls."""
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
        return "text/event-stream", [event_text(item) for item in planned.sse]
    if planned.json is not None:
        return "application/json", [json.dumps(planned.json)]
    return "text/html", [planned.text or ""]


def _deltas(played: Response) -> list[dict[str, Any]]:
    chunks = [chunk for chunk in played.sse or [played.json] if isinstance(chunk, dict)]
    choices = [choice for chunk in chunks for choice in chunk.get("choices") or [chunk]]
    deltas = (choice.get("delta") or choice.get("message") for choice in choices)
    return [delta for delta in deltas if isinstance(delta, dict)]


def history_fault(messages: list[dict[str, Any]]) -> str | None:
    """Why a strict provider would refuse these messages, if it would."""
    unanswered: list[str] = []
    for message in messages:
        if message.get("role") == "tool":
            if message.get("tool_call_id") not in unanswered:
                return "a result without its call"
            unanswered.remove(message["tool_call_id"])
            continue
        if unanswered:
            break
        for call in message.get("tool_calls") or ():
            if not call.get("id") or call["id"] in unanswered:
                return "an empty or repeated call id"
            if not _is_object_text(call.get("function", {}).get("arguments")):
                return "arguments that are not the text of a JSON object"
            unanswered.append(call["id"])
    return "a call without its result" if unanswered else None


def _is_object_text(arguments: Any) -> bool:
    try:
        return isinstance(json.loads(arguments), dict)
    except (TypeError, ValueError):
        return False
