"""What a protocol's codec does, and the repairs and checks that all codecs share.

A reply that is not complete raises instead of ending, so nothing can take it for an answer.
"""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, Protocol

import msgspec
from msgspec.structs import astuple

from babi_common.events import Reasoning, Token, Usage
from babi_common.messages import Call, Echo, Message
from babi_common.provider.calls import CallAssembler
from babi_common.provider.calls import json_object as json_object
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
ReadRequest = Callable[[Body], "Request"]

MAX_REPLY_BYTES = 256 * 2**20
_SLICE_BYTES = 2**13
"""Hundreds of parsed chunks at a time would set off full garbage collections."""

# Finish reasons, which each provider spells in its own way.
CUT_SHORT = re.compile("length|max.*tokens|limit|context_window|incomplete|truncat")
FILTERED = re.compile(
    "filter|safety|sensitive|prohibited|recitation|refusal|blocklist|spii|guardrail|moderation"
)
FAILED = re.compile("error|fail|abort|cancel|malformed|insufficient|time_?out|interrupt")

CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
_SIGNED = "babi-"


@dataclass(frozen=True)
class Adjustment:
    """Another way to write a request, which a codec uses once a refusal has called for it."""

    sign: str
    """A pattern in that refusal."""
    reason: str


FILLER_REASONING = Adjustment(
    r"(reasoning_content|reasoning_text|thinking)\b.{0,60}(is missing|must be passed back)"
    r"|missing \W?reasoning_content",
    "The provider wants reasoning with each earlier call, so a placeholder is sent.",
)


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
    written: "Written" = field(default_factory=dict, compare=False, repr=False)
    """Requests that share it write each of their common messages once."""


Written = dict[Endpoint, dict[Message, tuple[tuple[object, ...], list[Body]]]]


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

    @property
    def is_paused(self) -> bool:
        """Whether the provider wants what has come so far sent back, to continue from it."""
        return False

    def resume(self) -> None:
        """The next bytes are a new response, which continues this paused reply."""
        self.ended, self.finish_reason, self._frames = False, "", ChunkReader()

    def feed(self, received: bytes) -> list[Delta]:
        """The deltas in these bytes, never merged or held back. No bytes is the body's end."""
        self._bytes_read += len(received)
        if self._bytes_read > MAX_REPLY_BYTES:
            raise ProviderError(f"The reply passed the limit of {MAX_REPLY_BYTES >> 20} MB.")
        start = len(self._deltas)
        for at in range(0, len(received), _SLICE_BYTES):
            for chunk in self._frames.feed(received[at : at + _SLICE_BYTES]):
                self.read_chunk(chunk)
        for chunk in () if received else self._frames.finish():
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
        return reply if reason == reply.finish_reason else replace(reply, finish_reason=reason)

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

    def error(self, message: str, kind: str = ..., code: str | None = ...) -> bytes:
        """Ends the stream with a failure, in place of `end`."""

    def document(self, reply: Reply) -> bytes: ...


class Codec(Protocol):
    """A module that reads and writes one protocol, as a client and as a server."""

    @property
    def PATHS(self) -> Sequence[str]:  # noqa: N802
        """How the path of a request in this protocol ends."""

    @property
    def ADJUSTMENTS(self) -> Mapping[str, Adjustment]:  # noqa: N802
        """By the names that `Endpoint.adjustments` holds. The first that helps is made."""

    def url(self, endpoint: Endpoint) -> str: ...

    def headers(self, endpoint: Endpoint) -> Mapping[str, str]: ...

    def write_request(self, request: Request, endpoint: Endpoint, settings: Settings) -> Body: ...

    def parameters(
        self,
        settings: Settings,
        endpoint: Endpoint,
        *,
        with_tools: bool,
        options: Body | None = ...,
    ) -> Body:
        """The model and its settings in this provider's words. What is not set is not sent."""

    @property
    def Reader(self) -> type[ReplyReader]: ...  # noqa: N802

    def read_request(self, body: Body) -> Request:
        """Raises `ValueError` if this is not a request in the protocol."""

    def history_fault(self, body: Body) -> str | None:
        """What the request has that a strict provider refuses. It raises as `read_request` does."""

    def is_streamed(self, body: Body, headers: Mapping[str, str]) -> bool: ...

    @property
    def Writer(self) -> Callable[[Body, str, str], ReplyWriter]:  # noqa: N802
        """Takes the body of the request to answer, an id for the reply, and the request's path."""

    def write_error(self, message: str, kind: str = ..., code: str | None = ...) -> bytes:
        """The body of a refusal. `error_kind` gives the kind for its status."""


def write_each(
    request: Request, endpoint: Endpoint, write: Callable[[Message, Endpoint], Iterable[Body]]
) -> list[list[Body]]:
    """The parts of each message. Do not change them: the next request may hold them too."""
    earlier, latest, parts = request.written.get(endpoint, {}), {}, []
    for message in request.messages:
        fields, known = astuple(message), earlier.get(message)
        if known is None or known[0] != fields:  # A hook may change a message in place.
            known = fields, list(write(message, endpoint))
        latest[message] = known
        parts.append(known[1])
    request.written[endpoint] = latest
    return parts


def present(fields: Body) -> Body:
    return {name: value for name, value in fields.items() if value is not None}


def wanted(settings: Settings, options: Body | None) -> Body:
    """The user's model settings on top of a framework's, by their chat completions names."""
    given = present(options) if options else {}
    if "max_completion_tokens" in given:
        given["max_tokens"] = given.pop("max_completion_tokens")
    own = {
        "temperature": settings.temperature,
        "max_tokens": settings.max_tokens,
        "reasoning_effort": settings.reasoning_effort,
        "parallel_tool_calls": settings.parallel_tool_calls,
        "enable_thinking": settings.thinking,
        "enable_search": settings.search,
    }
    return given | present(own)


def wants_cache_marks(request: Request, settings: Settings) -> bool:
    """Writing to the cache costs extra, so not for a lone question, such as for a summary."""
    will_continue = bool(request.tools) or len(request.messages) > 2
    return will_continue and settings.prompt_cache


def cache_points(messages: list[Body]) -> list[int]:
    """Where this request ends and where the last did, since a mark looks back only 20 blocks."""
    last = len(messages) - 1
    reply = next((at for at in range(last, 0, -1) if messages[at]["role"] == "assistant"), 0)
    return [at for at in (reply - 1, last) if at >= 0 and messages[at]["role"] != "assistant"]


def accepted_id(call_id: str, accepted: re.Pattern[str]) -> str:
    """The id, or a stand-in if another provider made it in a form that this one refuses."""
    if accepted.fullmatch(call_id):
        return call_id
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]


def count(reported: Any, *paths: str) -> int:
    """The first count that is at one of these dotted paths."""
    for path in paths if reported else ():
        value = reported
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if type(value) is int and 0 < value < 10**15:
            return value
        if value and (found := re.fullmatch(r"([0-9]{1,15})(\.0)?", str(value))):
            return int(found[1])
    return 0


def storable(fields: Body | None) -> Body:
    """With complete surrogate pairs, since a field's text can be split anywhere too."""
    return json.loads(well_formed(json.dumps(fields, ensure_ascii=False))) if fields else {}


class _Function(msgspec.Struct):
    name: str
    parameters: Body | None = None


class _Tool(msgspec.Struct):
    function: _Function | msgspec.UnsetType = msgspec.UNSET


def _check_types(request: Request) -> Request:
    """Of what a codec takes over as it was sent."""
    for message in request.messages:
        if type(message.role) is not str:
            raise TypeError("a role is not text")
        for image in message.images:
            if not type(image.data) is type(image.media_type) is str:
                raise TypeError("an image is not text")
    try:
        msgspec.convert(request.tools, list[_Tool])
    except msgspec.ValidationError as error:
        raise ValueError(f"`tools` is malformed ({error})") from None
    return request


def checks_form(name: str) -> Callable[[ReadRequest], ReadRequest]:
    """For a function that reads a request, whose messages are under this name."""

    def decorate(read: ReadRequest) -> ReadRequest:
        @wraps(read)
        def checked(body: Body) -> Request:
            try:
                return _check_types(read(body))
            except (LookupError, TypeError, AttributeError) as error:
                raise ValueError(f"`{name}` is missing or malformed ({error!r})") from None

        return checked

    return decorate


def pairing_fault(messages: list[Message]) -> str | None:
    """Each call needs an id of its own, an object for its arguments, and its result next."""
    unanswered: set[str] = set()
    for message in messages:
        if message.role == "tool":
            if message.call_id not in unanswered:
                return "a result without its call"
            unanswered.remove(message.call_id)
            continue
        if unanswered:
            break
        for call in message.calls:
            if not call.id or call.id in unanswered:
                return "an empty or repeated call id"
            if json_object(call.arguments) is None:
                return "arguments that are not the text of a JSON object"
            unanswered.add(call.id)
    return "a call without its result" if unanswered else None


def signature(reasoning: str) -> str:
    """What a writer signs reasoning with, so that a change to it shows when it comes back."""
    return _SIGNED + hashlib.sha256(reasoning.encode()).hexdigest()[:32]


def is_forged(signed: str, reasoning: str) -> bool:
    """A real provider's signature, as in a replay, cannot be checked."""
    return signed.startswith(_SIGNED) and signed != signature(reasoning)


def error_kind(status: int) -> str:
    kinds = {
        401: "authentication_error",
        402: "billing_error",
        403: "permission_error",
        404: "not_found_error",
        413: "request_too_large",
        429: "rate_limit_error",
        529: "overloaded_error",
    }
    return kinds.get(status, "server_error" if status >= 500 else "invalid_request_error")
