"""What one request tells the model and another does not, whatever form each gives it."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from babi_bench.report.analysis.edits import compact, function_of, role_of, tool_name

_NAMES = {
    "system": "the system prompt",
    "user": "a user's message",
    "assistant": "one of the model's replies",
    "tool": "a tool's result",
    "call": "one of the model's tool calls",
}


def losses(old: dict[str, Any], new: dict[str, Any], *, tools_varied: bool) -> Iterator[str]:
    """Text is lost if under half of it is left, unless a tool itself gave a shorter result."""
    before, after = texts(old.get("messages")), texts(new.get("messages"))
    added = {
        role: list((Counter(after[role]) - Counter(before[role])).elements()) for role in after
    }
    moved = "".join(text for found in added.values() for text in found)
    for role, found in before.items():
        missing = [t for t in (Counter(found) - Counter(after[role])).elements() if t not in moved]
        for was, now in zip_longest(missing, added.get(role, ()), fillvalue=""):
            if _is_cut(was, now) and not (role == "tool" and now and tools_varied):
                yield _NAMES.get(role, f"a message from {role}")

    kept = {tool_name(tool): function_of(tool) for tool in _items(new.get("tools"))}
    for tool in _items(old.get("tools")):
        if (name := tool_name(tool)) not in kept:
            yield f"the tool {name}"
            continue
        pair = function_of(tool), kept[name]
        if _is_cut(*(str(side.get("description") or "") for side in pair)):
            yield f"the description of the tool {name}"
        if _parameters(pair[0]) - _parameters(pair[1]):
            yield f"a parameter of the tool {name}"


def texts(messages: Any) -> dict[str, list[str]]:
    """Each role's messages and the model's calls, without ids or white space."""
    found = defaultdict(list)
    for message in _items(messages):
        if not isinstance(message, dict):
            continue
        content = message.get("content") or ""
        if isinstance(content, list):
            parts = (p.get("text", p) if isinstance(p, dict) else p for p in content)
            content = "".join(map(str, parts))
        if text := _packed(str(content)):
            found[role_of(message).replace("developer", "system")].append(text)
        for call in _items(message.get("tool_calls")):
            arguments = function_of(call).get("arguments", "")
            found["call"].append(_packed(tool_name(call) + _canonical(arguments)))
    return found


def _canonical(arguments: Any) -> str:
    try:
        return compact(json.loads(arguments))
    except (TypeError, ValueError, RecursionError):
        return str(arguments)


def _is_cut(old: str, new: str) -> bool:
    return len(new) < len(old) / 2


def _parameters(function: dict[str, Any]) -> set[str]:
    match function:
        case {"parameters": {"properties": dict(properties)}}:
            return set(properties)
    return set()


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _packed(text: str) -> str:
    return "".join(text.split())
