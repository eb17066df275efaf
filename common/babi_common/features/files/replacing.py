"""Replaces text in a file's bytes, and leaves every other byte as it is."""

import difflib
import itertools
import re
from collections.abc import Iterator

from babi_common.errors import ToolError
from babi_common.redaction import MARK

MAX_RESULT_BYTES = 128 * 2**20
STAND_INS = {"\ufffd": "bytes that are not UTF-8", MARK: "a secret"}
"""What the model is shown in place of some of a file's contents."""

_LINE_END = re.compile(rb"\r\n|\r|\n")
_ONE_LINE_END = rb"(?:\r\n|\r(?!\n)|(?<!\r)\n)"
_LINE_NUMBER = re.compile(rb"^ *\d+\t", re.MULTILINE)
_MAX_HINT_BYTES = 2**20


def replace_text(data: bytes, old: bytes, new: bytes, every: bool) -> tuple[bytes, int]:
    """The new contents and the number of replacements.

    A model sees and writes every line end as `\\n`, so that matches any, and new lines end as the
    old ones do. Text that spells out `\\r` and is found as it stands is taken literally.
    """
    if not old:
        raise ToolError("old_text is empty. Give the text to replace, or use write_file.")
    if old == new:
        raise ToolError("old_text and new_text are the same, so nothing would change.")
    literal = b"\r" in old and old in data
    lines = [old] if literal else _LINE_END.split(old)
    pattern = re.compile((_ONE_LINE_END if b"\r" in data else b"\n").join(map(re.escape, lines)))
    starts = list(itertools.islice(_starts(pattern, data), 11))
    if not starts:
        raise ToolError(f"old_text was not found in the file. {_hint(data, old)}")
    if len(starts) > 1 and not every:
        numbers = dict.fromkeys(str(data.count(b"\n", 0, start) + 1) for start in starts[:10])
        raise ToolError(
            f"old_text matches {len(starts) if len(starts) <= 10 else 'more than 10'} times, at "
            f"lines {', '.join(numbers)}. Add nearby text to make it unique, or set replace_all."
        )
    growth = data.count(max(lines, key=len)) * (len(new) - len(old)) if every else 0
    if len(data) + growth > MAX_RESULT_BYTES:
        raise ToolError(f"The file would grow past {MAX_RESULT_BYTES >> 20} MiB.")
    new_lines = _LINE_END.split(new)
    if literal or len(new_lines) == 1:
        return pattern.subn(lambda _: new, data)
    return pattern.subn(lambda found: _with_line_ends(new_lines, found), data)


def _starts(pattern: re.Pattern[bytes], data: bytes) -> Iterator[int]:
    """Overlapping matches count too: `aa` in `aaa` is ambiguous."""
    found = pattern.search(data)
    while found:
        yield found.start()
        found = pattern.search(data, found.start() + 1)


def _with_line_ends(new: list[bytes], found: re.Match[bytes]) -> bytes:
    """Lines keep their ends by position, counted from the end for those that close both texts."""
    old, ends = _LINE_END.split(found[0]), _LINE_END.findall(found[0])
    alike = map(bytes.__eq__, old[-2::-1], new[-2::-1])
    closing = sum(itertools.takewhile(bool, alike))
    opening, needed = ends[: len(ends) - closing], len(new) - 1 - closing
    usual = (opening[-1:] or ends or [_nearby_line_end(found)])[0]
    chosen = [*(opening + [usual] * needed)[:needed], *ends[len(opening) :], b""]
    return b"".join(line + end for line, end in zip(new, chosen, strict=True))


def _nearby_line_end(found: re.Match[bytes]) -> bytes:
    data, reach = found.string, 4096
    if after := _LINE_END.search(data, found.end(), found.end() + reach):
        return b"\r\n" if data.startswith(b"\r\n", after.start()) else after[0]
    before: list[bytes] = _LINE_END.findall(data, max(found.start() - reach, 0), found.start())
    return before[-1] if before else b"\n"


def _hint(data: bytes, old: bytes) -> str:
    if _LINE_NUMBER.match(old):
        return "Leave out the line numbers that read_file shows."
    for mark, meaning in STAND_INS.items():
        if mark.encode() in old and mark.encode() not in data:
            return f"{mark} may stand for {meaning}: edit the text on either side of it."
    lines = data[:_MAX_HINT_BYTES].decode("utf-8-sig", "replace").replace("\r\n", "\n").split("\n")
    wanted = old.decode().strip().splitlines() or [""]
    bare = [line.strip()[:200] for line in lines]
    key = max(wanted, key=len)
    close = [key.strip()[:200]]
    if close[0] not in bare:
        close = difflib.get_close_matches(close[0], bare[:3000], n=1)
    if not close or not close[0]:
        return "Read the file again and copy the text exactly."
    first = max(bare.index(close[0]) - wanted.index(key), 0)
    nearest = "\n".join(lines[first : first + min(len(wanted), 20)])[:2000]
    return f"Spaces and tabs must match too. The closest text is at line {first + 1}:\n{nearest}"
