"""The state of a turn's model calls, which reaches the shared client past any framework."""

from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import msgspec

from babi_common.messages import Message
from babi_common.provider.endpoint import Endpoint, request_parameters
from babi_common.provider.repair import Ending
from babi_common.settings import Settings

MODEL_PLACEHOLDER = "babi"
"""What backends name as the model. The Runner picks the real one for each call."""


@dataclass
class Exchange:
    settings: Settings
    endpoint: Endpoint
    model: str
    used_call_ids: set[str] = field(default_factory=set)
    history: Sequence[Message] = ()
    """The messages of the request in flight."""
    ending: Ending | None = None
    """Set once the reply in flight has proved whole."""
    alternate_roles: bool = False
    """Set once the provider has refused a user message that follows no answer."""

    def encode_request(self, body: dict[str, Any]) -> bytes:
        """A framework's request, with the model, the user's settings and the echoes added."""
        self._restore_echoes(body["messages"])
        if self.alternate_roles:
            body["messages"] = list(_alternating(body["messages"]))
        with_tools = bool(body.get("tools"))
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        body |= request_parameters(self.settings, self.endpoint, self.model, with_tools=with_tools)
        return msgspec.json.encode(body)

    def _restore_echoes(self, outgoing: list[dict[str, Any]]) -> None:
        replies = (message for message in self.history if message.role == "assistant")
        sent = (message for message in outgoing if message["role"] == "assistant")
        for reply, message in zip(replies, sent, strict=False):
            if echo := reply.echo:
                if echo.reasoning_field:
                    message[echo.reasoning_field] = reply.reasoning
                message.update(echo.message_fields)
                for call in message.get("tool_calls") or ():
                    call.update(echo.call_fields.get(call["id"], {}))


def _alternating(messages: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Fills the gap that an interrupted turn or a summary leaves before a user message."""
    yield messages[0]
    for before, message in pairwise(messages):
        if message["role"] == "user" and before["role"] in ("user", "tool"):
            yield {"role": "assistant", "content": "(no answer)"}
        yield message


current_exchange: ContextVar[Exchange] = ContextVar("current_exchange")
