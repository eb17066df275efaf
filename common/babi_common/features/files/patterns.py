"""Globs, .gitignore rules and regular expressions, matched so that none can hang the process."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING

from babi_common.errors import ToolError

if TYPE_CHECKING:
    from regex import Pattern

MATCH_SECONDS = 5
MAX_PATTERN = 10_000
MAX_REPEATS = 100_000

_GLOB_TOKEN = re.compile(
    r"(?<![^/{,])\*\*(?:/|$)|\*+|\[[!^]?+\]?+[^\]]*\]|\\.|.",
    re.DOTALL,
)
_COUNTED = re.compile(r"([)}]?)\s*\{(\d+)")


def glob_source(glob: str) -> str:
    """A regular expression for `*`, `**`, `?`, `[a-z]` and `{a,b}`, as ripgrep reads them."""
    parts, depth = [], 0
    for token in _GLOB_TOKEN.findall(glob):
        if token == "**/":
            parts.append(r"(?:[^\0]*/)?")
        elif token[0] == "*":
            whole = token == "**" and glob.rpartition("/")[2] == "**"
            parts.append(r"[^\0]+" if whole else r"[^/\0]*")
        elif token == "?":
            parts.append(r"[^/\0]")
        elif token[0] == "[" and len(token) > 1:
            negated = token[1] in "!^"
            members = re.escape(token[1 + negated : -1]).replace(r"\-", "-")
            parts.append(rf"[^\0/{members}]" if negated else f"[{members}]")
        elif token == "{" or (depth and token in ",}"):
            depth += {"{": 1, ",": 0, "}": -1}[token]
            parts.append({"{": "(?:", ",": "|", "}": ")"}[token])
        else:
            parts.append(re.escape(token[-1]))
    return "".join(parts)


def compile_pattern(source: str, kind: str) -> Pattern[str]:
    import regex

    if len(source) > MAX_PATTERN or "\0" in source:
        raise ToolError(f"The {kind} is too long, or holds a NUL character.")
    # Compiling writes out counted repeats, and has no time limit.
    counts = [(bool(nested), int(count[:12]) or 1) for nested, count in _COUNTED.findall(source)]
    plain = max((count for nested, count in counts if not nested), default=1)
    if plain * math.prod(count for nested, count in counts if nested) > MAX_REPEATS:
        raise ToolError(f"The {kind} repeats more than {MAX_REPEATS:,} times.")
    # The same anchor. A contestant's old framework may bring a `regex` that knows only the second.
    source = re.sub(r"\\.", lambda escape: escape[0].replace("z", "Z"), source)
    try:
        return regex.compile(source, regex.MULTILINE)
    except (regex.error, RecursionError, ValueError) as error:
        raise ToolError(
            f"The {kind} is not valid: {error}. Put \\ before a bracket that stands for itself."
        ) from None


class IgnoreRules:
    """One .gitignore. Paths are relative to its folder, and a folder's path ends in `/`."""

    def __init__(self, text: str) -> None:
        import regex

        # Neighbouring rules of one kind make one expression. The last one to match decides.
        runs: list[tuple[bool, list[str], list[str]]] = []
        for line in text.split("\n"):
            rule = line if line.endswith("\\ ") else line.rstrip()
            ignores = not rule.startswith("!")
            glob = rule.removeprefix("!").removesuffix("/")
            source = glob_source(glob.removeprefix("/")) + ("/" if rule.endswith("/") else "/?")
            try:
                if not glob or rule.startswith("#") or not regex.compile(source):
                    continue
            except (regex.error, RecursionError):
                continue
            if not runs or runs[-1][0] != ignores:
                runs.append((ignores, [], []))
            _, by_path, by_name = runs[-1]
            (by_path if "/" in glob else by_name).append(source)
        self._runs = [
            (ignores, names_only, regex.compile("|".join(sources)))
            for ignores, *groups in reversed(runs)
            for names_only, sources in enumerate(groups)
            if sources
        ]

    def verdict(self, path: str, name: str) -> bool | None:
        """True if ignored, False if brought back by a `!` rule, None if no rule matches."""
        for ignores, names_only, pattern in self._runs:
            if pattern.fullmatch(name if names_only else path, timeout=MATCH_SECONDS):
                return ignores
        return None
