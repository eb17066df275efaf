"""The codec for OpenAI's Responses. The server stores nothing: each request holds the history."""

import hashlib
import re
import time
from collections.abc import Iterator, Mapping
from itertools import chain, pairwise
from typing import Any

from babi_common.events import Reasoning, Token, Usage
from babi_common.messages import Call, Echo, Image, Item, Message
from babi_common.provider import blocks, chat, codec, models
from babi_common.provider.blocks import Block, encode
from babi_common.provider.codec import Body, Reply, Request
from babi_common.provider.endpoint import Endpoint
from babi_common.provider.failures import ProviderError, content_filtered
from babi_common.provider.framing import Chunk
from babi_common.settings import Settings

PATHS = ("/responses",)
ADJUSTMENTS = {
    "no_summary": codec.Adjustment(
        r"reasoning\.summary|reasoning summar",
        "The provider gives no summary of the reasoning, so none is asked for.",
    ),
    "filler_reasoning": codec.FILLER_REASONING,
}

_CALL_ID = re.compile(r".{1,64}")
_NEVER_RETRIED = re.compile("invalid|mismatch|image")
_FILLER = {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": " "}]}

is_streamed = chat.is_streamed
write_error = chat.write_error


def url(endpoint: Endpoint) -> str:
    return endpoint.url(PATHS[0])


def headers(endpoint: Endpoint) -> Mapping[str, str]:
    return endpoint.headers


def write_request(request: Request, endpoint: Endpoint, settings: Settings) -> Body:
    # The system prompt is an item too: some models put `instructions` after the cached prefix.
    items = list(chain.from_iterable(codec.write_each(request, endpoint, _write_message)))
    body: Body = {"input": items, "stream": True, "store": False}
    if request.tools:
        body["tools"] = list(map(_write_tool, request.tools))
    gpt = models.gpt(endpoint.model)
    if not gpt or gpt.can_reason:
        body["include"] = ["reasoning.encrypted_content"]
    if gpt and settings.prompt_cache:
        # Requests with one key go to one cache. A session's all begin with the same messages.
        opening = "".join(message.content[:4000] for message in request.messages[:2])
        body["prompt_cache_key"] = hashlib.sha256(opening.encode()).hexdigest()[:32]
    with_tools = bool(request.tools)
    return body | parameters(settings, endpoint, with_tools=with_tools, options=request.options)


def _write_tool(spec: Body) -> Body:
    # Left out, `strict` is on, and the model fills each optional argument with an empty value.
    return {"type": "function", "strict": False, **spec["function"]} if "function" in spec else spec


def _write_message(message: Message, endpoint: Endpoint) -> Iterator[Body]:
    if message.role != "assistant":
        content: str | list[Body] = message.content
        if message.images:
            content = [{"type": "input_text", "text": message.content}] + [
                {"type": "input_image", "image_url": image.data_url, "detail": "auto"}
                for image in message.images
            ]
        if message.role == "tool":
            call_id = codec.accepted_id(message.call_id, _CALL_ID)
            yield {"type": "function_call_output", "call_id": call_id, "output": content}
        else:
            yield {"type": "message", "role": message.role, "content": content}
        return
    echo = message.echo and message.echo_for(endpoint.origin, endpoint.model)
    if echo and blocks.fits(echo.items, message):
        for fields, part in blocks.in_order(echo.items, message):
            yield fields if part is None else _write_part(part, fields)
        return
    if message.calls and "filler_reasoning" in endpoint.adjustments:
        yield _FILLER
    if message.content:
        yield _write_part(message.content, {})
    for call in message.calls:
        yield _write_part(call, {})


def _write_part(part: str | Call, fields: Body) -> Body:
    if isinstance(part, Call):
        call_id = codec.accepted_id(part.id, _CALL_ID)
        call = {"call_id": call_id, "name": part.name, "arguments": part.arguments}
        return {"type": "function_call", **call, **fields}
    if "id" not in fields:
        return {"type": "message", "role": "assistant", "content": part, **fields}
    content = [_output_text(part)]
    return {
        "type": "message",
        "role": "assistant",
        "status": "completed",
        "content": content,
    } | fields


def _output_text(text: str) -> Body:
    return {"type": "output_text", "text": text, "annotations": []}


def parameters(
    settings: Settings, endpoint: Endpoint, *, with_tools: bool, options: Body | None = None
) -> Body:
    wanted, gpt = codec.wanted(settings, options), models.gpt(endpoint.model)
    effort, thinking = wanted.get("reasoning_effort"), wanted.get("enable_thinking")
    given: Body = {"model": endpoint.model, "max_output_tokens": wanted.get("max_tokens")}
    if endpoint.provider == "dashscope":
        given["enable_thinking"] = thinking
    elif effort is None and thinking is not None:
        effort = "medium" if thinking else "none"
    reasons = False
    if gpt:
        if not gpt.can_reason:
            effort = None
        elif gpt.always_reasons and effort in ("none", "minimal" if gpt.needs_responses else ""):
            effort = "low"
        reasons = effort != "none" if effort else gpt.reasons_by_default
    # Without a summary, the stream is silent for as long as the model reasons.
    summary = "auto" if reasons and "no_summary" not in endpoint.adjustments else None
    given["reasoning"] = codec.present({"effort": effort, "summary": summary}) or None
    if not reasons:
        given |= {name: wanted.get(name) for name in ("temperature", "top_p")}
    if with_tools:
        given["tool_choice"] = _flat(wanted.get("tool_choice"), "function")
        given["parallel_tool_calls"] = chat.parallel_calls(wanted, endpoint)
    text = {"format": _flat(wanted.get("response_format"), "json_schema")}
    given["text"] = codec.present(text | {"verbosity": wanted.get("verbosity")}) or None
    return codec.present(given) | settings.extra_body


def _flat(value: Any, kind: str) -> Any:
    """Chat completions nests an object's fields under the name of its type. Responses does not."""
    return {"type": kind, **value[kind]} if isinstance(value, dict) and kind in value else value


def _nested(value: Any, kind: str) -> Any:
    if not (isinstance(value, dict) and value.get("type") == kind):
        return value
    return {"type": kind, kind: {name: field for name, field in value.items() if name != "type"}}


class Reader(blocks.BlockReader):
    call_id_field = "call_id"

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._by_place: dict[tuple[str, Any], Block] = {}
        """By an item's type, and its id or its index."""

    def read_event(self, event: Chunk) -> bool:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                self.extend(self._block("message", event), event["delta"], Token)
            case "response.function_call_arguments.delta":
                self.extend(self._block("function_call", event), event["delta"], None)
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self.extend(self._block("reasoning", event), event["delta"], Reasoning)
            case "response.reasoning_summary_part.added":
                if (block := self._block("reasoning", event)).pieces:
                    self.extend(block, "\n\n", Reasoning)
            case "response.function_call_arguments.done":
                block = self._block("function_call", event)
                self._read_arguments(block, event.get("arguments"))
            case "response.output_item.added":
                item = event["item"]
                self._open(item["type"], item.get("id"), event.get("output_index")).fields = item
                self.pieces_read += 1
            case "response.output_item.done":
                item = event["item"]
                place = {"item_id": item.get("id"), "output_index": event.get("output_index")}
                block = self._block(item["type"], place)
                if block.is_done and block.fields.get("call_id") != item.get("call_id"):
                    block = self._open(item["type"], *place.values())
                self._read_item(block, item)
            case "response.completed" | "response.incomplete" | "response.failed" as kind:
                self._read_response({"status": kind.removeprefix("response.")} | event["response"])
            case "error":
                raise self._failure(event.get("error") or event)
            case None if "output" in event:
                self._read_response(event)
            case None if isinstance(wrapped := event.get("error"), list):  # An `event: error`.
                raise self._failure(wrapped[0].get("error") or wrapped[0])
            case _:
                return False
        return True

    def _block(self, kind: str, event: Chunk) -> Block:
        """Some servers change an item's id with each event, and some give all items one index."""
        item_id, index = event.get("item_id"), event.get("output_index")
        found = self._by_place.get((kind, item_id or index)) or self._by_place.get((kind, index))
        return found or self._open(kind, item_id, index)

    def _open(self, kind: str, item_id: Any, index: Any) -> Block:
        role: Any = {"message": "text", "function_call": "call"}.get(kind, "own")
        block = Block(role, {"type": kind})
        self._by_place[kind, item_id or index] = self._by_place[kind, index] = block
        self.blocks.append(block)
        return block

    def _read_item(self, block: Block, item: Body) -> None:
        """A finished item. Its text counts only as far as no delta has brought it."""
        block.fields, block.is_done = block.fields | codec.present(item), True
        if block.kind == "call":
            self._read_arguments(block, item.get("arguments"))
        elif block.kind == "text":
            text, streamed = _text_of(item.get("content")), "".join(block.pieces)
            if text.startswith(streamed):
                self.extend(block, text[len(streamed) :], Token)
        elif item["type"] == "reasoning" and not block.pieces:
            self.extend(block, _reasoning_of(item), Reasoning)

    def _read_arguments(self, block: Block, arguments: Any) -> None:
        """The complete text, which replaces the pieces unless it says no more than they do."""
        if arguments and not (block.pieces and arguments in ("{}", "".join(block.pieces))):
            block.pieces = [blocks.arguments_text(arguments)]
            self.pieces_read += 1

    def _read_response(self, response: Body) -> None:
        self.usage = chat.read_usage(response.get("usage"), self.usage)
        status, error = response.get("status") or "completed", response.get("error")
        if error and any(error.values()):
            raise self._failure(error)
        seen: dict[str, Iterator[Block]] = {}
        for item in response.get("output") or ():
            kind = item["type"]
            if kind not in seen:
                seen[kind] = iter([b for b in self.blocks if b.fields.get("type") == kind])
            block = next(seen[kind], None) or self._open(kind, item.get("id"), None)
            if not block.is_done:
                self._read_item(block, item)
        reason = (response.get("incomplete_details") or {}).get("reason")
        if status == "completed" and not reason:
            # Ollama calls a reply complete when the limit has cut it.
            limit = codec.count(response, "max_output_tokens")
            is_cut = 0 < limit <= codec.count(response, "usage.output_tokens")
            self.finish_reason = "length" if is_cut else "stop"
        elif reason == "content_filter":
            self.finish_reason = reason
        elif reason in ("max_output_tokens", "max_tokens") or (
            status == "incomplete" and not reason
        ):
            self.finish_reason = "length"
        else:
            self.finish_reason = f"interrupted ({reason or status})"
        self.ended = True

    def _failure(self, error: Body) -> ProviderError:
        code = str(error.get("code"))
        if "policy" in code:
            return content_filtered(code)
        return self.classify({"status": 400} | error if _NEVER_RETRIED.search(code) else error)

    def echo(self, call_fields: dict[str, Body]) -> Echo:
        """An item's id is refused without the reasoning before it, and so is the reverse."""
        kept = list(self.blocks)
        while kept and kept[-1].kind == "own":
            kept.pop()
        own = [block for block in kept if block.kind == "own"]
        has_own = bool(own) and all(map(_can_go_back, own))
        names = ("id", "phase") if has_own else ("phase",)
        items: list[Item] = []
        for block in kept if has_own else [block for block in kept if block.kind != "own"]:
            fields = block.fields
            if block.kind != "own":
                fields = {name: fields[name] for name in names if fields.get(name)}
            elif fields["type"] == "reasoning":
                fields = {"summary": []} | {k: v for k, v in fields.items() if k != "status"}
            items.append(blocks.item_for(block, codec.storable(fields)))
        return Echo(items=tuple(items)) if has_own or any(i.fields for i in items) else Echo()


def _can_go_back(block: Block) -> bool:
    """Reasoning that is only an id cannot, since the server has stored nothing under it."""
    has_content = block.fields.get("encrypted_content") or block.fields.get("content")
    return block.is_done and bool(has_content or block.fields["type"] != "reasoning")


def _text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or part.get("refusal") or "" for part in content or ())


def _reasoning_of(item: Body) -> str:
    return "\n\n".join(part["text"] for part in item.get("summary") or item.get("content") or ())


@codec.checks_form("input")
def read_request(body: Body) -> Request:
    options = dict(body)
    messages: list[Message] = []
    if instructions := options.pop("instructions", None):
        messages.append(Message("system", _text_of(instructions)))
    for item in _input(options.pop("input")):
        kind = item.get("type", "message")
        if kind == "function_call_output":
            messages.append(_read_message("tool", item["output"]))
            messages[-1].call_id = str(item["call_id"])
        elif kind == "message" and item["role"] != "assistant":
            messages.append(_read_message(item["role"], item["content"]))
        elif kind in ("message", "reasoning", "function_call"):
            _add_to_reply(messages, kind, item)
    tools = [_nested(tool, "function") for tool in options.pop("tools", None) or ()]
    translated = {
        "max_tokens": options.pop("max_output_tokens", None),
        "reasoning_effort": (options.pop("reasoning", None) or {}).get("effort"),
        "tool_choice": _nested(options.pop("tool_choice", None), "function"),
        "response_format": _nested((options.pop("text", None) or {}).get("format"), "json_schema"),
    }
    return Request(messages, tools, options | codec.present(translated))


def _input(given: Any) -> list[Body]:
    return [{"role": "user", "content": given}] if isinstance(given, str) else list(given)


def _read_message(role: Any, content: Any) -> Message:
    parts = () if isinstance(content, str) else content
    images = (Image.from_data_url(part.get("image_url") or "") for part in parts)
    role = "system" if role == "developer" else role
    return Message(role, _text_of(content), images=tuple(filter(None, images)))


def _add_to_reply(messages: list[Message], kind: str, item: Body) -> None:
    last = messages[-1] if messages and messages[-1].role == "assistant" else None
    if last is None or (kind == "message" and last.content and not last.calls):
        messages.append(last := Message("assistant"))
    if kind == "function_call":
        last.calls += (Call(str(item["call_id"]), str(item["name"]), item["arguments"]),)
    elif kind == "reasoning":
        last.reasoning += _reasoning_of(item)
    else:
        last.content += _text_of(item["content"])


def history_fault(body: Body) -> str | None:
    messages, items = read_request(body).messages, _input(body["input"])
    if body.get("previous_response_id") or any(i.get("type") == "item_reference" for i in items):
        return "a reference to a stored response, but this server stores none"
    for item, following in pairwise([*items, {}]):
        if item.get("type") == "reasoning":
            kind = following.get("type", "message")
            if kind == "function_call_output" or (
                kind == "message" and following.get("role") != "assistant"
            ):
                return "a reasoning item without its required following item"
            if body.get("store") is False and not _can_go_back(Block("own", item, is_done=True)):
                return "a reasoning item that was not stored and has no content"
    if not all(_CALL_ID.fullmatch(call.id) for message in messages for call in message.calls):
        return "a call id that is empty or over 64 characters"
    return codec.pairing_fault(messages)


class Writer(blocks.BlockWriter):
    def __init__(self, body: Body, reply_id: str, path: str = "") -> None:
        super().__init__()
        self._id, self._events = reply_id, 0
        self._head = {
            "id": f"resp_{reply_id}",
            "object": "response",
            "created_at": int(time.time()),
            "model": body.get("model", ""),
            "parallel_tool_calls": body.get("parallel_tool_calls") is not False,
            "tool_choice": body.get("tool_choice") or "auto",
            "tools": [],
        }

    def start(self) -> bytes:
        response = self._head | {"status": "in_progress", "output": []}
        return b"".join(self._event(kind, response=response) for kind in ("created", "in_progress"))

    def open(self, block: Block) -> bytes:
        index = len(self.blocks) - 1
        item = self._item(block, index, "in_progress")
        added = self._event("output_item.added", output_index=index, item=item)
        if block.kind == "text":
            return added + self._part_event("content_part.added", part=_output_text(""))
        if block.kind == "own":
            return added + self._part_event("reasoning_summary_part.added", part=_summary(""))
        return added

    def piece(self, block: Block, text: str) -> bytes:
        if block.kind == "text":
            return self._part_event("output_text.delta", delta=text, logprobs=[])
        kind = "reasoning_summary_text" if block.kind == "own" else "function_call_arguments"
        return self._part_event(f"{kind}.delta", delta=text)

    def close(self, block: Block) -> bytes:
        index, text = len(self.blocks) - 1, "".join(block.pieces)
        if block.kind == "text":
            done = self._part_event("output_text.done", text=text, logprobs=[])
            done += self._part_event("content_part.done", part=_output_text(text))
        elif block.kind == "own":
            done = self._part_event("reasoning_summary_text.done", text=text)
            done += self._part_event("reasoning_summary_part.done", part=_summary(text))
        else:
            done = self._part_event("function_call_arguments.done", arguments=text)
        item = self._item(block, index, "completed")
        return done + self._event("output_item.done", output_index=index, item=item)

    def end(self, reply: Reply) -> bytes:
        closing, response = self.close_last(), self._response(reply, self.blocks)
        return closing + self._event(response["status"], response=response)

    def error(self, message: str, kind: str = "server_error", code: str | None = None) -> bytes:
        error = {"code": code or kind, "message": message}
        failed = self._head | {"status": "failed", "output": [], "error": error}
        # The openai SDK raises only for an event that has an `error` field.
        first = {"type": "error", "sequence_number": self._events, "param": None, "error": error}
        self._events += 1
        return blocks.event(first | error) + self._event("failed", response=failed)

    def document(self, reply: Reply) -> bytes:
        return encode(self._response(reply, blocks.blocks_of(reply)))

    def _response(self, reply: Reply, written: list[Block]) -> Body:
        reasons = {"stop": None, "tool_calls": None, "length": "max_output_tokens"}
        reason = reasons.get(reply.finish_reason, reply.finish_reason)
        return self._head | {
            "status": "incomplete" if reason else "completed",
            "incomplete_details": reason and {"reason": reason},
            "error": None,
            "output": [self._item(block, at, "completed") for at, block in enumerate(written)],
            "usage": reply.usage and write_usage(reply.usage),
        }

    def _item(self, block: Block, index: int, status: str) -> Body:
        text, is_done = "".join(block.pieces), status == "completed"
        head = {"id": self._item_id(block, index), "status": status}
        if block.kind == "call":
            call = {"call_id": block.fields["id"], "name": block.fields["name"], "arguments": text}
            return {"type": "function_call", **head, **call}
        if block.kind == "text":
            content = [_output_text(text)] if is_done else []
            return {"type": "message", **head, "role": "assistant", "content": content}
        item = {
            "type": "reasoning",
            "id": head["id"],
            "summary": [_summary(text)] if is_done else [],
        }
        return item | ({"encrypted_content": codec.signature(text)} if is_done else {})

    def _item_id(self, block: Block, index: int) -> str:
        prefix = {"text": "msg", "call": "fc", "own": "rs"}[block.kind]
        return f"{prefix}_{self._id}_{index}"

    def _part_event(self, kind: str, **fields: Any) -> bytes:
        block, index = self.blocks[-1], len(self.blocks) - 1
        if block.kind != "call":
            fields["content_index" if block.kind == "text" else "summary_index"] = 0
        return self._event(kind, item_id=self._item_id(block, index), output_index=index, **fields)

    def _event(self, kind: str, **fields: Any) -> bytes:
        self._events += 1
        return blocks.event(
            {"type": f"response.{kind}", "sequence_number": self._events - 1} | fields
        )


def _summary(text: str) -> Body:
    return {"type": "summary_text", "text": text}


def write_usage(usage: Usage) -> Body:
    cache = {"cached_tokens": usage.cached_tokens, "cache_write_tokens": usage.cache_write_tokens}
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": cache,
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }
