"""What one request tells the model and another does not, whatever form each gives it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from babi_bench.report.analysis.edits import tool_name
from babi_bench.runs.wire import canonical, function_of
from babi_common.provider.codec import Request

_NAMES = {
    "system": "the system prompt",
    "user": "a user's message",
    "assistant": "one of the model's replies",
    "tool": "a tool's result",
    "call": "one of the model's tool calls",
    "attachment": "an attachment",
}


def losses(old: Request, new: Request, *, tools_varied: bool) -> Iterator[str]:
    """Text is lost if under half of it is left, unless a tool itself gave a shorter result."""
    before, after = _texts(old), _texts(new)
    added = {
        role: list((Counter(after[role]) - Counter(before[role])).elements()) for role in after
    }
    moved = "".join(text for found in added.values() for text in found)
    for role, found in before.items():
        missing = [t for t in (Counter(found) - Counter(after[role])).elements() if t not in moved]
        for was, now in zip_longest(missing, added.get(role, ()), fillvalue=""):
            if _is_cut(was, now) and not (role == "tool" and now and tools_varied):
                yield _NAMES.get(role, f"a message from {role}")

    kept = {tool_name(tool): function_of(tool) for tool in new.tools}
    for tool in old.tools:
        if (name := tool_name(tool)) not in kept:
            yield f"the tool {name}"
            continue
        pair = function_of(tool), kept[name]
        if _is_cut(*(str(side.get("description") or "") for side in pair)):
            yield f"the description of the tool {name}"
        if _parameters(pair[0]) - _parameters(pair[1]):
            yield f"a parameter of the tool {name}"


def _texts(request: Request) -> dict[str, list[str]]:
    """Each role's messages, the model's calls and the attachments, without ids or white space."""
    found: dict[str, list[str]] = defaultdict(list)
    for message in request.messages:
        if text := packed(message.content):
            found[str(message.role)].append(text)
        found["call"] += [packed(f"{c.name}{canonical(c.arguments)}") for c in message.calls]
        found["attachment"] += [image.data for image in message.images]
    for written in request.wording or ():  # It may have parts that the codec does not know.
        if isinstance(parts := written.get("content"), list):
            found["attachment"] += [str(part) for part in parts if "text" not in part]
    return found


def _is_cut(old: str, new: str) -> bool:
    return len(new) < len(old) / 2


def _parameters(function: dict[str, Any]) -> set[str]:
    match function:
        case {"parameters": {"properties": dict(properties)}}:
            return set(properties)
    return set()


def packed(text: str) -> str:
    return "".join(text.split())
