"""Saves sessions message by message. The transcript is the only state a turn needs."""

import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from babi_common.errors import InputError, NotFoundError, SessionBusyError, StorageError
from babi_common.events import Todo
from babi_common.messages import Message
from babi_common.session.database import Database

TITLE_LENGTH = 80


class Window(msgspec.Struct, omit_defaults=True):
    """How the history sent to the model differs from the whole transcript."""

    start: int = 0
    summary: str = ""


class SessionState(msgspec.Struct, omit_defaults=True):
    todos: list[Todo] = []
    skills: list[str] = []
    """The skills in use."""
    planning: bool = False
    grants: list[str] = []
    """What the user approved for the rest of the session."""
    window: Window = msgspec.field(default_factory=Window)
    started: float = 0.0


class SessionInfo(msgspec.Struct, frozen=True):
    id: str
    workspace: str
    title: str
    created: float
    updated: float
    message_count: int


@dataclass
class Session:
    id: str
    workspace: Path
    messages: list[Message]
    state: SessionState
    parent_id: str | None
    database: Database

    def append(self, message: Message) -> None:
        now = time.time()
        with self.database.transaction() as connection:
            if self.messages:
                connection.execute("UPDATE sessions SET updated=? WHERE id=?", (now, self.id))
            else:
                title = " ".join(message.content[: 4 * TITLE_LENGTH].split())[:TITLE_LENGTH]
                state = msgspec.json.encode(self.state)
                row = (self.id, str(self.workspace), title, self.parent_id, now, now, state)
                connection.execute("INSERT INTO sessions VALUES (?,?,?,?,?,?,?)", row)
            connection.execute(
                "INSERT INTO messages VALUES (?,?,?)",
                (self.id, len(self.messages), msgspec.json.encode(message)),
            )
        self.messages.append(message)

    def save_state(self) -> None:
        with self.database.transaction() as connection:
            state = msgspec.json.encode(self.state)
            connection.execute("UPDATE sessions SET state=? WHERE id=?", (state, self.id))


def new_id() -> str:
    return secrets.token_hex(6)


_decode_message = msgspec.json.Decoder(Message).decode
_INFO = """SELECT id, workspace, title, created, updated,
    (SELECT count(*) FROM messages WHERE session_id=id) FROM sessions"""


class Store:
    def __init__(self, home: Path) -> None:
        self.database = Database(home)
        self._locks = home / "locks"

    def close(self) -> None:
        self.database.close()

    def sessions(self, workspace: Path | None = None, limit: int = -1) -> list[SessionInfo]:
        """Sessions that people started (not workers' or workflow steps'), the latest first."""
        rows = self.database.read(
            f"{_INFO} WHERE parent_id IS NULL AND (?1 IS NULL OR workspace=?1)"
            " ORDER BY updated DESC LIMIT ?2",
            str(workspace) if workspace else None,
            limit,
        )
        return [SessionInfo(*row) for row in rows]

    def info(self, session_id: str) -> SessionInfo:
        for row in self.database.read(f"{_INFO} WHERE id=?", session_id):
            return SessionInfo(*row)
        raise NotFoundError(f"There is no session {session_id!r}.")

    def load(self, session_id: str) -> Session:
        """A session as it stands, to read. To add to it, `hold` it."""
        if session := self._find(session_id):
            return session
        raise NotFoundError(f"There is no session {session_id!r}.")

    @contextmanager
    def hold(
        self, session_id: str, workspace: Path, parent_id: str | None = None
    ) -> Iterator[Session]:
        """A session, new or old, that no other turn in any process can add to meanwhile."""
        with self._lock(session_id):
            yield self._find(session_id) or Session(
                session_id, workspace, [], SessionState(), parent_id, self.database
            )

    def delete(self, session_id: str) -> None:
        """Delete a session with those of its workers."""
        self.info(session_id)
        with self._lock(session_id), self.database.transaction() as connection:
            connection.execute(
                """WITH RECURSIVE family(id) AS (
                    SELECT ? UNION SELECT s.id FROM sessions s JOIN family f ON s.parent_id=f.id)
                DELETE FROM sessions WHERE id IN family""",
                (session_id,),
            )
            (self._locks / session_id).unlink()

    def _find(self, session_id: str) -> Session | None:
        read = self.database.read
        found = read("SELECT workspace, state, parent_id FROM sessions WHERE id=?", session_id)
        if not found:
            return None
        workspace, saved_state, parent_id = found[0]
        rows = read("SELECT body FROM messages WHERE session_id=? ORDER BY position", session_id)
        try:
            messages = [_decode_message(row[0]) for row in rows]
            state = msgspec.json.decode(saved_state, type=SessionState)
        except msgspec.DecodeError as error:
            raise StorageError(f"Session {session_id} is damaged: {error}") from None
        return Session(session_id, Path(workspace), messages, state, parent_id, self.database)

    @contextmanager
    def _lock(self, session_id: str) -> Iterator[None]:
        if not re.fullmatch(r"\w[\w.:-]{0,127}", session_id) or len(session_id.encode()) > 200:
            raise InputError("A session id is 1 to 128 letters, digits and `_ . : -`.")
        lock = FileLock(self._locks / session_id, blocking=False)
        with self.database.errors():
            try:
                lock.acquire()
            except Timeout:
                raise SessionBusyError(
                    f"Session {session_id} is in the middle of a turn. Wait for it or stop it."
                ) from None
        try:
            yield
        finally:
            lock.release()
