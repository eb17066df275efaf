"""Finds the lines that match a regular expression, with ripgrep or without it."""

import contextlib
import dataclasses
import functools
import itertools
import os
import re
import threading
from collections.abc import Iterator

from babi_common.errors import ToolError
from babi_common.features.files.listing import Tree, in_thread
from babi_common.features.files.patterns import MATCH_SECONDS, compile_pattern

MAX_LINE = 300
_BLOCK = 2**20
_MAX_WHOLE_LINE = 16 * 2**20
_RIPGREP_LINE = re.compile(rb"([^\0]+)\0(\d+):([^\n]*)\n")
# Tried on many lines at once, these could miss a match. ripgrep 13 never ends on `\z`.
_SEES_PAST_THE_LINE = re.compile(r"\\[AZz]|\(\?<?!|[*+?}]\+|\(\?>")
_READ_DIFFERENTLY = re.compile(r"\[:\^?[a-z]+:\]|\\[<>]")

Match = tuple[str, int, str]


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

    async def files(self) -> list[str]:
        found = await self._tree.ripgrep_files("--files-with-matches", *self._options)
        return sorted(await in_thread(self._scan_tree) if found is None else found)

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

    def _scan_tree(self, stop: threading.Event) -> list[str]:
        return [file for file in self._tree.walk(stop) if any(self._scan(file, stop))]

    def _text_files(self, files: list[str], stop: threading.Event) -> list[str]:
        return [f for f in files if not any(b"\0" in block for block in self._blocks(f, stop))]

    def _scan(self, file: str, stop: threading.Event) -> Iterator[Match]:
        search = functools.partial(self._pattern.search, concurrent=True, timeout=MATCH_SECONDS)
        passed = 0
        for block in self._blocks(file, stop):
            if b"\0" in block:
                return
            text = block.decode("utf-8" if passed else "utf-8-sig", "replace").replace("\r\n", "\n")
            if self._may_match(text):
                for number, line in enumerate(text.removesuffix("\n").split("\n"), passed + 1):
                    if stop.is_set():
                        return
                    if search(line):
                        yield file, number, _cut(line)
            passed += block.count(b"\n")

    def _may_match(self, lines: str) -> bool:
        """A quick look at many lines at once, which spares most files the loop over each."""
        with contextlib.suppress(TimeoutError):
            return self._line_by_line or bool(self._pattern.search(lines, timeout=0.05))
        return True

    def _blocks(self, file: str, stop: threading.Event) -> Iterator[bytes]:
        """A file's contents, in runs of whole lines."""
        path = f"{self._tree.top}/{self._tree.start}{file}"
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with contextlib.suppress(OSError), open(os.open(path, flags), "rb") as opened:
            while not stop.is_set() and (block := opened.read(_BLOCK)):
                yield block + opened.readline(_MAX_WHOLE_LINE)


def _cut(line: str) -> str:
    line = line.rstrip("\r")
    return line if len(line) <= MAX_LINE else f"{line[:MAX_LINE]} [line cut]"
