"""What a turn changed in its copy of a workspace."""

import filecmp
import os
import stat
from pathlib import Path
from typing import Literal

from msgspec import Struct

from babi_common.diffs import unified_diff

Snapshot = dict[str, tuple[int, int, int, int]]

MAX_DIFFED_BYTES = 256 * 2**10
MAX_DIFFS = 200
NOT_THE_AGENTS_WORK = {".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"}


class FileChange(Struct):
    path: str
    change: Literal["added", "modified", "deleted"]
    diff: str
    """Unified. Empty for a binary or very large file, and after the first `MAX_DIFFS` files."""
    old_mode: str | None = None
    new_mode: str | None = None
    """In octal as Git writes it, such as `100755`. Both are null unless the mode changed."""

    @property
    def summary(self) -> str:
        modes = f" (mode {self.old_mode} to {self.new_mode})" if self.new_mode else ""
        return f"{self.change} {self.path}{modes}"


def snapshot(workspace: Path) -> Snapshot:
    """For each file, values that any write changes. No file is read."""
    marks = {}
    for folder, folders, files in os.walk(workspace):
        folders[:] = [name for name in folders if name not in NOT_THE_AGENTS_WORK]
        prefix = folder[len(str(workspace)) + 1 :]
        for name in files + folders:
            status, path = os.lstat(os.path.join(folder, name)), os.path.join(prefix, name)
            if stat.S_ISDIR(status.st_mode):
                marks[f"{path}/"] = (status.st_mode, 0, 0, 0)
            else:
                marks[path] = (status.st_mode, status.st_ino, status.st_size, status.st_ctime_ns)
    return marks


def file_changes(start: Path, copy: Path, before: Snapshot) -> list[FileChange]:
    """`start` is what the copy was made from, and `before` the copy's snapshot then."""
    after = snapshot(copy)
    changes: list[FileChange] = []
    for path in sorted({path for path, _ in before.items() ^ after.items()}):
        old = start / path if path in before else None
        new = copy / path if path in after else None
        shown = os.fsencode(path).decode(errors="replace")
        change = FileChange(shown, "modified" if old and new else "added" if new else "deleted", "")
        if old and new and before[path][0] != after[path][0]:
            change.old_mode, change.new_mode = f"{before[path][0]:06o}", f"{after[path][0]:06o}"
        elif path.endswith("/") or (old and new and _are_equal(old, new)):
            continue  # A folder that came or went shows in its files.
        change.diff = _diff(shown, old, new) if len(changes) < MAX_DIFFS else ""
        changes.append(change)
    return changes


def _are_equal(old: Path, new: Path) -> bool:
    return _is_plain(old) and _is_plain(new) and filecmp.cmp(old, new, False)


def _is_plain(path: Path) -> bool:
    """A link is never followed: the model could point one at any of the user's files."""
    return path.is_file() and not path.is_symlink() and os.access(path, os.R_OK)


def _diff(path: str, old: Path | None, new: Path | None) -> str:
    sides = []
    for file in (old, new):
        if file and not (_is_plain(file) and file.stat().st_size <= MAX_DIFFED_BYTES):
            return ""
        if b"\0" in (content := file.read_bytes() if file else b""):
            return ""
        sides.append(content)
    # The limit is above any diff of files this size.
    return unified_diff(path, sides[0], sides[1], limit=5 * MAX_DIFFED_BYTES)
