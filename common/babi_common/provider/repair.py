"""Rewrites one reply as a well-formed stream: text at once, calls whole, usage once.

A reply that is not whole raises instead of ending, so no framework can take it for an answer.
"""

import json
import re
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

import msgspec

from babi_common.events import Usage
from babi_common.messages import Echo
from babi_common.provider.calls import CallAssembler
from babi_common.provider.failures import (
    AnswerCutError,
    PassingError,
    ProviderError,
    content_filtered,
    is_error,
)
from babi_common.provider.framing import DONE, Chunk, ChunkReader
from babi_common.provider.usage import openai_usage, parse_usage
from babi_common.provider.vendor import keep_field
from babi_common.text import well_formed

MAX_REPLY_BYTES = 256 * 2**20

# Finish reasons, which each provider spells in its own way.
_NOT_YET = re.compile("null|none|.*unspecified")
_CUT_SHORT = re.compile("length|max.*tokens|limit|context_window|incomplete|truncat")
_FILTERED = re.compile(
    "filter|safety|sensitive|prohibited|recitation|refusal|blocklist|spii|guardrail|moderation"
)
_FAILED = re.compile("error|fail|abort|cancel|malformed|insufficient|time_?out|interrupt")
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_STANDARD_FIELDS = {"role", "content", "refusal", "tool_calls", "function_call", *_REASONING_FIELDS}

_encode = msgspec.json.Encoder().encode
_HEAD = b'data: {"id":"reply","object":"chat.completion.chunk","created":0,"model":"","choices":'
_DELTA_EVENT = _HEAD + b'[{"index":0,"delta":%b}]}\n\n'


def _event(delta: dict[str, Any]) -> bytes:
    return _DELTA_EVENT % _encode(delta)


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
        self.pieces_read = 0
        """Of text, reasoning and calls. An empty chunk is only a keep-alive."""
        self._used_ids = used_ids
        self._classify = classify
        self._reader = ChunkReader()
        self._calls = CallAssembler()
        self._bytes_read = 0
        self._has_text = False
        self._has_delta = False
        self._went_on_after_finish = False
        self._half_pair = ""
        self._reasoning_field = ""
        self._vendor_fields: dict[str, Any] = {}
        self._out = [_event({"role": "assistant"})]

    @property
    def is_whole(self) -> bool:
        """Whether nothing but the usage can still come."""
        return self.saw_done or bool(self.finish_reason and not self._went_on_after_finish)

    def feed(self, received: bytes) -> bytes:
        """The events to forward for these bytes. Text is never merged or held back."""
        self._bytes_read += len(received)
        if self._bytes_read > MAX_REPLY_BYTES:
            raise ProviderError(f"The reply passed the limit of {MAX_REPLY_BYTES >> 20} MB.")
        self._read(self._reader.feed(received))
        forward = b"".join(self._out)
        self._out.clear()
        return forward

    def finish(self, mishap: str = "") -> tuple[bytes, Ending]:
        """The closing events, once no more bytes will come. `mishap` is a cut or a stall."""
        self._read(self._reader.finish())
        reason = self.finish_reason
        if not (self.is_whole or (reason and not mishap)):
            raise PassingError(f"The reply {mishap or 'ended'} before it was whole.")
        if _FILTERED.search(reason):
            raise content_filtered(f"finish reason {reason!r}")
        if _FAILED.search(reason):
            raise PassingError(f"The provider ended the reply with {reason!r}.")
        cut_short = bool(_CUT_SHORT.search(reason))
        calls = list(self._calls.finish(self._used_ids, cut_short=cut_short))
        if not calls and cut_short:
            raise AnswerCutError("The token limit cut the answer short.")
        if not calls and (not self._has_text or reason in ("tool_calls", "tool_use")):
            missing = "lacked the tool call that it announced" if self._has_text else "was empty"
            raise PassingError(f"The model's reply {missing}.", code="empty_reply")

        fragments = [{"index": i, **call.to_openai()} for i, (call, _) in enumerate(calls)]
        reason = "tool_calls" if calls else "stop"
        delta = {"tool_calls": fragments} if calls else {}
        last = _encode([{"index": 0, "delta": delta, "finish_reason": reason}])
        usage = _encode(openai_usage(self.usage))
        self._out.append(b'%b%b,"usage":%b}\n\ndata: [DONE]\n\n' % (_HEAD, last, usage))
        call_fields = {call.id: fields for call, fields in calls if fields}
        echo = Echo(self._reasoning_field, _storable(self._vendor_fields), _storable(call_fields))
        return b"".join(self._out), Ending(reason, self.usage, None if echo == Echo() else echo)

    def _read(self, chunks: list[Chunk]) -> None:
        for chunk in chunks:
            if chunk is DONE:
                self.saw_done = True
            elif not self.saw_done:
                choices = chunk.get("choices")
                if (not choices or "error" in chunk) and is_error(chunk):
                    raise self._classify(chunk)
                # Some gateways put one reply's text and its calls in separate choices.
                for choice in choices if isinstance(choices, list) else ():
                    if isinstance(choice, dict):
                        self._read_choice(choice)
            if usage := chunk.get("usage") or chunk.get("x_groq"):
                self.usage = parse_usage(usage, self.usage)

    def _read_choice(self, choice: dict[str, Any]) -> None:
        if choice.get("error"):
            raise self._classify(choice["error"])
        pieces_before = self.pieces_read
        if isinstance(delta := choice.get("delta"), dict):
            self._read_delta(delta)
        if self.pieces_read > pieces_before:
            self._has_delta = True
        elif not self._has_delta and isinstance(message := choice.get("message"), dict):
            self._read_delta(message)
        if self.finish_reason in ("stop", "tool_calls") and self.pieces_read > pieces_before:
            # Some providers mark each chunk as finished, so only a clean end tells.
            self.finish_reason, self._went_on_after_finish = "", True
        if reason := choice.get("finish_reason"):
            self._read_finish(str(reason).lower())
            # OpenRouter can report a cut or failed reply as "stop", beside the real reason.
            native = str(choice.get("native_finish_reason")).lower()
            if any(kind.search(native) for kind in (_CUT_SHORT, _FILTERED, _FAILED)):
                self._read_finish(native)
        if usage := choice.get("usage"):  # Kimi
            self.usage = parse_usage(usage, self.usage)

    def _read_finish(self, reason: str) -> None:
        """A bad ending stands, whatever follows it."""
        if self.finish_reason in ("", "stop", "tool_calls") and not _NOT_YET.fullmatch(reason):
            self.finish_reason = reason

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
                self.pieces_read += self._calls.add(fragment)
        for name in delta.keys() - _STANDARD_FIELDS:
            keep_field(self._vendor_fields, name, delta[name])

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
            self.pieces_read += 1
            self._out.append(_event({kind: text}))


def _storable(fields: dict[str, Any]) -> dict[str, Any]:
    """With whole surrogate pairs, since a field's text can be split anywhere too."""
    return json.loads(well_formed(json.dumps(fields, ensure_ascii=False))) if fields else {}
