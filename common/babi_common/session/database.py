"""The SQLite file under BABI_HOME, and its schema."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from babi_common.errors import InputError, StorageError

# Append only. The schema's version, in `PRAGMA user_version`, is the number of these applied.
MIGRATIONS = [
    (
        """CREATE TABLE sessions (
            id TEXT PRIMARY KEY, workspace TEXT NOT NULL, title TEXT NOT NULL,
            parent_id TEXT, created REAL NOT NULL, updated REAL NOT NULL, state BLOB NOT NULL)""",
        "CREATE INDEX sessions_by_parent ON sessions (parent_id, updated)",
        """CREATE TABLE messages (
            session_id TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
            position INTEGER NOT NULL, body BLOB NOT NULL, UNIQUE (session_id, position))""",
        "CREATE TABLE flow_runs (id TEXT PRIMARY KEY, created REAL NOT NULL, body BLOB NOT NULL)",
        """CREATE TABLE flow_steps (
            run_id TEXT NOT NULL REFERENCES flow_runs ON DELETE CASCADE,
            name TEXT NOT NULL, body BLOB NOT NULL, UNIQUE (run_id, name))""",
    ),
]


class Database:
    def __init__(self, home: Path) -> None:
        self.path = home / "sessions.db"
        with self.errors():
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.touch(mode=0o600)
            self._connection = sqlite3.connect(self.path, timeout=30, isolation_level=None)
            # A commit then survives the death of the process, without waiting for the disk.
            self._connection.executescript("PRAGMA synchronous=NORMAL; PRAGMA foreign_keys=ON")
            if self._version() != len(MIGRATIONS):
                self._migrate()

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Turns what the disk or SQLite raises into a message that names the file."""
        try:
            yield
        except UnicodeEncodeError as error:
            raise InputError(f"{error.object!r} is not valid UTF-8 text.") from None
        except (sqlite3.Error, OSError) as error:
            cause = getattr(error, "strerror", None) or str(error)
            full = any(sign in cause for sign in ("is full", "No space", "I/O error", "too large"))
            advice = " Free some disk space and go on: what was saved is kept." if full else ""
            raise StorageError(f"Cannot use the database {self.path}: {cause}.{advice}") from error

    def read(self, query: str, *values: object) -> list[sqlite3.Row]:
        with self.errors():
            return self._connection.execute(query, values).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self.errors(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield self._connection

    def _version(self) -> int:
        return int(self.read("PRAGMA user_version")[0][0])

    def _migrate(self) -> None:
        # SQLite does not wait its turn to change the journal mode, so processes queue here.
        with FileLock(self.path.with_suffix(".lock")):
            version = self._version()
            if version > len(MIGRATIONS):
                raise StorageError(
                    f"{self.path} has format {version}, from a newer Babi. Upgrade to open it."
                )
            self._connection.execute("PRAGMA journal_mode=WAL")
            with self.transaction() as connection:
                for migration in MIGRATIONS[version:]:
                    for statement in migration:
                        connection.execute(statement)
                connection.execute(f"PRAGMA user_version={len(MIGRATIONS)}")
