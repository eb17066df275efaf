"""Writes a request another way after a refusal that its codec knows, or that is about an echo."""

import re
from dataclasses import dataclass, replace

import msgspec

from babi_common.messages import Message
from babi_common.provider.codec import Adjustment, Body, Request
from babi_common.provider.endpoint import Endpoint
from babi_common.provider.failures import ProviderError, TransientError
from babi_common.provider.protocols import CODECS
from babi_common.settings import Settings

# As after a change of key, or of the model behind a gateway.
_REFUSES_ECHO = re.compile(
    r"invalid.{0,30}(signature|encrypted)|(signature|encrypted.content).{0,120}"
    r"(not valid|invalid|could not be)|corrupted thought|bound to a different conversation"
    r"|thinking.{0,80}cannot be modified|item with id .{0,100}not found|without its required",
    re.IGNORECASE,
)
# Whatever the protocol. Qwen, for one, takes no forced call while it thinks.
_ANY_TOOL = "no_tool_choice"
_SHARED = {
    _ANY_TOOL: Adjustment(
        r"tool.choice.{0,100}(not support|unsupported|thinking)"
        r"|(not support|thinking).{0,60}tool.choice",
        "The model takes no forced tool call, so it chooses for itself.",
    )
}
_WITHOUT_ECHOES = "The provider refused its own earlier reasoning, so that is left out."


@dataclass(frozen=True)
class Adjustments:
    """Those that one model at one server has proved to need."""

    names: frozenset[str] = frozenset()
    refused_echoes: frozenset[int] = frozenset()

    def applied_to(self, request: Request, endpoint: Endpoint) -> tuple[Request, Endpoint]:
        if self.refused_echoes:
            messages = [
                msgspec.structs.replace(m, echo=None) if _key(m) in self.refused_echoes else m
                for m in request.messages
            ]
            request = replace(request, messages=messages)
        if _ANY_TOOL in self.names:
            request = replace(request, options=request.options | {"tool_choice": None})
        return request, replace(endpoint, adjustments=self.names) if self.names else endpoint

    def __or__(self, other: "Adjustments") -> "Adjustments":
        return Adjustments(self.names | other.names, self.refused_echoes | other.refused_echoes)

    def after(
        self, error: ProviderError, request: Request, endpoint: Endpoint, settings: Settings
    ) -> "tuple[Adjustments, str] | None":
        """Those to try after this refusal, and why. None if none would change the request."""
        if isinstance(error, TransientError) or error.code in ("auth", "billing", "content_filter"):
            return None
        codec = CODECS[endpoint.protocol]
        candidates = [
            (replace(self, names=self.names | {name}), adjustment.reason)
            for name, adjustment in {**codec.ADJUSTMENTS, **_SHARED}.items()
            if re.search(adjustment.sign, error.signs, re.IGNORECASE)
        ]
        if _REFUSES_ECHO.search(error.signs):
            keys = self.refused_echoes.union(filter(None, map(_key, request.messages)))
            candidates.append((replace(self, refused_echoes=keys), _WITHOUT_ECHOES))

        def written(adjustments: Adjustments) -> tuple[str, Body]:
            changed, adjusted = adjustments.applied_to(request, endpoint)
            return codec.url(adjusted), codec.write_request(changed, adjusted, settings)

        return next((pair for pair in candidates if written(pair[0]) != written(self)), None)


def _key(message: Message) -> int | None:
    return hash((message.reasoning, msgspec.json.encode(message.echo))) if message.echo else None
