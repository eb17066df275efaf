"""Instruction files: AGENTS.md, or CLAUDE.md in a folder that has none.

The user's own, and those from the repository's top down to the workspace, are in the system
prompt. Any other comes with the first result that touches its folder.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from babi_common.agent.context import Arguments, Context, Tool
from babi_common.errors import BabiError, InputError
from babi_common.events import Notice
from babi_common.features.files.paths import resolve
from babi_common.sandbox.access import Access
from babi_common.sandbox.paths import links_to, within
from babi_common.settings import Settings
from babi_common.text import printable
from babi_common.userfiles import read_text

NAMES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md")
MAX_CHARACTERS = 32_000
MAX_IMPORTS = 20
MAX_WORDS = 200
"""Of a command, that are tried as paths."""

_OTHERS_CODE = {"node_modules", "site-packages", ".venv", ".git"}
_IMPORT = re.compile(r"(?<!\S)@([\w~./-]+\.md)\b")
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_WORD = re.compile(r""""([^"\n]*)"|'([^'\n]*)'|([^\s;&|<>()"'=`]+)""")
_PATH_ARGUMENTS = {"code_search": "path", "glob_files": "pattern"}


async def setup(context: Context) -> str:
    context.note_on_call = _newly_touched
    sections = []
    for title, path, is_users in _standing_files(context.settings):
        if text := _usable(context, path, is_users=is_users):
            sections.append(f"# {title}\n\n{text}")
    return "\n\n".join(sections)


def outer_instructions(settings: Settings) -> str:
    """What a copy of the workspace would lack."""
    texts = []
    for _, path, is_users in _standing_files(settings):
        if is_users or not within(path, settings.workspace):
            with contextlib.suppress(BabiError):
                texts.append(_read(settings, path, is_users=is_users))
    return settings.redactor.redact("\n\n".join(texts))


def _standing_files(settings: Settings) -> Iterator[tuple[str, Path, bool]]:
    """Those for the system prompt, each with its title and whether it is the user's own."""
    own = [settings.home / "AGENTS.md"]
    if not settings.hermetic:
        own += [Path.home() / ".agents/AGENTS.md", Path.home() / ".claude/CLAUDE.md"]
    if path := next(filter(os.path.isfile, own), None):
        yield "The user's instructions for all projects", path, True
    for folder in Access.of(settings).levels():
        if path := _file_in(str(folder)):
            owner = "workspace" if folder == settings.workspace else "repository"
            yield f"The {owner}'s {os.path.relpath(path, settings.workspace)}", path, False


def loaded_instructions(context: Context) -> list[str]:
    """All that came with results so far, as the files are now, for a history that has lost it."""
    notes = (
        _note(context, context.workspace / name) for name in context.session.state.instructions
    )
    return [note.strip() for note in notes if note]


def _newly_touched(context: Context, tool: Tool, arguments: Arguments) -> str:
    loaded, notes = context.session.state.instructions, list[str]()
    for folder in dict.fromkeys(_folders(context.settings, _named_paths(tool, arguments))):
        path = _file_in(folder)
        if path and (name := os.path.relpath(path, context.workspace)) not in loaded:
            if sum(map(len, notes)) > MAX_CHARACTERS:
                break  # The rest come with later results.
            loaded.append(name)
            notes.append(_note(context, path))
    return "".join(notes)


def _named_paths(tool: Tool, arguments: Arguments) -> list[str]:
    value = arguments.get(_PATH_ARGUMENTS.get(tool.name) or tool.subject or "")
    if not isinstance(value, str) or "\0" in value or tool.subject == "url":
        return []
    if tool.subject != "command":
        return [value] if tool.subject in (None, "file_path") else []
    paths, folder, previous = [], "", ""
    for groups in _WORD.findall(value[:20_000])[:MAX_WORDS]:
        word = "".join(groups)
        if previous == "cd":
            folder, word = os.path.join(folder, word), "."
        # A first word such as `test` or `git` names a program, even if a folder has that name.
        if previous or "/" in word:
            paths.append(os.path.join(folder, word))
        previous = word
    return paths


def _folders(settings: Settings, paths: list[str]) -> Iterator[str]:
    """Those on the way to each path, outermost first, whose files the prompt does not have."""
    workspace = str(settings.workspace)
    for path in dict.fromkeys(os.path.normpath(os.path.join(workspace, path)) for path in paths):
        folder = workspace if within(path, workspace) else str(Access.of(settings).top)
        if within(path, folder):
            for name in filter(None, path[len(folder) :].split("/")):
                folder = f"{folder}/{name}"
                if name in _OTHERS_CODE or name == ".claude" or not os.path.isdir(folder):
                    break
                if not within(workspace, folder):
                    yield folder


def _file_in(folder: str) -> Path | None:
    found = next((name for name in NAMES if os.path.isfile(f"{folder}/{name}")), None)
    return Path(folder, found) if found else None


def _note(context: Context, path: Path) -> str:
    if not (text := os.path.isfile(path) and _usable(context, path, is_users=False)):
        return ""
    name = printable(os.path.relpath(path, context.workspace))
    return context.settings.redactor.blank(
        f"\n\n[Instructions for this folder, from {name}:]\n{text}"
    )


def _usable(context: Context, path: Path, *, is_users: bool) -> str:
    try:
        return _read(context.settings, path, is_users=is_users)
    except BabiError as error:
        name = path if is_users else os.path.relpath(path, context.workspace)
        context.emit(Notice(printable(f"{name} is not used. {error.message}")))
        return ""


def _read(settings: Settings, path: Path, *, is_users: bool) -> str:
    """With the files that a CLAUDE.md imports as `@docs/style.md`."""
    texts = {path: _text(settings, path, is_users)}
    pending = [path] if path.name == "CLAUDE.md" else []
    while pending:
        source = pending.pop(0)
        for found in _IMPORT.findall(_CODE.sub("", texts[source][:MAX_CHARACTERS])):
            other = Path(os.path.normpath(source.parent / os.path.expanduser(found)))
            if other not in texts and len(texts) <= MAX_IMPORTS:
                with contextlib.suppress(BabiError):  # It may be no file's name at all.
                    texts[other] = f"## {found}\n\n{_text(settings, other, is_users)}"
                    pending.append(other)
    text = "\n\n".join(texts.values())
    if len(text) > MAX_CHARACTERS:
        advice = (
            "" if is_users else f" Read {os.path.relpath(path, settings.workspace)} for the rest."
        )
        text = f"{settings.redactor.redact(text)[:MAX_CHARACTERS]}\n[Cut here.{advice}]"
    return text


def _text(settings: Settings, path: Path, is_users: bool) -> str:
    # A cloned repository could link its file to any of the user's. And the agent could do so
    # with one of the user's own that is kept in the workspace.
    in_workspace = any(within(link, settings.workspace) for link in links_to(path))
    if not is_users or in_workspace:
        path = resolve(settings, str(path))
    if not path.is_file():
        raise InputError("It is not a plain file.")
    return read_text(path).strip()
