"""glob_files and code_search. Results are sorted, and the same with and without ripgrep."""

import asyncio
import contextlib
import heapq
import os
import re
from collections.abc import AsyncIterator
from typing import Annotated

from babi_common.agent.context import Context
from babi_common.errors import ToolError
from babi_common.features.files.listing import Tree, as_text
from babi_common.features.files.matching import Search
from babi_common.features.files.paths import MAX_PATH, explained, open_file, resolve, shown
from babi_common.features.files.reading import require_text
from babi_common.tools.definition import tool

MAX_FILES = 500
MAX_MATCHES = 200
MAX_CHARACTERS = 30_000
SEARCH_SECONDS = 60

_FIXED_FOLDERS = re.compile(r"(?:[^*?\[{\\/]*/)*")


@tool(read_only=True, source="files")
async def glob_files(context: Context, pattern: Annotated[str, "Such as src/**/*.py"]) -> str:
    """List the files that match a glob, except those in .gitignore."""
    fixed = pattern[: pattern.rfind("/", 0, MAX_PATH) + 1]
    # A folder that exists is meant as it is written, though it be `app/[id]`.
    while not _FIXED_FOLDERS.fullmatch(fixed) and not os.path.isdir(context.workspace / fixed):
        fixed = fixed[: fixed.rfind("/", 0, -1) + 1]
    folder = resolve(context.settings, fixed, readable=context.readable)
    glob = pattern[len(fixed) :]
    if glob in ("", ".", "..") or os.path.isdir(folder / glob):
        folder, glob = resolve(context.settings, pattern, readable=context.readable), "**"
    async with _time_limit():
        files = []
        if os.path.isdir(folder):
            files = await Tree.at(context.settings, folder).files(glob)
    if not files:
        return "No files match." + " Use **/ to look in subfolders too." * ("**" not in glob)
    prefix = shown(context.settings, f"{folder}/")
    lines = _fitting([prefix + path for path in heapq.nsmallest(MAX_FILES, files)])
    if left := len(files) - len(lines):
        lines.append(f"[Cut: {left:,} more files. Use a narrower pattern to see them.]")
    return as_text("\n".join(lines))


@tool(read_only=True, source="files")
async def code_search(
    context: Context,
    pattern: Annotated[str, "Regular expression; (?i) ignores case"],
    path: Annotated[str | None, "A file or folder"] = None,
) -> str:
    """Search the contents of files, except those in .gitignore. Gives path:line:text."""
    target = resolve(context.settings, path or "", readable=context.readable)
    folder = target if os.path.isdir(target) else target.parent
    async with _time_limit():
        search = Search(pattern, Tree.at(context.settings, folder))
        if target == folder:
            files = await search.files()
        else:
            with explained(path or ""), open_file(target) as file:
                require_text(path or "", file.read(8192))
            files = [target.name]
        matches = await search.lines(files, MAX_MATCHES + 1)
    for name in {name for name, _, _ in matches}:
        context.settings.redactor.watch(f"{folder}/{name}")
    prefix = shown(context.settings, f"{folder}/")
    lines = _fitting([f"{prefix}{file}:{number}:{text}" for file, number, text in matches])
    lines = lines[:MAX_MATCHES]
    if len(lines) < len(matches):
        lines.append(
            f"[Cut: there are more matches; {len(files):,} files have some. "
            "Use a narrower pattern or path to see them.]"
        )
    return as_text("\n".join(lines)) or "No matches."


@contextlib.asynccontextmanager
async def _time_limit() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(SEARCH_SECONDS):
            yield
    except TimeoutError:
        raise ToolError("The search took too long. Use a simpler pattern or fewer files.") from None


def _fitting(lines: list[str]) -> list[str]:
    room = MAX_CHARACTERS
    return [line for line in lines if (room := room - len(line) - 1) >= 0]
