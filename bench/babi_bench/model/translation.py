"""Puts a quirk, which is written as a stream of chat completions, into another protocol or form.

A quirk that a codec's writer cannot express has no counterpart there. Written as an ordinary
reply, it would test nothing.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from babi_bench.model.sending import HTML, Planned
from babi_bench.model.server import EVENT_STREAM, JSON, Call
from babi_bench.quirk import Quirk, Response, event_text
from babi_common import messages
from babi_common.events import Reasoning, Token, Usage
from babi_common.provider import chat
from babi_common.provider.codec import Body, Reply, ReplyWriter, error_kind, json_object
from babi_common.settings import ProtocolName

DONE = b"data: [DONE]\n\n"
_DELTA_FIELDS = {"role", "content", "reasoning_content", "tool_calls"}


def has_ending(protocol: ProtocolName, reason: str, *, with_calls: bool) -> bool:
    """Whether a reply can end so. Responses has no word for a reply that wants tools run."""
    if reason == "content_filter":
        return protocol != "dashscope"
    if reason == "stop" and with_calls:
        return protocol != "responses"
    return protocol == "chat" or reason in ("stop", "tool_calls", "length")


def can_hold(protocol: ProtocolName, arguments: str, *, streamed: bool) -> bool:
    """In Messages, only a stream has arguments as text."""
    return streamed or protocol != "anthropic" or json_object(arguments) is not None


def has_counterpart(quirk: Quirk, protocol: ProtocolName, *, streamed: bool) -> bool:
    return (protocol == "chat" and streamed) or all(
        _can_translate(response, protocol, streamed) for response in quirk.responses
    )


def planned_for(call: Call, response: Response, reply_id: str) -> Planned:
    """The response as this call's protocol has it. It must have a counterpart there."""
    kind, pieces = HTML, [(response.text or "").encode()]
    if response.sse is None:
        if response.json is not None:
            kind, pieces = JSON, [_document(call, response)]
    elif call.protocol == "chat" and call.streamed:
        kind, pieces = EVENT_STREAM, [event_text(item).encode() for item in response.sse]
    else:
        items, writer = _items(response), call.codec.Writer(call.body, reply_id, call.route)
        if call.streamed:
            kind, pieces = EVENT_STREAM, list(translated(items, writer))
        else:
            body = writer.document(reply := _assembled(items))
            kind, pieces = JSON, [body if reply.finish_reason else body[: len(body) // 2]]
    return Planned(response.status, kind, pieces, response.then, response.headers)


def translated(items: list[Any], writer: ReplyWriter) -> Iterator[Any]:
    """Each chunk by itself, so that a stream that is cut or fails does so at the same place.

    What is neither a chunk nor `[DONE]` passes unchanged.
    """
    usage, has_ended = _usage(items), False
    yield writer.start()
    for item in items:
        if isinstance(item, bytes) and b"[DONE]" in item:
            yield b"" if has_ended else writer.end(Reply(usage=usage))
        elif not isinstance(item, dict):
            yield item
        elif error := item.get("error"):
            has_ended, kind = True, error.get("type") or "server_error"
            yield writer.error(error["message"], kind, error.get("code"))
        for choice in _choices([item]):
            yield from _translated_delta(choice.get("delta") or {}, writer)
            if reason := _finish_reason([item]):
                has_ended = True
                yield writer.end(Reply(finish_reason=reason, usage=usage))


def _translated_delta(delta: Body, writer: ReplyWriter) -> Iterator[bytes]:
    if reasoning := delta.get("reasoning_content"):
        yield writer.delta(Reasoning(reasoning))
    if text := delta.get("content"):
        yield writer.delta(Token(text))
    for fragment in delta.get("tool_calls") or ():
        function = fragment["function"]
        if function.get("name"):
            yield writer.start_call(messages.Call(fragment.get("id") or "", function["name"], ""))
        if function.get("arguments"):
            yield writer.arguments(function["arguments"])


def _document(call: Call, response: Response) -> bytes:
    if call.protocol == "chat":
        return json.dumps(response.json).encode()
    error = response.json["error"]
    return call.codec.write_error(error["message"], error_kind(response.status), error.get("code"))


def _items(response: Response) -> list[Any]:
    """A chunk as an object, and what the quirk gives as text as bytes."""
    return [
        json.loads(event_text(item).removeprefix("data: "))
        if isinstance(item, dict)
        else item.encode()
        for item in response.sse or ()
    ]


def _choices(items: Iterable[Any]) -> list[Body]:
    return [each for item in items if isinstance(item, dict) for each in item.get("choices") or ()]


def _finish_reason(items: Iterable[Any]) -> str:
    reasons = (choice.get("finish_reason") for choice in _choices(items))
    return next((reason for reason in reasons if reason and reason != "null"), "")


def _usage(items: list[Any]) -> Usage | None:
    usage = None
    for item in items:
        usage = chat.read_usage(item.get("usage"), usage) if isinstance(item, dict) else usage
    return usage


def _assembled(items: list[Any]) -> Reply:
    """With no repair, unlike a codec's reader."""
    deltas = [choice["delta"] for choice in _choices(items)]
    calls: list[messages.Call] = []
    for fragment in (each for delta in deltas for each in delta.get("tool_calls") or ()):
        function = fragment["function"]
        if "name" in function:
            calls.append(messages.Call(fragment.get("id", ""), function["name"], ""))
        calls[-1] = replace(calls[-1], arguments=calls[-1].arguments + function["arguments"])
    text, reasoning = (
        "".join(delta.get(name) or "" for delta in deltas)
        for name in ("content", "reasoning_content")
    )
    return Reply(text, reasoning, tuple(calls), _finish_reason(items), _usage(items))


def _can_translate(response: Response, protocol: ProtocolName, streamed: bool) -> bool:
    if response.sse is None:
        match response.json:
            case {"error": {"message": str()}} if response.status >= 400:
                return True
        return response.json is None or protocol == "chat"
    items = _items(response)
    chunks = [item for item in items if isinstance(item, dict)]
    others = [item for item in items if isinstance(item, bytes) and item != DONE]
    if any(b'"choices"' in item for item in others) or not _are_plain(chunks):
        return False
    reply, has_failed = _assembled(items), any("error" in chunk for chunk in chunks)
    if not has_failed and bool(reply.finish_reason) != (DONE in items):
        return False
    if not has_ending(protocol, reply.finish_reason or "length", with_calls=bool(reply.calls)):
        return False
    if streamed:
        return True
    if others or has_failed or (reply.finish_reason and response.then != "close"):
        return False
    # Arguments that a reader can complete only from their fragments are a stream's quirk.
    read = chat.Reader().read_all("".join(map(event_text, response.sse)).encode())
    return not reply.finish_reason or all(
        can_hold(protocol, made.arguments, streamed=False)
        and not (made.arguments.endswith(seen.arguments) and made.arguments != seen.arguments)
        for made, seen in zip(reply.calls, read.calls, strict=False)
    )


def _are_plain(chunks: list[Body]) -> bool:
    """Whether each field is used as the protocol means it."""
    calls = 0
    for at, chunk in enumerate(chunks):
        match chunk:
            case {"error": {"message": str()}}:
                continue
            case {"usage": usage} if usage and (at + 1 < len(chunks) or not chat.read_usage(usage)):
                return False
            case {"choices": [], "usage": _}:
                continue
            case {"choices": [{"delta": dict(delta)}]} if delta.keys() <= _DELTA_FIELDS:
                texts = (delta.get(name) or "" for name in ("content", "reasoning_content"))
                if (at and "role" in delta) or not all(isinstance(t, str) for t in texts):
                    return False
            case _:
                return False
        for fragment in delta.get("tool_calls") or ():
            match fragment:
                case {"index": index, "function": {"name": str(), "arguments": str()}, **rest} if (
                    index == calls
                    and rest.keys() <= {"id", "type"}
                    and isinstance(rest.get("id", ""), str)
                ):
                    calls += 1
                case {"index": index, "function": {"arguments": str(), **name}, **rest} if (
                    calls and index == calls - 1 and not (name or rest)
                ):
                    pass
                case _:
                    return False
    return True
