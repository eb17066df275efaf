"""What inside a writable workspace a command must leave as it is."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from babi_common.sandbox import git
from babi_common.sandbox.repositories import Before, controls, entry_id, find


@dataclass
class Guard:
    read_only: set[Path] = field(default_factory=set)
    pinned: set[Path] = field(default_factory=set)
    """Folders that stay writable but cannot be renamed, so none can be swapped for a copy."""
    before: Before = field(default_factory=lambda: Before([], {}))
    """What no mount can protect is put right afterwards, from this."""


def guard(workspace: Path, hidden: Sequence[Path]) -> Guard:
    git_folders, trees = find(str(workspace))
    found = Guard(pinned=set(map(Path, git_folders)))
    in_place = set(map(Path, controls(git_folders, trees)))
    for path in filter(os.path.lexists, in_place):
        found.before.controls.append(entry_id(str(path)))
        if not path.is_symlink():
            found.read_only.add(path)

    named = {p for tree in {workspace, *map(Path, trees)} for p in git.obeyed(tree, workspace)}
    named = (named - in_place) | set(filter(os.path.islink, in_place))
    for path in (*named, *hidden):
        real = Path(os.path.realpath(path))
        for place in {real, *_links(path)} - found.read_only:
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


def _links(path: Path, depth: int = 0) -> Iterator[Path]:
    """Every link that is followed on the way to `path`."""
    for step in (path, *path.parents):
        if depth < 8 and os.path.islink(step):
            link = Path(os.path.realpath(step.parent), step.name)
            yield link
            yield from _links(link.parent / link.readlink(), depth + 1)
