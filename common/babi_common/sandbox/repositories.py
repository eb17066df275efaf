"""Finds a workspace's Git repositories, and disarms what a command added to them.

A mount can protect only what exists. Hooks and config that appear during a command are set aside
as it ends. If Babi dies first, this file runs as a script, so it needs the standard library alone.
"""

import contextlib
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


class _Folder(NamedTuple):
    changed: int
    subfolders: list[str]
    is_git: bool
    has_dot_git: bool


_last_walk: dict[str, _Folder] = {}


def is_git_folder(names: Container[str]) -> bool:
    """Whether Git could take a folder with these entries for a repository, whatever its name."""
    return "HEAD" in names and ("commondir" in names or ("objects" in names and "refs" in names))


def find(workspace: str) -> tuple[list[str], list[str]]:
    """The Git folders, and the folders that hold a `.git`. Unchanged folders are not reread."""
    global _last_walk
    # File times are coarse, so a folder that changed just now may change again unnoticed.
    settled = time.time_ns() - 2 * 10**9
    known, walk, pending = _last_walk, {}, [workspace]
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
    _last_walk = walk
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


def entry_id(folder: str, name: str) -> str:
    """Names an entry of a folder in a way that survives moving the folder."""
    return f"{os.lstat(folder).st_ino}/{name}"


def sweep(workspace: str, *trusted: str) -> list[str]:
    """Disarm each control that is not among the `trusted` entry ids. Returns their paths.

    An absolute path among them is a file that Git's config names and that did not exist.
    """
    git_folders, trees = find(workspace)
    suspects = [(folder, name) for folder in git_folders for name in CONTROLS]
    suspects += [(tree, ".git") for tree in trees if f"{tree}/.git" not in git_folders]
    suspects += [os.path.split(path) for path in trusted if os.path.isabs(path)]
    known, disarmed = set(trusted), []
    for folder, name in suspects:
        path = f"{folder}/{name}"
        with contextlib.suppress(OSError):
            if os.path.lexists(path) and entry_id(folder, name) not in known:
                with _unlocked(folder, os.W_OK):
                    if _disarm(path, workspace, git_folders):
                        disarmed.append(os.path.relpath(path, workspace))
    return disarmed


def _disarm(path: str, workspace: str, git_folders: list[str]) -> bool:
    folder, name = os.path.split(path)
    if not f"{os.path.realpath(folder)}/".startswith(f"{workspace}/"):
        return False
    mode, kept = os.lstat(path).st_mode, None
    if stat.S_ISDIR(mode) and name == "hooks" and os.access(path, os.R_OK):
        if all(hook.endswith(".sample") for hook in os.listdir(path)):
            return False
    elif stat.S_ISREG(mode) and os.access(path, os.R_OK):
        with open(path, encoding="latin-1", newline="") as file:
            text = file.read(2**20)
        if name in ("commondir", ".git"):
            target = os.path.join(folder, text.removeprefix("gitdir: ").rstrip("\r\n"))
            if "\0" not in text and os.path.realpath(target.encode("latin-1", "ignore")) in map(
                os.fsencode, git_folders
            ):
                return False
        elif folder in git_folders and (kept := harmless_config(text)) == text:
            return False
    aside = path + SET_ASIDE
    while os.path.lexists(aside):
        aside += SET_ASIDE
    os.rename(path, aside)
    if kept:
        with open(path, "x", encoding="latin-1", newline="") as file:
            file.write(kept)
    return True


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
    sweep(*sys.argv[1:])
