"""Writes a file whole or not at all."""

import contextlib
import errno
import os
import stat
from pathlib import Path

from babi_common.features.files.paths import open_parent, require_regular


def write_atomically(real: Path, data: bytes) -> None:
    """Write to a resolved path, make missing folders, and keep the file's mode and owner.

    After an `OSError`, such as a full disk, the file is as it was.
    """
    with open_parent(real, create=True) as folder:
        old = _writable_status(real.name, folder)
        draft = f".babi-{os.urandom(6).hex()}.tmp"
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        descriptor = os.open(draft, flags, 0o600 if old else 0o666, dir_fd=folder)
        try:
            with open(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                if old:
                    with contextlib.suppress(OSError):  # Only root can give a file away.
                        os.fchown(descriptor, old.st_uid, old.st_gid)
                    os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
                os.fsync(descriptor)
            os.replace(draft, real.name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            os.unlink(draft, dir_fd=folder)
            raise


def _writable_status(name: str, folder: int) -> os.stat_result | None:
    try:
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
    except FileNotFoundError:
        return None
    require_regular(status)
    if not os.access(name, os.W_OK, dir_fd=folder):
        raise PermissionError(errno.EACCES, "The file is read-only")
    return status
