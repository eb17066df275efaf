"""What the scripted model plays. It measures frameworks, not intelligence."""

from typing import Any

from msgspec import Struct


class ScriptedCall(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    arguments: dict[str, Any] = {}


class ScriptedReply(Struct, frozen=True, forbid_unknown_fields=True):
    """One model call's reply.

    Several agents can share a script. Replies with the same `when` make one lane, played in order
    to requests whose system prompt or latest user message holds that text.
    """

    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[ScriptedCall, ...] = ()
    when: str = ""
