"""The differences between two requests, each at its place in the JSON."""

import difflib
import json
from collections.abc import Iterator
from functools import partial
from itertools import zip_longest
from os.path import commonprefix
from typing import Any, Literal, NamedTuple

from babi_bench.runs.wire import function_of
from babi_common.diffs import hunks
from babi_common.text import shortened

ABSENT: Any = object()
MAX_DEPTH = 24
MAX_SHOWN_CHARACTERS = 160
MAX_SHOWN_LINES = 12
CHARACTERS_PER_TOKEN = 4

Kind = Literal["adds", "drops", "rewrites"]


class Edit(NamedTuple):
    path: str
    """Such as `messages[3].content`."""
    place: str
    """The same wherever the edit recurs, such as `messages[assistant].content`."""
    old: Any
    new: Any

    @property
    def kind(self) -> Kind:
        return "adds" if self.old is ABSENT else "drops" if self.new is ABSENT else "rewrites"

    @property
    def is_content(self) -> bool:
        """Whether the model reads it. Settings are not part of the prompt."""
        return self.path.startswith(("messages", "tools"))

    @property
    def tokens(self) -> float:
        """An estimate from length."""
        if not self.is_content:
            return 0
        key = len(self.path.rpartition(".")[2]) + 4
        old, new = (0 if v is ABSENT else key + len(compact(v)) for v in (self.old, self.new))
        return (new - old) / CHARACTERS_PER_TOKEN

    def shown(self) -> tuple[str, str]:
        """The two values, cut to the part around their first difference."""
        old, new = ("" if value is ABSENT else compact(value) for value in (self.old, self.new))
        start = len(commonprefix([old, new])) - 20  # noqa: RUF071 (text, not paths)
        if start < 20:
            return clip(old), clip(new)
        return "…" + clip(old[start:]), "…" + clip(new[start:])

    def lines(self) -> list[str]:
        if isinstance(self.old, str) and isinstance(self.new, str) and "\n" in self.old + self.new:
            before, after = (f"{text}\n".encode() for text in (self.old, self.new))
            found = [line.removesuffix("\n") for line in hunks(before, after, context=1)][1:]
            if found and max(map(len, found)) <= MAX_SHOWN_CHARACTERS:
                return [f"{line[0]} {line[1:]}" for line in found[:MAX_SHOWN_LINES]]
        return [f"{sign} {text}" for sign, text in zip("-+", self.shown(), strict=True) if text]


def edits(old: Any, new: Any, path: str = "", place: str = "", depth: int = 0) -> Iterator[Edit]:
    """The order of keys is no difference, and neither are the ids that a provider gave calls."""
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict) and depth < MAX_DEPTH:
        dot = "." if path else ""
        for key in old | new:
            # Each tool has its own parameters, and an edit to them all is still one edit.
            general = "*" if place.endswith(".properties") else key
            pair = old.get(key, ABSENT), new.get(key, ABSENT)
            yield from edits(*pair, f"{path}{dot}{key}", f"{place}{dot}{general}", depth + 1)
    elif isinstance(old, list) and isinstance(new, list) and depth < MAX_DEPTH:
        for label, general, before, after in _aligned(path, old, new):
            yield from edits(before, after, f"{path}[{label}]", f"{place}[{general}]", depth + 1)
        if path == "tools":
            names = [[tool_name(tool) for tool in tools] for tools in (old, new)]
            if names[0] != names[1] and sorted(names[0]) == sorted(names[1]):
                yield Edit("tools (their order)", "tools (their order)", *names)
    elif ABSENT in (old, new) or not place.endswith((".tool_call_id", ".tool_calls[].id")):
        yield Edit(path, place, old, new)


def _aligned(path: str, old: list[Any], new: list[Any]) -> Iterator[tuple[object, str, Any, Any]]:
    """Pairs tools by name and messages by role, so that one added item is one edit."""
    if path == "tools":
        before, after = ({tool_name(tool): tool for tool in tools} for tools in (old, new))
        for name in before | after:
            yield name, "", before.get(name, ABSENT), after.get(name, ABSENT)
        return
    spans = [(0, len(old), 0, len(new))]
    if path == "messages" and len(old) != len(new):
        roles = [[role_of(message) for message in messages] for messages in (old, new)]
        matcher = difflib.SequenceMatcher(None, roles[0], roles[1], autojunk=False)
        spans = [opcode[1:] for opcode in matcher.get_opcodes()]
    for old_start, old_end, new_start, new_end in spans:
        pairs = zip_longest(old[old_start:old_end], new[new_start:new_end], fillvalue=ABSENT)
        for index, (was, now) in enumerate(pairs, new_start):
            role = role_of(now if was is ABSENT else was) if path == "messages" else ""
            yield index, role, was, now


def role_of(message: Any) -> str:
    return str(message.get("role", "")) if isinstance(message, dict) else ""


def tool_name(tool: Any) -> str:
    return str(function_of(tool).get("name", ""))


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


clip = partial(shortened, length=MAX_SHOWN_CHARACTERS)
