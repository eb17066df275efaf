"""Questions about paths that the sandbox and the file tools share."""

import functools
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from babi_common.userfiles import user_homes


def within(path: str | Path, *folders: str | Path) -> bool:
    """Whether the path is one of the folders or lies in one. Links are not followed."""
    return f"{path}/".startswith(tuple([f"{str(folder).rstrip('/')}/" for folder in folders]))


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


def is_too_wide(folder: str | Path) -> bool:
    """Whether it holds far more than a project or a toolchain, as a home folder does."""
    return str(folder) in _wide_folders(os.environ.get("HOME"))


@functools.lru_cache(maxsize=8)
def _wide_folders(_home: str | None) -> set[str]:
    folders = [home / name for home in user_homes() for name in (".config", ".local/share")]
    folders += map(Path, ("/tmp", "/var/tmp", "/run", "/var/run", "/dev", "/proc"))
    return {str(above) for folder in folders for above in (folder, *folder.parents)}


def user_folder(variable: str, in_home: str) -> Path:
    """The folder that a variable names, or else its usual place."""
    return _folder(os.environ.get(variable), os.environ.get("HOME"), in_home)


@functools.lru_cache(maxsize=64)
def _folder(named: str | None, _home: str | None, in_home: str) -> Path:
    return Path(named or Path.home() / in_home).absolute()


def agent_writes(path: Path, writable: Collection[Path], hidden: Collection[Path]) -> bool:
    """Whether the agent could turn `path` into a link to somewhere else."""
    return any(
        within(path, root)
        and not any(root in folder.parents and folder in path.parents for folder in hidden)
        for root in writable
    )
