"""Reads the files that people type and save, with errors that name the file and the cause."""

import contextlib
import io
import os
import pwd
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from babi_common.errors import InputError

MAX_FILE_BYTES = 64 * 2**20


def user_homes() -> set[Path]:
    """`HOME`, and the account's own home folder if that is another, as it can be under sudo."""
    homes = {Path.home()}
    with contextlib.suppress(KeyError):
        homes.add(Path(pwd.getpwuid(os.getuid()).pw_dir))
    return {home.resolve() for home in homes}


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    """UTF-8 text, without a byte-order mark, with `\\n` line ends."""
    with _opened(path) as file:
        return decode_text(str(path), file, max_bytes)


def read_bytes(path: Path) -> bytes:
    """Up to one byte more than the limit."""
    with _opened(path) as file:
        return file.read(MAX_FILE_BYTES + 1)


def decode_text(name: str, file: BinaryIO, max_bytes: int = MAX_FILE_BYTES) -> str:
    try:
        with io.TextIOWrapper(file, encoding="utf-8-sig") as decoded:
            text = decoded.read(max_bytes + 1)
    except UnicodeDecodeError:
        raise InputError(f"{name}: not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > max_bytes:
        raise InputError(f"{name}: larger than the limit of {max_bytes:,} bytes")
    if "\0" in text:
        raise InputError(f"{name}: holds NUL bytes, so it is not UTF-8 text. Save it as UTF-8.")
    return text


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def remove_folder(folder: Path) -> None:
    """Remove all that can be, even from folders that an agent left read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_dir() and not folder.is_symlink():
        for parent, folders, _ in os.walk(folder):
            for path in (os.path.join(parent, name) for name in folders):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
        shutil.rmtree(folder, ignore_errors=True)
