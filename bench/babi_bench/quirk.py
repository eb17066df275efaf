"""A quirk: what a provider sends, request by request, and what a right agent makes of it."""

import json
import re
from typing import Annotated, Any, Literal, cast

from msgspec import Meta, Struct

from babi_bench.script import ScriptedCall

Verdict = Literal["right", "crash", "silently wrong", "hang", "tool run twice", "does not apply"]


_ENVELOPE = {
    "id": "chatcmpl-fx1",
    "object": "chat.completion.chunk",
    "created": 1767225600,
    "model": "fixture-model",
}


def event_text(item: dict[str, Any] | str) -> str:
    if isinstance(item, str):
        return item
    if "delta" in item and "choices" not in item:
        item = {**_ENVELOPE, "choices": [{"index": 0, "finish_reason": None, **item}]}
    return f"data: {json.dumps(item)}\n\n"


class Response(Struct, frozen=True, forbid_unknown_fields=True):
    status: Annotated[int, Meta(ge=200, le=599)] = 200
    headers: dict[str, str] = {}
    sse: list[dict[str, Any] | str] | None = None
    """An object goes out as one event, and a string exactly as written. An object with `delta`
    at its top stands for an ordinary chunk with that one choice."""
    json: Any = None
    text: str | None = None
    then: Literal["close", "cut", "stall"] = "close"

    def __post_init__(self) -> None:
        # Half a surrogate pair cannot be sent to a worker or stored, but its escape can.
        for position, item in enumerate(self.sse or ()):
            if isinstance(item, dict) and re.search(r"\\ud[89a-f]", json.dumps(item)):
                cast(list[Any], self.sse)[position] = event_text(item)


class Expectation(Struct, frozen=True, forbid_unknown_fields=True):
    outcome: Literal["answer", "error"]
    text: str | None = None
    tool_calls: tuple[ScriptedCall, ...] = ()
    """The calls that really run, in order, once each."""
    usage: dict[Literal["input_tokens", "output_tokens"], int] = {}


class Quirk(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    responses: Annotated[list[Response], Meta(min_length=1)]
    expect: Expectation
    kind: str = ""
    about: str = ""
    seen_in: str = ""
    source: str = ""
