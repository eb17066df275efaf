"""glob_files and code_search. Results are sorted, and the same with and without ripgrep."""

import asyncio
import contextlib
import dataclasses
import functools
import heapq
import itertools
import os
import re
import threading
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Annotated

from babi_common.agent.context import Context
from babi_common.errors import ToolError
from babi_common.features.files.listing import Tree, as_text, in_thread, name_options
from babi_common.features.files.missing import with_nearest
from babi_common.features.files.paths import (
    MAX_PATH,
    MissingFileError,
    as_tool_error,
    open_file,
    resolve,
    shown,
)
from babi_common.features.files.patterns import MATCH_SECONDS, compile_pattern, glob_source
from babi_common.features.files.reading import require_text
from babi_common.tools.definition import tool

if TYPE_CHECKING:
    from regex import Pattern

MAX_FILES = 500
MAX_MATCHES = 200
MAX_CONTEXT_LINES = 50
MAX_CHARACTERS = 30_000
SEARCH_SECONDS = 60

_FIXED_FOLDERS = re.compile(r"(?:[^*?\[{\\/]*/)*")
MAX_LINE = 300
_BLOCK = 2**20
_MAX_LINE_BYTES = 16 * 2**20
_RIPGREP_LINE = re.compile(rb"([^\0]+)\0(\d+):([^\n]*)\n")
# Tried on many lines at once, these could miss a match. ripgrep 13 never ends on `\z`.
_SEES_PAST_THE_LINE = re.compile(r"\\[AZz]|\(\?<?!|[*+?}]\+|\(\?>")
_READ_DIFFERENTLY = re.compile(r"\[:\^?[a-z]+:\]|\\[<>]")

_GAP = "--"

Match = tuple[str, int, str]


@tool(read_only=True, source="files")
async def glob_files(
    context: Context,
    pattern: Annotated[str, "Such as src/**/*.py"],
    path: Annotated[str | None, "The folder to start in"] = None,
) -> str:
    """List the files that match a glob, except those in .gitignore."""
    if path and not f"{os.path.normpath(pattern)}/".startswith(f"{os.path.normpath(path)}/"):
        pattern = os.path.join(path, pattern)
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
        return "No files match." + ("" if "**" in glob else " Use **/ to look in subfolders too.")
    prefix = shown(context.settings, f"{folder}/")
    lines = _fitting([prefix + path for path in heapq.nsmallest(MAX_FILES, files)])
    if left := len(files) - len(lines):
        lines.append(f"[Cut: {left:,} more files. Use a narrower pattern to see them.]")
    return as_text("\n".join(lines))


@tool(read_only=True, source="files")
async def code_search(
    context: Context,
    pattern: Annotated[str, "Regular expression"],
    path: Annotated[str | None, "A file or folder"] = None,
    glob: Annotated[str | None, "Only these files, such as *.py; ! excludes"] = None,
    context_lines: Annotated[int, "Lines to show around each match"] = 0,
    ignore_case: bool = False,
) -> str:
    """Search the contents of files, except those in .gitignore. Gives path:line:text."""
    target = resolve(context.settings, path or "", readable=context.readable)
    folder = target if os.path.isdir(target) else target.parent
    prefix = shown(context.settings, f"{folder}/")
    if target != folder:
        try:
            with as_tool_error(path or ""), open_file(target) as file:
                require_text(path or "", file.read(8192))
        except MissingFileError as error:
            raise await with_nearest(context.settings, error) from None
    async with _time_limit():
        tree, flags = Tree.at(context.settings, folder), "(?i)" if ignore_case else ""
        search = Search(flags + pattern, tree)
        wanted = FileFilter(glob, prefix) if glob else None
        files = await search.files(wanted) if target == folder else [target.name]
        matches = await search.lines(files, MAX_MATCHES + 1)
        reach = min(max(context_lines, 0), MAX_CONTEXT_LINES)
        rows = [f"{file}:{number}:{text}" for file, number, text in matches[:MAX_MATCHES]]
        if reach:
            rows = await in_thread(functools.partial(search.around, matches[:MAX_MATCHES], reach))
    for name in {name for name, _, _ in matches}:
        context.settings.redactor.watch(f"{folder}/{name}")
    lines = _fitting([row if row == _GAP else prefix + row for row in rows])
    if len(lines) < len(rows) or len(matches) > MAX_MATCHES:
        lines.append(
            f"[Cut: there are more matches; {len(files):,} files have some. "
            "Use a narrower pattern, path or glob to see them.]"
        )
    nothing = f"No matches in the files that {glob} selects." if glob else "No matches."
    return as_text("\n".join(lines)) or nothing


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


class FileFilter:
    """Globs between commas. One without `/` matches a name at any depth, and `!` excludes.

    A path may be given from the folder that is searched, or from the workspace.
    """

    def __init__(self, globs: str, prefix: str) -> None:
        each = [glob.strip() for glob in re.split(r",(?![^{]*\})", globs[: MAX_PATH + 1])]
        included = [glob for glob in each if glob and glob[0] != "!"]
        self._included = [self._compiled(glob, prefix) for glob in included]
        self._excluded = [self._compiled(glob[1:], prefix) for glob in each if glob[:1] == "!"]
        by_kind = len(included) == 1 and included[0].rpartition("/")[2].startswith("*.")
        self.ripgrep_options = name_options(included[0]) if by_kind else []

    @staticmethod
    def _compiled(glob: str, prefix: str) -> "Pattern[str]":
        glob = glob.removeprefix("./")
        anywhere = "" if "/" in glob.rstrip("/") else "**/"
        source = glob_source(anywhere + glob.removeprefix(prefix).rstrip("/"))
        inside = "" if "*" in glob.rstrip("/").rpartition("/")[2] else "(?:/.+)?"  # A folder.
        return compile_pattern(f"(?s){source}{inside}", "glob")

    def __call__(self, file: str) -> bool:
        def matches(pattern: "Pattern[str]") -> object:
            return pattern.fullmatch(file, timeout=MATCH_SECONDS)

        is_included = not self._included or any(map(matches, self._included))
        return is_included and not any(map(matches, self._excluded))


class Search:
    """First the files, then the lines of the first few, so that a common word costs little.

    What ripgrep cannot do, such as look-around, is done here. A file with a NUL byte is binary.
    """

    def __init__(self, pattern: str, tree: Tree) -> None:
        if "\n" in pattern or re.search(r"(?<![\\^])\\n(?![^\[]*\])", pattern):
            raise ToolError("A pattern matches within one line, so it cannot hold a line break.")
        self._pattern = compile_pattern(pattern, "regular expression")
        self._options = ("--crlf", f"--regexp={pattern}")
        self._line_by_line = bool(_SEES_PAST_THE_LINE.search(pattern))
        alike = not (self._line_by_line or _READ_DIFFERENTLY.search(pattern))
        self._tree = tree if alike else dataclasses.replace(tree, ripgrep=None)

    async def files(self, wanted: FileFilter | None = None) -> list[str]:
        only = wanted.ripgrep_options if wanted else ()
        found = await self._tree.ripgrep_files("--files-with-matches", *only, *self._options)
        if found is None:
            return sorted(await in_thread(functools.partial(self._scan_tree, wanted)))
        return await asyncio.to_thread(sorted, filter(wanted, found)) if wanted else sorted(found)

    def around(self, matches: list[Match], reach: int, stop: threading.Event) -> list[str]:
        """As grep shows them: `file:number:text` for a match, with `-` for a line near one."""
        rows = []
        for file, group in itertools.groupby(matches, key=lambda match: match[0]):
            matched = {number for _, number, _ in group}
            wanted = {n for number in matched for n in range(number - reach, number + reach + 1)}
            for passed, block in self._numbered_blocks(file, stop):
                if passed >= max(wanted):
                    break
                lines = block.removesuffix(b"\n").split(b"\n")
                for number in sorted(n for n in wanted if 0 < n - passed <= len(lines)):
                    rows += [_GAP] if number == 1 or number - 1 not in wanted else []
                    text = lines[number - passed - 1][: 8 * MAX_LINE].decode("utf-8-sig", "replace")
                    sign = ":" if number in matched else "-"
                    rows.append(f"{file}{sign}{number}{sign}{_cut(text)}")
        return rows[1:]

    async def lines(self, files: list[str], most: int) -> list[Match]:
        matches: list[Match] = []
        done, size = 0, 16
        while done < len(files) and len(matches) < most:
            batch = await in_thread(functools.partial(self._text_files, files[done : done + size]))
            if batch:
                matches += await self._lines(batch, most - len(matches))
            done, size = done + size, most
        return matches[:most]

    async def _lines(self, files: list[str], most: int) -> list[Match]:
        start = f"./{self._tree.start}"
        output = await self._tree.run_ripgrep(
            *("--threads=1", "--line-number", "--with-filename", "--no-heading", "--no-mmap"),
            *(f"--max-count={most}", f"--max-columns={8 * MAX_LINE}", "--max-columns-preview"),
            *self._options,
            *(start + file for file in files),
        )
        if output is None:
            return await in_thread(
                lambda stop: list(
                    itertools.islice((m for file in files for m in self._scan(file, stop)), most)
                )
            )
        return [
            (os.fsdecode(row[1])[len(start) :], int(row[2]), _cut(row[3].decode(errors="replace")))
            for row in itertools.islice(_RIPGREP_LINE.finditer(output), most)
        ]

    def _scan_tree(self, wanted: FileFilter | None, stop: threading.Event) -> list[str]:
        files = filter(wanted, self._tree.walk(stop))
        return [file for file in files if any(self._scan(file, stop))]

    def _text_files(self, files: list[str], stop: threading.Event) -> list[str]:
        return [f for f in files if not any(b"\0" in block for block in self._blocks(f, stop))]

    def _scan(self, file: str, stop: threading.Event) -> Iterator[Match]:
        search = functools.partial(self._pattern.search, concurrent=True, timeout=MATCH_SECONDS)
        for passed, block in self._numbered_blocks(file, stop):
            if b"\0" in block:
                return
            text = block.decode("utf-8" if passed else "utf-8-sig", "replace").replace("\r\n", "\n")
            if self._may_match(text):
                for number, line in enumerate(text.removesuffix("\n").split("\n"), passed + 1):
                    if stop.is_set():
                        return
                    if search(line):
                        yield file, number, _cut(line)

    def _numbered_blocks(self, file: str, stop: threading.Event) -> Iterator[tuple[int, bytes]]:
        """Each with the number of lines before it."""
        passed = 0
        for block in self._blocks(file, stop):
            yield passed, block
            passed += block.count(b"\n")

    def _may_match(self, lines: str) -> bool:
        """Searches many lines at once, so that most files need no loop over their lines."""
        with contextlib.suppress(TimeoutError):
            return self._line_by_line or bool(self._pattern.search(lines, timeout=0.05))
        return True

    def _blocks(self, file: str, stop: threading.Event) -> Iterator[bytes]:
        """A file's contents, in blocks of complete lines."""
        path = f"{self._tree.top}/{self._tree.start}{file}"
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with contextlib.suppress(OSError), open(os.open(path, flags), "rb") as opened:
            while not stop.is_set() and (block := opened.read(_BLOCK)):
                yield block + opened.readline(_MAX_LINE_BYTES)


def _cut(line: str) -> str:
    line = line.rstrip("\r")
    return line if len(line) <= MAX_LINE else f"{line[:MAX_LINE]} [line cut]"
