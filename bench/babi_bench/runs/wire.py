"""Reads a recorded model call through the codec of its protocol."""

import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from babi_bench.runs.records import WireCall
from babi_common.messages import Call, Message
from babi_common.provider import dashscope
from babi_common.provider.codec import Body, Delta, Reply, ReplyReader, Request
from babi_common.provider.protocols import CODECS
from babi_common.settings import ProtocolName


def read_request(call: WireCall) -> Request:
    """One that the codec cannot read has only options."""
    try:
        return CODECS[call.protocol].read_request(call.request)
    except ValueError:
        return Request([], options=call.request)


def read_reply(call: WireCall) -> Reply:
    return _read_response(reader_for(call.protocol, call.request), call.response)


@lru_cache(maxsize=64)  # A task's contestants often got the same responses.
def _read_response(reader: Callable[[], ReplyReader], response: str) -> Reply:
    return reader().read_all(response.encode())


def reader_for(protocol: ProtocolName, request: Body) -> type[ReplyReader]:
    if protocol == "dashscope" and not (request.get("parameters") or {}).get("incremental_output"):
        return _CumulativeReader
    return CODECS[protocol].Reader


class _CumulativeReader(dashscope.Reader):
    """Unless asked otherwise, as Babi's own agent does, each frame holds all the text so far."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._so_far: dict[type[Delta], str] = {}

    def add(self, kind: type[Delta], text: str) -> None:
        before = self._so_far.get(kind, "")
        self._so_far[kind] = text or before
        if new := text.removeprefix(before):
            super().add(kind, new)


def common_form(request: Request) -> Body:
    """The request in one JSON form for all protocols, which is that of chat completions."""
    messages = request.wording or [message.to_openai() for message in request.messages]
    tools = {"tools": request.tools} if request.tools else {}
    return {"messages": messages, **tools, **request.options}


def form(protocol: ProtocolName, *, streamed: bool) -> str:
    names = {"chat": "chat completions", "responses": "Responses", "anthropic": "Messages"}
    name = names.get(protocol, "DashScope's protocol")
    return f"a stream of {name}" if streamed else f"{name} without a stream"


def function_of(tool: Any) -> Body:
    """The name, description and parameters in one of a request's tools, however it is written."""
    function = tool.get("function", tool) if isinstance(tool, dict) else tool
    return function if isinstance(function, dict) else {"name": function}


def tool_results(messages: list[Message]) -> list[tuple[Call, Message]]:
    found, calls = [], list[Call]()
    for message in messages:
        if message.calls:
            calls = list(message.calls)
        elif message.role == "tool":
            made = next((made for made in calls if made.id == message.call_id), None)
            if made:
                calls.remove(made)
            found.append((made or Call(message.call_id, "", ""), message))
    return found


def canonical(arguments: Any) -> str:
    """A call's arguments, with the same text whatever their spaces, escapes and order."""
    try:
        return json.dumps(json.loads(arguments), sort_keys=True, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError):
        return str(arguments)
