"""A session's own `/tmp` and home folder. They last from one start of Babi to the next."""

import contextlib
import hashlib
import os
import re
import stat
import time
from pathlib import Path

from babi_common.userfiles import remove_folder

KEPT_DAYS = 7
MAX_ENTRIES_SEARCHED = 2_000

# Tools' own caches and state, which are not worth a notice.
_HOUSEKEEPING = re.compile(
    r"\.?(cache|state|telemetry|registry|git|pkg|npm|gradle|m2|nuget|pnpm|mise|pki|java|lesshst)"
    r"|\..*(history|hsts|cache.*)"
)


class PrivateFolder:
    def __init__(self, babi_home: Path, session_id: str) -> None:
        name = hashlib.sha256(session_id.encode(errors="replace")).hexdigest()[:20]
        self.path = babi_home / "commands" / name
        self.tmp, self.home, self.jobs = (self.path / part for part in ("tmp", "home", "jobs"))
        self._reported: set[str] = set()

    def prepare(self) -> None:
        """Make the folders. A new session's first command also removes those long unused."""
        try:
            os.utime(self.path)
        except FileNotFoundError:
            self.path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.parent.mkdir(mode=0o700, exist_ok=True)
            for other in list(os.scandir(self.path.parent)):
                with contextlib.suppress(OSError):
                    if other.stat().st_mtime < time.time() - KEPT_DAYS * 86_400:
                        remove_folder(Path(other))
        for folder in (self.tmp, self.home):
            if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
                folder.mkdir(parents=True, exist_ok=True)
                folder.chmod(0o700)  # A command may have locked it.

    def remove(self) -> None:
        remove_folder(self.path)

    def keep(self, data: bytes) -> Path:
        """A file with these contents, which commands cannot change."""
        path = self.path / hashlib.sha256(data).hexdigest()[:20]
        if not path.exists():
            path.write_bytes(data)
        return path

    def written_in_home(self, since: float) -> list[str]:
        """Where files have appeared in the home folder. Each place is given once."""
        found, pending, entries = set[str](), [""], 0
        while pending and entries < MAX_ENTRIES_SEARCHED:
            folder = pending.pop()
            with contextlib.suppress(OSError), os.scandir(f"{self.home}/{folder}") as listing:
                for entry in listing:
                    entries += 1
                    parts = f"{folder}{entry.name}".split("/")
                    place = "/".join(parts[:2])
                    is_housekeeping = len(parts) <= 3 and _HOUSEKEEPING.fullmatch(entry.name)
                    if is_housekeeping or place in found or place in self._reported:
                        continue
                    status = entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(status.st_mode):
                        pending.append(f"{folder}{entry.name}/")
                    elif status.st_size and status.st_ctime >= since:  # Mount points are empty.
                        found.add(place)
        self._reported |= found
        return sorted(found)
