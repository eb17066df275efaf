"""A quirk: what a provider sends, request by request, and what a right agent makes of it."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from babi_bench.model.script import ScriptedCall

Verdict = Literal["right", "crash", "silently wrong", "hang"]


class Response(Struct, frozen=True, forbid_unknown_fields=True):
    status: Annotated[int, Meta(ge=200, le=599)] = 200
    headers: dict[str, str] = {}
    sse: list[dict[str, Any] | str] | None = None
    """An object goes out as one event, and a string exactly as written."""
    json: Any = None
    text: str | None = None
    then: Literal["close", "cut", "stall"] = "close"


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
