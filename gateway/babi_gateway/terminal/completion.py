"""Completes a chat's commands, their arguments and `@path`."""

import heapq
import os
import re
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import suppress

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from babi_common.backends import backend_names
from babi_common.errors import BabiError
from babi_common.features.files.listing import list_files
from babi_common.session.records import SessionInfo
from babi_common.settings import Settings
from babi_gateway.terminal.activity import one_line
from babi_gateway.terminal.mentions import AT, as_mention
from babi_gateway.terminal.slash import COMMANDS

MAX_FILES = 50
LISTING_SECONDS = 5.0
"""How long a listing of the workspace is used for."""

_MENTION_SO_FAR = re.compile(rf'{AT}(?:"([^"]*)|([^\s"@]*))\Z')


def can_complete(document: Document) -> bool:
    return document.text.startswith("/") or _mention(document) is not None


def _mention(document: Document) -> re.Match[str] | None:
    return _MENTION_SO_FAR.search(document.current_line_before_cursor[-500:])


class ChatCompleter(Completer):
    def __init__(self, settings: Settings) -> None:
        self.sessions: list[SessionInfo] = []
        self._settings = settings
        self._files: list[str] = []
        self._listed = -LISTING_SECONDS

    async def get_completions_async(
        self, document: Document, event: CompleteEvent
    ) -> AsyncGenerator[Completion]:
        if _mention(document) and time.monotonic() > self._listed + LISTING_SECONDS:
            with suppress(BabiError, OSError):
                self._files = await list_files(self._settings)
            self._listed = time.monotonic()
        for completion in self.get_completions(document, event):
            yield completion

    def get_completions(self, document: Document, _: CompleteEvent) -> Iterator[Completion]:
        if mention := _mention(document):
            for path in filter(str.isprintable, self._paths(mention[1] or mention[2] or "")):
                text = as_mention(path)
                text = text.removesuffix('"') if path.endswith("/") else text
                yield Completion(text, -len(mention[0]), display=path)
            return
        name, space, start = document.text_before_cursor.partition(" ")
        choices: dict[str, str] = {}
        if name.startswith("/") and not space:
            choices, start = {f"/{key}": command.help for key, command in COMMANDS.items()}, name
        elif name == "/backend":
            choices = dict.fromkeys(backend_names(), "")
        elif name == "/resume":
            choices = {info.id: one_line(info.title, 60) for info in self.sessions}
        for choice, about in choices.items():
            if choice.startswith(start):
                yield Completion(choice, -len(start), display_meta=about)

    def _paths(self, start: str) -> list[str]:
        """Any part of a path finds it. One that begins with a place is completed as in a shell."""
        if start.startswith(("/", "~/", "./", "../")):
            return self._entries(start)
        part = start.lower()

        def rank(path: str) -> tuple[bool, bool, int, str]:
            begins = path.lower().startswith(part)
            named = path.rpartition("/")[2].lower().startswith(part)
            return not (begins or named), path.startswith("."), path.count("/"), path

        return heapq.nsmallest(MAX_FILES, (p for p in self._files if part in p.lower()), key=rank)

    def _entries(self, start: str) -> list[str]:
        folder, _, part = start.rpartition("/")
        with suppress(OSError, ValueError):
            entries = os.scandir(self._settings.workspace / os.path.expanduser(f"{folder}/"))
            names = [e.name + ("/" if e.is_dir() else "") for e in entries]
            shown = [n for n in names if n.startswith(part) and (part or not n.startswith("."))]
            return [f"{folder}/{name}" for name in sorted(shown)[:MAX_FILES]]
        return []
