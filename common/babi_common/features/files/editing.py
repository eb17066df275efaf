"""write_file and edit_file."""

import threading
from pathlib import Path
from typing import Annotated

from babi_common.agent.context import Context, ToolOutput
from babi_common.diffs import unified_diff
from babi_common.errors import ToolError
from babi_common.features.files.atomic import write_atomically
from babi_common.features.files.paths import explained, open_file, resolve, shown
from babi_common.features.files.reading import require_text
from babi_common.features.files.replacing import STAND_INS, replace_text
from babi_common.tools.definition import tool

MAX_EDIT_BYTES = 64 * 2**20

# Turns that share a workspace must not lose each other's edits.
_LOCKS = [threading.Lock() for _ in range(32)]


@tool(subject="file_path", source="model")
def write_file(context: Context, file_path: str, content: str) -> ToolOutput:
    """Create or overwrite a file. Missing folders are made."""
    if file_path.endswith("/"):
        raise ToolError(f"{file_path} names a folder. Give the file's name too.")
    path, data = _target(context, file_path), content.encode()
    with explained(file_path), _lock(path):
        old = _contents(path) if path.exists() else b""
        _refuse_stand_ins(context, old or b"", content)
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
    with explained(file_path), _lock(path):
        old = _contents(path)
        if old is None:
            raise ToolError(f"{file_path} is over {MAX_EDIT_BYTES >> 20} MiB. Use shell_command.")
        require_text(file_path, old)
        new, count = replace_text(old, old_text.encode(), new_text.encode(), replace_all)
        _save(path, file_path, new)
    name = shown(context.settings, path)
    text = f"Edited {name}: {count} replacement{'s' * (count > 1)}."
    return _with_diff(text, name, old, new)


def _refuse_stand_ins(context: Context, old: bytes, content: str) -> None:
    """The model never sees keys or bytes that are not UTF-8, so it cannot write them back."""
    for mark, meaning in STAND_INS.items():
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
