"""Throwaway folders and logs. A worker in the user's own Python has no `babi_common`."""

import os
import shutil
from pathlib import Path
from typing import IO


def remove_folder(folder: Path) -> None:
    """Remove all that can be, even from folders that an agent left read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_dir() and not folder.is_symlink():
        for parent, folders, _ in os.walk(folder):
            for path in (os.path.join(parent, name) for name in folders):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
        shutil.rmtree(folder, ignore_errors=True)


def tail(file: IO[bytes], size: int) -> str:
    file.seek(max(file.seek(0, os.SEEK_END) - size, 0))
    return file.read().decode(errors="replace").strip()
