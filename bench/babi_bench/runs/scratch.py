"""Throwaway folders."""

import os
import shutil
from pathlib import Path


def remove_folder(folder: Path) -> None:
    """Remove all that can be, even from folders that an agent left read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_dir() and not folder.is_symlink():
        for parent, folders, _ in os.walk(folder):
            for path in (os.path.join(parent, name) for name in folders):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
        shutil.rmtree(folder, ignore_errors=True)
