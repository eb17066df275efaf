"""What inside a writable workspace a command must leave as it is."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from babi_common.sandbox import git
from babi_common.sandbox.paths import links_to, within
from babi_common.sandbox.repositories import Before, controls, entry_id, find, small_text


@dataclass
class Protection:
    read_only: set[Path] = field(default_factory=set)
    pinned: set[Path] = field(default_factory=set)
    """Folders that stay writable but cannot be renamed, so none can be swapped for a copy."""
    before: Before = field(default_factory=lambda: Before([], {}))
    """What no mount can protect is restored afterwards, from this."""


def protect(workspace: Path, hidden: Sequence[Path]) -> Protection:
    git_folders, trees = find(str(workspace))
    found = Protection(pinned=set(map(Path, git_folders)))
    in_place = set(map(Path, controls(git_folders, trees)))
    for path in filter(os.path.lexists, in_place):
        found.before.controls.append(entry_id(str(path)))
        if not path.is_symlink():
            found.read_only.add(path)

    found.read_only.update(f for f in found.pinned if _serves_a_tree_outside(f, workspace))

    named = {p for tree in {workspace, *map(Path, trees)} for p in git.obeyed(tree, workspace)}
    named = (named - in_place) | set(filter(os.path.islink, in_place))
    for path in (*named, *hidden):
        real = Path(os.path.realpath(path))
        for place in {real, *links_to(path)} - found.read_only:
            if workspace in place.parents:
                found.pinned.update(filter(os.path.isdir, place.parents))
                if os.path.islink(place):
                    found.before.links[str(place)] = os.readlink(place)
                elif not os.path.exists(place):
                    found.before.links[str(place)] = None
                elif path in named:
                    found.read_only.add(place)
    found.pinned = {folder for folder in found.pinned if workspace in folder.parents}
    return found


def _serves_a_tree_outside(git_folder: Path, workspace: Path) -> bool:
    """In the sandbox such a linked work tree seems gone, so Git would prune its index and HEAD."""
    with contextlib.suppress(OSError):
        if tree := small_text(f"{git_folder}/gitdir"):
            return not within(os.path.normpath(git_folder / tree.strip()), workspace)
    return False
