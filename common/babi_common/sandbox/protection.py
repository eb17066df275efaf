"""What a command must leave as it is, in the folders that it can write."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from babi_common.sandbox import git
from babi_common.sandbox.access import Access
from babi_common.sandbox.paths import links_to, within
from babi_common.sandbox.repositories import Before, controls, entry_id, find, small_text

_SHARED_BY_WORK_TREES = {"objects", "refs", "logs", "packed-refs", "reftable", "lfs", "rr-cache"}
_NOT_FOR_A_COMMIT = {"modules", "worktrees", "info"}


@dataclass
class Protection:
    roots: list[str] = field(default_factory=list)
    """The folders that the command can write, the workspace first."""
    read_only: set[Path] = field(default_factory=set)
    pinned: set[Path] = field(default_factory=set)
    """Folders that stay writable but cannot be renamed, so none can be swapped for a copy."""
    before: Before = field(default_factory=lambda: Before([], {}, []))
    """What no mount can protect is restored afterwards, from this."""


def protect(access: Access, hidden: Sequence[Path], *, seal: bool = False) -> Protection:
    """With `seal`, no Git folder can be written.

    A background job needs that: a file's protection ends when the user's Git replaces the file.
    """
    workspace, repository = access.workspace, access.repository
    writable = [*access.writable(), *([repository.common] if repository and not seal else [])]
    roots = [str(root) for root in dict.fromkeys(writable)]
    git_folders, trees = find(roots)
    found = Protection(roots, pinned=set(map(Path, git_folders)))
    in_place = set(map(Path, controls(git_folders, trees)))
    for path in filter(os.path.lexists, in_place):
        found.before.controls.append(entry_id(str(path)))
        if not path.is_symlink():
            found.read_only.add(path)

    own = repository and repository.own
    found.read_only.update(f for f in found.pinned - {own} if _serves_a_tree_outside(f, workspace))
    if seal:
        found.before.sealed.extend(folder for folder in git_folders if folder != str(workspace))
        found.read_only.update(map(Path, found.before.sealed))
    elif repository:
        found.read_only.update(_not_for_a_commit(repository))

    named = {p for tree in {workspace, *map(Path, trees)} for p in git.obeyed(tree, workspace)}
    named = (named - in_place) | set(filter(os.path.islink, in_place))
    for path in (*named, *hidden):
        real = Path(os.path.realpath(path))
        for place in {real, *links_to(path)} - found.read_only:
            if within(place.parent, *roots):
                found.pinned.update(filter(os.path.isdir, place.parents))
                if os.path.islink(place):
                    found.before.links[str(place)] = os.readlink(place)
                elif not os.path.exists(place):
                    found.before.links[str(place)] = None
                elif path in named:
                    found.read_only.add(place)
    found.pinned = {
        folder
        for folder in found.pinned
        if within(folder, *roots) and (folder == own or found.read_only.isdisjoint(folder.parents))
    }
    return found


def _not_for_a_commit(repository: git.Repository) -> Iterator[Path]:
    """In a Git folder outside the workspace. Git takes its locks there, so it stays writable."""
    is_linked = repository.own != repository.common
    with contextlib.suppress(OSError):
        for entry in os.scandir(repository.common):
            is_shared = entry.name in _SHARED_BY_WORK_TREES
            if not entry.is_symlink() and (
                not is_shared if is_linked else entry.name in _NOT_FOR_A_COMMIT
            ):
                yield Path(entry)
    if is_linked:
        yield repository.own / "gitdir"


def _serves_a_tree_outside(git_folder: Path, workspace: Path) -> bool:
    """In the sandbox such a linked work tree seems gone, so Git would prune its index and HEAD."""
    with contextlib.suppress(OSError):
        if tree := small_text(f"{git_folder}/gitdir"):
            return not within(os.path.normpath(git_folder / tree.strip()), workspace)
    return False
