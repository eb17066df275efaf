"""Fits an edit's new lines to the file, when the model gave the old ones another indent."""

import re

from babi_common.text import count

_MAX_INDENT = 200
_TAB_WIDTHS = (4, 2, 8)
_OPENS_A_BLOCK = (":", "{", "(", "[")
_CLOSES_A_BLOCK = ("}", ")", "]")


def of(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def before(text: str, at: int) -> str | None:
    """The indent between the start of a line and this place, or None if other text is there."""
    earlier = text[max(at - _MAX_INDENT, 0) : at]
    rest = earlier.rstrip(" \t")
    starts_line = rest.endswith(("\n", "\r")) or len(earlier) - len(rest) == at
    return earlier[len(rest) :] if starts_line else None


def described(indent: str) -> str:
    kinds = (indent.count("\t"), "tab"), (indent.count(" "), "space")
    return " and ".join(count(number, kind) for number, kind in kinds if number)


def continued(missing: str, old: list[str], new: list[str]) -> list[str] | None:
    """The new lines for old ones that were found as written, but after the indent `missing`.

    The first new line gets that indent from the file. The others need it only if the model did
    not know of it. None if that cannot be told.
    """
    given, true = len(of(old[0])), len(missing + of(old[0]))
    # Lines that both texts have were found in the file, so their indent is true.
    known = {line for line in old[1:] if line.strip()}
    added = [line for line in new[1:] if line.strip() and line not in known]
    if new[0].strip() and of(new[0]) != of(old[0]) and (given or added):
        return None
    shallow = [line for line in added if len(of(line)) < true]
    is_moved = any(line.rstrip() == old[0].rstrip() for line in shallow)
    if known:
        return None if is_moved or (given and any(len(of(s)) == given for s in shallow)) else new
    opens = (
        new[0].rstrip().endswith(_OPENS_A_BLOCK)
        and added
        and given < len(of(added[0])) <= true
        and not added[0].lstrip().startswith(_CLOSES_A_BLOCK)
    )
    # After a blank line, a model may well leave the block, as to add a function below it.
    paragraph = new[1 : next((n for n, line in enumerate(new) if n and not line.strip()), None)]
    same_kind = [line for line in shallow if _first_word(line) == _first_word(old[0])]
    if opens or is_moved or (given and shallow) or any(line in paragraph for line in same_kind):
        return [new[0], *(missing + line if line.strip() else line for line in new[1:])]
    return None if same_kind or any(line in paragraph for line in shallow) else new


def _first_word(line: str) -> str:
    """With its indent."""
    return re.split(r"(?<=\w)\W", line, maxsplit=1)[0]


def moved(
    old: list[str], new: list[str], found: list[str], *, starts_line: bool
) -> tuple[list[str], list[str]] | None:
    """Both texts with the indent of the lines that were found, if it differs by one amount."""
    pairs = [(of(a), of(b)) for a, b in zip(old, found, strict=True) if a.strip()]
    given, true = pairs[0]
    # As with exact text, the first line may have been given without some of its indent.
    if all(a == b for a, b in pairs[1:]) and true.endswith(given):
        if not (missing := true.removesuffix(given)):
            return old, new
        if (lines := continued(missing, old, new)) is None:
            return None
        return [missing + old[0], *old[1:]], [lines[0] and missing + lines[0], *lines[1:]]
    pairs = pairs if starts_line else pairs[1:]
    shifts = [
        (amounts.pop(), width)
        for width in _TAB_WIDTHS
        if len(amounts := {_columns(b, width) - _columns(a, width) for a, b in pairs}) == 1
    ]
    if not shifts:
        return None
    shift, width = min(shifts, key=lambda each: each[0] != 0)
    uses_tabs = "\t" in ("".join(b for _, b in pairs) or "".join(map(of, new)))

    def move(line: str) -> str:
        columns = _columns(of(line), width) + shift
        tabs, spaces = divmod(columns, width) if uses_tabs else (0, columns)
        return "\t" * tabs + " " * spaces + line.lstrip(" \t") if line.strip() else line

    kept = 0 if starts_line else 1
    if any(line.strip() and _columns(of(line), width) + shift < 0 for line in new[kept:]):
        return None
    old = [of(b) + a.lstrip(" \t") if a.strip() else a for a, b in zip(old, found, strict=True)]
    return old, [*new[:kept], *map(move, new[kept:])]


def _columns(indent: str, tab_width: int) -> int:
    return len(indent.expandtabs(tab_width))
