"""Which version of each file an agent has seen, so that it overwrites no change that it has not.

The record is part of the session, so it lasts across turns and processes. Each worker has its own.
"""

import asyncio
import os
import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from typing import BinaryIO

from babi_common.agent.context import Arguments, Context, Tool, ToolOutput
from babi_common.attachments import Attachable, Attachment
from babi_common.diffs import unified_diff
from babi_common.errors import ToolError
from babi_common.features.files.paths import open_file, resolve, shown
from babi_common.session.records import SeenFile
from babi_common.text import shortened, well_formed

ALL = -1
"""In place of a number of lines."""
ABSENT = ""
"""The version of a file that does not exist."""
TEAM_WRITES = "files that the team wrote"
"""The key in a worker's `Context.state` of a set that it shares with the workers beside it."""

MAX_FILES = 5000
MAX_HASHED_BYTES = 2**20
MAX_WATCHED = 100
MAX_TOLD = 3000
"""Characters of diff after a command."""

_LAYOUT = b" \t\r\n\"',;()"
"""What a formatter changes."""
_PRINTS_FILES = re.compile(r"(?:^|[;&|\n]) *(?:cat|head|tail|nl|sed -n) ((?:'[^']*'|[^;&|<>\n])*)")


def version_of(file: BinaryIO, start: bytes, *, is_all: bool = False) -> str:
    """`start` is what has been read of it. Editors often save a file that has not changed, so
    this goes by the contents, unless they are large."""
    if not is_all or len(start) > MAX_HASHED_BYTES:
        status = os.fstat(file.fileno())
        if status.st_size > MAX_HASHED_BYTES:
            return f"{status.st_size} {status.st_mtime_ns}"
        start += os.pread(file.fileno(), MAX_HASHED_BYTES, len(start))
    return _digest(start)


def _digest(data: bytes) -> str:
    return f"{len(data)}:{zlib.crc32(data):x}"  # It must find accidents only, on every read.


def seen(context: Context, path: Path) -> SeenFile | None:
    return context.session.state.files.get(_key(context, path))


def _key(context: Context, path: Path) -> str:
    name = shown(context.settings, path)
    return name if name.isascii() else well_formed(name)


def note_read(context: Context, path: Path, version: str, first: int = 1, last: int = 0) -> None:
    """The model is being shown these lines, by default none."""
    known = seen(context, path) or SeenFile(version)
    if (known.version, known.lines) == (version, ALL):
        return
    if known.version != version:
        known = SeenFile(version, outdated=ABSENT not in (version, known.version))
    if known.lines != ALL and first <= known.lines + 1:
        lines = ALL if last == ALL else max(last, known.lines)
        if known.outdated and lines == ALL:
            context.state.setdefault("read again in", {})[path] = _reply(context)
        known = SeenFile(version, lines, known.outdated and lines != ALL)
    _store(context, path, known)


def note_attached(context: Context, attachments: Sequence[Attachable]) -> None:
    """The model has a file that the user attached, as if it had read it."""
    for given in attachments:
        if not isinstance(given, Attachment):
            with suppress(OSError, ToolError):
                path = resolve(context.settings, os.path.abspath(os.path.expanduser(given)))
                with open_file(path) as file:
                    note_read(context, path, version_of(file, b""), last=ALL)


def note_write(context: Context, path: Path, data: bytes, *, over: str | None = None) -> None:
    """`over` is the version that an edit changed. An edit shows the model no more of the file."""
    version = _digest(data)
    if len(data) > MAX_HASHED_BYTES:
        with suppress(OSError), open_file(path) as file:
            version = version_of(file, data)
    if over is None:
        _store(context, path, SeenFile(version, ALL))
    else:
        is_whole = (known := seen(context, path)) and known.lines == ALL
        outdated = bool(change_unseen(context, path, over))
        _store(context, path, SeenFile(version, ALL if is_whole and not outdated else 0, outdated))
    context.state.get(TEAM_WRITES, set()).add(path)


def change_unseen(context: Context, path: Path, version: str) -> str | None:
    """What the model does not know of a file that is now at this version."""
    if (known := seen(context, path)) is None:
        is_theirs = path in context.state.get(TEAM_WRITES, ())
        return "was written by another worker" if is_theirs else None
    if known.version == ABSENT:
        return "was created after you found it missing"
    if known.version != version:
        return "has changed since you last saw it"
    if known.outdated:
        return "has changed, and you have not read all of it since"
    if (reply := context.state.get("read again in", {}).get(path)) and reply is _reply(context):
        return "has changed, and you made this call before you saw how"
    return None


def _reply(context: Context) -> object:
    """The reply whose calls are running."""
    return next((m for m in reversed(context.session.messages) if m.role == "assistant"), None)


def _store(context: Context, path: Path, known: SeenFile) -> None:
    files, name = context.session.state.files, _key(context, path)
    if files.get(name) != known:
        files.pop(name, None)
        files[name] = known
        if len(files) > MAX_FILES:
            del files[next(iter(files))]


def watching_files(command_tool: Tool) -> Tool:
    """The tool, made to tell the model what its command changed in the files that it knows.

    The user may save a file while a command runs, and nothing tells who wrote. So a change counts
    as seen only if the command could be its cause, and the model is shown the diff.
    """

    async def run(context: Context, arguments: Arguments) -> str | ToolOutput:
        try:
            return await watched(context, arguments)
        finally:
            _note_printed(context, str(arguments.get("command")))

    async def watched(context: Context, arguments: Arguments) -> str | ToolOutput:
        if context.read_only or not context.session.state.files:
            return await command_tool.run(context, arguments)
        before, command = (
            await asyncio.to_thread(_known_contents, context),
            arguments.get("command"),
        )
        try:
            output = await command_tool.run(context, arguments)
        except ToolError as error:
            error.message += await asyncio.to_thread(_changes, context, before, str(command))
            raise
        news = await asyncio.to_thread(_changes, context, before, str(command))
        if not news:
            return output
        output = ToolOutput(output) if isinstance(output, str) else output
        return replace(output, text=output.text + news if output.text else news.lstrip())

    return replace(command_tool, run=run)


def _note_printed(context: Context, command: str) -> None:
    """Many models read with `cat` or `sed -n`. Nothing says which lines they were shown."""
    for word in " ".join(_PRINTS_FILES.findall(command)).split()[:MAX_WATCHED]:
        with suppress(OSError, ToolError):
            if not seen(context, path := resolve(context.settings, word.strip("'\""))):
                with open_file(path) as file:
                    note_read(context, path, version_of(file, b""))


def _small_contents(path: Path) -> bytes | None:
    with suppress(OSError), open_file(path) as file:
        return file.read() if os.fstat(file.fileno()).st_size <= MAX_HASHED_BYTES else None
    return None


def _known_contents(context: Context) -> dict[str, bytes]:
    """Of the latest files, those that are as the model saw them."""
    contents = {}
    for name, known in list(context.session.state.files.items())[-MAX_WATCHED:]:
        data = None if known.outdated else _small_contents(context.workspace / name)
        if known.version == (ABSENT if data is None else _digest(data)):
            contents[name] = data or b""
    return contents


def _changes(context: Context, before: dict[str, bytes], command: str) -> str:
    room, news, unseen = MAX_TOLD, "", []
    for name, old in before.items():
        path = context.workspace / name
        if (new := _small_contents(path)) is None or (known := seen(context, path)) is None:
            continue
        if (version := _digest(new)) == known.version:
            continue
        diff = unified_diff(name, old, new).split("\n", 2)[-1].rstrip()
        is_layout = old.translate(None, _LAYOUT) == new.translate(None, _LAYOUT)
        fits = len(diff) <= room
        if is_layout or _names(command, name) or (fits and _covers(command, name)):
            news += f"\n[{name} changed.]\n{shortened(diff, room) if room > 0 else ''}".rstrip()
            room -= len(diff)
            _store(context, path, SeenFile(version, known.lines))
        else:
            unseen.append(name)
    if unseen:
        news += f"\n[Changed meanwhile, so read them again before write_file: {', '.join(unseen)}]"
    return news


def _names(command: str, name: str) -> bool:
    return bool(re.search(rf"(?<![\w.-]){re.escape(PurePath(name).name)}(?![\w.-])", command))


def _covers(command: str, name: str) -> bool:
    """Whether a command has a glob for the file, or a folder that holds it."""
    path = PurePath(name)
    words = {os.path.normpath(word) for word in re.findall(r"""[^\s;&|<>()"'=]+""", command)}
    globs = [word for word in words if "*" in word and len(word) < 200]
    return any(str(folder) in words for folder in path.parents) or any(
        fnmatchcase(name, glob) or fnmatchcase(path.name, glob) for glob in globs
    )
