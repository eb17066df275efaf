"""Reads the files that people type and save, with errors that name the file and the cause."""

import contextlib
import os
import pwd
from pathlib import Path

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
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(max_bytes + 1)
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(text) > max_bytes:
        raise InputError(f"{path}: larger than the limit of {max_bytes:,} bytes")
    if "\0" in text:
        raise InputError(f"{path}: holds NUL bytes, so it is not UTF-8 text. Save it as UTF-8.")
    return text
