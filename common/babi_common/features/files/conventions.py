"""Keeps what the model cannot see of a file: its encoding, byte-order mark and line ends."""

import codecs
import re
from collections import defaultdict, deque
from contextlib import suppress

from babi_common.errors import ToolError

BOM = codecs.BOM_UTF8

_NAMES = {b"\r\n": "CRLF", b"\n": "LF", b"\r": "CR"}
_DECLARED = re.compile(
    rb"(?:#.*\n)?[ \t]*#.*?coding[:=][ \t]*([\w.-]+)"  # Python and Ruby
    rb"""|<\?xml[^>]*encoding=["']([\w.-]+)"""
    rb"""|(?is:\s*<.*?<meta[^>]*charset=["']?([\w.-]+))"""
)
_NOT_ASCII = re.compile(rb"[\x80-\xff]+")
_UTF_16 = re.compile(rb"([\t-~]\0){4}|(\0[\t-~]){4}")


def is_utf_16(start: bytes) -> bool:
    """Or UTF-32, and with a byte-order mark or without."""
    marks = codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE
    return start.startswith(marks) or bool(_UTF_16.match(start))


def require_encoding(name: str, old: bytes, new: bytes) -> None:
    """The model writes UTF-8, which must not join or replace text in another encoding."""
    if new.isascii() or old.startswith(BOM):
        return
    if old.isascii():
        encoding = _declared_encoding(new)
    else:
        encoding = None if _is_mostly_utf_8(old) else "an encoding other than UTF-8"
    if encoding and set(_NOT_ASCII.findall(new)) - set(_NOT_ASCII.findall(old)):
        raise ToolError(
            f"Not written: {name} is in {encoding}, and the new text would be UTF-8. Use only "
            "ASCII, such as escapes, or a command that writes the file's own encoding."
        )


def _is_mostly_utf_8(data: bytes) -> bool:
    with suppress(UnicodeDecodeError):
        return bool(data.decode())
    text = data.decode(errors="replace")
    invalid = text.count("\ufffd")
    # Some bytes of GBK or Shift JIS are valid UTF-8 by chance.
    return len(text) - len(text.encode("ascii", "ignore")) - invalid > 10 * invalid


def _declared_encoding(data: bytes) -> str | None:
    with suppress(LookupError):
        if found := _DECLARED.match(data[:1024]):
            name = found[found.lastindex or 0].decode()
            return None if codecs.lookup(name).name.startswith("utf-8") else name
    return None


def line_ends(data: bytes) -> list[bytes]:
    """The kinds that a file has, the most common first. A lone CR among other ends is data."""
    if b"\r" not in data or b"\n" not in data:
        return [end for end in (b"\n", b"\r") if end in data]
    pairs = data.count(b"\r\n")
    counts = {b"\n": data.count(b"\n") - pairs, b"\r\n": pairs}
    return sorted(filter(counts.get, counts), key=lambda end: -counts[end])


def conformed(old: bytes, new: bytes, *, is_edit: bool) -> tuple[bytes, list[str]]:
    """The new contents in the old ones' conventions, and the names of those that had to be kept."""
    if not old or not new.removeprefix(BOM):
        return new, []
    kept = []
    mark, had_mark = BOM if old.startswith(BOM) else b"", new.startswith(BOM)
    if had_mark != bool(mark):
        kept.append("its byte-order mark" if mark else "no byte-order mark")
    old, given = old.removeprefix(BOM), new.removeprefix(BOM)
    # A single line with no end says nothing of how lines end.
    if not (ends := line_ends(old)):
        return mark + given, kept
    if len(ends) == 1:
        new = given
        if line_ends(given) != ends:
            new = given.replace(b"\r\n", b"\n").replace(b"\n", ends[0])
    else:
        new = given if is_edit else _with_each_lines_end(old, given, ends[0])
    if new != given:
        kept.append(f"{' and '.join(_NAMES[end] for end in ends)} line ends")
    final = _final_end(old)
    is_what_was_asked = is_edit and old.rstrip(b"\r\n") == new.rstrip(b"\r\n")
    is_kept = _final_end(new) == final or {_final_end(new), final} == {b"\n", b"\r\n"}
    if not (is_kept or is_what_was_asked):
        new = new.removesuffix(_final_end(new)) + final if final else new.rstrip(b"\r\n")
        kept.append("its final newline" if final else "no final newline")
    return mark + new, kept


def _final_end(data: bytes) -> bytes:
    return next((end for end in _NAMES if data.endswith(end)), b"")


def mixes_indents(old: bytes, new: bytes) -> bool:
    """Whether a file that was indented with only tabs, or only spaces, now has both."""
    before, after = ({way for way in (b"\n\t", b"\n  ") if way in each} for each in (old, new))
    return (len(before), len(after)) == (1, 2)


def _with_each_lines_end(old: bytes, new: bytes, usual: bytes) -> bytes:
    """Mixed ends can be meant, as in a CSV file with a line break inside a cell."""
    ends: defaultdict[bytes, deque[bytes]] = defaultdict(deque)
    for line in old.split(b"\n")[:-1]:
        ends[line.removesuffix(b"\r")].append(b"\r\n" if line.endswith(b"\r") else b"\n")
    *lines, rest = new.replace(b"\r\n", b"\n").split(b"\n")
    return b"".join(line + (ends[line].popleft() if ends[line] else usual) for line in lines) + rest
