"""Finds skills or agents in the user's folders and the workspace's, again on each turn."""

import os
import re
import stat
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from babi_common.errors import InputError, NotFoundError, ToolError, did_you_mean
from babi_common.features.files.paths import private_paths, resolve
from babi_common.features.skills.documents import MAX_DOCUMENT, Document, read_document
from babi_common.sandbox.access import Access
from babi_common.sandbox.paths import within
from babi_common.settings import Settings
from babi_common.text import printable

MAX_ENTRIES = 5_000
MAX_FOLDER_BYTES = 64 * 2**20
SETTLING_SECONDS = 2.0
"""A file changed this recently could change again with the same time stamp, so is not cached."""

NOT_A_DEFINITION = re.compile(
    r"(readme([._-][a-z]{2}([_-][a-z]{2,4})?)?|licen[cs]es?|copying|notices?|changelog|contributing"
    r"|third[_ -]?party[_ -]?(notices?|licen[cs]es?)|code[_-]of[_-]conduct|agents|claude)\.md",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Folder:
    path: str
    source: str
    """`user` or `workspace`."""
    confined: bool
    """A cloned repository or a tool could have written it, so it is not trusted."""


class Named(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def description(self) -> str: ...


T = TypeVar("T", bound=Named)


@dataclass(frozen=True)
class Kind(Generic[T]):
    noun: str
    main_file: str
    build: Callable[[Document, str, Folder], T]
    """From the document, the name that its place gives it, and the folder."""
    has_groups: bool = False
    """A folder without the main file is a group of flat files, as in `.claude/agents/review/`."""


@dataclass
class Catalog(Generic[T]):
    noun: str
    items: list[T]
    problems: list[str]
    """A sentence on each file that is skipped."""

    def find(self, name: str) -> T:
        by_name = {item.name.casefold(): item for item in self.items}
        if item := by_name.get(name.strip().casefold()):
            return item
        raise NotFoundError(f"There is no {self.noun} {name!r}.{did_you_mean(name, by_name)}")


def installed_folder(settings: Settings, kind: Kind[T]) -> Folder:
    return Folder(f"{settings.home}/{kind.noun}s", "user", confined=False)


def folders(settings: Settings, kind: Kind[T]) -> list[Folder]:
    """In order: a later one wins."""
    found = []
    if settings.user_skills:
        shared = [
            os.path.expanduser(f"~/{parent}/{kind.noun}s") for parent in (".claude", ".agents")
        ]
        found = [Folder(path, "user", confined=False) for path in shared]
        if settings.hermetic and settings.has_one_server:  # A trial has only its contestant's.
            found = []
        found.append(installed_folder(settings, kind))
    for level in Access.of(settings).levels():
        for parent in (".claude", ".qoder", ".agents"):
            path = f"{level}/{parent}/{kind.noun}s"
            if all(path != folder.path for folder in found):
                found.append(Folder(path, "workspace", confined=True))
    return found


def load(settings: Settings, kind: Kind[T], places: list[Folder]) -> Catalog[T]:
    """What the folders define, sorted by name."""
    found: dict[str, T] = {}
    problems: list[str] = []
    for folder in places:
        if not os.path.exists(folder.path):
            continue
        if not folder.confined and _in_workspace(settings, folder.path):
            folder = replace(folder, confined=True)
        here: dict[str, str] = {}
        for path, item in _scan(settings, kind, folder, problems):
            key = item.name.casefold()
            if here.setdefault(key, path) == path:
                found[key] = item
            else:
                problems.append(f"{path}: the name `{item.name}` is taken by {here[key]}")
    return Catalog(kind.noun, [found[key] for key in sorted(found)], list(map(printable, problems)))


def _in_workspace(settings: Settings, path: str) -> bool:
    """Whether tools can change one of the user's own paths: it lies or points in the workspace."""
    places = [os.path.realpath(path)]
    if os.path.islink(path):  # Its target may have become a link that leads out again.
        places.append(os.path.abspath(os.path.join(os.path.dirname(path), os.readlink(path))))
    private = private_paths(settings)
    writable = Access.of(settings).writable()
    return any(within(at, *writable) and not within(at, *private) for at in places)


def _confine(settings: Settings, path: str) -> None:
    """Refuse a link that leads where the file tools may not go."""
    try:
        resolve(settings, path)
    except ToolError:
        raise InputError(
            f"{path}: a link that leaves the workspace, or to a private file"
        ) from None


def _scan(
    settings: Settings, kind: Kind[T], folder: Folder, problems: list[str]
) -> Iterator[tuple[str, T]]:
    try:
        entries = _entries(settings, kind, folder)
    except (InputError, OSError) as error:
        problems.append(_problem(error))
        return
    size, settled = 0, time.time() - SETTLING_SECONDS
    for entry in entries:
        try:
            origin = folder
            if entry.is_symlink() and _in_workspace(settings, entry.path):
                origin = replace(folder, confined=True)
            if (located := _locate(settings, kind, origin, entry)) is None:
                continue
            path, name, status = located
            size += min(status.st_size, MAX_DOCUMENT)
            if size > MAX_FOLDER_BYTES:
                problems.append(f"{folder.path}: over {MAX_FOLDER_BYTES:,} bytes from {name} on")
                return
            version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            read = _read if status.st_ctime < settled else _read.__wrapped__
            yield path, read(kind, path, name, origin, version)
        except (InputError, OSError) as error:
            problems.append(_problem(error))


def _entries(settings: Settings, kind: Kind[T], folder: Folder) -> list[os.DirEntry[str]]:
    if folder.confined:
        _confine(settings, folder.path)
    entries, pending = list[os.DirEntry[str]](), [folder.path]
    while pending:
        with os.scandir(pending.pop()) as listing:
            for entry in (entry for entry in listing if not entry.name.startswith((".", "_"))):
                may_be_group = kind.has_groups and entry.is_dir(follow_symlinks=False)
                if may_be_group and os.access(entry, os.R_OK) and not main_file(entry.path, kind):
                    pending.append(entry.path)
                else:
                    entries.append(entry)
        if len(entries) + len(pending) > MAX_ENTRIES:
            raise InputError(f"{folder.path}: more than the limit of {MAX_ENTRIES:,} entries")
    return sorted(entries, key=lambda entry: entry.path)


def _locate(
    settings: Settings, kind: Kind[T], folder: Folder, entry: os.DirEntry[str]
) -> tuple[str, str, os.stat_result] | None:
    """An entry's file, default name and status, or None if it is no definition."""
    if entry.is_symlink():
        if folder.confined:
            _confine(settings, entry.path)
        entry.stat()  # Raises for a broken link, so that it is reported.
    lower = entry.name.lower()
    if entry.is_dir():
        path, name = main_file(entry.path, kind), entry.name
        if path is None:
            raise InputError(f"{entry.path}: a folder with no {kind.main_file}")
    elif lower.endswith(".md") and not NOT_A_DEFINITION.fullmatch(lower):
        path, name = entry.path, entry.name[:-3]
    else:
        return None
    status = os.lstat(path)
    if stat.S_ISLNK(status.st_mode):
        if folder.confined or _in_workspace(settings, os.path.dirname(path)):
            _confine(settings, path)
        status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path}: not a plain file")
    return path, name, status


def main_file(directory: str, kind: Kind[T]) -> str | None:
    """A folder's SKILL.md or AGENT.md, in any letter case."""
    if os.path.lexists(path := f"{directory}/{kind.main_file}"):
        return path
    names = [name for name in os.listdir(directory) if name.lower() == kind.main_file.lower()]
    return f"{directory}/{min(names)}" if names else None


@lru_cache(maxsize=2 * MAX_ENTRIES)
def _read(kind: Kind[T], path: str, name: str, folder: Folder, _version: object) -> T:
    return kind.build(read_document(Path(path)), name, folder)


def _problem(error: InputError | OSError) -> str:
    return error.message if isinstance(error, InputError) else f"{error.filename}: {error.strerror}"
