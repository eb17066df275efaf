"""Fits a turn's tools to what the provider takes: not too many, and no schema that it refuses.

A tool that a request has no room for can still be called, and `find_tools` brings it in.
"""

import re
from collections import Counter
from dataclasses import replace

import msgspec

from babi_common.agent.context import Arguments, Context, Tool
from babi_common.errors import ToolError
from babi_common.events import Notice
from babi_common.provider.failures import ProviderError, TransientError
from babi_common.session.history import estimate_tokens
from babi_common.text import count, shortened

MAX_TOOLS = 128
"""OpenAI's limit, and Groq's."""
MIN_TOOLS = 16
MAX_FOUND = 5
MAX_NAMES = 8000
"""Characters in the description of `find_tools`."""
MAX_SIMPLE_DESCRIPTION = 4000

_TOO_MANY = re.compile(
    r"tools\W{1,5}(array too long|maximum number of items)|too many (tools|functions)"
    r"|(maximum|max|at most|more than|limit of) (number of |of )?(\d+ )?(tools|function)",
    re.IGNORECASE,
)
_SCHEMA = re.compile(r"schema|function_declarations|\.parameters", re.IGNORECASE)
_POSITION = re.compile(r"(?:function_declarations\[|tools[\[.](?!\d+\]\.function_decl))(\d+)")
_QUERY = {"type": "string", "description": "Names of tools, or words for what you need"}


class Toolbox:
    def __init__(self, context: Context) -> None:
        self.callable: dict[str, Tool] = {}
        """The latest request's tools, with those that it had no room for."""
        self.unlisted: set[str] = set()
        self._context = context
        self._sent: list[Tool] = []
        self._limit = MAX_TOOLS
        self._tokens: dict[Tool, int] = {}
        self._simplified: dict[str, Tool] = {}
        self._refused: set[str] = set()
        self._wanted = [call.name for each in context.session.messages for call in each.calls]
        """The latest last."""

    def fit(self, tools: list[Tool]) -> list[Tool]:
        """What a request lists of these."""
        self.callable = {tool.name: tool for tool in tools if tool.name not in self._refused}
        self._sent, self.unlisted = tools, set()
        if len(tools) > self._limit or any(tool.server for tool in tools):
            tools = [self._simplified.get(name, tool) for name, tool in self.callable.items()]
            self.unlisted = self._without_room(tools)
            self._sent = [tool for tool in tools if tool.name not in self.unlisted]
        if self.unlisted:
            self.callable["find_tools"] = finder = self._finder()
            self._sent.append(finder)
        return self._sent

    def _without_room(self, tools: list[Tool]) -> set[str]:
        """Servers' tools get at most half of the context."""
        for tool in tools:
            if tool.server and tool not in self._tokens:
                self._tokens[tool] = estimate_tokens(msgspec.json.encode(tool.spec).decode())
        room = self._context.settings.context_tokens // 2
        if len(tools) <= self._limit and sum(self._tokens.get(t, 0) for t in tools) <= room:
            return set()
        recency = {name: position for position, name in enumerate(self._wanted, 1)}
        sizes = Counter(tool.server for tool in tools)
        # A small server stays complete beside a large one.
        ranked = sorted(
            tools, key=lambda t: (bool(t.server), -recency.get(t.name, 0), sizes[t.server])
        )
        unlisted = {tool.name for tool in ranked[self._limit - 1 :]}
        for tool in ranked[: self._limit - 1]:
            if tool.server and (room := room - self._tokens[tool]) < 0:
                unlisted.add(tool.name)
        return unlisted

    def _finder(self) -> Tool:
        names = ", ".join(name for name in self.callable if name in self.unlisted)
        about = (
            f"Load tools that are not in your list, by name or by keywords. There are "
            f"{len(self.unlisted)}: {shortened(names, MAX_NAMES)}"
        )
        schema = {"type": "object", "properties": {"query": _QUERY}, "required": ["query"]}
        return Tool("find_tools", about, schema, self._find, read_only=True)

    async def _find(self, _: Context, arguments: Arguments) -> str:
        query = str(arguments.get("query", "")).lower()[:1000]
        words = {word.removesuffix("s") for word in re.findall(r"[^\W_]+", query)} - {""}
        names = re.findall(r"[\w-]+", query)
        tools = [tool for name, tool in self.callable.items() if name != "find_tools"]
        scores = Counter[Tool]()
        for word in words:
            weights = {
                tool: 3 * (word in tool.name.lower()) + (word in tool.description.lower())
                for tool in tools
            }
            if having := sum(map(bool, weights.values())):  # A rare word says more.
                scores.update({tool: 1000 * weight // having for tool, weight in weights.items()})
        found = [t for t in tools if {t.name.lower(), t.name.lower().split("__")[-1]} & {*names}]
        if len(found) < len(names):
            found += [tool for tool, _ in (+scores).most_common(MAX_FOUND) if tool not in found]
        if not (found := found[: 2 * MAX_FOUND]):
            raise ToolError("No tool matches. Try other words, or a name from the description.")
        self._wanted += [tool.name for tool in reversed(found)]
        specs = [msgspec.json.encode(tool.spec["function"]).decode() for tool in found]
        return "\n".join([f"You can now call {count(len(found), 'tool')}:", *specs])

    def recover(self, error: ProviderError) -> str | None:
        """What changes for the next try, if the provider refused the tools."""
        if isinstance(error, TransientError):
            return None
        if _TOO_MANY.search(error.signs) and len(self._sent) > MIN_TOOLS:
            stated = [int(number) for number in re.findall(r"\b\d{2,3}\b", error.signs)]
            fewer = [number for number in stated if MIN_TOOLS <= number < len(self._sent)]
            self._limit = min(fewer, default=max(len(self._sent) // 2, MIN_TOOLS))
            return f"The provider refused so many tools, so {self._limit} are listed at a time."
        if not (_SCHEMA.search(error.signs) and re.search("tool|function", error.signs, re.I)):
            return None
        positions = {int(number) for number in _POSITION.findall(error.signs)}
        words = set(re.findall(r"[\w-]+", error.signs))
        named = [t for n, t in enumerate(self._sent) if t.name in words or n in positions]
        suspects = [tool for tool in named or self._sent if tool.server]
        which = ", ".join(tool.name for tool in suspects) if named else "an MCP tool"
        if complete := [tool for tool in suspects if tool.name not in self._simplified]:
            self._simplified |= {tool.name: _simple(tool) for tool in complete}
            return f"The provider refused the schema of {which}, so a simpler one is sent."
        if not (named and suspects):
            return None
        self._refused.update(tool.name for tool in suspects)
        self._context.emit(Notice(f"Continuing without {which}. {error.message}"))
        return f"The provider refused {which} again."


def _simple(tool: Tool) -> Tool:
    """With only names and plain types. The model reads the true schema in the description."""
    properties = {}
    for name, schema in tool.parameters.get("properties", {}).items():
        if re.fullmatch(r"[A-Za-z_][\w.-]{0,63}", name, re.ASCII):
            # Any other value can be sent as JSON text, which is read as that value.
            is_plain = schema.get("type") in ("integer", "number", "boolean")
            properties[name] = {"type": schema["type"] if is_plain else "string"}
    required = [name for name in tool.parameters.get("required", ()) if name in properties]
    true = msgspec.json.encode(tool.parameters).decode()
    about = f"{tool.description}\nGive an array or object as JSON text. The full schema: {true}"
    schema = {"type": "object", "properties": properties, "required": required}
    return replace(tool, description=shortened(about, MAX_SIMPLE_DESCRIPTION), parameters=schema)
