"""The codec for DashScope's own chat protocol: chat completions' messages in another envelope."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgspec

from babi_common.events import Token, Usage
from babi_common.messages import Call
from babi_common.provider import chat, codec, models
from babi_common.provider.codec import Body, Delta, Reply, Request
from babi_common.provider.endpoint import Endpoint
from babi_common.provider.framing import DONE, Chunk
from babi_common.settings import Settings

PATHS = (
    "/services/aigc/text-generation/generation",
    "/services/aigc/multimodal-generation/generation",
)
ADJUSTMENTS = {
    "other_path": codec.Adjustment("url error", "DashScope serves this model on its other path."),
    **chat.ADJUSTMENTS,
}

_NOT_PARAMETERS = ("model", "stream", "stream_options")
_ERRORS = {
    "invalid_request_error": (400, "InvalidParameter"),
    "authentication_error": (401, "InvalidApiKey"),
    "permission_error": (403, "AccessDenied"),
    "not_found_error": (404, "ModelNotFound"),
    "rate_limit_error": (429, "Throttling.RateQuota"),
}
_SERVER_ERROR = (500, "InternalError")

_encode = msgspec.json.Encoder().encode


def _is_multimodal(endpoint: Endpoint) -> bool:
    guess = models.is_multimodal_on_dashscope(endpoint.model)
    return guess != ("other_path" in endpoint.adjustments)


def url(endpoint: Endpoint) -> str:
    return endpoint.url(PATHS[_is_multimodal(endpoint)])


def headers(endpoint: Endpoint) -> Mapping[str, str]:
    return endpoint.headers | {"X-DashScope-SSE": "enable"}


def is_streamed(body: Body, headers: Mapping[str, str]) -> bool:
    return headers.get("X-DashScope-SSE") == "enable"


def write_request(request: Request, endpoint: Endpoint, settings: Settings) -> Body:
    endpoint, is_multimodal = _as_dashscope(endpoint), _is_multimodal(endpoint)
    messages = chat.write_messages(replace(request, wording=None), endpoint, settings)
    for message in messages:
        content = message["content"] or ""
        if isinstance(content, list):
            message["content"] = list(map(_write_part, content))
        else:
            message["content"] = [{"text": content}] if is_multimodal and content else content
    given: Body = {"result_format": "message", "incremental_output": True}
    if request.tools:
        given["tools"] = request.tools
    with_tools = bool(request.tools)
    given |= parameters(settings, endpoint, with_tools=with_tools, options=request.options)
    return {"model": given.pop("model"), "input": {"messages": messages}, "parameters": given}


def _as_dashscope(endpoint: Endpoint) -> Endpoint:
    """Whoever serves this protocol takes DashScope's parameters."""
    return endpoint if endpoint.provider == "dashscope" else replace(endpoint, provider="dashscope")


def _write_part(part: Body) -> Body:
    own = {name: value for name, value in part.items() if name not in ("type", "image_url")}
    return own | {"image": part["image_url"]["url"]} if "image_url" in part else own


def parameters(
    settings: Settings, endpoint: Endpoint, *, with_tools: bool, options: Body | None = None
) -> Body:
    """All but `model` belong in the body's `parameters`."""
    others = {name: value for name, value in (options or {}).items() if name not in _NOT_PARAMETERS}
    given = chat.parameters(
        settings, _as_dashscope(endpoint), with_tools=with_tools, options=others
    )
    version = models.qwen_version(endpoint.model)
    if version >= (3, 5) and with_tools:
        given.setdefault("tool_stream", True)  # Otherwise a long argument is silent until it ends.
    if version >= (3, 6) and given.get("enable_thinking") is not False:
        given.setdefault("preserve_thinking", True)  # Otherwise earlier reasoning is not read.
    return given


def _only_text(message: Any) -> str | None:
    """Nearly every frame has text and nothing else, and needs no repair."""
    if type(message) is not dict or message.get("reasoning_content") or "tool_calls" in message:
        return None
    text = message.get("content")
    if type(text) is list and len(text) == 1 and type(text[0]) is dict:
        text = text[0].get("text")
    return text if type(text) is str else None


class Reader(chat.Reader):
    _reported: Any = None

    def feed(self, received: bytes) -> list[Delta]:
        try:
            return super().feed(received)
        finally:
            self.usage, self._reported = chat.read_usage(self._reported, self.usage), None

    def read_chunk(self, chunk: Chunk) -> None:
        output = chunk.get("output")
        if not isinstance(output, dict):
            if chunk is not DONE:  # A gateway adds `[DONE]` to a cut stream too.
                super().read_chunk(chunk)
            return
        choices = output.get("choices")
        if not isinstance(choices, list):  # Without `result_format: "message"`.
            message = {"content": output.get("text")}
            choices = [{"message": message, "finish_reason": output.get("finish_reason")}]
        for choice in choices:
            if not isinstance(choice, dict):
                continue
            message = choice["delta"] = choice.pop("message", None)
            is_ordinary = choice.get("finish_reason") == "null" and not self.finish_reason
            if is_ordinary and (text := _only_text(message)):
                self.add(Token, text)
            else:
                self.read_choice(choice)
        # Each frame has the running total, so the last of those that came together is enough.
        self._reported = chunk.get("usage") or self._reported


@codec.checks_form("input.messages")
def read_request(body: Body) -> Request:
    given = body["input"]
    messages = given.get("messages") or [{"role": "user", "content": given["prompt"]}]
    options = (body.get("parameters") or {}) | {"model": body.get("model")}
    request = chat.read_request(options | {"messages": list(map(_as_chat, messages))})
    return replace(request, wording=None)


def _as_chat(message: Body) -> Body:
    if not isinstance(content := message.get("content"), list):
        return message
    parts = [{"image_url": {"url": part["image"]}} if "image" in part else part for part in content]
    return message | {"content": parts}


def history_fault(body: Body) -> str | None:
    return codec.pairing_fault(read_request(body).messages)


class Writer:
    def __init__(self, body: Body, reply_id: str, path: str = "") -> None:
        given = body.get("parameters") or {}
        self._id, self._is_multimodal = reply_id, path.endswith(PATHS[1])
        self._is_incremental = bool(given.get("incremental_output"))
        self._is_plain = given.get("result_format") == "text" and not self._is_multimodal
        self._frames = 0
        self._text = self._reasoning = ""
        self._calls: list[Call] = []

    def start(self) -> bytes:
        return b""

    def delta(self, delta: Delta) -> bytes:
        text, reasoning = (delta.text, "") if type(delta) is Token else ("", delta.text)
        if not self._is_incremental:
            self._text, self._reasoning = self._text + text, self._reasoning + reasoning
        return self._frame(text, reasoning)

    def start_call(self, call: Call) -> bytes:
        self._calls.append(Call(call.id, call.name, ""))
        return self._frame(fragment=self._calls[-1])

    def arguments(self, piece: str) -> bytes:
        if not self._is_incremental:
            last = self._calls[-1]
            self._calls[-1] = Call(last.id, last.name, last.arguments + piece)
        return self._frame(fragment=Call("", "", piece))

    def end(self, reply: Reply) -> bytes:
        return self._frame(reason=reply.finish_reason, usage=reply.usage)

    def error(self, message: str, kind: str = "server_error", code: str | None = None) -> bytes:
        status = _ERRORS.get(kind, _SERVER_ERROR)[0]
        return self._event(b"error", status, write_error(message, kind, code))

    def document(self, reply: Reply) -> bytes:
        calls = dict(enumerate(reply.calls))
        return self._data(reply.text, reply.reasoning, calls, reply.finish_reason, reply.usage)

    def _frame(
        self,
        text: str = "",
        reasoning: str = "",
        fragment: Call | None = None,
        reason: str = "null",
        usage: Usage | None = None,
    ) -> bytes:
        calls = {len(self._calls) - 1: fragment} if fragment else {}
        if not self._is_incremental:  # Each frame then holds everything so far.
            text, reasoning, calls = self._text, self._reasoning, dict(enumerate(self._calls))
        return self._event(b"result", 200, self._data(text, reasoning, calls, reason, usage))

    def _data(
        self, text: str, reasoning: str, calls: dict[int, Call], reason: str, usage: Usage | None
    ) -> bytes:
        content: Any = ([{"text": text}] if text else []) if self._is_multimodal else text
        message: Body = {"role": "assistant", "content": content}
        if reasoning:
            message["reasoning_content"] = reasoning
        if calls:
            message["tool_calls"] = [{"index": at, **c.to_openai()} for at, c in calls.items()]
        output: Body = {"choices": [{"message": message, "finish_reason": reason}]}
        if self._is_plain:
            output = {"text": text, "finish_reason": reason}
        counts = {"usage": write_usage(usage)} if usage else {}
        return _encode({"output": output, **counts, "request_id": self._id})

    def _event(self, kind: bytes, status: int, data: bytes) -> bytes:
        self._frames += 1
        return b"id:%d\nevent:%b\n:HTTP_STATUS/%d\ndata:%b\n\n" % (self._frames, kind, status, data)


def write_usage(usage: Usage) -> Body:
    cache = {
        "cached_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
    }
    return {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": cache,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def write_error(
    message: str, kind: str = "invalid_request_error", code: str | None = None
) -> bytes:
    code = code or _ERRORS.get(kind, _SERVER_ERROR)[1]
    return _encode({"code": code, "message": message, "request_id": "babi"})
