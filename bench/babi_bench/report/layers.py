"""The ten layers of an agent, and what serves each in each backend.

Everything is counted from source and package metadata. No backend or framework is imported.
"""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from babi_bench.contestants import sources
from babi_common.backends import backend_reference
from babi_common.errors import InputError

LAYERS = (
    "HTTP client",
    "streaming",
    "model class",
    "agent",
    "tool definition",
    "interception",
    "loop",
    "memory",
    "observability",
    "skills",
)

Declared = dict[str, tuple[str, ...]]
"""A layer's description, then its code: modules, or names in the backend's own source."""

_SHARED: Declared = {
    "HTTP client": (
        "the model client, with repair",
        *(f"babi_common.provider.{m}" for m in ("client", "codec", "chat", "framing", "calls")),
    ),
    "memory": ("SQLite transcript and notes", "babi_common.session", "babi_common.features.memory"),
    "observability": ("typed events on a bus", "babi_common.events", "babi_common.bus"),
    "skills": ("SKILL.md folders", "babi_common.features.skills"),
}
_BUILT_IN: dict[str, Declared] = {
    "native": {
        "streaming": ("the model client's deltas",),
        "model class": ("none: plain dicts", "_call_model"),
        "agent": ("NativeBackend",),
        "tool definition": ("the shared schemas as they are",),
        "interception": ("none: calls the turn itself",),
        "loop": ("a for loop and a TaskGroup", "NativeBackend.run"),
    },
    "langgraph": {
        "streaming": ("ChatOpenAI's chunks", "ShownCompletions"),
        "model class": ("ChatOpenAI", "chat_model", "to_langchain"),
        "agent": ("create_agent", "LangGraphBackend.__init__", "RunContext"),
        "tool definition": ("StructuredTool", "langchain_tool"),
        "interception": ("AgentMiddleware", "TurnMiddleware"),
        "loop": ("a compiled StateGraph", "LangGraphBackend.run"),
    },
    "pydanticai": {
        "streaming": ("the model's request_stream", "VerbatimChat.request", "show_tokens"),
        "model class": (
            "OpenAIChatModel",
            *("prepare_messages", "VerbatimCall", "_without_notes"),
            *("chat_model", "reply_parts", "to_pydantic_ai"),
        ),
        "agent": ("Agent", "PydanticAIBackend.__init__", "Deps"),
        "tool definition": ("AbstractToolset", "TurnToolset"),
        "interception": ("AbstractCapability", "TurnCapability"),
        "loop": ("Agent.run's graph", "PydanticAIBackend.run"),
    },
}


class Layer(msgspec.Struct):
    served_by: str
    lines: int | None = None
    shared: bool = False


class BackendLayers(msgspec.Struct):
    layers: dict[str, Layer]
    lines: int | None = None
    """Of the backend's own code."""
    dependencies: list[str] | None = None
    """The installed packages that it imports, and all that those need."""


def describe_layers(backends: Sequence[str]) -> dict[str, Any]:
    shared = _count(_SHARED, {}, shared=True)
    described = {}
    for name in dict.fromkeys(backends):
        layers = {layer: shared.get(layer, Layer("not declared")) for layer in LAYERS}
        described[name] = BackendLayers(layers)
        # What cannot be read is left unknown here. Its worker will say what is wrong with it.
        with suppress(InputError, OSError, SyntaxError, ValueError, RecursionError):
            described[name] = _describe(name, layers)
    result: dict[str, Any] = msgspec.to_builtins(described)
    return result


def _describe(name: str, layers: dict[str, Layer]) -> BackendLayers:
    modules = sources.reachable(backend_reference(name))
    own_lines = sum(module.lines() for module in modules)
    names = {key: lines for module in modules for key, lines in module.definitions().items()}
    declared = _BUILT_IN.get(name) or next(filter(None, (_declared(m.tree) for m in modules)), {})
    imported = {top for module in modules for top in module.outside_imports()}
    return BackendLayers(
        layers | _count(declared, names),
        own_lines,
        sources.installed_dependencies({"openai", *imported}),
    )


def _declared(tree: ast.Module) -> Declared:
    """A third party's `LAYERS = {"loop": ("what serves it", "AClass.method", ...)}`."""
    for node in tree.body:
        match node:
            case ast.Assign(targets=[ast.Name("LAYERS")], value=ast.Dict() as value):
                with suppress(ValueError, TypeError):
                    given = msgspec.convert(ast.literal_eval(value), dict[str, str | list[str]])
                    known = {layer.casefold(): layer for layer in LAYERS}
                    return {
                        known[key.casefold()]: (parts,) if isinstance(parts, str) else (*parts,)
                        for key, parts in given.items()
                        if parts and key.casefold() in known
                    }
    return {}


def _count(declared: Declared, names: dict[str, int], *, shared: bool = False) -> dict[str, Layer]:
    def lines(part: str) -> int | None:
        if part in names or not re.fullmatch(r"\w+(\.\w+)+", part):
            return names.get(part)
        return sources.lines_in(part)

    layers = {}
    for layer, (served_by, *parts) in declared.items():
        counts = [lines(part) for part in parts]
        total = None if None in counts else sum(filter(None, counts))
        layers[layer] = Layer(served_by, total, shared)
    return layers
