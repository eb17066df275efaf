"""Where each workspace's memory is kept: a Markdown file beside SQLite, or a row of PostgreSQL."""

import asyncio
import fcntl
import hashlib
import os
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from babi_common.errors import InputError
from babi_common.session.database import Database
from babi_common.settings import Settings
from babi_common.tasks import uninterrupted
from babi_common.text import well_formed
from babi_common.userfiles import read_text

MAX_MEMORY = 1_000_000


class Memories(ABC):
    @abstractmethod
    async def read(self, settings: Settings) -> str: ...

    @abstractmethod
    async def replace(self, settings: Settings, text: str, old: str | None = None) -> bool:
        """With `old`, only if the memory still is that."""

    async def update(self, settings: Settings, change: Callable[[str], str]) -> str:
        """Apply `change` to the latest text, again if another writer came first."""
        while True:
            old = await self.read(settings)
            if await self.replace(settings, new := _checked(change(old)), old):
                return new

    async def save_edit(self, settings: Settings, base: str, edited: str) -> str:
        """Save a person's edit of `base`, and keep what others have changed since."""
        base, edited = _checked(base), _checked(edited)
        return await self.update(settings, lambda current: merge(base, edited, current))


class MemoryFiles(Memories):
    """They are under BABI_HOME, so a repository cannot change them."""

    async def read(self, settings: Settings) -> str:
        return _read_file(memory_path(settings))

    async def replace(self, settings: Settings, text: str, old: str | None = None) -> bool:
        return await uninterrupted(asyncio.to_thread(write_memory_file, settings, text, old))


class MemoryRows(Memories):
    def __init__(self, database: Database) -> None:
        self._database = database

    async def read(self, settings: Settings) -> str:
        return await self.read_named(_name(settings.workspace))

    async def replace(self, settings: Settings, text: str, old: str | None = None) -> bool:
        return await self.replace_named(_name(settings.workspace), text, old)

    async def read_named(self, name: str) -> str:
        rows = await self._database.read("SELECT content FROM memories WHERE name=?", name)
        return str(rows[0][0]) if rows else ""

    async def replace_named(self, name: str, text: str, old: str | None) -> bool:
        upsert = """INSERT INTO memories VALUES (?,?)
            ON CONFLICT (name) DO UPDATE SET content=excluded.content
            WHERE memories.content IN (coalesce(?, memories.content), excluded.content)"""
        return await self._database.write((upsert, (name, _checked(text), old)))


def merge(base: str, edited: str, current: str) -> str:
    """`edited`, less the lines that `current` removed from `base`, and with those that it added.

    So where both changed a line, both versions stay.
    """
    if current == base:
        return edited
    was, mine, now = (Counter(text.splitlines()) for text in (base, edited, current))
    removed, added = (was - now) - (was - mine), (now - was) - (mine - was)
    lines = [line for line in edited.splitlines() if not _take(removed, line)]
    lines += [line for line in current.splitlines() if _take(added, line)]
    return "".join(f"{line}\n" for line in lines)


def _take(lines: Counter[str], line: str) -> bool:
    lines[line] -= 1
    return lines[line] >= 0


def memory_path(settings: Settings) -> Path:
    return _path(settings.home, settings.workspace)


def memory_files(home: Path) -> list[Path]:
    """Each is in a folder with the name that its row would have."""
    return sorted(home.glob("memory/*/MEMORY.md"))


def write_memory_file(settings: Settings, text: str, old: str | None = None) -> bool:
    path, data = memory_path(settings), _checked(text).encode()
    try:
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)  # Several processes can share a workspace.
            if old is not None and _read_file(path) != old:
                return False
            real = path.resolve()  # The user may have linked it to a file of their own.
            with (draft := real.with_name(f".{real.name}.new")).open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(real)
            if not (data or path.is_symlink()):
                path.unlink()
        finally:
            os.close(folder)
    except OSError as error:
        raise InputError(f"Cannot save {path}: {error.strerror}.") from None
    return True


def _read_file(path: Path) -> str:
    return read_text(path, MAX_MEMORY) if os.path.exists(path) else ""


def _checked(text: str) -> str:
    """As it would be read back from a file."""
    if len(text) > MAX_MEMORY or "\0" in text:
        raise InputError(f"The memory is text of at most {MAX_MEMORY:,} characters, with no NUL.")
    return re.sub(r"\r\n?", "\n", well_formed(text).lstrip("\ufeff"))


def _name(workspace: Path) -> str:
    digest = hashlib.sha256(os.fsencode(workspace)).hexdigest()[:16]
    label = re.sub(r"\W+", "-", workspace.name)[:40]
    return f"{label}-{digest}".lstrip("-")


@lru_cache(maxsize=256)
def _path(home: Path, workspace: Path) -> Path:
    return home / "memory" / _name(workspace) / "MEMORY.md"
