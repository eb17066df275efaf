"""A workspace's archive under BABI_HOME: copies of its files, and what each turn changed.

It is one SQLite file. Paths are absolute, and are bytes, since a name need not be UTF-8.
"""

import fcntl
import functools
import hashlib
import os
import shutil
import sqlite3
import stat
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import Struct, msgpack

from babi_common.errors import StorageError

FORMAT = 1
KEEP_SECONDS = 30 * 86_400
MAX_HISTORY_BYTES = 2 * 2**30
"""For old versions of files. The copy of the workspace as it stands is not counted."""
CHUNK_BYTES = 2**20

_PRUNE_SECONDS = 86_400
_PRUNE_GROWTH = 256 * 2**20
_COMMIT_BYTES = 16 * 2**20
_DIGEST_BYTES = 32
_SCHEMA = f"""
    PRAGMA auto_vacuum=FULL; PRAGMA journal_mode=WAL; BEGIN;
    CREATE TABLE chunks (digest BLOB NOT NULL UNIQUE, data BLOB NOT NULL);
    CREATE TABLE entries (folder BLOB, name BLOB, body BLOB NOT NULL, PRIMARY KEY (folder, name))
        WITHOUT ROWID;
    CREATE TABLE listings (path BLOB NOT NULL UNIQUE, body BLOB NOT NULL);
    CREATE TABLE records (id INTEGER PRIMARY KEY AUTOINCREMENT, owner TEXT, body BLOB NOT NULL);
    CREATE INDEX records_by_owner ON records (owner);
    CREATE TABLE batches (record INTEGER REFERENCES records ON DELETE CASCADE, body BLOB NOT NULL);
    CREATE INDEX batches_by_record ON batches (record);
    CREATE TABLE pruned (time REAL, size INTEGER);
    INSERT INTO pruned VALUES (0, 0);
    PRAGMA user_version={FORMAT}; COMMIT"""


class StoppedError(Exception):
    """The turn was interrupted during a snapshot, or while it waited for the lock."""


class Entry(Struct, frozen=True, array_like=True, gc=False):
    """A file, link or folder as it was seen."""

    mode: int
    owner: tuple[int, int]
    size: int
    modified: int
    chunks: bytes | None
    """The digests of its contents, joined. None if it was too large or could not be read."""


class Change(Struct, array_like=True, gc=False):
    path: bytes
    before: Entry | None
    after: Entry | None
    doubt: str = ""
    """Why it may not be the turn's own change."""


Batch = list[Change]
"""What changed between two snapshots."""


class Record(Struct):
    """A turn that changed something, or an undo of one."""

    owner: str
    """A session or a workflow run."""
    turn: int
    prompt: str
    workspace: bytes
    time: float
    outside: list[bytes] = []
    """The Git folders that belong to the workspace, but lie outside it."""
    notes: list[str] = []
    """What the turn may have done that no snapshot shows."""
    reverts: int = 0
    """For an undo, the id of the turn's record."""
    conflicts: list[bytes] = []
    """For an undo, what it kept because others had changed it."""
    undone: bool = False
    id: int = 0


def is_folder(entry: Entry | None) -> bool:
    return entry is not None and stat.S_ISDIR(entry.mode)


def same_contents(one: Entry, other: Entry) -> bool:
    if stat.S_IFMT(one.mode) != stat.S_IFMT(other.mode):
        return False
    if one.chunks is None or other.chunks is None:
        return (one.size, one.modified) == (other.size, other.modified)
    return one.chunks == other.chunks


def same(one: Entry | None, other: Entry | None) -> bool:
    if one is None or other is None:
        return one is other
    return one.mode == other.mode and same_contents(one, other)


def inside(path: bytes, *folders: bytes) -> bool:
    """Whether the path is one of the folders or lies in one."""
    return any(path == folder or path.startswith(folder + b"/") for folder in folders)


_entry = msgpack.Decoder(Entry).decode
_batch = msgpack.Decoder(Batch).decode
_record = msgpack.Decoder(Record).decode


class Archive:
    """Get one from `opened`, which holds its lock."""

    def __init__(self, file: Path) -> None:
        self.folder = file.parent
        self.stop = threading.Event()
        """Set from another thread, it ends a snapshot."""
        self.db = sqlite3.connect(file, check_same_thread=False)
        weakref.finalize(self, self.db.close)
        self._file, self._uncommitted = file, 0
        # A commit then survives the death of the process, without waiting for the disk.
        self.db.executescript(
            "PRAGMA synchronous=NORMAL; PRAGMA foreign_keys=ON; PRAGMA journal_size_limit=4194304"
        )
        if not (version := self.db.execute("PRAGMA user_version").fetchone()[0]):
            self.db.executescript(_SCHEMA)
        elif version > FORMAT:
            raise StorageError(
                f"{file} has format {version}, from a newer Babi. Upgrade to use it."
            )

    # Contents

    def put(self, data: bytes) -> bytes:
        """Store a chunk. This may commit, so do it before anything else in a transaction."""
        digest = hashlib.sha256(data).digest()
        if self.db.execute("INSERT OR IGNORE INTO chunks VALUES (?,?)", (digest, data)).rowcount:
            self._uncommitted += len(data)
            if self._uncommitted > _COMMIT_BYTES:  # Or the log would grow as large as the copy.
                self.db.commit()
                self._uncommitted = 0
        return digest

    def read(self, entry: Entry | None) -> Iterator[bytes]:
        for digest in _digests(entry):
            yield self.db.execute("SELECT data FROM chunks WHERE digest=?", [digest]).fetchone()[0]

    # The latest snapshot

    def entry(self, path: bytes) -> Entry | None:
        query = "SELECT body FROM entries WHERE folder=? AND name=?"
        row = self.db.execute(query, os.path.split(path)).fetchone()
        return _entry(row[0]) if row else None

    def names(self, folder: bytes) -> set[bytes]:
        rows = self.db.execute("SELECT name FROM entries WHERE folder=?", [folder])
        return {name for (name,) in rows}

    def set_entry(self, path: bytes, entry: Entry | None) -> None:
        if entry is None:
            self.db.execute("DELETE FROM entries WHERE folder=? AND name=?", os.path.split(path))
        else:
            row = (*os.path.split(path), msgpack.encode(entry))
            self.db.execute("REPLACE INTO entries VALUES (?,?,?)", row)

    def remove_below(self, path: bytes) -> Batch:
        """Remove all that a folder holds, at any depth."""
        below, bounds = "{0}=? OR {0}>? AND {0}<?", (path, path + b"/", path + b"0")
        where = below.format("folder")
        rows = self.db.execute(f"SELECT * FROM entries WHERE {where}", bounds)
        gone = [Change(folder + b"/" + name, _entry(body), None) for folder, name, body in rows]
        self.db.execute(f"DELETE FROM entries WHERE {where}", bounds)
        self.db.execute(f"DELETE FROM listings WHERE {below.format('path')}", bounds)
        return gone

    def listings(self) -> dict[bytes, bytes]:
        return dict(self.db.execute("SELECT path, body FROM listings"))

    def set_listing(self, path: bytes, listing: bytes) -> None:
        self.db.execute("REPLACE INTO listings VALUES (?,?)", (path, listing))

    # Turns

    def records(self, owner: str | None = None) -> list[Record]:
        """One owner's or everyone's, the oldest first."""
        where, values = ("true", []) if owner is None else ("owner=?", [owner])
        query = f"SELECT id, body FROM records WHERE {where} ORDER BY id"
        records = []
        for number, body in self.db.execute(query, values):
            records.append(_record(body))
            records[-1].id = number
        return records

    def save(self, record: Record, batch: Batch | None = None) -> None:
        row = (msgpack.encode(record), record.id or record.owner)
        if record.id:
            self.db.execute("UPDATE records SET body=? WHERE id=?", row)
        else:
            insert = "INSERT INTO records (body, owner) VALUES (?,?)"
            record.id = self.db.execute(insert, row).lastrowid or 0
        if batch:
            self.db.execute("INSERT INTO batches VALUES (?,?)", (record.id, msgpack.encode(batch)))

    def batches(self, record: Record) -> list[Batch]:
        query = "SELECT body FROM batches WHERE record=? ORDER BY rowid"
        return [_batch(body) for (body,) in self.db.execute(query, [record.id])]

    def add_owner(self, owner: str) -> None:
        """A file for each, so that `archives_of` need not wait for other workspaces' locks."""
        (self.folder / _owner_file(owner)).touch()

    def has_owner(self, owner: str) -> bool:
        return (self.folder / _owner_file(owner)).exists()

    # Pruning

    def forget(self, owner: str) -> None:
        (self.folder / _owner_file(owner)).unlink(missing_ok=True)
        self.db.execute("DELETE FROM records WHERE owner=?", [owner])
        self._prune()

    def prune_if_due(self) -> None:
        when, size = self.db.execute("SELECT time, size FROM pruned").fetchone()
        if time.time() > when + _PRUNE_SECONDS or self._size() > size + _PRUNE_GROWTH:
            self._prune()
            for other in self.folder.parent.iterdir():
                with suppress(OSError):
                    if other != self.folder and all(map(_expired, [other, *other.iterdir()])):
                        shutil.rmtree(other)

    def _prune(self) -> None:
        db = self.db
        for file in filter(_expired, self.folder.glob("owner-*")):
            file.unlink()
        if not any(self.folder.glob("owner-*")):
            for table in ("entries", "listings", "records"):
                db.execute(f"DELETE FROM {table}")
        unused: dict[bytes, int] = dict(db.execute("SELECT digest, length(data) FROM chunks"))
        for (body,) in db.execute("SELECT body FROM entries"):
            for digest in _digests(_entry(body)):
                unused.pop(digest, None)
        history, oldest = 0, time.time() - KEEP_SECONDS
        for record in reversed(self.records()):
            changes = [change for batch in self.batches(record) for change in batch]
            own = {d for c in changes for d in (*_digests(c.before), *_digests(c.after))}
            size = sum(unused.get(digest, 0) for digest in own)
            if record.time < oldest or (history and history + size > MAX_HISTORY_BYTES):
                db.execute("DELETE FROM records WHERE id<=?", [record.id])
                break
            history += size
            for digest in own:
                unused.pop(digest, None)
        db.executemany("DELETE FROM chunks WHERE digest=?", zip(unused))
        db.commit()
        if unused:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        db.execute("UPDATE pruned SET time=?, size=?", (time.time(), self._size()))

    def _size(self) -> int:
        return self._file.stat().st_size


def _digests(entry: Entry | None) -> list[bytes]:
    chunks = (entry and entry.chunks) or b""
    return [chunks[at : at + _DIGEST_BYTES] for at in range(0, len(chunks), _DIGEST_BYTES)]


def _expired(file: Path) -> bool:
    return file.stat().st_mtime < time.time() - KEEP_SECONDS


def _hashed(name: str | Path) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:24]


def _owner_file(owner: str) -> str:
    return f"owner-{_hashed(owner)}"


def archive_folder(home: Path, workspace: Path) -> Path:
    return home / "undo" / _hashed(workspace.resolve())


def archives_of(home: Path, owner: str) -> list[Path]:
    """One for each workspace in which a session has worked, the latest first."""
    files = (home / "undo").glob(f"*/{_owner_file(owner)}")
    return [file.parent for file in sorted(files, key=os.path.getmtime, reverse=True)]


@functools.lru_cache(maxsize=8)
def _connect(file: Path, _inode: int) -> Archive:
    """Kept open, since closing waits for the disk. A file that was deleted is opened anew."""
    return Archive(file)


@contextmanager
def opened(folder: Path, stop: threading.Event | None = None) -> Iterator[Archive]:
    """The archive, locked against every other thread and process. It commits at the end."""
    file, stop = folder / "snapshots.db", stop or threading.Event()
    try:
        if not file.exists():
            folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            (folder / "calls").mkdir(parents=True, exist_ok=True)
        with (folder / "lock").open("ab", buffering=0) as lock:
            while not try_lock(lock.fileno()):
                if stop.wait(0.002):
                    raise StoppedError
            if not file.exists():
                file.touch(mode=0o600)
            archive = _connect(file, file.stat().st_ino)
            archive.stop = stop
            with archive.db:
                yield archive
    except (sqlite3.Error, OSError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        damaged = type(error) is sqlite3.DatabaseError
        advice = " Delete that folder to start again." if damaged else ""
        raise StorageError(f"Cannot use the snapshots in {folder}: {cause}.{advice}") from error


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def forget(home: Path, owner: str) -> None:
    """Delete the snapshots of a session or a workflow run that has been deleted."""
    for folder in archives_of(home, owner):
        with opened(folder) as archive:
            archive.forget(owner)
