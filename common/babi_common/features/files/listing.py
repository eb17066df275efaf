"""Lists the files that .gitignore leaves, with ripgrep where there is one."""

import asyncio
import contextlib
import functools
import os
import re
import subprocess
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from babi_common.features.files.paths import open_file, private_paths
from babi_common.features.files.patterns import (
    MATCH_SECONDS,
    IgnoreRules,
    compile_pattern,
    glob_source,
)
from babi_common.sandbox.environment import find_program
from babi_common.sandbox.paths import within, work_tree
from babi_common.settings import Settings

T = TypeVar("T")
Rules = tuple[tuple[int, IgnoreRules], ...]
"""The rules in force, innermost first, each with the length of its folder's path."""

MAX_IGNORE_BYTES = 2**20

_PLAIN_NAME = re.compile(r"(?:[\w.-]|\*(?!\*)|\{[\w.]+(?:,[\w.]+)*\})+")

# Only .gitignore files count, so that results do not depend on whose machine this is.
_WALK = (
    *("--hidden", "--glob=!.git", "--no-require-git", "--ignore-file=/dev/stdin"),
    *(f"--no-ignore-{kind}" for kind in ("dot", "exclude", "global", "parent", "messages")),
)


async def list_files(settings: Settings) -> list[str]:
    """The workspace's files: relative paths, sorted."""
    files = await Tree.at(settings, settings.workspace).files()
    return sorted(path if path.isascii() else as_text(path) for path in files)


def as_text(names: str) -> str:
    """File names need not be UTF-8."""
    return os.fsencode(names).decode(errors="replace")


def name_options(glob: str) -> list[str]:
    """Options that keep ripgrep to the file names that a glob can match, if it can read them."""
    folders, _, name = glob.rpartition("/")
    by_name = name.strip("*") and _PLAIN_NAME.fullmatch(name) and "{" not in folders
    return [f"--type-add=wanted:{name}", "--type=wanted"] if by_name else []


@dataclass
class Tree:
    """The files under `top/start`, to which the .gitignore files from `top` down apply."""

    top: str
    start: str
    """Empty, or a relative path that ends in `/`."""
    rules: Rules
    private: tuple[str, ...]
    ripgrep: str | None

    @classmethod
    def at(cls, settings: Settings, folder: Path) -> "Tree":
        """The rules above a folder apply, unless they ignore the very folder that is asked for."""
        workspace, tops = settings.workspace, [folder]
        if folder.is_relative_to(workspace):
            tops = [work_tree(workspace) or workspace, workspace, folder]
        elif (above := work_tree(workspace)) and folder.is_relative_to(above):
            tops = [above, folder]
        for top in tops:
            start = "".join(f"{part}/" for part in folder.relative_to(top).parts)
            if (rules := _rules_down_to(str(top), start)) is not None:
                break
        secrets = [path for path in private_paths(settings) if within(path, folder)]
        private = tuple(f"{os.path.relpath(p, folder)}/" for p in secrets if os.path.lexists(p))
        ripgrep = find_program("rg", workspace) if start.isprintable() else None
        return cls(str(top), start, rules or (), private, ripgrep)

    async def files(self, glob: str = "**") -> list[str]:
        """The paths, relative to the start, that match the glob."""
        wanted = compile_pattern(rf"\0({glob_source(glob)})(?=\0)", "glob")
        only = name_options(glob)
        by_name, folders = bool(only), glob.rpartition("/")[0]
        if "**" not in glob:
            only.append(f"--max-depth={(self.start + glob).count('/') + 1}")
        found = await self.ripgrep_files("--files", *only)
        already_matched = found is not None and by_name and folders == "**"
        if found is None:
            found = await in_thread(self.walk)
        if already_matched or glob in ("**", "**/*"):
            return found
        listing = "\0".join(["", *found, ""])
        return await asyncio.to_thread(
            wanted.findall, listing, concurrent=True, timeout=MATCH_SECONDS
        )

    async def ripgrep_files(self, *options: str) -> list[str] | None:
        """The files that ripgrep names, or None if it is missing or rejects the options."""
        # Starting at the top keeps every .gitignore in force. These weaker rules lead to the start.
        steps = re.sub(r"[^\w/]", r"\\\g<0>", self.start).split("/")[:-1]
        route = "".join(
            f"/{''.join(f'{step}/' for step in steps[:depth])}*\n!/{'/'.join(steps[: depth + 1])}\n"
            for depth in range(len(steps))
        )
        # Given again as clean text, since ripgrep misreads a byte-order mark and GBK.
        route += _ignore_text(self.top)
        output = await self.run_ripgrep(*_WALK, *options, "./", stdin=os.fsencode(route))
        if output is None:
            return None
        # No loop over the paths, which would cost as much as ripgrep does.
        paths = f"\0{os.fsdecode(output)}".split(f"\0./{self.start}")[1:]
        if self.start:
            paths = [path.partition("\0")[0] for path in paths]
        elif paths:
            paths[-1] = paths[-1].removesuffix("\0")
        return self._public(paths)

    async def run_ripgrep(self, *arguments: str, stdin: bytes = b"") -> bytes | None:
        if self.ripgrep is None:
            return None
        command = [self.ripgrep, "--no-config", "--no-messages", "--null", *arguments]
        pipe = subprocess.PIPE
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, cwd=self.top)
        try:
            # In a thread, since the event loop would wake for each of many small writes.
            output, stderr = await asyncio.to_thread(process.communicate, stdin)
        finally:
            process.kill()
        # Status 2 with no stderr means only that some file could not be read.
        rejected = process.returncode == 2 and stderr and not output
        return output if process.returncode in (0, 1, 2) and not rejected else None

    def walk(self, stop: threading.Event) -> list[str]:
        return self._public([path[len(self.start) :] for path in self._walk(stop)])

    def _walk(self, stop: threading.Event) -> Iterator[str]:
        pending = [(self.start, self.rules)]
        while pending and not stop.is_set():
            folder, rules = pending.pop()
            try:
                entries = list(os.scandir(f"{self.top}/{folder}"))
            except OSError:
                continue
            if any(entry.name == ".gitignore" for entry in entries):
                rules = _with_rules_of(self.top, folder, rules)
            for entry in entries:
                is_folder = entry.is_dir(follow_symlinks=False)
                name = f"{entry.name}/" if is_folder else entry.name
                if entry.name == ".git" or _ignored(rules, folder + name, name):
                    continue
                if is_folder:
                    pending.append((folder + name, rules))
                elif entry.is_file(follow_symlinks=False):
                    yield folder + name

    def _public(self, paths: list[str]) -> list[str]:
        if not self.private:
            return paths
        return [p for p in paths if not f"{p}/".startswith(self.private)]


async def in_thread(work: Callable[[threading.Event], T]) -> T:
    """Run `work(stop)` in a thread. `stop` is set once nobody waits for the result."""
    stop = threading.Event()
    try:
        return await asyncio.to_thread(work, stop)
    finally:
        stop.set()


def _rules_down_to(top: str, start: str) -> Rules | None:
    """The rules of the folders above `start`, or None if they ignore it."""
    folder = ""
    rules: Rules = ()
    for step in start.split("/")[:-1]:
        rules = _with_rules_of(top, folder, rules)
        folder += f"{step}/"
        if step == ".git" or _ignored(rules, folder, f"{step}/"):
            return None
    return rules


def _with_rules_of(top: str, folder: str, outer: Rules) -> Rules:
    text = _ignore_text(f"{top}/{folder}")
    return ((len(folder), _parsed(text)), *outer) if text else outer


def _ignored(rules: Rules, path: str, name: str) -> bool:
    for skip, file in rules:
        if (verdict := file.verdict(path[skip:], name)) is not None:
            return verdict
    return False


def _ignore_text(folder: str) -> str:
    with (
        contextlib.suppress(OSError),
        open_file(Path(os.path.realpath(f"{folder}/.gitignore"))) as file,
    ):
        return file.read(MAX_IGNORE_BYTES).decode("utf-8-sig", "replace")
    return ""


_parsed = functools.lru_cache(maxsize=256)(IgnoreRules)
