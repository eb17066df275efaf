"""The store: sessions, their turns and workflow runs, and the lease that allows one writer."""

import asyncio
import os
import platform
import re
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec
from msgspec.json import encode

from babi_common.errors import InputError, NotFoundError, SessionBusyError, StorageError
from babi_common.messages import Message
from babi_common.session.database import Database, Sqlite, Statement
from babi_common.session.records import (
    FlowRun,
    SessionInfo,
    SessionState,
    StepResult,
    TurnRecord,
)
from babi_common.settings import Settings

T = TypeVar("T")

TITLE_LENGTH = 80
LEASE_SECONDS = 8.0
"""A lease that is not renewed for this long may be taken by another process."""

_HELD = "EXISTS (SELECT 1 FROM leases WHERE id=? AND holder=?)"
_INFO = """SELECT id, workspace, title, created, updated,
    (SELECT count(*) FROM messages WHERE session_id=id) FROM sessions"""
_DELETE_FAMILY = """WITH RECURSIVE family(id) AS (
    SELECT CAST(? AS TEXT) UNION SELECT s.id FROM sessions s JOIN family f ON s.parent_id=f.id)
    DELETE FROM sessions WHERE id IN (SELECT id FROM family)"""


def new_id() -> str:
    return secrets.token_hex(6)


@dataclass
class Session:
    """Change it in memory, then `save`. Only a session from `Store.hold` can be saved."""

    id: str
    workspace: Path
    parent_id: str | None = None
    messages: list[Message] = field(default_factory=list)
    state: SessionState = field(default_factory=SessionState)
    turns: list[TurnRecord] = field(default_factory=list)
    """Sessions of format 1 have no record of their turns."""
    store: "Store | None" = None

    def __post_init__(self) -> None:
        self._saving = asyncio.Lock()
        self._saved = self._marks()

    def _marks(self) -> tuple[int, bytes, int, bytes]:
        return len(self.messages), encode(self.state), len(self.turns), encode(self.turns[-1:])

    async def save(self) -> None:
        """Store all that has changed, in one transaction. After a failure it can be tried again."""
        async with self._saving:
            marks = self._marks()
            if self.store and self.messages and marks != self._saved:
                changes, before, self._saved = self._changes(marks), self._saved, marks
                try:
                    await self.store.write(self.id, *changes)
                except StorageError:
                    self._saved = before
                    raise

    def _changes(self, marks: tuple[int, bytes, int, bytes]) -> list[Statement]:
        messages, _, turns, _ = self._saved
        changes: list[Statement] = []
        now, state = time.time(), marks[1]
        if not messages:
            title = " ".join(self.messages[0].content[: 4 * TITLE_LENGTH].split())[:TITLE_LENGTH]
            row = (self.id, str(self.workspace), title, self.parent_id, now, now, state)
            changes.append(("INSERT INTO sessions SELECT ?,?,?,?,?,?,? WHERE true", row))
        elif marks[1:] != self._saved[1:]:
            update = "UPDATE sessions SET updated=?, state=? WHERE id=?"
            changes.append((update, (now, state, self.id)))
        for position in range(messages, len(self.messages)):
            values = (self.id, position, encode(self.messages[position]))
            changes.append(("INSERT INTO messages SELECT ?,?,? WHERE true", values))
        if marks[2:] != self._saved[2:]:
            upsert = (
                "INSERT INTO turns VALUES (?,?,?)"
                " ON CONFLICT (session_id, number) DO UPDATE SET body=excluded.body"
            )
            numbers = range(max(turns - 1, 0), len(self.turns))
            changes += [(upsert, (self.id, n, encode(self.turns[n]))) for n in numbers]
        return changes


def open_store(settings: Settings) -> "Store":
    """The user's store. Use it with `async with`."""
    return Store(Sqlite(settings.home))


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._holder = f"{platform.node()} {os.getpid()} {new_id()}"
        self._leases: set[str] = set()

    async def __aenter__(self) -> Self:
        try:
            await self.database.open()
        except BaseException:
            await self.database.close()
            raise
        self._renewing = asyncio.create_task(self._renew())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._renewing.cancel()
        await self.database.close()

    async def sessions(self, workspace: Path | None = None, limit: int = 0) -> list[SessionInfo]:
        """Sessions that people started (not workers' or workflow steps'), the latest first."""
        where, values = (" AND workspace=?", [str(workspace)]) if workspace else ("", [])
        query = f"{_INFO} WHERE parent_id IS NULL{where} ORDER BY updated DESC LIMIT ?"
        return [SessionInfo(*r) for r in await self.database.read(query, *values, limit or 2**31)]

    async def info(self, session_id: str) -> SessionInfo:
        for row in await self.database.read(f"{_INFO} WHERE id=?", session_id):
            return SessionInfo(*row)
        raise NotFoundError(f"There is no session {session_id!r}.")

    async def load(self, session_id: str) -> Session:
        """A session as it stands, to read. To add to it, `hold` it."""
        if session := await self.find(session_id):
            return session
        raise NotFoundError(f"There is no session {session_id!r}.")

    async def find(self, session_id: str) -> Session | None:
        read, what = self.database.read, f"Session {session_id}"
        rows = await read("SELECT workspace, parent_id, state FROM sessions WHERE id=?", session_id)
        if not rows:
            return None
        workspace, parent_id, state = rows[0]
        turns = await read("SELECT body FROM turns WHERE session_id=? ORDER BY number", session_id)
        query = "SELECT body FROM messages WHERE session_id=? ORDER BY position"
        return Session(
            session_id,
            Path(workspace),
            parent_id,
            _decoded(await read(query, session_id), Message, what),
            _decoded([(state,)], SessionState, what)[0],
            _decoded(turns, TurnRecord, what),
        )

    @asynccontextmanager
    async def hold(
        self, session_id: str, workspace: Path, parent_id: str | None = None
    ) -> AsyncIterator[Session]:
        """A session, new or old, that no other turn in any process can add to meanwhile."""
        async with self.lease(session_id):
            session = await self.find(session_id) or Session(session_id, workspace, parent_id)
            session.store = self
            yield session
            await session.save()

    async def delete(self, session_id: str) -> None:
        """Delete a session with those of its workers."""
        await self.info(session_id)
        async with self.lease(session_id):
            await self.database.write((_DELETE_FAMILY, [session_id]))

    async def flow_runs(self, run_id: str | None = None) -> list[FlowRun]:
        """Every workflow run, the latest first, or the one with this id."""
        where, values = ("", []) if run_id is None else (" WHERE id=?", [run_id])
        query = f"SELECT body, id, created FROM flow_runs{where} ORDER BY created DESC"
        rows = await self.database.read(query, *values)
        runs = _decoded(rows, FlowRun, "A workflow run")
        for run, row in zip(runs, rows, strict=True):
            _, run.id, run.created = row
        return runs

    async def flow_run(self, run_id: str) -> FlowRun:
        for run in await self.flow_runs(run_id):
            return run
        raise NotFoundError(f"There is no workflow run {run_id!r}.")

    async def save_flow_run(self, run: FlowRun) -> None:
        upsert = (
            "INSERT INTO flow_runs VALUES (?,?,?) ON CONFLICT (id) DO UPDATE SET body=excluded.body"
        )
        condition = ("UPDATE leases SET holder=holder WHERE id=?", [run.id])
        await self.write(run.id, condition, (upsert, (run.id, run.created, encode(run))))

    async def flow_steps(self, run_id: str) -> dict[str, StepResult]:
        rows = await self.database.read("SELECT body, name FROM flow_steps WHERE run_id=?", run_id)
        results = _decoded(rows, StepResult, f"The workflow run {run_id}")
        return {row[1]: result for row, result in zip(rows, results, strict=True)}

    async def save_flow_step(self, run_id: str, name: str, result: StepResult) -> None:
        insert = "INSERT INTO flow_steps SELECT ?,?,? WHERE true"
        await self.write(run_id, (insert, (run_id, name, encode(result))))

    async def delete_flow_run(self, run_id: str) -> None:
        """Delete a workflow run with the sessions of its steps."""
        await self.flow_run(run_id)
        async with self.lease(run_id):
            delete = ("DELETE FROM flow_runs WHERE id=?", [run_id])
            await self.database.write(delete, (_DELETE_FAMILY, [run_id]))

    async def write(self, lease_id: str, first: Statement, *others: Statement) -> None:
        """Write only if the lease is still held. `first` must end in a WHERE clause."""
        guarded = (f"{first[0]} AND {_HELD}", (*first[1], lease_id, self._holder))
        if not await self.database.write(guarded, *others):
            raise StorageError(f"Another process has taken over {lease_id}, so this one stopped.")

    @asynccontextmanager
    async def lease(self, lease_id: str) -> AsyncIterator[None]:
        """The sole right to write to a session or a workflow run."""
        if not re.fullmatch(r"\w[\w.:-]{0,127}", lease_id) or len(lease_id.encode()) > 200:
            raise InputError("A session id is 1 to 128 letters, digits and `_ . : -`.")
        busy = f"Session {lease_id} is in the middle of a turn. Wait for it or stop it."
        if lease_id in self._leases:
            raise SessionBusyError(busy)
        self._leases.add(lease_id)
        try:
            if not (await self._take(lease_id) or await self._take_from_dead(lease_id)):
                raise SessionBusyError(busy)
            yield
        finally:
            try:
                with suppress(StorageError):  # Then it expires.
                    release = "DELETE FROM leases WHERE id=? AND holder=?"
                    await self.database.write((release, (lease_id, self._holder)))
            finally:
                self._leases.remove(lease_id)

    async def _take(self, lease_id: str, holder: str = "") -> bool:
        """Take the lease if it is free or has expired, or from this `holder`."""
        take = """INSERT INTO leases VALUES (?,?,?)
            ON CONFLICT (id) DO UPDATE SET holder=excluded.holder, expires=excluded.expires
            WHERE leases.expires < ? OR leases.holder IN (?, excluded.holder)"""
        now = time.time()
        values = (lease_id, self._holder, now + LEASE_SECONDS, now, holder)
        return await self.database.write((take, values))

    async def _take_from_dead(self, lease_id: str) -> bool:
        """A holder on this machine that was killed need not be waited for."""
        import psutil

        for (holder,) in await self.database.read("SELECT holder FROM leases WHERE id=?", lease_id):
            host, pid, _ = holder.rsplit(" ", 2)
            if host == platform.node() and not psutil.pid_exists(int(pid)):
                return await self._take(lease_id, holder)
        return await self._take(lease_id)

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(LEASE_SECONDS / 4)
            if held := list(self._leases):
                marks = ",".join("?" * len(held))
                renew = f"UPDATE leases SET expires=? WHERE holder=? AND id IN ({marks})"
                values = (time.time() + LEASE_SECONDS, self._holder, *held)
                with suppress(StorageError):  # The turn's own next write reports it.
                    await self.database.write((renew, values))


def _decoded(rows: list[Any], kind: type[T], what: str) -> list[T]:
    """The first column of each row."""
    try:
        return [msgspec.json.decode(row[0], type=kind) for row in rows]
    except msgspec.DecodeError as error:
        raise StorageError(f"{what} is damaged: {error}") from None
