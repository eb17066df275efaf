"""A MEMORY.md for each workspace. It is under BABI_HOME, so a repository cannot change it."""

import fcntl
import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Annotated

from babi_common.agent.context import Context
from babi_common.errors import InputError, ToolError
from babi_common.events import Notice
from babi_common.features.files.paths import write_atomically
from babi_common.settings import Settings
from babi_common.text import well_formed
from babi_common.tools.definition import tool
from babi_common.userfiles import read_text

MAX_IN_PROMPT = 12_000
MAX_FILE = 1_000_000


def memory_path(settings: Settings) -> Path:
    return _path(settings.home, settings.workspace)


def read_memory(settings: Settings) -> str:
    path = memory_path(settings)
    return read_text(path, MAX_FILE) if os.path.exists(path) else ""


def write_memory(settings: Settings, text: str) -> None:
    with _locked(settings) as path:
        _save(path, text)


def clear_memory(settings: Settings) -> None:
    if memory_path(settings).exists():
        with _locked(settings) as path:
            path.unlink(missing_ok=True)


async def setup(context: Context) -> str:
    context.add_tools(update_memory)
    try:
        text = read_memory(context.settings).strip()
    except InputError as error:
        context.emit(Notice(f"The memory is not used. {error.message}"))
        return ""
    if len(text) > MAX_IN_PROMPT:
        advice = "Shorten it with `babi memory edit`."
        context.emit(Notice(f"The model sees {MAX_IN_PROMPT:,} characters of memory. {advice}"))
        text = f"{text[:MAX_IN_PROMPT]}\n[Cut here.]"
    return f"# Memory\n\nYour notes from earlier work here:\n\n{text}" if text else ""


@tool(source="model")
def update_memory(
    context: Context,
    text: str,
    old_text: Annotated[str, "A part of the memory to replace; with empty text, to forget"] = "",
) -> str:
    """Save a lasting fact about this project or user for later sessions. No secrets."""
    text = context.settings.redactor.redact(text).strip()
    try:
        with _locked(context.settings) as path:
            before = read_memory(context.settings).strip()
            after = _replaced(before, old_text.strip(), text) if old_text else _added(before, text)
            if len(after) > max(MAX_IN_PROMPT, len(before)):
                raise ToolError(
                    f"Not saved: the memory would pass {MAX_IN_PROMPT:,} characters. "
                    "Shorten or forget old notes first, with old_text."
                )
            _save(path, f"{after}\n" if after else "")
    except InputError as error:
        raise ToolError(error.message) from None
    return f"Saved. The memory holds {len(after):,} of {MAX_IN_PROMPT:,} characters."


def _added(memory: str, text: str) -> str:
    if not text:
        raise ToolError("Give the text to save.")
    note = text if text.startswith(("- ", "* ", "#")) else f"- {text}"
    return memory if f"\n{note}\n" in f"\n{memory}\n" else f"{memory}\n{note}".strip()


def _replaced(memory: str, old_text: str, text: str) -> str:
    if (count := memory.count(old_text)) != 1:
        now = memory[:MAX_IN_PROMPT] or "(empty)"
        raise ToolError(f"old_text must occur once, not {count} times. The memory is:\n{now}")
    before, _, after = memory.partition(old_text)
    start = before.rfind("\n") + 1
    if before[start:].strip() in ("", "-", "*"):
        if not text and after[:1] in ("", "\n"):
            before, after = before[:start], after[1:]  # Remove the bullet too.
        elif text.startswith(("- ", "* ")):
            before = before[:start]
    return f"{before}{text}{after}".strip()


@lru_cache(maxsize=256)
def _path(home: Path, workspace: Path) -> Path:
    digest = hashlib.sha256(os.fsencode(workspace)).hexdigest()[:16]
    label = re.sub(r"\W+", "-", workspace.name)[:40]
    return home / "memory" / f"{label}-{digest}".lstrip("-") / "MEMORY.md"


@contextmanager
def _locked(settings: Settings) -> Iterator[Path]:
    """Sessions in several processes can share a workspace."""
    path = memory_path(settings)
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield path
    finally:
        os.close(folder)


def _save(path: Path, text: str) -> None:
    if len(text) > MAX_FILE or "\0" in text:
        raise InputError(f"The memory is text of at most {MAX_FILE:,} characters, with no NUL.")
    write_atomically(path.parent.resolve() / path.name, well_formed(text).encode())
