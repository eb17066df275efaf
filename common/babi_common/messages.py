"""The transcript's messages, which belong to no framework and no protocol."""

import re
from typing import Any, Literal

import msgspec

from babi_common.events import ToolState, Usage

INVALID_ARGUMENTS = "_invalid_arguments"
"""Holds arguments that were cut off or not JSON, since providers refuse those in a history."""


class Call(msgspec.Struct, frozen=True):
    id: str
    name: str
    arguments: str
    """Always the text of a JSON object."""

    def to_openai(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": self.arguments}
        return {"id": self.id, "type": "function", "function": function}


class Image(msgspec.Struct, frozen=True):
    media_type: str
    data: str
    """In base64."""

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{self.data}"

    @classmethod
    def from_data_url(cls, url: str) -> "Image | None":
        found = re.match(r"data:([\w/.+-]+);base64,", url)
        return cls(found[1], url[found.end() :]) if found else None


class Item(msgspec.Struct, frozen=True, omit_defaults=True):
    """A place in a reply: some of its text, its next call, or a block of the provider's own."""

    kind: Literal["text", "call", "own"]
    fields: dict[str, Any] = {}
    length: int = 0
    """Of the text."""


class Echo(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a provider sent with a reply and wants back with it, such as a signature."""

    origin: str = ""
    """The `Endpoint.origin` that sent it. Empty in sessions of format 1."""
    reasoning_field: str = ""
    message_fields: dict[str, Any] = {}
    call_fields: dict[str, dict[str, Any]] = {}
    items: tuple[Item, ...] = ()
    """For a protocol that wants the reply back in the order that it came."""


# Compared and hashed by identity, so that backends can cache their conversions of it.
class Message(msgspec.Struct, eq=False, omit_defaults=True):
    """Its parts are its text (`content`), images, reasoning and calls."""

    role: Literal["system", "user", "assistant", "tool"]
    """A transcript holds no system message. A request may."""
    content: str = ""

    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    echo: Echo | None = None
    model: str = ""
    backend: str = ""
    usage: Usage | None = None

    call_id: str = ""
    tool_name: str = ""
    state: ToolState | None = None
    """Of a result. A reply has `interrupted` if its turn ended before it was complete."""
    display: dict[str, Any] | None = None

    images: tuple[Image, ...] = ()
    from_babi: bool = False
    """Babi wrote it in the user's role, so it is not the user's own words."""
    steers: bool = False
    """The user sent it during a turn, so it adds to that turn's request."""

    @property
    def is_unfinished(self) -> bool:
        return self.state == "interrupted" and self.role == "assistant"

    def echo_for(self, origin: str, model: str) -> Echo | None:
        """The echo, if it may go to this provider. Another provider would refuse it."""
        if self.echo and (self.echo.origin == origin if self.echo.origin else self.model == model):
            return self.echo
        return None

    def to_openai(self) -> dict[str, Any]:
        """Its text and calls, as a chat completions message."""
        if self.role == "tool":
            return {"role": "tool", "tool_call_id": self.call_id, "content": self.content}
        if self.calls:
            calls = [call.to_openai() for call in self.calls]
            return {"role": "assistant", "content": self.content or None, "tool_calls": calls}
        return {"role": self.role, "content": self.content}
