"""Rewrites one reply as a well-formed stream: text at once, calls whole, usage once.

A reply that is not whole raises instead of ending, so no framework can take it for an answer.
"""

import re
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

import msgspec

from babi_common.events import Usage
from babi_common.messages import Echo
from babi_common.provider.calls import CallAssembler, well_formed
from babi_common.provider.failures import (
    AnswerCutError,
    PassingError,
    ProviderError,
    content_filtered,
)
from babi_common.provider.framing import DONE, Chunk, ChunkReader
from babi_common.provider.usage import openai_usage, parse_usage

MAX_REPLY_BYTES = 256 * 2**20

_CUT_SHORT = {"length", "max_tokens", "max_output_tokens", "model_length"}
_FILTERED = {"content_filter", "safety", "sensitive", "prohibited_content", "recitation", "refusal"}
_FAILED = re.compile("error|abort|cancel|malformed|insufficient|time_?out|interrupt")
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_STANDARD_FIELDS = {"role", "content", "refusal", "tool_calls", "function_call", *_REASONING_FIELDS}
_NOT_ECHOED = {"annotations", "audio", "citations", "logprobs", "token_ids"}
# Other plain values, such as Groq's `channel`, are refused when they are sent back.
_ECHOED_TEXT = re.compile("signature|opaque|encrypted|reasoning|thought")

_encode = msgspec.json.Encoder().encode
_HEAD = b'data: {"id":"reply","object":"chat.completion.chunk","created":0,"model":"","choices":'


def _event(delta: dict[str, Any]) -> bytes:
    return b'%b[{"index":0,"delta":%b}]}\n\n' % (_HEAD, _encode(delta))


def chunks_in(events: bytes) -> list[bytes]:
    """The JSON chunks in a piece of a repaired stream, which always holds whole events."""
    return [line[6:] for line in events.splitlines() if line.startswith(b"data: {")]


@dataclass(frozen=True)
class Ending:
    """What a whole reply came with, beside the text and calls that the framework parses."""

    finish_reason: str
    usage: Usage
    echo: Echo | None


class ReplyRepair:
    def __init__(self, used_ids: Container[str], classify: Callable[[Any], ProviderError]) -> None:
        self.saw_done = False
        self.finish_reason = ""
        self.usage = Usage()
        self.chunks_read = 0
        self._used_ids = used_ids
        self._classify = classify
        self._reader = ChunkReader()
        self._calls = CallAssembler()
        self._bytes_read = 0
        self._has_text = False
        self._has_delta = False
        self._half_pair = ""
        self._reasoning_field = ""
        self._vendor_fields: dict[str, Any] = {}
        self._out = [_event({"role": "assistant"})]

    def feed(self, received: bytes) -> bytes:
        """The events to forward for these bytes. Text is never merged or held back."""
        self._bytes_read += len(received)
        if self._bytes_read > MAX_REPLY_BYTES:
            raise ProviderError(f"The reply passed the limit of {MAX_REPLY_BYTES >> 20} MB.")
        self._read(self._reader.feed(received))
        forward = b"".join(self._out)
        self._out.clear()
        return forward

    def finish(self, how_it_ended: str) -> tuple[bytes, Ending]:
        """The closing events, once no more bytes will come."""
        self._read(self._reader.finish())
        reason = self.finish_reason
        if not (reason or self.saw_done):
            raise PassingError(f"The reply {how_it_ended} before it was whole.")
        if reason in _FILTERED:
            raise content_filtered(f"finish reason {reason}")
        if _FAILED.search(reason):
            raise PassingError(f"The provider ended the reply with {reason!r}.")
        calls = list(self._calls.finish(self._used_ids, cut_short=reason in _CUT_SHORT))
        if not calls and reason in _CUT_SHORT:
            raise AnswerCutError("The token limit cut the answer short.")
        if not calls and (not self._has_text or reason == "tool_calls"):
            missing = "lacked the tool call that it announced" if self._has_text else "was empty"
            raise PassingError(f"The model's reply {missing}.", code="empty_reply")

        fragments = [{"index": i, **call.to_openai()} for i, (call, _) in enumerate(calls)]
        reason = "tool_calls" if calls else "stop"
        delta = {"tool_calls": fragments} if calls else {}
        last = _encode([{"index": 0, "delta": delta, "finish_reason": reason}])
        usage = _encode(openai_usage(self.usage))
        self._out.append(b'%b%b,"usage":%b}\n\ndata: [DONE]\n\n' % (_HEAD, last, usage))
        call_fields = {call.id: fields for call, fields in calls if fields}
        echo = Echo(self._reasoning_field, self._vendor_fields, call_fields)
        return b"".join(self._out), Ending(reason, self.usage, None if echo == Echo() else echo)

    def _read(self, chunks: list[Chunk]) -> None:
        for chunk in chunks:
            if chunk is DONE:
                self.saw_done = True
            if self.saw_done:
                return
            choices = chunk.get("choices")
            if chunk.get("error") or (not choices and _is_bare_error(chunk)):
                raise self._classify(chunk)
            if choices and isinstance(choices, list) and isinstance(choices[0], dict):
                self.chunks_read += 1
                self._read_choice(choices[0])
            if usage := chunk.get("usage"):
                self.usage = parse_usage(usage, self.usage)

    def _read_choice(self, choice: dict[str, Any]) -> None:
        if choice.get("error"):
            raise self._classify(choice["error"])
        if (delta := choice.get("delta")) and isinstance(delta, dict):
            self._has_delta = True
            self._read_delta(delta)
        elif isinstance(message := choice.get("message"), dict) and not self._has_delta:
            self._read_delta(message)
        if reason := choice.get("finish_reason"):
            reason = str(reason).lower()
            if reason not in ("null", "none") and self.finish_reason in ("", "stop", "tool_calls"):
                self.finish_reason = reason
        if usage := choice.get("usage"):  # Kimi
            self.usage = parse_usage(usage, self.usage)

    def _read_delta(self, delta: dict[str, Any]) -> None:
        content = delta.get("content")
        if len(delta) == 1 and isinstance(content, str):  # Nearly every chunk.
            self._forward("content", content)
            return
        for name in _REASONING_FIELDS:
            if isinstance(thought := delta.get(name), str):
                self._reasoning_field = self._reasoning_field or name
                if thought:
                    self._forward("reasoning_content", thought)
                    break
        self._read_parts("content", content or delta.get("refusal"))
        fragments = delta.get("tool_calls") or delta.get("function_call") or []
        for fragment in fragments if isinstance(fragments, list) else [fragments]:
            if isinstance(fragment, dict):
                self._calls.add(fragment)
        for name in delta.keys() - _STANDARD_FIELDS:
            self._keep_vendor_field(name, delta[name])

    def _read_parts(self, kind: str, content: Any) -> None:
        if isinstance(content, str):
            self._forward(kind, content)
        elif isinstance(content, list):
            for part in content:
                self._read_parts(kind, part)
        elif isinstance(content, dict):
            if re.search("thinking|reasoning", str(content.get("type"))):
                kind = "reasoning_content"
            inner = (content.get(key) for key in ("text", "thinking", "reasoning", "summary"))
            self._read_parts(kind, next(filter(None, inner), None))

    def _forward(self, kind: str, text: str) -> None:
        if self._half_pair or not text.isascii():
            text, self._half_pair = self._half_pair + text, ""
            if "\ud800" <= text[-1] <= "\udbff":  # Its other half is in the next chunk.
                text, self._half_pair = text[:-1], text[-1]
            text = well_formed(text)
        if text:
            self._has_text = self._has_text or (kind == "content" and not text.isspace())
            self._out.append(_event({kind: text}))

    def _keep_vendor_field(self, name: str, value: Any) -> None:
        if not value or name in _NOT_ECHOED:
            return
        kept = self._vendor_fields.get(name)
        if isinstance(value, list):
            items = self._vendor_fields[name] = kept if isinstance(kept, list) else []
            for item in value:
                _extend_blocks(items, item)
        elif isinstance(value, dict):
            self._vendor_fields[name] = kept | value if isinstance(kept, dict) else value
        elif isinstance(value, str) and _ECHOED_TEXT.search(name):
            self._vendor_fields[name] = value if kept in (None, value) else f"{kept}{value}"


def _extend_blocks(blocks: list[Any], block: Any) -> None:
    """Reasoning blocks stream as pieces that share an index, and must go back whole."""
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


def _is_bare_error(chunk: Chunk) -> bool:
    named = "error" in (chunk.get("object"), chunk.get("type"))
    return named or bool(chunk.get("code") and chunk.get("message"))
