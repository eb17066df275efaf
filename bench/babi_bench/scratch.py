"""Throwaway folders and logs. A worker in the user's own Python has no `babi_common`."""

import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

_LOCK = "in-use"


def locked_folder(prefix: str) -> tuple[Path, IO[bytes]]:
    """A new temporary folder, which `remove_abandoned` leaves alone until the file is closed."""
    folder = Path(tempfile.mkdtemp(prefix=prefix)).resolve()
    lock = (folder / "locking").open("wb")
    fcntl.flock(lock, fcntl.LOCK_EX)
    os.rename(lock.name, folder / _LOCK)  # No other process ever sees it unlocked.
    return folder, lock


def remove_abandoned(prefix: str) -> None:
    """Remove the locked folders of this user's processes that were killed."""
    for folder in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
        with suppress(OSError):
            if folder.lstat().st_uid == os.getuid() and not folder.is_symlink():
                with (folder / _LOCK).open("r+b") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    remove_folder(folder)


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
