"""Blanks Babi's keys, and the secrets in a workspace's `.env` files, in any text.

    Redactor(workspace, keys).redact(text)

A redactor follows the files as they change, and never forgets a secret that it has seen.
"""

import asyncio
import contextlib
import functools
import json
import os
import re
import stat
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar, cast
from urllib.parse import quote

from babi_common import envfiles

MARK = "[key]"
MAX_FILE_BYTES = 4 * 2**20

_EDGE = 12
"""How much of a secret's start or end identifies it, when output was cut in the middle of it."""
_NOT_SEARCHED = frozenset({".git", "node_modules", "site-packages", "__pycache__"})
_FREE_ENTRIES = 100
_WAIT_PER_ENTRY = 0.0002
"""A search costs about 2 µs for an entry, so this keeps searches to 1% of the time."""
_UNSETTLED_NS = 2 * 10**9
"""File times are coarse, so what changed this recently may change again unnoticed."""
_LABEL = re.compile(r"([A-Za-z_]\w*)(\W{1,12})\Z")

T = TypeVar("T")


class _Folder(NamedTuple):
    changed: int
    subfolders: list[str]
    env_files: list[str]


class Redactor:
    def __init__(self, workspace: Path | None, keys: Iterable[str] = ()) -> None:
        self._roots = [str(workspace)] if workspace else []
        self._folders: dict[str, _Folder] = {}
        self._next_search = 0.0
        self._files: dict[str, tuple[int | None, bytes]] = {}
        self._known: set[envfiles.Secret] = set()
        self._anywhere: set[str] = set()
        self._in_place: list[re.Pattern[str]] = []
        self._labels: set[str] = set()
        self._lock = threading.RLock()  # Tools call it from their threads.
        self._learn(("", key) for key in keys if len(key) >= 8 and not envfiles.is_dummy(key))

    @property
    def has_secrets(self) -> bool:
        return bool(self._known)

    def redact(self, text: str) -> str:
        for _ in self._update():
            pass
        return self.blank(text)

    async def refresh(self, *, search: bool = False) -> None:
        """Read changed files, without blocking the event loop in a large workspace.

        Such a workspace is searched for new files only now and then, unless `search` is set.
        """
        for _ in self._update(search):
            await asyncio.sleep(0)

    def blank(self, value: T) -> T:
        """Text, or JSON-like data, without the secrets that are known so far."""
        with self._lock:
            return cast(T, self._blank_data(value)) if self._known else value

    def include(self, folders: Iterable[Path]) -> None:
        """Search these too, since the agent can read them."""
        for folder in map(str, folders):
            if folder not in self._roots:
                self._roots.append(folder)
                self._next_search = 0.0

    def include_git_folder(self, folder: Path) -> None:
        for path in _git_configs(str(folder)):
            self._read(path)

    def safe_end(self, text: str) -> int:
        """How much of a text that will continue can be shown: its end may start a secret."""
        end = len(text)
        with self._lock:
            # Whether a common word is the secret depends on the character after it.
            words = {f"{value}@" for _, value in self._known if value not in self._anywhere}
            for secret in self._anywhere | words:
                at = text.find(secret[0], max(len(text) - len(secret) + 1, 0))
                while 0 <= at < end and not secret.startswith(text[at:]):
                    at = text.find(secret[0], at + 1)
                end = at if 0 <= at < end else end
        return end

    def add_file(self, path: str, text: str) -> None:
        """Blank the secrets of a file that is not on disk."""
        self._learn(envfiles.secrets_in_file(path, text))

    def add(self, name: str, value: str) -> None:
        """Blank what is secret in this setting too, such as the password in a proxy's URL."""
        self._learn(envfiles.secrets_in(name, value))

    def watch(self, path: str | Path) -> None:
        """A tool is about to show this file, which may be newer than the last search."""
        if envfiles.ENV_FILE.fullmatch(os.path.basename(path)):
            self._read(str(path))

    def written_back(self, text: str) -> str | None:
        """The part of `text`, such as `API_KEY=[key]`, that has the mark where a secret stood."""
        for found in re.finditer(re.escape(MARK), text):
            if (label := _label(text, found.start())) in self._labels:
                return f"{label}{MARK}"
        return None

    def _update(self, search: bool = False) -> Iterator[None]:
        """Yields after each millisecond or so of work."""
        if self._roots and (search or time.monotonic() >= self._next_search):
            yield from self._search()
        else:
            for path in list(self._files):
                self._read(path)

    def _search(self) -> Iterator[None]:
        settled = time.time_ns() - _UNSETTLED_NS
        folders, pending, entries, pause_at = {}, self._roots[:], 0, 500
        seen = set()
        while pending:
            if (path := pending.pop()) in seen:  # One root can hold another.
                continue
            seen.add(path)
            with contextlib.suppress(OSError):
                changed, folder = os.stat(path).st_ctime_ns, self._folders.get(path)
                if folder is None or folder.changed != changed:
                    listing = list(os.scandir(path))
                    folder, entries = _folder(changed, listing), entries + len(listing)
                if changed < settled:
                    folders[path] = folder
                pending += folder.subfolders
                for file in folder.env_files:
                    self._read(file)
            if (entries := entries + 1) >= pause_at:
                pause_at = entries + 500
                yield
        self._folders = folders
        wait = entries * _WAIT_PER_ENTRY if entries > _FREE_ENTRIES else 0
        self._next_search = time.monotonic() + wait

    def _read(self, path: str) -> None:
        with self._lock, contextlib.suppress(OSError):
            changed, data = self._files.get(path, (None, b""))
            status = os.stat(path)
            # A virtual environment can be named `.env`, and a password manager serves a pipe.
            if status.st_ctime_ns == changed or not stat.S_ISREG(status.st_mode):
                return
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                now = file.read(min(status.st_size, MAX_FILE_BYTES))
            settled = status.st_ctime_ns < time.time_ns() - _UNSETTLED_NS
            self._files[path] = status.st_ctime_ns if settled else None, now
            if now != data:
                text = now.replace(b"\0", b"").decode("utf-8-sig", "replace").lstrip("\ufffd")
                secrets = list(envfiles.secrets_in_file(path, text))
                if b"\0" in now:  # PowerShell writes UTF-16, which `cat` shows with its NULs.
                    secrets += [(name, "\0".join(value)) for name, value in secrets]
                self._learn(secrets)
                self._blank(text)  # For its labels: a resumed session may have read it before.

    def _learn(self, secrets: Iterable[envfiles.Secret]) -> None:
        with self._lock:
            for name, value in set(secrets) - self._known:
                self._known.add((name, value))
                if envfiles.is_distinctive(value):
                    self._anywhere |= _spellings(value)
                    continue
                # A common word is blanked only where it is plainly the secret.
                before = rf"""{re.escape(name)}[\\"']*\s*[=:]\s*[\\"']*""" if name else ":"
                after = r"(?!\w)" if name else "@"
                self._in_place.append(re.compile(f"{before}({re.escape(value)}){after}"))

    def _blank_data(self, value: object) -> object:
        if isinstance(value, dict):
            return {self._blank_data(name): self._blank_data(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._blank_data(item) for item in value]
        return self._blank(value) if isinstance(value, str) else value

    def _blank(self, text: str) -> str:
        spans = [span for secret in self._anywhere for span in _spans(secret, text)]
        spans += [found.span(1) for pattern in self._in_place for found in pattern.finditer(text)]
        pieces, done = [], 0
        for start, end in sorted(spans):
            if start >= done:
                pieces += [text[done:start], MARK]
                if label := _label(text, start):
                    self._labels.add(label)
            done = max(done, end)
        return "".join([*pieces, text[done:]])


shared_redactor = functools.lru_cache(maxsize=256)(Redactor)
"""The one redactor of a workspace and a set of keys."""


def _folder(changed: int, listing: list[os.DirEntry[str]]) -> _Folder:
    folder = _Folder(changed, [], [])
    for entry in listing:
        if not entry.is_dir(follow_symlinks=False):
            if envfiles.ENV_FILE.fullmatch(entry.name):
                folder.env_files.append(entry.path)
        elif entry.name not in _NOT_SEARCHED:
            folder.subfolders.append(entry.path)
        elif entry.name == ".git":
            folder.env_files.extend(_git_configs(entry.path))
    return folder


def _git_configs(git_folder: str) -> list[str]:
    """A remote's URL can hold a token, also in a submodule."""
    found = [f"{git_folder}/config"]
    for folder, subfolders, files in os.walk(f"{git_folder}/modules"):
        if "config" in files:
            found.append(f"{folder}/config")
            subfolders[:] = {"modules"}.intersection(subfolders)
    return found


def _spellings(value: str) -> set[str]:
    """As it is, and as JSON, Python and a URL write it."""
    in_json = (json.dumps(value, ensure_ascii=only)[1:-1] for only in (True, False))
    return {value, *in_json, repr(value)[1:-1], quote(value, safe="", errors="replace")}


def _spans(secret: str, text: str) -> Iterator[tuple[int, int]]:
    """Where the text has the secret, or the start or the end of one that was cut."""
    head, tail, size = secret[:_EDGE], secret[-_EDGE:], len(secret)
    at = text.find(head)
    while at >= 0:
        part = _common_start(secret, text[at : at + size])
        if part == secret or envfiles.looks_random(part, 8):
            yield at, at + len(part)
        at = text.find(head, at + len(part))
    at = text.rfind(tail) if size > _EDGE else -1
    while at >= 0:
        end = at + _EDGE
        part = _common_start(secret[::-1], text[max(end - size, 0) : end][::-1])[::-1]
        if envfiles.looks_random(part, 8):
            yield end - len(part), end
        at = text.rfind(tail, 0, end - len(part))


def _common_start(one: str, other: str) -> str:
    return os.path.commonprefix([one, other])  # noqa: RUF071


def _label(text: str, at: int) -> str:
    """The name and signs before a value, such as `API_KEY=`, without spaces and quotes."""
    found = _LABEL.search(text, max(at - 80, 0), at)
    signs = re.sub(r"""[\s"'\\]""", "", found[2]) if found else ""
    return f"{found[1]}{signs}" if found and signs else ""
