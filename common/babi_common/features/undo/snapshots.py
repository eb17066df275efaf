"""Brings the archive's copy of the workspace up to date, and tells what had changed."""

import errno
import itertools
import os
import re
import shutil
import stat
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec import Struct, msgpack
from msgspec.structs import replace

from babi_common.features.files.paths import open_parent
from babi_common.features.undo.archive import (
    CHUNK_BYTES,
    Archive,
    Batch,
    Change,
    Entry,
    StoppedError,
    is_folder,
    same,
)
from babi_common.features.undo.git import objects_folder

MAX_FILE_BYTES = 100 * 2**20
"""Git's objects have no such limit: one pack may hold all of the history."""
MAX_SNAPSHOT_BYTES = 2 * 2**30
"""What one snapshot copies, the smallest files first."""
MAX_ENTRIES = 250_000
MAX_GENERATED_ENTRIES = 2_000
MAX_GENERATED_BYTES = 50 * 2**20

_GENERATED_MARKS = frozenset({b"pyvenv.cfg", b"conda-meta", b"CACHEDIR.TAG"})
_LOOSE_OBJECTS = re.compile(rb"\.git/objects/[0-9a-f]{2}$")
_GONE = (FileNotFoundError, NotADirectoryError)
_OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class _Listing(Struct, array_like=True, gc=False):
    """What shows, without reading any file, that a folder is as it was."""

    names: list[bytes]
    """The folder itself as `.`, and then what it holds, without subfolders."""
    stamps: list[int]
    """The change time of each, which no program can set."""
    subfolders: list[bytes]
    skipped: bool = False


class Snapshot:
    """Call `scan` or `look` to note what differs from the archive, and then `save`."""

    def __init__(self, archive: Archive, private: Sequence[bytes] = ()) -> None:
        self.skipped_folders: list[bytes] = []
        self._archive, self._private = archive, {*private, os.fsencode(archive.folder.parent)}
        self._started = time.time_ns()
        self._seen: dict[bytes, Entry | None] = {}
        self._listings: dict[bytes, _Listing] = {}

    def look(self, paths: Iterable[bytes]) -> None:
        """Only these files, links and folders, and not what the folders hold."""
        for parent, name, path in _by_folder(paths):
            try:
                status = os.lstat(name, dir_fd=_opened(parent))
            except _GONE:
                self._seen[path] = None
            except OSError as error:
                if error.errno not in (errno.EACCES, errno.EPERM, errno.ENAMETOOLONG):
                    raise
            else:
                entry, old = _entry(status), self._archive.entry(path)
                if entry and old and is_folder(entry) and is_folder(old):
                    entry = replace(old, mode=entry.mode)  # One that was skipped stays so.
                self._seen[path] = entry

    def scan(self, roots: Iterable[bytes]) -> None:
        """All that the folders hold."""
        known, decode = self._archive.listings(), msgpack.Decoder(_Listing).decode
        pending, entries = deque(roots), 0
        while pending and not self._archive.stop.is_set():
            path = pending.popleft()
            listing = decode(known[path]) if path in known else None
            stamps = _stamps(path, listing.names) if listing else []
            if listing is None or stamps != listing.stamps:
                listing = self._list(path, listing, stamps, is_full=entries > MAX_ENTRIES)
            if listing:
                entries += len(listing.names)
                pending += listing.subfolders
                if listing.skipped:
                    self.skipped_folders.append(path)

    def _list(
        self, path: bytes, old: _Listing | None, stamps: list[int], *, is_full: bool
    ) -> _Listing | None:
        """Read a folder that is new or has changed. `stamps` are the old names' present ones."""
        try:
            status = os.lstat(path)
        except _GONE:
            self._seen[path] = None
            return None
        except OSError:
            return None
        entry = self._seen[path] = _entry(status)
        if entry is None or not is_folder(entry):
            return None
        rows = zip(old.names[1:], old.stamps[1:], stamps[1:], strict=False) if old else ()
        unchanged = {name: now for name, then, now in rows if now == then}
        # Once skipped, always skipped: what it holds would otherwise seem to be new.
        skipped, found = old.skipped if old else is_full, {}
        try:
            found = {} if skipped else self._statuses(path, unchanged)
        except OSError:
            if old:
                return None
            skipped = True
        is_marked = any(mark in found or mark in unchanged for mark in _GENERATED_MARKS)
        generated = is_marked or path.endswith(b"/node_modules")
        if skipped or (generated and _is_large(path)):
            self._seen[path] = replace(entry, modified=status.st_mtime_ns, chunks=None)
            self._listings[path] = _Listing([b"."], [self._stamp(status)], [], skipped=True)
            return self._listings[path]

        # A generated folder can grow at any depth, so it is measured each time.
        own = 0 if generated else self._stamp(status)
        listing = self._listings[path] = _Listing(
            [b".", *unchanged], [own, *unchanged.values()], []
        )
        known = self._archive.names(path).difference(unchanged)
        for name in known - found.keys():
            self._seen[path + b"/" + name] = None
        # Git's loose objects are read-only and never written again, so only new ones are read.
        are_objects = _LOOSE_OBJECTS.search(path)
        for name, status in found.items():
            if stat.S_ISDIR(status.st_mode):
                listing.subfolders.append(path + b"/" + name)
            elif not are_objects:
                self._seen[path + b"/" + name] = _entry(status)
                listing.names.append(name)
                listing.stamps.append(self._stamp(status))
            elif not (old and name in known and status.st_ctime_ns < old.stamps[0]):
                self._seen[path + b"/" + name] = _entry(status)
        return listing

    def _statuses(self, path: bytes, unchanged: Iterable[bytes]) -> dict[bytes, os.stat_result]:
        found, folder = {}, os.open(path, _OPEN_FOLDER)
        try:
            for name in set(os.listdir(path)).difference(unchanged):
                if path + b"/" + name not in self._private:
                    with suppress(FileNotFoundError):
                        found[name] = os.lstat(name, dir_fd=folder)
        finally:
            os.close(folder)
        return found

    def _stamp(self, status: os.stat_result) -> int:
        """0 for what changed just now: a second change in that tick would leave the same time."""
        changed = status.st_ctime_ns
        tick = 3 * 10**7 if changed % 10**9 else 2 * 10**9
        return changed if changed < self._started - tick else 0

    def save(self) -> Batch:
        archive, changes = self._archive, []
        self._copy_files()
        for path, entry in self._seen.items():
            old = archive.entry(path)
            if entry != old:
                archive.set_entry(path, entry)
            if not same(old, entry):
                changes.append(Change(path, old, entry))
            if old and is_folder(old) and not is_folder(entry):
                gone = archive.remove_below(path)
                changes += [] if old.chunks is None else gone
            elif entry and entry.chunks is None and path in self._listings:
                archive.remove_below(path)
        for path, listing in self._listings.items():
            archive.set_listing(path, msgpack.encode(listing))
        return changes

    def _copy_files(self) -> None:
        files = {
            path: entry
            for path, entry in self._seen.items()
            if entry and not is_folder(entry)
            if entry.size <= MAX_FILE_BYTES or objects_folder(path)
        }
        chosen, total, room = [], 0, shutil.disk_usage(self._archive.folder).free // 2
        for path in sorted(files, key=lambda path: files[path].size):
            total += files[path].size
            if total > room and files[path].size <= CHUNK_BYTES:
                raise OSError(errno.ENOSPC, "The disk has too little space")
            if total <= min(room, MAX_SNAPSHOT_BYTES):
                chosen.append(path)
        for parent, name, path in _by_folder(chosen):
            try:
                chunks = b"".join(map(self._put, _contents(_opened(parent), name, files[path])))
            except _GONE:
                self._seen[path] = None
            except OSError:
                continue
            else:
                self._seen[path] = replace(files[path], chunks=chunks)
        self._end_if_stopped()

    def _put(self, data: bytes) -> bytes:
        self._end_if_stopped()
        return self._archive.put(data)

    def _end_if_stopped(self) -> None:
        if self._archive.stop.is_set():
            raise StoppedError


def _stamps(path: bytes, names: list[bytes]) -> list[int]:
    """Most of the cost of a snapshot. -1 stands for a name that is gone."""
    stamps, lstat = [], os.lstat
    try:
        folder = os.open(path, _OPEN_FOLDER)
    except OSError:
        return []
    try:
        for name in names:
            try:
                stamps.append(lstat(name, dir_fd=folder).st_ctime_ns)
            except OSError:
                stamps.append(-1)
    finally:
        os.close(folder)
    return stamps


def _entry(status: os.stat_result) -> Entry | None:
    """Without a file's contents as yet. Pipes, sockets and devices are left out."""
    mode, owner = status.st_mode, (status.st_uid, status.st_gid)
    if stat.S_ISDIR(mode):
        return Entry(mode, owner, 0, 0, b"")
    if stat.S_ISREG(mode) or stat.S_ISLNK(mode):
        return Entry(mode, owner, status.st_size, status.st_mtime_ns, None)
    return None


def _contents(folder: int, name: bytes, entry: Entry) -> Iterator[bytes]:
    if stat.S_ISLNK(entry.mode):
        yield os.readlink(name, dir_fd=folder)
        return
    file = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        for start in range(0, entry.size, CHUNK_BYTES):  # No further, even if it is growing.
            yield os.read(file, min(entry.size - start, CHUNK_BYTES))
    finally:
        os.close(file)


def _by_folder(paths: Iterable[bytes]) -> Iterator[tuple[int | OSError, bytes, bytes]]:
    """Each path's folder, opened through no link, or why it cannot be; its name; and the path."""
    for _, group in itertools.groupby(sorted(paths, key=os.path.split), os.path.dirname):
        together = list(group)
        with ExitStack() as held:
            parent: int | OSError
            try:
                parent = held.enter_context(open_parent(Path(os.fsdecode(together[0]))))
            except OSError as error:
                parent = error
            for path in together:
                yield parent, os.path.basename(path), path


def _opened(parent: int | OSError) -> int:
    if isinstance(parent, OSError):
        raise parent.with_traceback(None)
    return parent


def _is_large(generated: bytes) -> bool:
    entries = size = 0
    for folder, subfolders, files in os.walk(generated):
        entries += len(subfolders) + len(files)
        for name in files[:MAX_GENERATED_ENTRIES]:
            with suppress(OSError):
                size += os.lstat(folder + b"/" + name).st_size
        if entries > MAX_GENERATED_ENTRIES or size > MAX_GENERATED_BYTES:
            return True
    return False
