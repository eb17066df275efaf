"""Finds `old_text` in a file and replaces it, leaving every other character as it is."""

import difflib
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from babi_common.errors import ToolError
from babi_common.features.files import indents
from babi_common.features.files.patterns import MATCH_SECONDS
from babi_common.redaction import MARK

MAX_RESULT = 128 * 2**20
PLACEHOLDERS = {"\ufffd": "bytes that are not UTF-8", MARK: "a secret"}
"""What the model is shown in place of some of a file's contents."""

_LINE_END = re.compile(r"\r\n|\r|\n")
_ONE_LINE_END = r"(?:\r\n|\r(?!\n)|(?<!\r)\n)"
_LINE_NUMBER = re.compile(r" *\d+\t")
_LOOK_ALIKES = {
    "'": "‘’‚‛",
    '"': "“”„‟",
    "-": "\u2010\u2011\u2012\u2013\u2014\u2212",
    " ": "\u00a0\u2007\u2009\u202f",
}
_PLAIN = {ord(fancy): plain for plain, fancies in _LOOK_ALIKES.items() for fancy in fancies}
_MAX_CANDIDATES = 1000
_MAX_ALIGNED = 2000
_MAX_HINT = 2**20


class Replaced(NamedTuple):
    text: str
    times: int
    note: str = ""
    """What the model must know of how its text was read."""


class _Change(NamedTuple):
    start: int
    end: int
    lines: list[str]
    note: str = ""


def replace_text(text: str, old: str, new: str, every: bool) -> Replaced:
    """A model sees and writes every line end as `\\n`, so that matches any, and new lines end as
    the old ones do. Text that spells out `\\r` and is found as it stands is taken literally.
    """
    if not old:
        raise ToolError("old_text is empty. Give the text to replace, or use write_file.")
    if old == new:
        raise ToolError("old_text and new_text are the same, so nothing would change.")
    literal = "\r" in old and old in text
    old_lines, new_lines = ([each] if literal else _LINE_END.split(each) for each in (old, new))
    line_end = _ONE_LINE_END if "\r" in text else "\n"
    pattern = re.compile(line_end.join(map(re.escape, old_lines)))
    if not (matches := _first_matches(pattern, text)):
        return _applied(text, _near_changes(text, old_lines, new_lines, every))
    if not every:
        return _applied(text, [_exact_change(_only(matches), old_lines, new_lines)])
    _refuse_growth(len(text) + text.count(max(old_lines, key=len)) * (len(new) - len(old)))
    if len(old_lines) == len(new_lines) == 1:
        return Replaced(*pattern.subn(lambda _: new, text))
    return _applied(text, (_exact_change(m, old_lines, new_lines) for m in pattern.finditer(text)))


def _refuse_growth(size: int) -> None:
    if size > MAX_RESULT:
        raise ToolError(f"The file would grow past {MAX_RESULT >> 20} MiB.")


def _first_matches(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    """Overlapping matches count too: `aa` in `aaa` is ambiguous."""
    matches, found = list[re.Match[str]](), pattern.search(text)
    while found and len(matches) < _MAX_CANDIDATES:
        matches.append(found)
        found = pattern.search(text, found.start() + 1)
    return matches


def _only(matches: list[re.Match[str]]) -> re.Match[str]:
    text = matches[0].string
    if matches[0][0][0] in " \t" and matches[0][0].strip() and len(matches) < _MAX_CANDIDATES:
        # A line with this very indent is meant, and not one that is indented further.
        matches = [m for m in matches if not indents.before(text, m.start())] or matches
    _refuse_several(text, [match.start() for match in matches])
    return matches[0]


def _refuse_several(text: str, starts: list[int]) -> None:
    if len(starts) > 1:
        numbers = dict.fromkeys(str(_line_number(text, start)) for start in starts[:10])
        raise ToolError(
            f"old_text matches {len(starts) if len(starts) <= 10 else 'more than 10'} times, at "
            f"lines {', '.join(numbers)}. Add nearby text to make it unique, or set replace_all."
        )


def _line_number(text: str, at: int) -> int:
    return text.count("\n" if "\n" in text else "\r", 0, at) + 1


def _exact_change(found: re.Match[str], old: list[str], new: list[str]) -> _Change:
    start, end = found.span()
    if not (missing := indents.before(found.string, start)) or not old[0].strip():
        return _Change(start, end, new)
    if not new[0] and (len(new) > 1 or (len(old) > 1 and not old[-1])):
        start -= len(missing)  # Or the indent of a deleted line would join the next line's.
    if (lines := indents.continued(missing, old, new)) is None:
        true = missing + indents.of(old[0])
        raise ToolError(
            f"Not edited: line {_line_number(found.string, end - len(found[0]))} is indented by "
            f"{indents.described(true)}, more than old_text shows, so the indent of new_text is "
            "unclear. Start both at the start of the line, with the whole indent."
        )
    note = f"new_text was indented by {indents.described(missing)} more, to fit the file."
    return _Change(start, end, lines, note if lines != new else "")


def _near_changes(text: str, old: list[str], new: list[str], every: bool) -> list[_Change]:
    """Where the text differs only in trailing spaces, look-alike signs, or a uniform indent."""
    bare = [line.translate(_PLAIN).strip(" \t") for line in old]
    # A search that starts with spaces would take time for each of a file's spaces.
    while len(bare) > 1 and not bare[0] and len(new) > 1 and not new[0].strip():
        bare, old, new = bare[1:], old[1:], new[1:]
    changes = []
    if bare[0]:
        lines = [rf"{re.escape(line)}[ \t]*+" for line in bare[:-1]]
        source = rf"(?:{_ONE_LINE_END}|\Z)[ \t]*+".join([*lines, re.escape(bare[-1])])
        if not bare[-1]:
            source = source.removesuffix(r"[ \t]*+")  # The next line's indent is not part of it.
        elif old[-1][-1] in " \t":
            source += r"[ \t]*+(?![^\r\n])"
        found = (_near_change(text, *span, old, new) for span in _spans(source, _plain(text)))
        changes = list(itertools.islice(filter(None, found), None if every else 11))
    if not changes:
        raise ToolError(f"old_text was not found in the file. {_hint(text, old)}")
    if not every or any(a.end > b.start for a, b in itertools.pairwise(changes)):
        _refuse_several(text, [change.start for change in changes])
    return changes


def _spans(source: str, text: str) -> list[tuple[int, int]]:
    """Empty if there are very many, or if a file of repeated lines makes the search slow."""
    import regex

    with suppress(TimeoutError):
        found = regex.finditer(
            source, text, overlapped=True, concurrent=True, timeout=MATCH_SECONDS
        )
        spans = [match.span() for match in itertools.islice(found, _MAX_CANDIDATES)]
        return spans if len(spans) < _MAX_CANDIDATES else []
    return []


def _plain(text: str) -> str:
    for fancy in () if text.isascii() else _PLAIN:  # Much faster than `translate`.
        text = text.replace(chr(fancy), _PLAIN[fancy])
    return text


def _near_change(text: str, start: int, end: int, old: list[str], new: list[str]) -> _Change | None:
    indent = indents.before(text, start)
    # Unlike exact text, this must not match a part of a word.
    if (indent is None and indents.of(old[0])) or any(
        re.fullmatch(r"\w\w", text[max(at - 1, 0) : at + 1], re.ASCII) for at in (start, end)
    ):
        return None
    start -= len(indent or "")
    found = _LINE_END.split(text[start:end])
    if len(found) < len(old):  # The file has no final newline.
        if len(found) < len(old) - 1:
            return None
        old, new = old[:-1], new[:-1] if len(new) > 1 and not new[-1] else new
    elif not old[-1].strip() and old[-1] == new[-1]:
        new = [*new[:-1], ""]
    if (moved := indents.moved(old, new, found, starts_line=indent is not None)) is None:
        return None
    note = "old_text matched apart from spaces, quotes or dashes, and new_text was made to fit."
    return _Change(start, end, _keep_typography(moved[0], moved[1], found), note)


def _keep_typography(old: list[str], new: list[str], found: list[str]) -> list[str]:
    """What the model left alone keeps the file's own quotes, dashes and trailing spaces."""
    written, real = ("\n".join(line.rstrip(" \t") for line in each) for each in (old, found))
    # The model's typographic signs stood for the file's plain ones, in new text as in old.
    mistaken = {ord(a): b for a, b in zip(written, real, strict=False) if a != b and b.isascii()}
    mistaken = {fancy: plain for fancy, plain in mistaken.items() if fancy in _PLAIN}
    lines = []
    for kind, i, j, k, m in difflib.SequenceMatcher(None, old, new).get_opcodes():
        before, after = "\n".join(old[i:j]), "\n".join(new[k:m])
        if kind == "equal":
            lines += found[i:j]
        elif kind == "insert" or len(before) + len(after) > _MAX_ALIGNED:
            lines += [line.translate(mistaken) for line in new[k:m]]
        elif kind == "replace":
            pairs = zip(old[i:j], found[i:j], strict=True)
            source = "\n".join(own.ljust(len(line))[: len(line)] for line, own in pairs)
            steps = difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
            lines += "".join(
                source[a:b] if step == "equal" else after[c:d].translate(mistaken)
                for step, a, b, c, d in steps
            ).split("\n")
    return lines


def _applied(text: str, changes: Iterator[_Change] | list[_Change]) -> Replaced:
    pieces, done, size, note = [], 0, len(text), ""
    for change in changes:
        pieces += [text[done : change.start], _with_line_ends(text, change)]
        done, note = change.end, note or change.note
        _refuse_growth(size := size + len(pieces[-1]) - (change.end - change.start))
    return Replaced("".join([*pieces, text[done:]]), len(pieces) // 2, note)


def _with_line_ends(text: str, change: _Change) -> str:
    """Lines keep their ends by position, counted from the end for those that close both texts."""
    found, new = text[change.start : change.end], change.lines
    if len(new) == 1:
        return new[0]
    old, ends = _LINE_END.split(found), _LINE_END.findall(found)
    alike = map(str.__eq__, old[-2::-1], new[-2::-1])
    closing = sum(itertools.takewhile(bool, alike))
    opening, needed = ends[: len(ends) - closing], len(new) - 1 - closing
    usual = (opening[-1:] or ends or [_nearby_line_end(text, change)])[0]
    chosen = [*(opening + [usual] * needed)[:needed], *ends[len(opening) :], ""]
    return "".join(line + end for line, end in zip(new, chosen, strict=True))


def _nearby_line_end(text: str, change: _Change, reach: int = 4096) -> str:
    if after := _LINE_END.search(text, change.end, change.end + reach):
        return "\r\n" if text.startswith("\r\n", after.start()) else after[0]
    before: list[str] = _LINE_END.findall(text, max(change.start - reach, 0), change.start)
    return before[-1] if before else "\n"


def _hint(text: str, old: list[str]) -> str:
    if _LINE_NUMBER.match(old[0]):
        return "Leave out the line numbers that read_file shows."
    for mark, meaning in PLACEHOLDERS.items():
        if any(mark in line for line in old) and mark not in text:
            return f"{mark} may stand for {meaning}: edit the text on either side of it."
    shown = text[:_MAX_HINT].encode(errors="surrogateescape").decode(errors="replace")
    lines, wanted = _LINE_END.split(shown), "\n".join(old).strip().split("\n")
    bare = [line.strip()[:200] for line in lines]
    key = max(wanted, key=len)
    close = [key.strip()[:200]]
    if close[0] not in bare:
        close = difflib.get_close_matches(close[0], bare[:3000], n=1)
    if not close or not close[0]:
        return "Read the file again and copy the text exactly."
    first = max(bare.index(close[0]) - wanted.index(key), 0)
    nearest = "\n".join(lines[first : first + min(len(wanted), 20)])[:2000]
    return f"Copy the text exactly. The closest text is at line {first + 1}:\n{nearest}"
