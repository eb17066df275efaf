"""write_file and edit_file. An edit leaves every other byte of the file as it is."""

import difflib
import itertools
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from babi_common.agent.context import Context, ToolOutput
from babi_common.diffs import unified_diff
from babi_common.errors import ToolError
from babi_common.features.files.paths import (
    as_tool_error,
    open_file,
    resolve,
    shown,
    write_atomically,
)
from babi_common.features.files.reading import require_text
from babi_common.redaction import MARK
from babi_common.tools.definition import tool

MAX_EDIT_BYTES = 64 * 2**20

# Turns that share a workspace must not lose each other's edits.
_LOCKS = [threading.Lock() for _ in range(32)]
MAX_RESULT_BYTES = 128 * 2**20
PLACEHOLDERS = {"\ufffd": "bytes that are not UTF-8", MARK: "a secret"}
"""What the model is shown in place of some of a file's contents."""

_LINE_END = re.compile(rb"\r\n|\r|\n")
_ONE_LINE_END = rb"(?:\r\n|\r(?!\n)|(?<!\r)\n)"
_LINE_NUMBER = re.compile(rb"^ *\d+\t", re.MULTILINE)
_MAX_HINT_BYTES = 2**20


@tool(subject="file_path", source="model")
def write_file(context: Context, file_path: str, content: str) -> ToolOutput:
    """Create or overwrite a file. Missing folders are made."""
    if file_path.endswith("/"):
        raise ToolError(f"{file_path} names a folder. Give the file's name too.")
    path, data = _target(context, file_path), content.encode()
    with as_tool_error(file_path), _lock(path):
        old = _contents(path) if path.exists() else b""
        _refuse_placeholders(context, old or b"", content)
        _save(path, file_path, data)
    name = shown(context.settings, path)
    return _with_diff(f"Wrote {len(data):,} bytes to {name}.", name, old, data)


@tool(subject="file_path", source="model")
def edit_file(
    context: Context,
    file_path: str,
    old_text: Annotated[str, "Exact text, without line numbers"],
    new_text: str,
    replace_all: bool = False,
) -> ToolOutput:
    """Replace text in a file. old_text must occur exactly once, unless replace_all."""
    path = _target(context, file_path)
    with as_tool_error(file_path), _lock(path):
        old = _contents(path)
        if old is None:
            raise ToolError(f"{file_path} is over {MAX_EDIT_BYTES >> 20} MiB. Use shell_command.")
        require_text(file_path, old)
        new, replaced = replace_text(old, old_text.encode(), new_text.encode(), replace_all)
        _save(path, file_path, new)
    name = shown(context.settings, path)
    text = f"Edited {name}: {replaced} replacement{'s' if replaced > 1 else ''}."
    return _with_diff(text, name, old, new)


def _refuse_placeholders(context: Context, old: bytes, content: str) -> None:
    """The model never sees keys or bytes that are not UTF-8, so it cannot write them back."""
    for mark, meaning in PLACEHOLDERS.items():
        if mark in content:
            seen = context.settings.redactor.blank(old.decode(errors="replace"))
            if seen.count(mark) > old.count(mark.encode()):
                raise ToolError(
                    f"Not written: {mark} stands for {meaning}, which the file would lose. "
                    "Use edit_file on the text around it."
                )


def _with_diff(text: str, name: str, old: bytes | None, new: bytes) -> ToolOutput:
    diff = "" if old is None else unified_diff(name, old, new)
    return ToolOutput(text, {"path": name, "diff": diff})


def _target(context: Context, file_path: str) -> Path:
    path = resolve(context.settings, file_path, write=True, readable=context.readable)
    context.settings.redactor.watch(path)
    return path


def _lock(path: Path) -> threading.Lock:
    return _LOCKS[hash(path) % len(_LOCKS)]


def _contents(path: Path) -> bytes | None:
    """None if the file is too large."""
    with open_file(path) as file:
        return file.read() if path.stat().st_size <= MAX_EDIT_BYTES else None


def _save(path: Path, name: str, data: bytes) -> None:
    try:
        write_atomically(path, data)
    except OSError as error:
        raise ToolError(
            f"{name} could not be written: {error.strerror}. It is unchanged."
        ) from None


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
    for mark, meaning in PLACEHOLDERS.items():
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
