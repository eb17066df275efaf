"""What undo must know of a Git folder. It is copied as plain files, and Git is never run."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from babi_common.features.undo.archive import Batch, inside
from babi_common.sandbox import git
from babi_common.sandbox.paths import work_tree
from babi_common.sandbox.repositories import small_text
from babi_common.userfiles import user_homes

FETCHED = re.compile(rb"/FETCH_HEAD|(/logs)?/refs/remotes/.*")
"""What editors change by themselves, as they fetch every few minutes."""

_GIT_FOLDER = re.compile(rb".*?\.git(?=/|$)", re.DOTALL)
_OBJECT = re.compile(rb"(.*/objects)/([0-9a-f]{2}|pack)(/.*)?", re.DOTALL)
_OF_THE_MAIN_TREE = re.compile(rb"(logs/)?[A-Z_]+|index(\.lock)?|(rebase-\w+|sequencer)(/.*)?")


def folders_outside(workspace: Path) -> list[Path]:
    """The Git folder of a workspace that is a subfolder of a repository, or a linked work tree."""
    repository = git.find_repository(workspace)
    if repository is None or repository.top in user_homes() - {workspace}:
        return []
    return [repository.common]


def repository_of(path: bytes, workspace: bytes, outside: list[bytes]) -> bytes | None:
    """The Git folder that holds the path."""
    if inside(path, workspace):
        found = _GIT_FOLDER.match(path, len(workspace))
        return workspace + found[0] if found else None
    return next((folder for folder in outside if inside(path, folder)), None)


def objects_folder(path: bytes) -> bytes | None:
    """If the path is one of Git's objects or packs, the `objects` that holds it."""
    found = _OBJECT.fullmatch(path)
    return found[1] if found else None


def staged(index: bytes) -> list[bytes]:
    """An index without its times and caches, which even `git status` rewrites."""
    version, count = int.from_bytes(index[4:8]), int.from_bytes(index[8:12])
    if not index.startswith(b"DIRC") or version not in (2, 3, 4):
        return [index]
    flags = 40 + (32 if index[-32:] == hashlib.sha256(index[:-32]).digest() else 20)
    entries, at = [], 12
    try:
        for _ in range(count):
            name = at + flags + (4 if index[at + flags] & 0x40 else 2)
            # In version 4, a name follows a number that may be 0, and is not padded.
            end = index.index(b"\0", name + (version == 4))
            entries.append(index[at + 24 : at + 28] + index[at + 40 : end])
            at = end + 1 if version == 4 else at + ((end - at + 8) & ~7)
    except (IndexError, ValueError):
        return [index]
    return [index] if index.startswith(b"link", at) else entries  # A split index is not read.


def without_other_trees(changes: Batch, workspace: bytes, outside: list[bytes]) -> Batch:
    """Leave out the HEAD, index and branch of each other work tree, where others are at work."""
    made_or_removed = {change.path for change in changes if not (change.before and change.after)}
    repositories = {repository_of(change.path, workspace, outside) for change in changes}
    for common in filter(None, repositories):
        for own, head in _other_trees(common, workspace):
            if own + b"/HEAD" in made_or_removed:
                continue
            branch = head.removeprefix(b"ref: ").strip()
            refs = (common + b"/" + branch, common + b"/logs/" + branch)
            changes = [
                change
                for change in changes
                if not _belongs_to(change.path, own, common)
                # A ref that `git gc` has packed must come back with the old packed-refs.
                and not (change.path in refs and change.after)
            ]
    return changes


def _other_trees(common: bytes, workspace: bytes) -> Iterator[tuple[bytes, bytes]]:
    """For each work tree that the workspace is not in and does not hold, its folder and HEAD."""
    ours = os.fsencode(work_tree(Path(os.fsdecode(workspace))) or "")
    with suppress(OSError):
        linked = [common + b"/worktrees/" + name for name in os.listdir(common + b"/worktrees")]
        for own in (common, *linked):
            with suppress(OSError):
                dot_git = common if own == common else os.path.join(own, _text(own + b"/gitdir"))
                tree = os.path.dirname(os.path.normpath(dot_git.strip()))
                if tree != ours and not inside(tree, workspace):
                    yield own, _text(own + b"/HEAD")


def _belongs_to(path: bytes, own: bytes, common: bytes) -> bool:
    if not inside(path, own):
        return False
    return own != common or bool(_OF_THE_MAIN_TREE.fullmatch(path, len(own) + 1))


def _text(path: bytes) -> bytes:
    return os.fsencode(small_text(os.fsdecode(path)) or "")
