"""What a protocol's codec does, and the repair of replies that all codecs share.

A reply that is not complete raises instead of ending, so nothing can take it for an answer.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Container
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from babi_common.events import Reasoning, Token, Usage
from babi_common.messages import Call, Echo, Message
from babi_common.provider.calls import CallAssembler
from babi_common.provider.endpoint import Endpoint
from babi_common.provider.failures import (
    AnswerCutError,
    MalformedCallError,
    ProviderError,
    StalledError,
    TransientError,
    content_filtered,
    failed_ending,
)
from babi_common.provider.framing import Chunk, ChunkReader
from babi_common.settings import Settings
from babi_common.text import well_formed

Body = dict[str, Any]
Delta = Token | Reasoning

MAX_REPLY_BYTES = 256 * 2**20

# Finish reasons, which each provider spells in its own way.
CUT_SHORT = re.compile("length|max.*tokens|limit|context_window|incomplete|truncat")
FILTERED = re.compile(
    "filter|safety|sensitive|prohibited|recitation|refusal|blocklist|spii|guardrail|moderation"
)
FAILED = re.compile("error|fail|abort|cancel|malformed|insufficient|time_?out|interrupt")


@dataclass
class Request:
    """One model call, in no protocol."""

    messages: list[Message]
    tools: list[Body] = field(default_factory=list)
    """Each as `Tool.spec` describes it."""
    options: Body = field(default_factory=dict)
    """Other parameters that the sender set, by their chat completions names."""
    wording: list[Body] | None = None
    """Each message as a framework wrote it in chat completions, to be sent that way."""


@dataclass(frozen=True)
class Reply:
    text: str = ""
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    finish_reason: str = "stop"
    """Empty if the reply never came to its end."""
    usage: Usage | None = None
    """None if the provider reported none."""
    echo: Echo | None = None


class ReplyReader(ABC):
    """Reads one reply: text at once, calls only when complete, and usage once."""

    def __init__(
        self,
        classify: Callable[[Any], ProviderError] = lambda error: ProviderError(str(error)),
        used_ids: Container[str] = (),
    ) -> None:
        """`classify` sorts an error inside the stream. No call gets one of `used_ids`."""
        self.classify = classify
        self.ended = False
        """The protocol's last event has come."""
        self.finish_reason = ""
        self.usage: Usage | None = None
        self.calls = CallAssembler()
        self.pieces_read = 0
        """Of text, reasoning and calls. An empty chunk is only a keep-alive."""
        self._used_ids = used_ids
        self._frames = ChunkReader()
        self._bytes_read = 0
        self._half_pair = ""
        self._deltas: list[Delta] = []

    @abstractmethod
    def read_chunk(self, chunk: Chunk) -> None: ...

    @abstractmethod
    def echo(self, call_fields: dict[str, Body]) -> Echo:
        """What must go back with this reply. `call_fields` are the vendor's, by call id."""

    @property
    def is_complete(self) -> bool:
        """Whether nothing but the usage can still come."""
        return self.ended or bool(self.finish_reason)

    def feed(self, received: bytes) -> list[Delta]:
        """The deltas in these bytes, never merged or held back. No bytes is the body's end."""
        self._bytes_read += len(received)
        if self._bytes_read > MAX_REPLY_BYTES:
            raise ProviderError(f"The reply passed the limit of {MAX_REPLY_BYTES >> 20} MB.")
        start = len(self._deltas)
        for chunk in self._frames.feed(received) if received else self._frames.finish():
            self.read_chunk(chunk)
        return self._deltas[start:]

    def add(self, kind: type[Delta], text: str) -> None:
        if self._half_pair or not text.isascii():
            text, self._half_pair = self._half_pair + text, ""
            if "\ud800" <= text[-1] <= "\udbff":  # Its other half is in the next chunk.
                text, self._half_pair = text[:-1], text[-1]
            text = well_formed(text)
        if text:
            self.pieces_read += 1
            self._deltas.append(kind(text))

    def so_far(self) -> Reply:
        """What has been read, complete or not."""
        reason = self.finish_reason or ("stop" if self.ended else "")
        found = list(self.calls.finish(self._used_ids, cut_short=bool(CUT_SHORT.search(reason))))
        echo = self.echo({call.id: fields for call, fields in found if fields})
        return Reply(
            "".join([delta.text for delta in self._deltas if type(delta) is Token]),
            "".join([delta.text for delta in self._deltas if type(delta) is Reasoning]),
            tuple(call for call, _ in found),
            reason,
            self.usage,
            None if echo == Echo() else echo,
        )

    def result(self, problem: str = "") -> Reply:
        """The reply, if it can be used. `problem` says that the stream was cut or stalled."""
        reason = self.finish_reason
        if not (self.is_complete or (reason and not problem)):
            kind = StalledError if problem.startswith("stalled") else TransientError
            raise kind(f"The reply {problem or 'ended'} before it was complete.")
        if FILTERED.search(reason):
            raise content_filtered(f"finish reason {reason!r}")
        if FAILED.search(reason):
            raise failed_ending(reason)
        reply = self.so_far()
        if not reply.calls and CUT_SHORT.search(reason):
            error = AnswerCutError("The token limit cut the answer short.")
            error.usage, error.context_is_full = reply.usage, "context" in reason
            raise error
        has_text = bool(reply.text.strip())
        if not reply.calls and (not has_text or reason in ("tool_calls", "tool_use")):
            missing = "lacked the tool call that it announced" if has_text else "was empty"
            kind = MalformedCallError if has_text else TransientError
            raise kind(f"The model's reply {missing}.", code="empty_reply")
        reason = "tool_calls" if reply.calls else "stop"
        return Reply(reply.text, reply.reasoning, reply.calls, reason, reply.usage, reply.echo)

    def read_all(self, body: bytes) -> Reply:
        """A recorded response, as far as it can be read. One that holds an error has no ending."""
        try:
            self.feed(body)
            self.feed(b"")
        except ProviderError:
            return replace(self.so_far(), finish_reason="")
        return self.so_far()


class ReplyWriter(Protocol):
    """Writes one reply for a client: as a stream, from `start` to `end`, or as one document."""

    def start(self) -> bytes: ...

    def delta(self, delta: Delta) -> bytes: ...

    def start_call(self, call: Call) -> bytes:
        """Its id and name. `arguments` then gives the rest, in one piece or more."""

    def arguments(self, piece: str) -> bytes: ...

    def end(self, reply: Reply) -> bytes: ...

    def document(self, reply: Reply) -> bytes: ...


class Codec(Protocol):
    """A module that reads and writes one protocol, as a client and as a server."""

    def url(self, endpoint: Endpoint) -> str: ...

    def write_request(self, request: Request, endpoint: Endpoint, settings: Settings) -> Body: ...

    def read_request(self, body: Body) -> Request:
        """Raises `ValueError` if this is not a request in the protocol."""

    @property
    def Reader(self) -> type[ReplyReader]: ...  # noqa: N802

    @property
    def Writer(self) -> Callable[[Body, str], ReplyWriter]:  # noqa: N802
        """Takes the body of the request to answer, and an id for the reply."""

    def write_error(self, message: str, kind: str = ..., code: str | None = ...) -> bytes: ...
