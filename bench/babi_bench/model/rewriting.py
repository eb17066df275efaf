"""What the model server changes in a request, and hides again in the response.

All that the server knows of a protocol beyond its codec is here.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import takewhile
from typing import Any

from babi_common.provider import chat
from babi_common.provider.codec import Body, Request
from babi_common.provider.endpoint import Endpoint
from babi_common.provider.framing import ChunkReader
from babi_common.provider.profile import Profile
from babi_common.provider.protocols import CODECS
from babi_common.settings import ProtocolName, Settings

_TOKEN_LIMITS = {"max_tokens", "max_completion_tokens"}
"""Two names for one limit. A provider refuses a request that has both."""
_PASSED_HEADERS = re.compile(
    r"(anthropic|openai)-(beta|version)"
    r"|x-dashscope-(sse|datainspection|session-cache|plugin|ossresourceresolve)"
)


@lru_cache
def plain_endpoint(model: str, protocol: ProtocolName) -> Endpoint:
    """The model server as a contestant sees it: a provider with no parameters of its own."""
    return Endpoint("compatible", "http://the model server", model, "", protocol)


def parameters(request: Request, settings: Settings, endpoint: Endpoint) -> Body:
    """The model, and the fields that the model settings put in this request."""
    write, with_tools = CODECS[endpoint.protocol].parameters, bool(request.tools)
    if endpoint.protocol == "chat":
        return write(settings, endpoint, with_tools=with_tools)
    # These codecs write Babi's own defaults too, which must not replace a contestant's choices.
    given, defaults = (
        write(each, endpoint, with_tools=with_tools, options=request.options)
        for each in (settings, Settings())
    )
    chosen = {name: value for name, value in given.items() if defaults.get(name) != value}
    return chosen | {"model": endpoint.model}


def with_settings(
    body: Body,
    request: Request,
    settings: Settings,
    endpoint: Endpoint,
    profile: Profile | None = None,
) -> Body:
    """The body with the model settings in the endpoint's words, in place of its own.

    One that the `profile` knows to be refused is not added, and the body keeps its own.
    """
    plain = plain_endpoint(endpoint.model, endpoint.protocol)
    given = parameters(request, settings, endpoint)
    replaced = {*(given if endpoint is plain else parameters(request, settings, plain))}
    if profile:
        given = profile.adapt(given, set(), settings.extra_body)
        replaced -= profile.fields.keys() - given.keys()
    if given.keys() & _TOKEN_LIMITS:
        replaced |= _TOKEN_LIMITS

    def applied(fields: Body) -> Body:
        return {name: value for name, value in fields.items() if name not in replaced} | given

    if endpoint.protocol != "dashscope":
        return applied(body)
    return body | {"model": given.pop("model"), "parameters": applied(body.get("parameters") or {})}


def headers(sent: Mapping[str, str], endpoint: Endpoint) -> dict[str, str]:
    """The provider's key, and those of the contestant's headers that change what a model does."""
    ours = CODECS[endpoint.protocol].headers(endpoint).items()
    found = {name.lower(): value for name, value in ours}
    found.pop("x-dashscope-sse", None)  # Whether to stream is for the contestant to say.
    for name in filter(_PASSED_HEADERS.fullmatch, map(str.lower, sent)):
        found[name] = sent[name]
    return found


def with_system_prompt(protocol: ProtocolName, body: Body, text: str) -> Body:
    """With this text after the request's own system prompt."""

    def extended(content: Any, **kind: str) -> Any:
        if isinstance(content, list):
            return [*content, kind | {"text": f"\n\n{text}"}]
        return f"{content}\n\n{text}" if content else text

    def in_messages(messages: list[Body], **kind: str) -> list[Body]:
        system = list(takewhile(lambda m: m.get("role") in ("system", "developer"), messages))
        last = system[-1] if system else {"role": "system", "content": ""}
        last = last | {"content": extended(last["content"], **kind)}
        return [*system[:-1], last, *messages[len(system) :]]

    first = CODECS[protocol].read_request(body).messages[:1]
    if protocol == "chat":
        return body | {"messages": in_messages(body["messages"], type="text")}
    if protocol == "anthropic":
        return body | {"system": extended(body.get("system"), type="text")}
    if protocol == "dashscope":
        given = dict(body["input"])
        messages = given.get("messages") or [{"role": "user", "content": given.pop("prompt")}]
        return body | {"input": given | {"messages": in_messages(messages)}}
    if first and first[0].role == "system" and not body.get("instructions"):
        return body | {"input": in_messages(body["input"], type="input_text")}
    return body | {"instructions": extended(body.get("instructions"))}


# Of the protocols, only a stream of chat completions leaves out its usage unless asked.


def usage_request(protocol: ProtocolName, body: Body) -> Body:
    """The fields to add so that the response reports its usage."""
    is_needed = protocol == "chat" and chat.is_streamed(body, {})
    return {"stream_options": {"include_usage": True}} if is_needed else {}


def must_hide_usage(protocol: ProtocolName, body: Body) -> bool:
    """A client that did not ask for the usage chunk may fail on its empty choices."""
    return protocol == "chat" and not chat.wants_usage(body)


def without_usage(lines: bytes) -> bytes:
    def is_usage(line: bytes) -> bool:
        chunks = ChunkReader().feed(line.rstrip() + b"\n") if b'"usage"' in line else []
        return any(chunk.get("usage") and not chunk.get("choices") for chunk in chunks)

    return b"".join(line for line in lines.splitlines(keepends=True) if not is_usage(line))
