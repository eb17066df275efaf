"""The codec for Anthropic's Messages."""

import re
from collections.abc import Mapping
from typing import Any

from babi_common.events import Reasoning, Token, Usage
from babi_common.messages import INVALID_ARGUMENTS, Call, Echo, Image, Message
from babi_common.provider import blocks, chat, codec, models
from babi_common.provider.blocks import Block, encode, event
from babi_common.provider.codec import CACHE_MARK, Body, Delta, Reply, Request
from babi_common.provider.endpoint import Endpoint
from babi_common.provider.failures import ProviderError
from babi_common.provider.framing import Chunk
from babi_common.settings import Settings

PATHS = ("/messages",)
_LIMIT_TOO_HIGH = codec.Adjustment(
    r"^(?!.*exceed context limit).*max_(completion_)?tokens",
    "The provider refused the default limit on output, so a lower one is sent.",
)
ADJUSTMENTS = {
    "adaptive_thinking": codec.Adjustment(
        r"thinking\.type\.enabled.{0,5} is not supported",
        "The model takes no thinking budget, so it thinks adaptively.",
    ),
    "drop_unbound_thinking": codec.Adjustment(
        "bound to a different conversation",
        "The start of the conversation has changed, so the provider drops the earlier thinking.",
    ),
    "filler_reasoning": codec.FILLER_REASONING,
    "max_tokens_8192": _LIMIT_TOO_HIGH,
    "max_tokens_4096": _LIMIT_TOO_HIGH,
}

VERSION = "2023-06-01"
BINDING_BETA = "thinking-binding-controls-2026-08-01"
DEFAULT_MAX_TOKENS = 32_000
"""The protocol requires a limit. This is for a model whose own is not known."""
MIN_THINKING_BUDGET = 1024

_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 10_000, "high": 16_000}
_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_THINKING = ("thinking", "redacted_thinking")
_FILLER = {"type": "thinking", "thinking": " ", "signature": ""}
_TOOL_CHOICES = {"auto": "auto", "required": "any", "none": "none"}
_STOP_REASONS = {"tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}
_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "api_error": 500,
    "timeout_error": 504,
    "overloaded_error": 529,
}

is_streamed = chat.is_streamed


def url(endpoint: Endpoint) -> str:
    return endpoint.url(PATHS[0])


def headers(endpoint: Endpoint) -> Mapping[str, str]:
    """The key is in both of its headers, since each server of this protocol reads one or other."""
    beta = BINDING_BETA if "drop_unbound_thinking" in endpoint.adjustments else None
    own = {"anthropic-version": VERSION, "anthropic-beta": beta, "x-api-key": endpoint.key or None}
    return endpoint.headers | codec.present(own)


def write_request(request: Request, endpoint: Endpoint, settings: Settings) -> Body:
    system: list[Body] = []
    messages: list[Body] = []
    previous = ""
    written = codec.write_each(request, endpoint, _write_content)
    for message, parts in zip(request.messages, written, strict=True):
        role, content = message.role, parts[:]
        if role == "system" and not messages:
            system += content
        elif role == previous == "tool":  # All the results of one reply are one message.
            messages[-1]["content"] += content
        elif role != "assistant":
            messages.append({"role": "user", "content": content or [_text("(empty)")]})
        elif content:
            messages.append({"role": role, "content": content})
        previous = role
    if codec.wants_cache_marks(request, settings):
        marked = [system] + [messages[at]["content"] for at in codec.cache_points(messages)]
        for content in filter(None, marked):
            content[-1] = content[-1] | CACHE_MARK
    body: Body = {"messages": messages, "stream": True}
    if system:
        body["system"] = system
    if request.tools:
        body["tools"] = [_write_tool(spec, endpoint) for spec in request.tools]
    with_tools = bool(request.tools)
    body |= parameters(settings, endpoint, with_tools=with_tools, options=request.options)
    if body.get("thinking", {}).get("type") == "enabled" and _began_without_thinking(messages):
        del body["thinking"]
    return body


def _began_without_thinking(messages: list[Body]) -> bool:
    """Thinking with a budget cannot begin among the calls of a turn that another model began."""
    began_without = False
    for message in reversed(messages):
        first = message["content"][0]["type"]
        if message["role"] == "assistant":
            began_without = first not in _THINKING
        elif first != "tool_result":
            break
    return began_without


def _write_tool(spec: Body, endpoint: Endpoint) -> Body:
    if not (function := spec.get("function")):
        return spec
    schema = function.get("parameters") or {}
    tool = {
        "name": function["name"],
        "description": function.get("description") or "",
        "input_schema": schema if "type" in schema else {"type": "object", **schema},
    }
    if models.claude(endpoint.model):
        tool["eager_input_streaming"] = True  # Otherwise a long call is silent until it ends.
    return tool


def _write_content(message: Message, endpoint: Endpoint) -> list[Body]:
    if message.role == "assistant":
        return _write_reply(message, endpoint)
    if message.role != "tool":
        return _text_and_images(message)
    result: Body = {
        "type": "tool_result",
        "tool_use_id": codec.accepted_id(message.call_id, _CALL_ID),
        "content": _text_and_images(message) if message.images else message.content,
    }
    if message.state not in (None, "success") and message.content:
        result["is_error"] = True
    return [result]


def _text_and_images(message: Message) -> list[Body]:
    content = [_text(message.content)] if _has_text(message.content) else []
    for image in message.images:
        source = {"type": "base64", "media_type": image.media_type, "data": image.data}
        content.append({"type": "image", "source": source})
    return content


def _write_reply(message: Message, endpoint: Endpoint) -> list[Body]:
    echo = message.echo and message.echo_for(endpoint.origin, endpoint.model)
    items = echo.items if echo else ()
    parts: list[Body | str | Call]
    if items and blocks.fits(items, message):
        parts = [own if part is None else part for own, part in blocks.in_order(items, message)]
    else:
        parts = [item.fields for item in items if item.fields.get("type") in _THINKING]
        if not parts and message.calls and "filler_reasoning" in endpoint.adjustments:
            parts = [_FILLER]
        parts += [message.content, *message.calls]
    content = []
    for part in parts:
        if isinstance(part, Call):
            content.append(
                _tool_use(codec.accepted_id(part.id, _CALL_ID), part.name, part.arguments)
            )
        elif not isinstance(part, str):
            content.append(part)
        elif _has_text(part):
            content.append(_text(part))
    return content


def _has_text(text: str) -> bool:
    """A text block without any is refused."""
    return bool(text) and not text.isspace()


def _text(text: str) -> Body:
    return {"type": "text", "text": text}


def _tool_use(call_id: str, name: str, arguments: str) -> Body:
    parsed = codec.json_object(arguments)
    given = {INVALID_ARGUMENTS: arguments} if parsed is None else parsed
    return {"type": "tool_use", "id": call_id, "name": name, "input": given}


def parameters(
    settings: Settings, endpoint: Endpoint, *, with_tools: bool, options: Body | None = None
) -> Body:
    wanted, claude = codec.wanted(settings, options), models.claude(endpoint.model)
    limit = wanted.get("max_tokens") or _default_limit(endpoint, claude)
    thinking, effort = _thinking(wanted, endpoint, claude, limit)
    mode = thinking and thinking["type"]
    given: Body = {"model": endpoint.model, "max_tokens": limit, "thinking": thinking}
    refuses_sampling = claude and (claude.version >= (4, 7) or mode in ("enabled", "adaptive"))
    if not refuses_sampling:
        name = "temperature" if "temperature" in wanted else "top_p"  # Both together are refused.
        given[name] = wanted.get(name)
    if stop := wanted.get("stop"):
        given["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    schema = ((wanted.get("response_format") or {}).get("json_schema") or {}).get("schema")
    output = {"effort": effort, "format": schema and {"type": "json_schema", "schema": schema}}
    given["output_config"] = codec.present(output) or None
    if with_tools:
        can_force = mode != "enabled" and (not claude or claude.takes_forced_tools)
        given["tool_choice"] = _write_tool_choice(wanted, can_force=can_force)
    return codec.present(given) | settings.extra_body


def _default_limit(endpoint: Endpoint, claude: models.Claude | None) -> int:
    lowered = (limit for limit in (4096, 8192) if f"max_tokens_{limit}" in endpoint.adjustments)
    return next(lowered, None) or (claude and claude.max_tokens) or DEFAULT_MAX_TOKENS


def _thinking(
    wanted: Body, endpoint: Endpoint, claude: models.Claude | None, limit: int
) -> tuple[Body | None, str | None]:
    """The `thinking` parameter, and the effort."""
    effort, is_on = wanted.get("reasoning_effort"), wanted.get("enable_thinking")
    if is_on is None and effort:
        is_on = effort != "none"
    version = claude.version if claude else (0, 0)
    binds = "drop_unbound_thinking" in endpoint.adjustments
    if is_on is False:
        if not (claude and claude.always_thinks):
            is_partial = claude == models.Claude("sonnet", (5, 5))
            return {"type": "between_tools" if is_partial else "disabled"}, None
        is_on, effort = True, "low"
    if not (is_on or binds or version >= (5, 0)):
        return None, None
    if version < (4, 6) and not binds and "adaptive_thinking" not in endpoint.adjustments:
        budget = min(_BUDGETS.get(effort or "medium", 24_000), limit * 3 // 4)
        is_enough = budget >= MIN_THINKING_BUDGET
        return {"type": "enabled", "budget_tokens": budget} if is_enough else None, None
    thinking: Body = {"type": "adaptive"}
    if version >= (4, 7):
        thinking["display"] = "summarized"  # By default these show none of it.
    if binds:
        # A new system prompt, a changed tool list or a compaction voids the earlier blocks.
        thinking["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
    return thinking, "low" if effort in ("none", "minimal") else effort


def _write_tool_choice(wanted: Body, *, can_force: bool) -> Body | None:
    asked = wanted.get("tool_choice")
    if isinstance(asked, dict):
        name = asked.get("function", {}).get("name")
        choice: Body = {"type": "tool", "name": name} if name else {"type": "auto"}
    else:
        choice = {"type": _TOOL_CHOICES.get(asked or "auto", "auto")}
    if choice["type"] in ("any", "tool") and not can_force:
        choice = {"type": "auto"}
    if wanted.get("parallel_tool_calls") is False and choice["type"] != "none":
        choice["disable_parallel_tool_use"] = True
    return None if choice == {"type": "auto"} else choice


class Reader(blocks.BlockReader):
    call_id_field = "id"

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._by_index: dict[Any, Block] = {}
        self._counts: Body = {}
        self._before_pause = Usage()

    def resume(self) -> None:
        super().resume()
        self._by_index, self._counts, self._before_pause = {}, {}, self.usage or Usage()

    def read_event(self, event: Chunk) -> bool:
        match event.get("type"):
            case "content_block_delta":
                self._read_delta(event.get("index"), event["delta"])
            case "content_block_start":
                self._open(event.get("index"), event["content_block"])
            case "content_block_stop":
                if block := self._by_index.get(event.get("index")):
                    block.is_done = True
            case "message_start":
                self._read_usage(event["message"].get("usage"))
            case "message_delta":
                self._read_usage(event.get("usage"))
                self._read_stop(event.get("delta") or {})
            case "message_stop":
                self.ended = True
            case "message":
                self._read_document(event)
            case "error":
                raise self._failure(event)
            case None if isinstance(wrapped := event.get("error"), list):  # An `event: error`.
                raise self._failure(wrapped[0])
            case _:
                return False
        return True

    def _read_delta(self, index: Any, delta: Body) -> None:
        match delta["type"]:
            case "text_delta":
                self.extend(self._block(index, "text"), delta["text"], Token)
            case "input_json_delta":
                self.extend(self._by_index[index], delta["partial_json"], None)
            case "thinking_delta":
                self.extend(self._block(index, "thinking"), delta["thinking"], Reasoning)
            case "signature_delta":
                fields = self._block(index, "thinking").fields
                fields["signature"] = (fields.get("signature") or "") + delta["signature"]

    def _block(self, index: Any, kind: str) -> Block:
        """Some servers go from thinking to text with no new block."""
        block = self._by_index.get(index)
        return (
            block if block and block.fields["type"] == kind else self._open(index, {"type": kind})
        )

    def _open(self, index: Any, fields: Body) -> Block:
        kind: Any = {"text": "text", "tool_use": "call"}.get(fields["type"], "own")
        block = self._by_index[index] = Block(kind, fields)
        self.blocks.append(block)
        self.pieces_read += 1
        shown_as: type[Delta] = Token if kind == "text" else Reasoning
        self.extend(block, fields.get("text") or fields.get("thinking") or "", shown_as)
        return block

    def _read_document(self, message: Body) -> None:
        for index, fields in enumerate(message["content"]):
            self._open(index, fields).is_done = True
        self._read_usage(message.get("usage"))
        self._read_stop(message)
        self.ended = True

    def _read_stop(self, fields: Body) -> None:
        reason = str(fields.get("stop_reason") or "").lower()
        if reason and self.finish_reason in ("", "stop", "tool_calls"):  # A bad ending stands.
            known = {theirs: ours for ours, theirs in _STOP_REASONS.items()}
            ends_turn = reason in ("end_turn", "stop_sequence")
            self.finish_reason = "stop" if ends_turn else known.get(reason, reason)

    @property
    def is_paused(self) -> bool:
        calls = any(block.kind == "call" for block in self.blocks)
        return self.finish_reason == "pause_turn" and not calls

    def _read_usage(self, reported: Body | None) -> None:
        """Counts are totals, and a gap keeps the last. The input count leaves out the cache."""
        counts = self._counts = self._counts | {k: v for k, v in (reported or {}).items() if v}
        read = codec.count(counts, "cache_read_input_tokens")
        written = codec.count(counts, "cache_creation_input_tokens")
        usage = self._before_pause + Usage(
            codec.count(counts, "input_tokens") + read + written,
            codec.count(counts, "output_tokens"),
            read,
            codec.count(counts, "output_tokens_details.thinking_tokens"),
            written,
        )
        self.usage = None if usage == Usage() else usage

    def _failure(self, event: Chunk) -> ProviderError:
        error = event.get("error")
        status = _STATUSES.get(error.get("type", "")) if isinstance(error, dict) else None
        return self.classify({"status": status} | event)

    def so_far(self) -> Reply:
        for block in self.blocks:
            if block.kind == "call" and not block.pieces and block.fields.get("input"):
                text = blocks.arguments_text(block.fields["input"])
                # The server has closed the object of a call that the limit cut.
                is_cut = block is self.blocks[-1] and codec.CUT_SHORT.search(self.finish_reason)
                block.pieces = [text[:-1] if is_cut else text]
        return super().so_far()

    def echo(self, call_fields: dict[str, Body]) -> Echo:
        kept = list(self.blocks)
        while kept and kept[-1].fields["type"] in _THINKING:  # No message may end with thinking.
            kept.pop()
        if not any(block.kind == "own" for block in kept):
            return Echo()
        return Echo(items=tuple(blocks.item_for(block, _own_fields(block)) for block in kept))


def _own_fields(block: Block) -> Body:
    if block.kind != "own":
        return {}
    fields, text = block.fields, "".join(block.pieces)
    if fields["type"] == "thinking":
        fields = {"type": "thinking", "thinking": text, "signature": fields.get("signature") or ""}
    elif text:  # A call of one of the server's own tools.
        fields = fields | {"input": codec.json_object(text) or {}}
    return codec.storable(fields)


@codec.checks_form("messages")
def read_request(body: Body) -> Request:
    options = dict(body)
    system = "\n\n".join(block["text"] for block in _blocks(options.pop("system", None) or []))
    messages = [Message("system", system)] if system else []
    for written in options.pop("messages"):
        content = _blocks(written["content"])
        results = [block for block in content if block["type"] == "tool_result"]
        for result in results:
            message = _read_message("tool", _blocks(result.get("content") or []))
            message.call_id = str(result["tool_use_id"])
            message.state = "error" if result.get("is_error") else None
            messages.append(message)
        if len(results) < len(content):
            messages.append(_read_message(written["role"], content))
    tools = list(map(_read_tool, options.pop("tools", None) or ()))
    choice, output = (
        options.pop("tool_choice", None) or {},
        options.pop("output_config", None) or {},
    )
    choices = {theirs: ours for ours, theirs in _TOOL_CHOICES.items()}
    named = {"type": "function", "function": {"name": choice.get("name")}}
    schema = (output.get("format") or {}).get("schema")
    translated = {
        "stop": options.pop("stop_sequences", None),
        "tool_choice": choices.get(choice["type"], named) if choice else None,
        "parallel_tool_calls": False if choice.get("disable_parallel_tool_use") else None,
        "reasoning_effort": output.get("effort"),
        "response_format": schema and {"type": "json_schema", "json_schema": {"schema": schema}},
    }
    return Request(messages, tools, options | codec.present(translated))


def _blocks(content: Any) -> list[Body]:
    return [_text(content)] if isinstance(content, str) else list(content)


def _read_message(role: Any, content: list[Body]) -> Message:
    message = Message(role)
    for block in content:
        if block["type"] == "text":
            message.content += block["text"]
        elif block["type"] == "thinking":
            message.reasoning += block["thinking"]
        elif block["type"] == "tool_use":
            arguments = encode(block["input"]).decode()
            message.calls += (Call(str(block["id"]), str(block["name"]), arguments),)
        elif block["type"] == "image" and (source := block["source"])["type"] == "base64":
            message.images += (Image(source["media_type"], source["data"]),)
    return message


def _read_tool(tool: Body) -> Body:
    if "input_schema" not in tool:
        return tool
    about = {"name": tool["name"], "description": tool.get("description")}
    return {
        "type": "function",
        "function": codec.present(about | {"parameters": tool["input_schema"]}),
    }


def history_fault(body: Body) -> str | None:
    messages = read_request(body).messages
    if not isinstance(body.get("max_tokens"), int):
        return "no max_tokens, which is required"
    contents = [_blocks(message["content"]) for message in body["messages"]]
    for content in contents:
        kinds = [block["type"] == "tool_result" for block in content]
        if not content or any(b["type"] == "text" and not _has_text(b["text"]) for b in content):
            return "an empty message or text block"
        if kinds != sorted(kinds, reverse=True):
            return "text before a result"
        for block in content:
            signed = str(block.get("signature"))
            if block["type"] == "thinking" and codec.is_forged(signed, block["thinking"]):
                return "an invalid signature in a thinking block"
    marked = [*_blocks(body.get("system") or []), *(body.get("tools") or ())]
    if sum("cache_control" in block for blocks_ in [marked, *contents] for block in blocks_) > 4:
        return "more than 4 blocks with cache_control"
    ids = [call.id for message in messages for call in message.calls]
    if len(set(ids)) < len(ids) or not all(map(_CALL_ID.fullmatch, ids)):
        return "a call id that is repeated, or not letters, digits, _ and -"
    return codec.pairing_fault(messages)


class Writer(blocks.BlockWriter):
    def __init__(self, body: Body, reply_id: str, path: str = "") -> None:
        super().__init__()
        model = body.get("model", "")
        self._head = {
            "id": f"msg_{reply_id}",
            "type": "message",
            "role": "assistant",
            "model": model,
        }

    def start(self) -> bytes:
        empty: Body = {"content": [], "stop_reason": None, "usage": write_usage(Usage())}
        return event({"type": "message_start", "message": self._head | empty})

    def open(self, block: Block) -> bytes:
        unsigned = {"signature": ""} if block.kind == "own" else {}
        return self._event("start", content_block=_write_block(block) | unsigned)

    def piece(self, block: Block, text: str) -> bytes:
        if block.kind == "call":
            return self._event("delta", delta={"type": "input_json_delta", "partial_json": text})
        name = "text" if block.kind == "text" else "thinking"
        return self._event("delta", delta={"type": f"{name}_delta", name: text})

    def close(self, block: Block) -> bytes:
        if block.kind != "own":
            return self._event("stop")
        signature = {"type": "signature_delta", "signature": _write_block(block)["signature"]}
        return self._event("delta", delta=signature) + self._event("stop")

    def end(self, reply: Reply) -> bytes:
        usage = write_usage(reply.usage or Usage())
        last = event({"type": "message_delta", "delta": _stop(reply), "usage": usage})
        return self.close_last() + last + event({"type": "message_stop"})

    def error(self, message: str, kind: str = "server_error", code: str | None = None) -> bytes:
        return b"event: error\ndata: %b\n\n" % write_error(message, kind, code)

    def document(self, reply: Reply) -> bytes:
        content = list(map(_write_block, blocks.blocks_of(reply)))
        usage = write_usage(reply.usage or Usage())
        return encode(self._head | {"content": content, "usage": usage} | _stop(reply))

    def _event(self, kind: str, **fields: Any) -> bytes:
        return event({"type": f"content_block_{kind}", "index": len(self.blocks) - 1} | fields)


def _write_block(block: Block) -> Body:
    text = "".join(block.pieces)
    if block.kind == "own":
        return {"type": "thinking", "thinking": text, "signature": codec.signature(text)}
    if block.kind == "call":
        return _tool_use(block.fields["id"], block.fields["name"], text or "{}")
    return _text(text)


def _stop(reply: Reply) -> Body:
    reason = reply.finish_reason
    reason = "end_turn" if reason == "stop" else _STOP_REASONS.get(reason, reason)
    return {"stop_reason": reason, "stop_sequence": None}


def write_usage(usage: Usage) -> Body:
    return {
        "input_tokens": usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
    }


def write_error(
    message: str, kind: str = "invalid_request_error", code: str | None = None
) -> bytes:
    error = {"type": kind if kind in _STATUSES else "api_error", "message": message}
    details = {"details": {"error_code": code}} if code else {}
    return encode({"type": "error", "error": error | details})
