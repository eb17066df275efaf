"""read_file: one page of a file of any size, in bounded memory."""

import asyncio
import io
import os
from pathlib import Path
from typing import Annotated, BinaryIO

from babi_common.agent.context import Context, ToolOutput
from babi_common.attachments import Attachment, is_media, read_attachment
from babi_common.errors import InputError, ToolError
from babi_common.features.files import versions
from babi_common.features.files.conventions import is_utf_16
from babi_common.features.files.missing import with_nearest
from babi_common.features.files.paths import (
    MissingFileError,
    as_tool_error,
    open_file,
    resolve_to_read,
)
from babi_common.tools.definition import tool
from babi_common.userfiles import MAX_FILE_BYTES

PAGE_LINES = 2000
PAGE_BYTES = 40_000
_BLOCK = 2**20


@tool(read_only=True, subject="file_path", source="files")
async def read_file(
    context: Context,
    file_path: str,
    offset: Annotated[int | None, "First line, from 1"] = None,
    limit: Annotated[int | None, "Number of lines"] = None,
) -> str | ToolOutput:
    """Read a text, PDF or DOCX file, with line numbers and in pages, or see an image."""
    first, limit = offset or 1, min(limit or PAGE_LINES, PAGE_LINES)
    if first < 0 or limit < 0:
        raise ToolError("offset and limit cannot be negative.")
    path = resolve_to_read(context, file_path)
    context.settings.redactor.watch(path)
    try:
        with as_tool_error(file_path), open_file(path) as file:
            start = file.read(PAGE_BYTES + 1)
            if is_media(file_path, start):
                data = start + await asyncio.to_thread(file.read, MAX_FILE_BYTES)
                return await _read_media(context, path, Attachment(file_path, data), first, limit)
            version = versions.version_of(file, start, is_all=len(start) <= PAGE_BYTES)
            if first == 1 or os.path.getsize(path) <= _BLOCK:  # Cheaper than using a thread.
                page, last = _page(file, start, file_path, first, limit)
            else:
                page, last = await asyncio.to_thread(_page, file, start, file_path, first, limit)
    except MissingFileError as error:
        versions.note_read(context, path, versions.ABSENT)
        raise await with_nearest(context.settings, error) from None
    versions.note_read(context, path, version, first, last)
    return page


async def _read_media(
    context: Context, path: Path, media: Attachment, first: int, limit: int
) -> str | ToolOutput:
    try:
        text, image = await read_attachment(media)
    except InputError as error:
        raise ToolError(error.message) from None
    if image is None:
        file = io.BytesIO(text.encode())
        return _page(file, file.read(PAGE_BYTES + 1), media.name, first, limit)[0]
    is_own = path.is_relative_to(context.workspace)
    display = {"image": str(path.relative_to(context.workspace))} if is_own else {}
    return ToolOutput(text, display, images=(image,))


def is_binary(start: bytes) -> bool:
    return b"\0" in start[:8192]


def require_text(name: str, start: bytes) -> None:
    if is_utf_16(start):
        raise ToolError(f"{name} is UTF-16 text. Convert it with `iconv -f utf-16 -t utf-8`.")
    if is_binary(start):
        raise ToolError(f"{name} is a binary file, not text.")


def _page(file: BinaryIO, data: bytes, name: str, first: int, limit: int) -> tuple[str, int]:
    """The page and its last line. `data` is what has been read from the start of the file."""
    require_text(name, data)
    if not data:
        return "(empty file)", versions.ALL
    newline = b"\r" if b"\r" in data[:-1] and b"\n" not in data else b"\n"
    if first > 1:
        if (count := _seek_line(file, first, newline)) is not None:
            raise ToolError(f"offset {first} is past the end: {name} has {count} lines.")
        data = file.read(PAGE_BYTES + 1)
    start = file.tell() - len(data)

    *lines, rest = data.split(newline, limit)
    notes = []
    more = len(data) > PAGE_BYTES or (len(lines) == limit and bool(rest))
    if not lines and more:
        lines = [rest[:PAGE_BYTES]]
        notes.append(
            f"[Line {first} is cut. For the rest of it, use shell_command with "
            f"`tail -c +{start + PAGE_BYTES + 1} FILE | head -c 30000`.]"
        )
    elif rest and not more:
        lines.append(rest)
    last = first + len(lines) - 1 if more else versions.ALL
    if more:
        notes.append(f"[Cut after line {last}. Use offset={last + 1} to read on.]")

    text = b"\n".join(lines).decode(errors="replace")
    text = text.removeprefix("\ufeff") if first == 1 else text
    if "\ufffd" in text:
        notes.append(
            "[\ufffd stands for bytes that are not UTF-8. edit_file leaves them as they are.]"
        )
    numbered = enumerate(text.replace("\r\n", "\n").removesuffix("\r").split("\n"), first)
    return "\n".join([f"{number}\t{line}" for number, line in numbered] + notes), last


def _seek_line(file: BinaryIO, number: int, newline: bytes) -> int | None:
    """Move to the start of a line. If there is no such line, returns how many there are."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    passed, ends_line = 0, True
    while block := file.read(_BLOCK):
        count = block.count(newline)
        if passed + count >= number - 1:
            rest = block.split(newline, number - 1 - passed)[-1]
            at = file.seek(-len(rest), os.SEEK_CUR)
            return None if at < size else number - 1
        passed, ends_line = passed + count, block.endswith(newline)
    return passed + (not ends_line)
