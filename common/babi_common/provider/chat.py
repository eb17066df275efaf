"""The codec for OpenAI's chat completions, as each provider really speaks it."""

import json
import re
import time
from typing import Any

import msgspec

from babi_common.events import Reasoning, Token, Usage
from babi_common.messages import Call, Echo, Image, Message
from babi_common.provider.codec import (
    CUT_SHORT,
    FAILED,
    FILTERED,
    Body,
    Delta,
    Reply,
    ReplyReader,
    Request,
)
from babi_common.provider.endpoint import Endpoint
from babi_common.provider.failures import is_error
from babi_common.provider.framing import DONE, Chunk
from babi_common.settings import Settings
from babi_common.text import well_formed

# Over chat completions these accept tools only with reasoning off.
_TOOLS_NEED_REASONING_OFF = re.compile(r"(.*/)?gpt-(5\.[46]|6)(\D.*)?")
_NOT_FINISHED = re.compile("null|none|.*unspecified")
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_STANDARD_FIELDS = {"role", "content", "refusal", "tool_calls", "function_call", *_REASONING_FIELDS}
_NOT_ECHOED = {"annotations", "audio", "citations", "logprobs", "token_ids"}
# Other plain values, such as Groq's `channel`, are refused when they are sent back.
_ECHOED_TEXT = re.compile("signature|opaque|encrypted|reasoning|thought")
_DATA_URL = re.compile(r"data:([\w/.+-]+);base64,(.*)", re.DOTALL)

_encode = msgspec.json.Encoder().encode


def url(endpoint: Endpoint) -> str:
    path, mark, query = endpoint.base_url.partition("?")
    return f"{path.rstrip('/').removesuffix('/chat/completions')}/chat/completions{mark}{query}"


def write_request(request: Request, endpoint: Endpoint, settings: Settings) -> Body:
    messages = request.wording or [message.to_openai() for message in request.messages]
    for message, written in zip(request.messages, messages, strict=True):
        if message.images:
            written["content"] = [{"type": "text", "text": message.content}] + [
                {"type": "image_url", "image_url": {"url": f"data:{i.media_type};base64,{i.data}"}}
                for i in message.images
            ]
        if message.echo and (echo := message.echo_for(endpoint.origin, endpoint.model)):
            if echo.reasoning_field:
                written[echo.reasoning_field] = message.reasoning
            written.update(echo.message_fields)
            for call in written.get("tool_calls") or ():
                call.update(echo.call_fields.get(call["id"], {}))
    body = {"messages": messages, **request.options}
    if request.tools:
        body["tools"] = request.tools
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    return body | parameters(settings, endpoint, with_tools=bool(request.tools))


def parameters(settings: Settings, endpoint: Endpoint, *, with_tools: bool) -> Body:
    """The user's model settings in this provider's words. What is not set is not sent."""
    limit = "max_tokens" if endpoint.provider == "compatible" else "max_completion_tokens"
    given: Body = {
        "model": endpoint.model,
        "temperature": settings.temperature,
        limit: settings.max_tokens,
        "reasoning_effort": settings.reasoning_effort,
    }
    if endpoint.provider != "openai":
        given |= {"enable_thinking": settings.thinking, "enable_search": settings.search}
    if with_tools:
        parallel = settings.parallel_tool_calls
        if parallel is None and endpoint.provider == "dashscope":
            parallel = True  # Off there by default, and on everywhere else.
        given["parallel_tool_calls"] = parallel
        reasoning_off = _TOOLS_NEED_REASONING_OFF.fullmatch(endpoint.model)
        if settings.reasoning_effort is None and reasoning_off:
            given["reasoning_effort"] = "none"
    return {name: value for name, value in given.items() if value is not None} | settings.extra_body


def read_request(body: Body) -> Request:
    options = dict(body)
    try:
        wording, tools = list(options.pop("messages")), list(options.pop("tools", None) or ())
        return Request(list(map(_read_message, wording)), tools, options, wording)
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"`messages` is missing or malformed ({error!r})") from None


def _read_message(written: Body) -> Message:
    role, content = written["role"], written.get("content") or ""
    message = Message("system" if role == "developer" else role)
    if isinstance(content, list):
        urls = (part["image_url"]["url"] for part in content if "image_url" in part)
        message.images = tuple(Image(*m.groups()) for m in map(_DATA_URL.fullmatch, urls) if m)
        content = "".join(str(part.get("text", "")) for part in content)
    message.content, message.call_id = str(content), str(written.get("tool_call_id") or "")
    if calls := written.get("tool_calls"):
        message.calls = tuple(map(_read_call, calls))
    return message


def _read_call(call: Body) -> Call:
    function = call.get("function") or {}
    return Call(call.get("id") or "", function.get("name") or "", function.get("arguments") or "")


class Reader(ReplyReader):
    _has_delta = False
    _continued_after_finish = False
    _reasoning_field = ""
    _vendor_fields: Body | None = None

    @property
    def is_complete(self) -> bool:
        return self.ended or bool(self.finish_reason and not self._continued_after_finish)

    def echo(self, call_fields: dict[str, Body]) -> Echo:
        return Echo("", self._reasoning_field, *map(_storable, (self._vendor_fields, call_fields)))

    def read_chunk(self, chunk: Chunk) -> None:
        if chunk is DONE:
            self.ended = True
        elif not self.ended:
            choices = chunk.get("choices")
            if (not choices or "error" in chunk) and is_error(chunk):
                raise self.classify(chunk)
            # Some gateways put one reply's text and its calls in separate choices.
            for choice in choices if isinstance(choices, list) else ():
                if isinstance(choice, dict):
                    self._read_choice(choice)
        if usage := chunk.get("usage") or chunk.get("x_groq"):
            self.usage = read_usage(usage, self.usage)

    def _read_choice(self, choice: Body) -> None:
        if choice.get("error"):
            raise self.classify(choice["error"])
        pieces_before = self.pieces_read
        if isinstance(delta := choice.get("delta"), dict):
            self._read_delta(delta)
        if self.pieces_read > pieces_before:
            self._has_delta = True
        elif not self._has_delta and isinstance(message := choice.get("message"), dict):
            self._read_delta(message)
        if self.finish_reason in ("stop", "tool_calls") and self.pieces_read > pieces_before:
            # Some providers mark each chunk as finished, so only a clean end tells.
            self.finish_reason, self._continued_after_finish = "", True
        if reason := choice.get("finish_reason"):
            self._read_finish(str(reason).lower())
            # OpenRouter can report a cut or failed reply as "stop", beside the real reason.
            native = str(choice.get("native_finish_reason")).lower()
            if any(kind.search(native) for kind in (CUT_SHORT, FILTERED, FAILED)):
                self._read_finish(native)
        if usage := choice.get("usage"):  # Kimi
            self.usage = read_usage(usage, self.usage)

    def _read_finish(self, reason: str) -> None:
        """A bad ending stands, whatever follows it."""
        if self.finish_reason in ("", "stop", "tool_calls") and not _NOT_FINISHED.fullmatch(reason):
            self.finish_reason = reason

    def _read_delta(self, delta: Body) -> None:
        content = delta.get("content")
        if len(delta) == 1 and isinstance(content, str):  # Nearly every chunk.
            self.add(Token, content)
            return
        for name in _REASONING_FIELDS:
            if isinstance(thought := delta.get(name), str):
                self._reasoning_field = self._reasoning_field or name
                if thought:
                    self.add(Reasoning, thought)
                    break
        self._read_parts(Token, content or delta.get("refusal"))
        fragments = delta.get("tool_calls") or delta.get("function_call") or []
        for fragment in fragments if isinstance(fragments, list) else [fragments]:
            if isinstance(fragment, dict):
                self.pieces_read += self.calls.add(fragment)
        for name in delta.keys() - _STANDARD_FIELDS - _NOT_ECHOED:
            if delta[name]:
                self._keep_field(name, delta[name])

    def _read_parts(self, kind: type[Delta], content: Any) -> None:
        if isinstance(content, str):
            self.add(kind, content)
        elif isinstance(content, list):
            for part in content:
                self._read_parts(kind, part)
        elif isinstance(content, dict):
            if re.search("thinking|reasoning", str(content.get("type"))):
                kind = Reasoning
            inner = (content.get(key) for key in ("text", "thinking", "reasoning", "summary"))
            self._read_parts(kind, next(filter(None, inner), None))

    def _keep_field(self, name: str, piece: Any) -> None:
        """A vendor's own field, such as a signature, streams in pieces and goes back complete."""
        fields = self._vendor_fields = self._vendor_fields or {}
        kept = fields.get(name)
        if isinstance(piece, list):
            blocks = fields[name] = kept if isinstance(kept, list) else []
            for block in piece:
                _extend_blocks(blocks, block)
        elif isinstance(piece, dict):
            fields[name] = kept | piece if isinstance(kept, dict) else piece
        elif isinstance(piece, str) and _ECHOED_TEXT.search(name):
            fields[name] = piece if kept in (None, piece) else f"{kept}{piece}"


def _extend_blocks(blocks: list[Any], block: Any) -> None:
    """The pieces of one reasoning block share an index."""
    last = blocks[-1] if blocks and isinstance(blocks[-1], dict) else {}
    is_piece = isinstance(block, dict) and "index" in block and "data" not in block
    if not (is_piece and last and all(last.get(k) == block.get(k) for k in ("index", "type"))):
        blocks.append(block)
        return
    for key, value in block.items():
        if key in ("text", "summary", "thinking") and isinstance(value, str):
            last[key] = f"{last.get(key) or ''}{value}"
        elif value:
            last[key] = value


def _storable(fields: Body | None) -> Body:
    """With complete surrogate pairs, since a field's text can be split anywhere too."""
    return json.loads(well_formed(json.dumps(fields, ensure_ascii=False))) if fields else {}


def read_usage(reported: Any, before: Usage | None = None) -> Usage | None:
    """A usage object as any provider writes it. Counts are totals; a gap keeps the last one."""
    if isinstance(reported, dict):
        reported = reported.get("usage", reported)  # Groq wraps it in `x_groq`.
    last = before or Usage()

    def count(*paths: str) -> int:
        for path in paths:
            value = reported
            for key in path.split("."):
                value = value.get(key) if isinstance(value, dict) else None
            if value is not None and (found := re.fullmatch(r"([0-9]{1,15})(\.0)?", str(value))):
                return int(found[1])
        return 0

    usage = Usage(
        count("prompt_tokens", "input_tokens") or last.input_tokens,
        count("completion_tokens", "output_tokens") or last.output_tokens,
        count("prompt_tokens_details.cached_tokens", "prompt_cache_hit_tokens", "cached_tokens")
        or last.cached_tokens,
        count("completion_tokens_details.reasoning_tokens", "reasoning_tokens")
        or last.reasoning_tokens,
    )
    return None if usage == Usage() else usage


def write_usage(usage: Usage) -> Body:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def wants_usage(body: Body) -> bool:
    options = body.get("stream_options")
    return isinstance(options, dict) and bool(options.get("include_usage"))


class Writer:
    def __init__(self, body: Body, reply_id: str) -> None:
        model = body.get("model", "")
        self._head = {"id": f"chatcmpl-{reply_id}", "created": int(time.time()), "model": model}
        self._opening = _encode(self._head | {"object": "chat.completion.chunk"})[:-1]
        self._with_usage = wants_usage(body)
        self._calls = 0

    def chunk(self, delta: Body, reason: str | None = None, usage: Usage | None = None) -> bytes:
        """The JSON of one chunk."""
        choice = _encode({"index": 0, "delta": delta, "finish_reason": reason})
        counts = b',"usage":' + _encode(write_usage(usage)) if usage else b""
        return b'%b,"choices":[%b]%b}' % (self._opening, choice, counts)

    def start(self) -> bytes:
        return event(self.chunk({"role": "assistant", "content": ""}))

    def delta(self, delta: Delta) -> bytes:
        return event(self.chunk(write_delta(delta)))

    def start_call(self, call: Call) -> bytes:
        self._calls += 1
        return self._fragment(Call(call.id, call.name, "").to_openai())

    def arguments(self, piece: str) -> bytes:
        return self._fragment({"function": {"arguments": piece}})

    def _fragment(self, fields: Body) -> bytes:
        return event(self.chunk({"tool_calls": [{"index": self._calls - 1, **fields}]}))

    def end(self, reply: Reply) -> bytes:
        events = [self.chunk({}, reply.finish_reason)]
        if self._with_usage and reply.usage:
            usage = _encode(write_usage(reply.usage))
            events.append(b'%b,"choices":[],"usage":%b}' % (self._opening, usage))
        return b"".join(map(event, [*events, b"[DONE]"]))

    def document(self, reply: Reply) -> bytes:
        message: Body = {"role": "assistant", "content": reply.text}
        if reply.reasoning:
            message["reasoning_content"] = reply.reasoning
        if reply.calls:
            message["tool_calls"] = [call.to_openai() for call in reply.calls]
        choice = {"index": 0, "message": message, "finish_reason": reply.finish_reason}
        usage = reply.usage and write_usage(reply.usage)
        document = {"object": "chat.completion", "choices": [choice], "usage": usage}
        return _encode(self._head | document)


def write_delta(delta: Delta) -> Body:
    return {"content" if type(delta) is Token else "reasoning_content": delta.text}


def event(data: bytes) -> bytes:
    return b"data: %b\n\n" % data


def write_error(
    message: str, kind: str = "invalid_request_error", code: str | None = None
) -> bytes:
    return _encode({"error": {"message": message, "type": kind, "param": None, "code": code}})
