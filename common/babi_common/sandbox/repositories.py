"""Finds a workspace's Git repositories, and disables what a command added to them.

A mount can protect only what exists. Hooks and config that appear during a command are set aside
as it ends. If Babi dies first, this file runs as a script, so it needs the standard library alone.
"""

import contextlib
import functools
import json
import os
import re
import stat
import sys
import time
from collections.abc import Container, Iterator
from typing import NamedTuple

CONTROLS = ("config", "config.worktree", "commondir", "hooks")
"""The entries of a Git folder that can make Git run a program."""

SET_ASIDE = ".untrusted"

_SECTION = re.compile(r'\[(\w+)(?: "[^"\\]*")?\]')
_SETTING = re.compile(r"(\w+) = [^\\\r]*")
_HARMLESS = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks|autocrlf"
    r"|precomposeunicode)|extensions\.(objectformat|refstorage)|user\.(name|email)|commit\.gpgsign"
    r"|remote\.(url|fetch|tagopt|mirror)|branch\.(remote|merge)|submodule\.(url|active)"
)


class Before(NamedTuple):
    controls: list[str]
    """The `entry_id` of each control that the command found there."""
    links: dict[str, str | None]
    """Protected paths that were links, with their targets, or that did not exist."""
    sealed: list[str]
    """Git folders that the command could not write. What changes there is the user's doing."""


class _Folder(NamedTuple):
    changed: int
    subfolders: list[str]
    is_git: bool
    has_dot_git: bool


@functools.lru_cache(maxsize=16)
def _last_walk(_root: str) -> list[dict[str, _Folder]]:
    return [{}]


def is_git_folder(names: Container[str]) -> bool:
    """Whether Git could take a folder with these entries for a repository, whatever its name."""
    return "HEAD" in names and ("commondir" in names or ("objects" in names and "refs" in names))


def find(roots: list[str]) -> tuple[list[str], list[str]]:
    """The Git folders, and the folders that hold a `.git`. Unchanged folders are not reread."""
    last = _last_walk(roots[0])
    # File times are coarse, so a folder that changed just now may change again unnoticed.
    settled = time.time_ns() - 2 * 10**9
    known, walk, pending = last[0], {}, roots.copy()
    git_folders, trees = [], []
    while pending:
        path = pending.pop()
        try:
            changed = os.lstat(path).st_ctime_ns
            folder = known.get(path)
            if folder is None or folder.changed != changed:
                folder = _read_folder(path, changed)
        except OSError:
            continue
        if changed < settled:
            walk[path] = folder
        pending += folder.subfolders
        if folder.is_git:
            git_folders.append(path)
        if folder.has_dot_git:
            trees.append(path)
    last[0] = walk
    return sorted(git_folders), sorted(trees)


def _read_folder(path: str, changed: int) -> _Folder:
    with _unlocked(path), os.scandir(path) as listing:
        entries = list(listing)
    names = {entry.name for entry in entries}
    subfolders = [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
    is_git = path.endswith("/.git") or is_git_folder(names)
    return _Folder(changed, subfolders, is_git, ".git" in names)


@contextlib.contextmanager
def _unlocked(folder: str, needs: int = os.R_OK) -> Iterator[None]:
    """Git needs neither to list a folder nor to write it in order to obey what is in it."""
    if os.access(folder, needs):
        yield
        return
    mode = stat.S_IMODE(os.lstat(folder).st_mode)
    os.chmod(folder, mode | stat.S_IRWXU)
    try:
        yield
    finally:
        os.chmod(folder, mode)


def controls(git_folders: list[str], trees: list[str]) -> list[str]:
    """Where these repositories could be told to run a program. A `.git` file leads elsewhere."""
    paths = {f"{folder}/{name}" for folder in git_folders for name in CONTROLS}
    files = {f"{tree}/.git" for tree in trees}.difference(git_folders)
    return sorted(paths.union(filter(_leads_somewhere, files)))


def _leads_somewhere(path: str) -> bool:
    """uv keeps an empty `.git` in its cache, and fails if it cannot write that."""
    with contextlib.suppress(OSError):
        status = os.lstat(path)
        return bool(status.st_size) or not stat.S_ISREG(status.st_mode)
    return False


def entry_id(path: str) -> str:
    """Names an entry of a folder in a way that survives moving the folder."""
    folder, name = os.path.split(path)
    return f"{os.lstat(folder).st_ino}/{name}/{_link_target(path) or ''}"


def sweep(roots: list[str], before: Before) -> list[str]:
    """Set aside what a command put in a protected place, and return those places.

    `roots` are the folders that it could write, the workspace first.
    """
    changed = []
    writable, sealed = (tuple(f"{path}/" for path in each) for each in (roots, before.sealed))
    for path, target in before.links.items():
        with contextlib.suppress(OSError):
            inside = f"{os.path.realpath(os.path.dirname(path))}/".startswith(writable)
            if inside and (_link_target(path) != target if target else os.path.lexists(path)):
                changed.append(path)
                _set_aside(path, link=target)

    git_folders, trees = find(roots)
    known = set(before.controls)
    for path in controls(git_folders, trees):
        with contextlib.suppress(OSError):
            if (
                os.path.lexists(path)
                and not path.startswith(sealed)
                and entry_id(path) not in known
            ):
                text = small_text(path)
                if not _is_harmless(path, text, git_folders):
                    changed.append(path)
                    is_config = os.path.basename(path).startswith("config")
                    _set_aside(path, text=harmless_config(text) if text and is_config else "")
    return [os.path.relpath(path, roots[0]) for path in changed]


def _link_target(path: str) -> str | None:
    return os.readlink(path) if os.path.islink(path) else None


def small_text(path: str) -> str | None:
    status = os.lstat(path)
    if not (stat.S_ISREG(status.st_mode) and status.st_size < 2**20 and os.access(path, os.R_OK)):
        return None
    with open(path, "rb") as file:
        return os.fsdecode(file.read())


def _is_harmless(path: str, text: str | None, git_folders: list[str]) -> bool:
    folder, name = os.path.split(path)
    if name == "hooks":
        listable = stat.S_ISDIR(os.lstat(path).st_mode) and os.access(path, os.R_OK)
        return listable and all(hook.endswith(".sample") for hook in os.listdir(path))
    if text is None or "\0" in text:
        return False
    if name.startswith("config"):
        return harmless_config(text) == text
    if name == "commondir":
        return text == "../..\n" and folder.rsplit("/", 2)[0] in git_folders
    target = os.path.join(folder, text.removeprefix("gitdir: ").rstrip("\r\n"))
    return os.path.realpath(target) in git_folders


def _set_aside(path: str, *, link: str | None = None, text: str = "") -> None:
    """Rename `path`, and put a link or a file in its place if one is given."""
    with _unlocked(os.path.dirname(path), os.W_OK):
        aside = path + SET_ASIDE
        if os.path.lexists(aside):
            aside += f"-{os.urandom(4).hex()}"
        if os.path.lexists(path):
            os.rename(path, aside)
        if link:
            os.symlink(link, path)
        elif text:
            with open(path, "xb") as file:
                file.write(os.fsencode(text))


def harmless_config(text: str) -> str:
    """Only the lines that are written as Git writes them and cannot name a program."""
    kept, section = [], ""
    for line in text.split("\n")[:-1]:
        bare = line.strip(" \t")
        if bare.startswith("["):
            header = _SECTION.fullmatch(bare)
            section = header[1] if header else ""
            keep = bool(header)
        else:
            setting = _SETTING.fullmatch(bare)
            keep = not bare or bool(
                setting and _HARMLESS.fullmatch(f"{section}.{setting[1]}".lower())
            )
        if keep:
            kept.append(f"{line}\n")
    return "".join(kept)


if __name__ == "__main__":
    sweep(sys.argv[2:], Before(*json.loads(sys.argv[1])))
