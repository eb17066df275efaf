"""Questions about paths that the sandbox and the file tools share."""

import os
from collections.abc import Iterator
from pathlib import Path


def within(path: str | Path, *folders: str | Path) -> bool:
    """Whether the path is one of the folders or lies in one. Links are not followed."""
    return f"{path}/".startswith(tuple(f"{str(folder).rstrip('/')}/" for folder in folders))


def links_to(path: Path, depth: int = 0) -> Iterator[Path]:
    """Every link that is followed on the way to `path`."""
    for step in (path, *path.parents):
        if depth < 8 and os.path.islink(step):
            link = Path(os.path.realpath(step.parent), step.name)
            yield link
            yield from links_to(link.parent / link.readlink(), depth + 1)


def work_tree(folder: Path) -> Path | None:
    """The top of the Git repository that holds the folder."""
    return next((p for p in (folder, *folder.parents) if os.path.lexists(f"{p}/.git")), None)
