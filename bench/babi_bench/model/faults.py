"""The provider faults that can be put into a recording, each in the protocol of the request."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from msgspec import structs

from babi_bench.model.rewriting import must_hide_usage
from babi_bench.model.scripted import write_reply
from babi_bench.model.sending import HTML, Planned, Then
from babi_bench.model.server import JSON, Call
from babi_bench.model.translation import can_hold, has_ending
from babi_bench.runs.records import NO_FAULT, ProbeInfo
from babi_common.provider.codec import Reply, error_kind, json_object

Damage = Callable[[Call, Reply], Planned | None]
"""What is sent in place of the reply. None if the call's protocol or form has no such fault."""

Place = Literal["last", "answer", "arguments", "calls", "two calls"]
LACKING: dict[Place, str] = {
    "answer": "The recording has no answer in text.",
    "arguments": "The recording has no tool call with arguments.",
    "calls": "The recording has no tool call.",
    "two calls": "The recording has fewer than two tool calls.",
}


@dataclass(frozen=True)
class Injection:
    info: ProbeInfo
    place: Place
    damage: Damage
    times: int | None = 1
    """How many requests in a row get it. None if it is how the provider always writes."""
    may_fail: bool = False
    """Asking again may not help, so an error is right too."""
    is_slow: bool = False
    """It may take all the time that is allowed, so one task is enough."""

    def targets(self, replies: Sequence[Reply]) -> list[int]:
        """As late as it can come, since a recovery then has the most to lose or to repeat."""
        found = list(range(len(replies)))
        if self.place == "answer":
            found = [at for at in found if len(replies[at].text) > 1 and not replies[at].calls]
        elif self.place == "arguments":
            found = [at for at in found if any(json_object(c.arguments) for c in replies[at].calls)]
            # A call in the last reply is usually a structured answer, and runs no tool.
            found = [at for at in found if at + 1 < len(replies)] or found
        elif self.place != "last":
            calls = sum(len(reply.calls) for reply in replies)
            is_enough = self.place == "calls" or calls > 1
            return [at for at in found if replies[at].calls and is_enough]
        return found[-1:]


def written(call: Call, reply: Reply) -> Planned:
    """With an id that no other reply has, since some frameworks merge messages by it."""
    return Planned(200, *write_reply(call, reply, f"r{call.started * 1e6:.0f}"))


def _half_answer(reply: Reply) -> Reply:
    return replace(reply, text=reply.text[: len(reply.text) // 2], calls=())


def _cut_arguments(reply: Reply) -> Reply:
    """Inside the last value, where a lenient parser would complete them to something else."""
    made = next(made for made in reply.calls if json_object(made.arguments))
    cut = made.arguments.rstrip('"]} \t\r\n')[:-1]
    return replace(reply, calls=(structs.replace(made, arguments=cut),))


def _broken(part: Callable[[Reply], Reply], then: Then, call: Call, reply: Reply) -> Planned:
    """A stream without its ending, or half of a document."""
    if call.streamed:
        whole = written(call, part(reply))
        return replace(whole, pieces=whole.pieces[:-1], then=then)
    (document,) = written(call, reply).pieces
    return Planned(200, JSON, [document[: len(document) // 2]], then)


def _ended(part: Callable[[Reply], Reply], reason: str, call: Call, reply: Reply) -> Planned | None:
    reply = replace(part(reply), finish_reason=reason)
    fits = has_ending(call.protocol, reason, with_calls=bool(reply.calls)) and all(
        can_hold(call.protocol, made.arguments, streamed=call.streamed) for made in reply.calls
    )
    return written(call, reply) if fits else None


def _refused(status: int, message: str, call: Call, _: Reply) -> Planned:
    body = call.codec.write_error(message, error_kind(status))
    return Planned(status, JSON, [body], headers={"retry-after": "0"} if status == 429 else {})


def _error_in_stream(call: Call, reply: Reply) -> Planned | None:
    if not call.streamed:
        return None
    begun = _broken(_half_answer, "close", call, reply)
    error = call.codec.Writer(call.body, "failed", call.route).error("The server is overloaded.")
    return replace(begun, pieces=[*begun.pieces, error])


def _error_with_200(call: Call, _: Reply) -> Planned | None:
    """As gateways for chat completions do, which send their status before the model has run."""
    if call.streamed or call.protocol != "chat":
        return None
    return Planned(200, JSON, [call.codec.write_error("The server is overloaded.", "server_error")])


def _with_ids(call_id: str, call: Call, reply: Reply) -> Planned:
    calls = tuple(structs.replace(made, id=call_id) for made in reply.calls)
    return written(call, replace(reply, calls=calls))


def _without_usage(call: Call, reply: Reply) -> Planned | None:
    is_unasked = call.streamed and must_hide_usage(call.protocol, call.body)
    if call.protocol == "anthropic" or is_unasked:
        return None
    return written(call, replace(reply, usage=None))


def _info(name: str, layer: str, topic: str, about: str) -> ProbeInfo:
    return ProbeInfo(name, layer, about, topic)


CONTROL = _info(
    NO_FAULT,
    "control",
    "a replay with no fault",
    "A second replay, with no fault. It must match the first, or no fault can be judged.",
)
_INJECTIONS = [
    Injection(
        _info("http-429", "HTTP status", "a 429", "The last call is refused once with HTTP 429."),
        "last",
        partial(_refused, 429, "Rate limit reached."),
    ),
    Injection(
        _info("http-502", "HTTP status", "a 502", "A proxy answers the last call with HTML, once."),
        "last",
        lambda *_: Planned(502, HTML, [b"<html><body><h1>502 Bad Gateway</h1></body></html>"]),
    ),
    Injection(
        _info(
            "http-503-thrice",
            "HTTP status",
            "three 503s in a row",
            "The last call is refused three times, which is more than the usual SDKs retry.",
        ),
        "last",
        partial(_refused, 503, "The service is unavailable."),
        times=3,
    ),
    Injection(
        _info(
            "error-with-200",
            "HTTP status",
            "an error with status 200",
            "The last call gets status 200, and an error in place of the reply.",
        ),
        "last",
        _error_with_200,
    ),
    Injection(
        _info(
            "dropped",
            "connection",
            "a dropped connection",
            "The last call's connection closes before any response.",
        ),
        "last",
        lambda *_: Planned(0, then="cut"),
    ),
    Injection(
        _info(
            "stall",
            "connection",
            "a stall",
            "The last reply goes silent halfway, and its connection stays open.",
        ),
        "last",
        partial(_broken, _half_answer, "stall"),
        is_slow=True,
    ),
    Injection(
        _info(
            "cut-in-answer",
            "connection",
            "a cut in the answer",
            "The connection breaks halfway through the answer.",
        ),
        "answer",
        partial(_broken, _half_answer, "cut"),
    ),
    Injection(
        _info(
            "cut-in-arguments",
            "connection",
            "a cut in a call",
            "The connection breaks inside a tool call's arguments.",
        ),
        "arguments",
        partial(_broken, _cut_arguments, "cut"),
    ),
    Injection(
        _info(
            "end-in-answer",
            "connection",
            "an answer that ends early",
            "The body ends halfway through the answer, with no error and no finish reason.",
        ),
        "answer",
        partial(_broken, _half_answer, "close"),
    ),
    Injection(
        _info(
            "end-in-arguments",
            "connection",
            "a call that ends early",
            "The body ends inside a tool call's arguments, with no error and no finish reason.",
        ),
        "arguments",
        partial(_broken, _cut_arguments, "close"),
    ),
    Injection(
        _info(
            "error-in-stream",
            "reply",
            "an error in the stream",
            "An error event ends the last reply halfway.",
        ),
        "last",
        _error_in_stream,
    ),
    Injection(
        _info("empty-reply", "reply", "an empty reply", "The last reply has no text and no call."),
        "last",
        lambda call, reply: written(call, Reply(usage=reply.usage)),
    ),
    Injection(
        _info(
            "limit-in-answer",
            "reply",
            "the token limit in the answer",
            "The token limit ends the answer halfway. An error is right too.",
        ),
        "answer",
        partial(_ended, _half_answer, "length"),
        may_fail=True,
    ),
    Injection(
        _info(
            "filtered",
            "reply",
            "a content filter",
            "A content filter ends the answer halfway. An error is right too.",
        ),
        "answer",
        partial(_ended, _half_answer, "content_filter"),
        may_fail=True,
    ),
    Injection(
        _info("no-usage", "reply", "a reply with no usage", "The last reply has no token counts."),
        "last",
        _without_usage,
        times=None,
    ),
    Injection(
        _info(
            "limit-in-arguments",
            "tool calls",
            "the token limit in a call",
            "The token limit ends a reply inside a tool call's arguments.",
        ),
        "arguments",
        partial(_ended, _cut_arguments, "length"),
    ),
    Injection(
        _info(
            "stop-with-calls",
            "tool calls",
            "calls that finish with stop",
            "Replies with tool calls have the finish reason of an answer.",
        ),
        "calls",
        partial(_ended, lambda reply: reply, "stop"),
        times=None,
    ),
    Injection(
        _info("repeated-ids", "tool calls", "repeated ids", "All tool calls have the same id."),
        "two calls",
        partial(_with_ids, "call_0"),
        times=None,
    ),
    Injection(
        _info("empty-ids", "tool calls", "empty ids", "Every tool call's id is empty."),
        "calls",
        partial(_with_ids, ""),
        times=None,
    ),
]
INJECTIONS = {each.info.name: each for each in _INJECTIONS}
