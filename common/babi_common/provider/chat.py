"""The codec for OpenAI's chat completions, as each provider really speaks it."""

import re
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from babi_common.events import Reasoning, Token, Usage
from babi_common.messages import Call, Echo, Image, Message
from babi_common.provider import codec, models
from babi_common.provider.codec import (
    CACHE_MARK,
    CUT_SHORT,
    FAILED,
    FILTERED,
    Body,
    Delta,
    Reply,
    ReplyReader,
    Request,
    count,
)
from babi_common.provider.endpoint import Endpoint
from babi_common.provider.failures import is_error
from babi_common.provider.framing import DONE, Chunk
from babi_common.settings import Settings

PATHS = ("/chat/completions",)
ADJUSTMENTS = {
    "filler_reasoning": codec.FILLER_REASONING,
    "filler_signature": codec.Adjustment(
        "missing.{0,20}thought_?signature",
        "The provider wants a signature with each earlier call, so a placeholder is sent.",
    ),
}

_NOT_FINISHED = re.compile("null|none|.*unspecified")
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_STANDARD_FIELDS = {"role", "content", "refusal", "tool_calls", "function_call", *_REASONING_FIELDS}
_NOT_ECHOED = {"annotations", "audio", "citations", "logprobs", "token_ids"}
_NO_TEXT = {"role", "tool_calls"}
_NOT_KEPT = _STANDARD_FIELDS | _NOT_ECHOED
# Other plain values, such as Groq's `channel`, are refused when they are sent back.
_ECHOED_TEXT = re.compile("signature|opaque|encrypted|reasoning|thought")
_CACHE_READS = ("prompt_cache_hit_tokens", "cached_tokens", "cache_read_input_tokens")
_CACHE_WRITES = ("cache_write_tokens", "cache_creation_input_tokens")
# Google documents this value for a call that another model made.
_UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}

_encode = msgspec.json.Encoder().encode


def url(endpoint: Endpoint) -> str:
    return endpoint.url(PATHS[0])


def headers(endpoint: Endpoint) -> Mapping[str, str]:
    return endpoint.headers


def is_streamed(body: Body, headers: Mapping[str, str]) -> bool:
    return bool(body.get("stream"))


def write_request(request: Request, endpoint: Endpoint, settings: Settings) -> Body:
    body: Body = {"messages": write_messages(request, endpoint, settings)}
    if request.tools:
        body["tools"] = request.tools
    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    options = request.options | streaming
    return body | parameters(settings, endpoint, with_tools=bool(request.tools), options=options)


def write_messages(request: Request, endpoint: Endpoint, settings: Settings) -> list[Body]:
    wording = request.wording or [message.to_openai() for message in request.messages]
    messages: list[Body] = []
    shown: list[Body] = []
    for message, written in zip(request.messages, wording, strict=True):
        if shown and message.role != "tool":
            messages.append({"role": "user", "content": shown})
            shown = []
        if message.images and message.role == "tool":
            # A result can hold only text, so its images follow the reply's last result.
            shown += _parts(f"[From the result of {message.call_id}]", message.images)
        elif message.images:
            written = written | {"content": _parts(message.content, message.images)}
        elif message.role == "assistant" and (message.echo or endpoint.adjustments):
            written = _with_echo(message, written, endpoint)
        messages.append(written)
    if shown:
        messages.append({"role": "user", "content": shown})
    if _must_ask_for_cache(endpoint) and codec.wants_cache_marks(request, settings):
        for at in {0, *codec.cache_points(messages)}:
            if content := messages[at].get("content"):
                *others, last = _parts(content, ()) if isinstance(content, str) else content
                messages[at] = messages[at] | {"content": [*others, last | CACHE_MARK]}
    return messages


def _parts(text: str, images: tuple[Image, ...]) -> list[Body]:
    parts: list[Body] = [{"type": "text", "text": text}] if text else []
    return parts + [{"type": "image_url", "image_url": {"url": i.data_url}} for i in images]


def _with_echo(message: Message, written: Body, endpoint: Endpoint) -> Body:
    """With what its provider wants back, or a filler where another demands the same."""
    echo = message.echo_for(endpoint.origin, endpoint.model) or Echo()
    written = written | echo.message_fields
    if echo.reasoning_field:
        written[echo.reasoning_field] = message.reasoning
    if "filler_reasoning" in endpoint.adjustments and not written.get("reasoning_content"):
        written["reasoning_content"] = " "
    if calls := written.get("tool_calls"):
        calls = written["tool_calls"] = [c | echo.call_fields.get(c["id"], {}) for c in calls]
        if "filler_signature" in endpoint.adjustments:
            calls[0] = _UNSIGNED | calls[0]
    return written


def _must_ask_for_cache(endpoint: Endpoint) -> bool:
    if endpoint.provider == "dashscope":
        return models.has_explicit_cache_on_dashscope(endpoint.model)
    return endpoint.host == "openrouter.ai" and models.claude(endpoint.model) is not None


def parameters(
    settings: Settings, endpoint: Endpoint, *, with_tools: bool, options: Body | None = None
) -> Body:
    given = codec.wanted(settings, options) | {"model": endpoint.model}
    if endpoint.provider != "compatible":
        given["max_completion_tokens"] = given.pop("max_tokens", None)
    if endpoint.provider in ("openai", "anthropic"):
        given["enable_thinking"] = given["enable_search"] = None
    given["parallel_tool_calls"] = parallel_calls(given, endpoint) if with_tools else None
    gpt = models.gpt(endpoint.model)
    if with_tools and gpt and gpt.takes_chat_tools_only_without_reasoning:
        given.setdefault("reasoning_effort", "none")
    return codec.present(given) | settings.extra_body


def parallel_calls(wanted: Body, endpoint: Endpoint) -> Any:
    """They are off by default on DashScope, and on everywhere else."""
    return wanted.get("parallel_tool_calls", True if endpoint.provider == "dashscope" else None)


@codec.checks_form("messages")
def read_request(body: Body) -> Request:
    options = dict(body)
    wording, tools = list(options.pop("messages")), list(options.pop("tools", None) or ())
    return Request(list(map(_read_message, wording)), tools, options, wording)


def _read_message(written: Body) -> Message:
    role, content = written["role"], written.get("content") or ""
    message = Message("system" if role == "developer" else role)
    if isinstance(content, list):
        urls = (part["image_url"]["url"] for part in content if "image_url" in part)
        message.images = tuple(filter(None, map(Image.from_data_url, urls)))
        content = "".join(str(part.get("text", "")) for part in content)
    message.content, message.call_id = str(content), str(written.get("tool_call_id") or "")
    if role == "assistant":
        message.reasoning = str(written.get("reasoning_content") or written.get("reasoning") or "")
        message.calls = tuple(map(_read_call, written.get("tool_calls") or ()))
    return message


def _read_call(call: Body) -> Call:
    function = call.get("function") or {}
    call_id, name = str(call.get("id") or ""), str(function.get("name") or "")
    return Call(call_id, name, function.get("arguments") or "")


def history_fault(body: Body) -> str | None:
    return codec.pairing_fault(read_request(body).messages)


class Reader(ReplyReader):
    _has_delta = False
    _continued_after_finish = False
    _reasoning_field = ""
    _vendor_fields: Body | None = None

    @property
    def is_complete(self) -> bool:
        return self.ended or bool(self.finish_reason and not self._continued_after_finish)

    def echo(self, call_fields: dict[str, Body]) -> Echo:
        message_fields = codec.storable(self._vendor_fields)
        return Echo("", self._reasoning_field, message_fields, codec.storable(call_fields))

    def read_chunk(self, chunk: Chunk) -> None:
        if usage := chunk.get("usage") or chunk.get("x_groq"):
            self.usage = read_usage(usage, self.usage)
        if chunk is DONE:
            self.ended = True
        elif not self.ended:
            choices = chunk.get("choices")
            if (not choices or "error" in chunk) and is_error(chunk):
                raise self.classify(chunk)
            # Some gateways put one reply's text and its calls in separate choices.
            for choice in choices if isinstance(choices, list) else ():
                if isinstance(choice, dict):
                    self.read_choice(choice)

    def read_choice(self, choice: Body) -> None:
        if choice.get("error"):
            raise self.classify(choice["error"])
        pieces_before = self.pieces_read
        if isinstance(delta := choice.get("delta"), dict):
            if len(delta) == 1 and type(text := delta.get("content")) is str:  # Nearly every chunk.
                self.add(Token, text)
            else:
                self._read_delta(delta)
        if self.pieces_read > pieces_before:
            self._has_delta = True
        elif not self._has_delta and isinstance(message := choice.get("message"), dict):
            self._read_delta(message)
        if self.finish_reason in ("stop", "tool_calls") and self.pieces_read > pieces_before:
            # Some providers mark each chunk as finished, so only a clean end tells.
            self.finish_reason, self._continued_after_finish = "", True
        if reason := choice.get("finish_reason"):
            if reason != "null":  # In each of DashScope's chunks.
                self._read_finish(str(reason).lower())
            # OpenRouter can report a cut or failed reply as "stop", beside the real reason.
            if native := choice.get("native_finish_reason"):
                native = str(native).lower()
                if any(kind.search(native) for kind in (CUT_SHORT, FILTERED, FAILED)):
                    self._read_finish(native)
        if usage := choice.get("usage"):  # Kimi
            self.usage = read_usage(usage, self.usage)

    def _read_finish(self, reason: str) -> None:
        """A bad ending stands, whatever follows it."""
        if self.finish_reason in ("", "stop", "tool_calls") and not _NOT_FINISHED.fullmatch(reason):
            self.finish_reason = reason

    def _read_delta(self, delta: Body) -> None:
        for name, value in delta.items():
            if name in _REASONING_FIELDS or (value and name not in _NO_TEXT):
                self._read_text(delta)
                break
        fragments = delta.get("tool_calls") or delta.get("function_call") or ()
        for fragment in fragments if isinstance(fragments, list) else [fragments]:
            if isinstance(fragment, dict):
                self.pieces_read += self.calls.add(fragment)

    def _read_text(self, delta: Body) -> None:
        for name in _REASONING_FIELDS:
            if isinstance(thought := delta.get(name), str):
                self._reasoning_field = self._reasoning_field or name
                if thought:
                    self.add(Reasoning, thought)
                    break
        if content := delta.get("content") or delta.get("refusal"):
            self._read_parts(Token, content)
        for name in delta:
            if name not in _NOT_KEPT and delta[name]:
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


def read_usage(reported: Any, before: Usage | None = None) -> Usage | None:
    """A usage object as any provider writes it. Counts are totals; a gap keeps the last one."""
    if isinstance(reported, dict):
        reported = reported.get("usage", reported)  # Groq wraps it in `x_groq`.
    if not isinstance(reported, dict):
        return before
    inputs = reported.get("prompt_tokens_details") or reported.get("input_tokens_details")
    outputs = reported.get("completion_tokens_details") or reported.get("output_tokens_details")
    read = count(reported, "prompt_tokens", "input_tokens")
    written = count(reported, "completion_tokens", "output_tokens")
    cached = count(inputs, "cached_tokens") or count(reported, *_CACHE_READS)
    stored = count(inputs, *_CACHE_WRITES) or count(reported, *_CACHE_WRITES)
    reasoning = count(outputs, "reasoning_tokens") or count(reported, "reasoning_tokens")
    if read and (hidden := count(reported, "total_tokens") - read - written) > 0:
        if hidden == cached + stored != reasoning:  # A gateway that counts as Anthropic does.
            read += hidden
        else:  # Gemini and xAI count reasoning in the total alone.
            written, reasoning = written + hidden, reasoning or (hidden if written else 0)
    elif reasoning > written and "total_tokens" not in reported:
        written += reasoning
    last = before or Usage()
    usage = Usage(
        read or last.input_tokens,
        max(written, last.output_tokens),
        cached or last.cached_tokens,
        reasoning or last.reasoning_tokens,
        stored or last.cache_write_tokens,
    )
    return None if usage == Usage() else usage


def write_usage(usage: Usage) -> Body:
    cache = {"cached_tokens": usage.cached_tokens}
    if usage.cache_write_tokens:
        cache["cache_write_tokens"] = usage.cache_write_tokens
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": cache,
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def wants_usage(body: Body) -> bool:
    options = body.get("stream_options")
    return isinstance(options, dict) and bool(options.get("include_usage"))


class Writer:
    def __init__(self, body: Body, reply_id: str, path: str = "") -> None:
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

    def error(self, message: str, kind: str = "server_error", code: str | None = None) -> bytes:
        return event(write_error(message, kind, code))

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
