"""write_file and edit_file. Each plans its change, which an approval can show, and saves it."""

import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

from babi_common.agent.context import Context, ToolOutput
from babi_common.agent.permissions import rule_actions
from babi_common.attachments import is_media
from babi_common.diffs import unified_diff
from babi_common.errors import ToolError
from babi_common.features.files import conventions, syntax, versions
from babi_common.features.files.conventions import BOM
from babi_common.features.files.matching import PLACEHOLDERS, replace_text
from babi_common.features.files.missing import with_nearest
from babi_common.features.files.paths import (
    MissingFileError,
    as_tool_error,
    open_file,
    resolve,
    shown,
    write_atomically,
)
from babi_common.features.files.reading import is_binary, read_file, require_text
from babi_common.text import count, shortened
from babi_common.tools.definition import tool
from babi_common.tools.threads import run_in_thread

MAX_EDIT_BYTES = 64 * 2**20
MAX_SHOWN_LINES = 40
MAX_SHOWN_LINE = 200

# Turns that share a workspace must not lose each other's edits.
_LOCKS = [threading.Lock() for _ in range(32)]
_TO_CONVERT = "To change that, use a command."

T = TypeVar("T")


@dataclass
class Change:
    path: Path
    name: str
    old: bytes
    version: str
    """That of the file as it was found."""
    new: bytes
    diff: str
    said: list[str]
    """The lines of the result."""
    is_edit: bool


Plan = Callable[..., Change]
"""Takes the context, the file's real path, and the tool's other arguments."""


def _plan_write(context: Context, path: Path, content: str) -> Change:
    name, new = shown(context.settings, path), content.encode()
    old, version = _contents(path) if path.exists() else (b"", versions.ABSENT)
    if version and (reason := versions.change_unseen(context, path, version)):
        raise ToolError(
            f"Not written: {name} {reason}. Read it again with read_file and keep those "
            "changes, or use edit_file."
        )
    if conventions.is_utf_16(old):
        raise ToolError(f"Not written: {name} is UTF-16 text, and this is UTF-8. {_TO_CONVERT}")
    if is_media(name, old[:8192]):
        raise ToolError(f"Not written: {name} is an image or a document, which text would destroy.")
    notes: list[str] = []
    if old and not is_binary(old):
        _refuse_placeholders(context, old, content)
        conventions.require_encoding(name, old, new)
        new, notes = _conformed(old, new, is_edit=False)
    known = versions.seen(context, path)
    if old and old != new and not (known and known.lines == versions.ALL):
        notes.append(_replaced(context, path, old, new, bool(known and known.lines)))
    elif known and known.version and not version:
        notes.append("The file had been deleted or moved since you last saw it.")
    said = [f"Wrote {len(new):,} bytes to {name}.", *notes]
    diff = _diff(name, old, new) if len(old) <= MAX_EDIT_BYTES else ""
    return Change(path, name, old, version, new, diff, said, is_edit=False)


def _plan_edit(
    context: Context, path: Path, old_text: str, new_text: str, replace_all: bool
) -> Change:
    name, (old, version) = shown(context.settings, path), _contents(path)
    if len(old) > MAX_EDIT_BYTES:
        raise ToolError(f"{name} is over {MAX_EDIT_BYTES >> 20} MiB. Use shell_command.")
    require_text(name, old)
    mark, may_read = BOM if old.startswith(BOM) else b"", _may_read(context, path)
    text = old.removeprefix(mark).decode(errors="surrogateescape")
    old_text, new_text = (each.removeprefix("\ufeff") for each in (old_text, new_text))
    if replace_all and not text.isascii():
        _refuse_half_characters(text, old_text)
    try:
        edited = replace_text(text, old_text, new_text, replace_all)
    except ToolError as error:
        raise error if may_read else ToolError(error.message.partition("\n")[0]) from None
    new = mark + edited.text.encode(errors="surrogateescape")
    if not new_text.isascii():
        conventions.require_encoding(name, old, new)
    new, notes = _conformed(old, new, is_edit=True)
    if new == old:
        raise ToolError(f"Nothing would change. {' '.join(notes) or 'The file already has it.'}")
    said = [f"Edited {name}: {count(edited.times, 'replacement')}.", edited.note, *notes]
    if reason := versions.change_unseen(context, path, version):
        said.append(f"The file {reason}. Those changes are kept.")
    diff = _diff(name, old, new)
    said += [_edited_lines(diff)] if may_read else []
    return Change(path, name, old, version, new, diff, said, is_edit=True)


async def _preview(plan: Plan, context: Context, file_path: str, **arguments: Any) -> str:
    def diff(path: Path) -> str:
        change = plan(context, path, **arguments)
        if not (change.is_edit or versions.seen(context, path)):
            # What the user saves while they decide is not in the diff that they approve.
            versions.note_read(context, path, change.version)
        return change.diff

    return await _on_file(context, file_path, diff)


@tool(subject="file_path", source="model", preview=partial(_preview, _plan_write))
async def write_file(context: Context, file_path: str, content: str) -> ToolOutput:
    """Create or overwrite a file. Missing folders are made."""
    write = partial(_plan_write, content=content)
    return await _on_file(context, file_path, partial(_save, write, context))


@tool(subject="file_path", source="model", preview=partial(_preview, _plan_edit))
async def edit_file(
    context: Context,
    file_path: str,
    old_text: Annotated[str, "Exact text, without line numbers"],
    new_text: str,
    replace_all: bool = False,
) -> ToolOutput:
    """Replace text in a file. old_text must occur exactly once, unless replace_all."""
    edit = partial(_plan_edit, old_text=old_text, new_text=new_text, replace_all=replace_all)
    return await _on_file(context, file_path, partial(_save, edit, context))


async def _on_file(context: Context, file_path: str, work: Callable[[Path], T]) -> T:
    def locked() -> T:
        if file_path.endswith("/"):
            raise ToolError(f"{file_path} names a folder. Give the file's name too.")
        path = resolve(context.settings, file_path, write=True, readable=context.readable)
        context.settings.redactor.watch(path)
        with as_tool_error(file_path), _LOCKS[hash(path) % len(_LOCKS)]:
            return work(path)

    try:
        return await run_in_thread(context, f"the change to {file_path}", locked)
    except MissingFileError as error:
        raise await with_nearest(context.settings, error) from None


def _contents(path: Path) -> tuple[bytes, str]:
    """With their version. Of a file that is too large, the start, to the end of a line."""
    with open_file(path) as file:
        is_large = path.stat().st_size > MAX_EDIT_BYTES
        data = file.read(MAX_EDIT_BYTES) + file.readline(2**20) if is_large else file.read()
        return data, versions.version_of(file, data, is_all=not is_large)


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


def _refuse_half_characters(text: str, old_text: str) -> None:
    """In GBK and Shift JIS, a character's second byte can be an ASCII letter or `\\`."""
    if old_text[:1] >= "@" and re.search(f"[\udc80-\udcff]{re.escape(old_text)}", text):
        raise ToolError(
            "Not edited: the file is not UTF-8, and one match may be half of a character. "
            "Start old_text earlier, or replace the matches one by one."
        )


def _conformed(old: bytes, new: bytes, *, is_edit: bool) -> tuple[bytes, list[str]]:
    new, kept = conventions.conformed(old, new, is_edit=is_edit)
    return new, [f"The file still has {' and '.join(kept)}. {_TO_CONVERT}"] if kept else []


def _may_read(context: Context, path: Path) -> bool:
    """A result shows nothing of a file that the user's rules keep from read_file."""
    return not rule_actions(context, read_file, {"file_path": str(path)}) & {"deny", "ask"}


def _diff(name: str, old: bytes, new: bytes) -> str:
    if conventions.line_ends(old) == [b"\r"]:
        old, new = old.replace(b"\r", b"\n"), new.replace(b"\r", b"\n")
    return unified_diff(name, old, new)


def _replaced(context: Context, path: Path, old: bytes, new: bytes, read_in_part: bool) -> str:
    unread = (
        f"It replaced a file that you had {'read only in part' if read_in_part else 'not read'}"
    )
    if is_binary(old) or len(old) > MAX_EDIT_BYTES:
        return f"{unread}, of {path.stat().st_size:,} bytes."
    lines, kept = old.removeprefix(BOM).splitlines(), set(new.removeprefix(BOM).splitlines())
    unread += f", of {count(len(lines), 'line')} and {count(len(old), 'byte')}."
    gone = [(n, line) for n, line in enumerate(lines, 1) if line not in kept and line.strip()]
    if not gone or not _may_read(context, path):
        return unread
    shown_lines = [(n, line.decode(errors="replace")) for n, line in gone[: MAX_SHOWN_LINES + 1]]
    return f"{unread} {count(len(gone), 'line')} of it went:\n{_numbered(shown_lines)}"


def _edited_lines(diff: str) -> str:
    """The new side of a diff."""
    lines, number = [], 0
    for line in diff.split("\n")[2:]:
        if hunk := re.match(r"@@ \S+ \+(\d+)", line):
            number = int(hunk[1])
        elif line.startswith((" ", "+")):
            lines.append((number, line[1:].removesuffix("\r").removeprefix("\ufeff")))
            number += 1
    return _numbered(lines)


def _numbered(lines: list[tuple[int, str]]) -> str:
    """As read_file shows them."""
    rows = [f"{n}\t{shortened(line, MAX_SHOWN_LINE)}" for n, line in lines[:MAX_SHOWN_LINES]]
    return "\n".join(rows) + ("\n[More lines are not shown.]" if len(rows) < len(lines) else "")


def _save(plan: Plan, context: Context, path: Path) -> ToolOutput:
    change = plan(context, path)
    try:
        write_atomically(path, change.new)
    except OSError as error:
        raise ToolError(
            f"{change.name} could not be written: {error.strerror}. It is unchanged."
        ) from None
    versions.note_write(context, path, change.new, over=change.version if change.is_edit else None)
    said = [change.said[0], _warning(context, change), *change.said[1:]]
    return ToolOutput("\n".join(filter(None, said)), {"path": change.name, "diff": change.diff})


def _warning(context: Context, change: Change) -> str:
    """A file that did not parse before the agent changed it, such as a template, gets none."""
    broken = context.state.setdefault("broken files", set())
    if problem := syntax.problem(change.path, change.new):
        if change.path in broken or not (change.old and syntax.problem(change.path, change.old)):
            broken.add(change.path)
            return f"Warning: {change.name} {problem}"
    elif change.old and conventions.mixes_indents(change.old, change.new):
        return f"Warning: {change.name} was indented one way, and now has both tabs and spaces."
    return ""
