"""Unified diffs for people to read, bounded in time and size."""

import difflib
import io
import itertools
from collections.abc import Iterator

MAX_DIFF = 20_000
_MAX_COMPARISONS = 1_000_000
_MAX_LINES = 100_000
_BLOCK = 4096
CUT = "[The rest of the diff is cut.]\n"


def unified_diff(path: str, old: bytes, new: bytes, limit: int = MAX_DIFF) -> str:
    """The diff of one file, cut after `limit` characters."""
    if old == new:
        return ""
    if b"\0" in old or b"\0" in new:
        return f"Binary files a/{path} and b/{path} differ\n"
    text = f"--- a/{path}\n+++ b/{path}\n"
    for line in hunks(old, new, max_line=limit):
        text += line
        if len(text) > limit:
            return f"{text[:limit].rstrip()}\n{CUT}"
    return text


class _Matcher(difflib.SequenceMatcher):  # type: ignore[type-arg]
    """Stops looking for common lines once that has cost too much. The diff stays correct."""

    def __init__(self, old: list[bytes], new: list[bytes]) -> None:
        super().__init__(None, old, new)
        places = self.b2j  # type: ignore[attr-defined]
        self._costs = [0, *itertools.accumulate(1 + len(places.get(line, ())) for line in old)]
        self._budget = _MAX_COMPARISONS

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> difflib.Match:
        self._budget -= self._costs[-1 if ahi is None else ahi] - self._costs[alo]
        if self._budget < 0:
            return difflib.Match(alo, blo, 0)
        return super().find_longest_match(alo, ahi, blo, bhi)


def hunks(old: bytes, new: bytes, context: int = 3, max_line: int = MAX_DIFF) -> Iterator[str]:
    """A diff's lines after its file names, each with its line end."""
    skipped, before, after = _changed_lines(old, new, context)
    partial = _MAX_LINES in (len(before), len(after))
    groups = list(_Matcher(before, after).get_grouped_opcodes(context))
    if partial and len(groups) > 1:
        groups.pop()  # It may come only from where the two sides were cut off.
    for group in groups:
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
        yield f"@@ -{_span(skipped, old_start, old_end)} +{_span(skipped, new_start, new_end)} @@\n"
        for kind, old_start, old_end, new_start, new_end in group:
            mark = " " if kind == "equal" else "-"
            yield from _marked(mark, before[old_start:old_end], max_line)
            if kind != "equal":
                yield from _marked("+", after[new_start:new_end], max_line)
    if partial:
        yield CUT


def _changed_lines(old: bytes, new: bytes, context: int) -> tuple[int, list[bytes], list[bytes]]:
    """How many lines are alike at the start, and each side's lines around the changes."""
    start = _common_length(old, new)
    for _ in range(context + 1):
        start = max(old.rfind(b"\n", 0, start), 0)
    start += old.startswith(b"\n", start) and start > 0
    end = len(old) - _common_length(old[start:][::-1], new[start:][::-1])
    for _ in range(context + 1):
        end = old.find(b"\n", end) + 1 or len(old)
    sides = old[start:end], new[start : end + len(new) - len(old)]
    before, after = (list(itertools.islice(io.BytesIO(side), _MAX_LINES)) for side in sides)
    return old.count(b"\n", 0, start), before, after


def _common_length(first: bytes, second: bytes) -> int:
    length, most = 0, min(len(first), len(second))
    for step in (_BLOCK, 64, 1):
        while (end := length + step) <= most and first[length:end] == second[length:end]:
            length = end
    return length


def _span(skipped: int, start: int, end: int) -> str:
    first = skipped + start + (end > start)
    return str(first) if end - start == 1 else f"{first},{end - start}"


def _marked(mark: str, lines: list[bytes], max_line: int) -> Iterator[str]:
    for line in lines:
        ending = "" if line.endswith(b"\n") else "\n\\ No newline at end of file\n"
        yield f"{mark}{line[:max_line].decode(errors='replace')}{ending}"
