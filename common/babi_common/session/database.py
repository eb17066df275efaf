"""What the store needs of a database, and the default one: a SQLite file under BABI_HOME."""

import asyncio
import shutil
import sqlite3
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol, TypeVar

import msgspec

from babi_common.errors import InputError, StorageError
from babi_common.session.schema import MIGRATIONS, searchable
from babi_common.tasks import uninterrupted

T = TypeVar("T")
Statement = tuple[str, Sequence[object]]

LOCK_WAIT_SECONDS = 30
MAX_DIRECT_STATEMENTS = 16
MAX_DIRECT_READ_STEPS = 500
"""Of SQLite's virtual machine: a few dozen rows."""
WRITES_PER_CHECKPOINT = 500


class Database(Protocol):
    """What the store needs of a database. Failures are raised as `StorageError`."""

    location: str
    is_local: bool
    """Whether only this machine can use it."""
    now: str
    """SQL for the time in seconds, by the database's own clock."""
    started: str
    """SQL for the time when its server started."""
    row_lock: str
    """What ends a SELECT whose rows must not change before the commit."""

    async def open(self) -> None: ...

    async def close(self) -> None: ...

    async def read(self, query: str, *values: object) -> list[Any]: ...

    async def write(self, *statements: Statement) -> bool:
        """One transaction, which a cancellation does not cut short.

        The first statement is its condition: if that changes no row, no other runs.
        When a connection is lost, the transaction may run again although it was committed.
        """


def marks(values: Collection[object], mark: str = "?") -> str:
    return ",".join([mark] * len(values))


def decoded(body: bytes, kind: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except msgspec.DecodeError as error:
        raise StorageError(f"{what} is damaged: {error}") from None


def check_format(version: int, location: str) -> int:
    if version > len(MIGRATIONS):
        cause = f"has format {version}, from a newer Babi. Upgrade to open it."
        raise StorageError(f"{location} {cause}")
    return version


class Sqlite:
    """All that can wait (a lock, a read, a flush to the disk) runs on a thread.

    A small read or write is first tried directly, where it gives up at once if the file is locked.
    That takes less time than handing it to the thread: a write only appends to the log.
    """

    is_local = True
    now = "(julianday('now') - julianday('1970-01-01')) * 86400"
    started = "0"
    row_lock = ""

    def __init__(self, home: Path) -> None:
        self._path = home / "sessions.db"
        self.location = str(self._path)
        self._thread = ThreadPoolExecutor(1)
        self._connections = ExitStack()
        self._writes = 0
        self._checkpoint: Future[Any] | None = None

    async def open(self) -> None:
        await self._on_thread(self._open)

    async def close(self) -> None:
        await self._on_thread(self._connections.close)
        self._thread.shutdown()

    async def read(self, query: str, *values: object) -> list[Any]:
        self._direct.set_progress_handler(lambda: True, MAX_DIRECT_READ_STEPS)
        try:
            with suppress(sqlite3.Error, UnicodeEncodeError):  # The thread reports a real fault.
                return self._direct.execute(query, values).fetchall()
        finally:
            self._direct.set_progress_handler(None, 0)
        return await self._on_thread(lambda: self._waiting.execute(query, values).fetchall())

    async def write(self, *statements: Statement) -> bool:
        self._writes += 1
        if self._writes % WRITES_PER_CHECKPOINT == 0:
            self._checkpoint = self._thread.submit(
                lambda: self._waiting.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
            )
        # The log starts over only after a checkpoint that no write has overtaken.
        checkpointing = self._checkpoint and not self._checkpoint.done()
        if len(statements) <= MAX_DIRECT_STATEMENTS and not checkpointing:
            with self._errors():
                try:
                    return _transact(self._direct, statements)
                except sqlite3.OperationalError as error:
                    if not _is_busy(error):
                        raise
        return await self._on_thread(lambda: _transact(self._waiting, statements))

    async def _on_thread(self, work: Callable[[], T]) -> T:
        with self._errors():
            return await uninterrupted(asyncio.wrap_future(self._thread.submit(work)))

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeEncodeError as error:
            raise InputError(f"{error.object!r} is not valid UTF-8 text.") from None
        except (sqlite3.Error, OSError) as error:
            cause = getattr(error, "strerror", None) or str(error)
            full = any(sign in cause for sign in ("is full", "No space", "I/O error", "too large"))
            advice = " Free some disk space and continue: what was saved is kept." if full else ""
            raise StorageError(f"Cannot use the database {self._path}: {cause}.{advice}") from error

    def _open(self) -> None:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._path.touch(mode=0o600)
        self._waiting = self._connect()
        if self._version() != len(MIGRATIONS):
            self._migrate()
        self._direct = self._connect()
        self._direct.executescript("PRAGMA wal_autocheckpoint=0; PRAGMA busy_timeout=0")

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._path, LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
        )
        self._connections.callback(connection.close)
        # A commit then survives the death of the process, without waiting for the disk.
        connection.executescript("PRAGMA synchronous=NORMAL; PRAGMA foreign_keys=ON")
        return connection

    def _version(self) -> int:
        (version,) = self._waiting.execute("PRAGMA user_version").fetchone()
        return check_format(version, self.location)

    def _migrate(self) -> None:
        connection, deadline = self._waiting, time.monotonic() + LOCK_WAIT_SECONDS
        while True:
            try:
                connection.execute("PRAGMA journal_mode=WAL").fetchall()
                break
            except sqlite3.OperationalError as error:  # This pragma does not wait for a lock.
                if not _is_busy(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            version = self._version()
            for migration in MIGRATIONS[version:]:
                for statement in migration:
                    connection.execute(statement)
            if version == 1:
                _fill_format_2(connection)
            connection.execute(f"PRAGMA user_version={len(MIGRATIONS)}")
        # Format 1 kept its locks in files.
        shutil.rmtree(self._path.with_name("locks"), ignore_errors=True)
        self._path.with_suffix(".lock").unlink(missing_ok=True)


def _fill_format_2(connection: sqlite3.Connection) -> None:
    """From the rows of format 1. A damaged one is left for whoever opens it."""

    def field(body: bytes, name: str) -> str:
        try:
            return str(msgspec.json.decode(body)[name])
        except (ValueError, LookupError, TypeError):
            return ""

    connection.create_function("field", 2, field)
    connection.create_function("searchable", 1, searchable)
    connection.execute("UPDATE flow_runs SET workspace=field(body, 'workspace')")
    connection.execute(
        """INSERT INTO prompts SELECT session_id, position, searchable(field(body, 'content'))
        FROM messages WHERE field(body, 'role')='user'"""
    )


def _transact(connection: sqlite3.Connection, statements: Sequence[Statement]) -> bool:
    if len(statements) == 1:
        return connection.execute(*statements[0]).rowcount > 0
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        if connection.execute(*statements[0]).rowcount < 1:
            return False
        for statement in statements[1:]:
            connection.execute(*statement)
        return True


def _is_busy(error: sqlite3.OperationalError) -> bool:
    return error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
