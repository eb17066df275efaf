"""The store: sessions, workflow runs, comparisons and memory, in SQL that both databases take."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from msgspec.json import encode

from babi_common.errors import InputError, NotFoundError, StorageError
from babi_common.messages import Message
from babi_common.session.database import Database, Sqlite, Statement, decoded, marks
from babi_common.session.leases import Lease, Leases
from babi_common.session.leases import new_id as new_id
from babi_common.session.memory import MemoryFiles, MemoryRows
from babi_common.session.records import (
    ComparisonRecord,
    FlowRun,
    Note,
    SessionInfo,
    SessionState,
    StepInfo,
    StepResult,
    StepStatus,
    TurnRecord,
)
from babi_common.session.schema import searchable
from babi_common.settings import Settings

TITLE_LENGTH = 80
MAX_SEARCH_WORDS = 16

Cursor = tuple[float, str]
"""The time and id of the last item of a page."""

_INFO = """SELECT id, workspace, title, created, updated,
    (SELECT count(*) FROM messages WHERE session_id=id) FROM sessions"""
_MATCHES = r""" AND (lower(id) LIKE ? ESCAPE '\'
    OR EXISTS (SELECT 1 FROM prompts WHERE session_id=id AND words LIKE ? ESCAPE '\'))"""
# One query, so that a turn that is running elsewhere cannot change the session between its parts.
_SESSION = """SELECT 0, 0, state, workspace, parent_id FROM sessions WHERE id=?
    UNION ALL SELECT 1, position, body, NULL, NULL FROM messages WHERE session_id=?
    UNION ALL SELECT 2, number, body, NULL, NULL FROM turns WHERE session_id=?
    UNION ALL SELECT 3, number, body, NULL, NULL FROM notes WHERE session_id=?"""
FAMILY = """(WITH RECURSIVE family(id) AS (
    SELECT CAST(? AS TEXT) UNION SELECT s.id FROM sessions s JOIN family f ON s.parent_id=f.id)
    SELECT id FROM family)"""


def _upsert(table: str, key: str) -> str:
    """A write is repeated when its connection is lost, even if it was committed."""
    insert = f"INSERT INTO {table} SELECT ?,?,? WHERE true"
    return f"{insert} ON CONFLICT ({key}) DO UPDATE SET body=excluded.body"


_SAVE_MESSAGE = _upsert("messages", "session_id, position")
_SAVE_TURN = _upsert("turns", "session_id, number")
_SAVE_NOTE = _upsert("notes", "session_id, number")
_SAVE_STEP = _upsert("flow_steps", "run_id, name")
_SAVE_STATUS = _upsert("flow_states", "run_id, name")
_SAVE_PROMPT = "INSERT INTO prompts VALUES (?,?,?) ON CONFLICT DO NOTHING"
_SAVE_SESSION = """INSERT INTO sessions SELECT ?,?,?,?,?,?,? WHERE true ON CONFLICT (id)
    DO UPDATE SET updated=excluded.updated, state=excluded.state"""


class _Marks(NamedTuple):
    """Enough of a session to tell what has changed in it."""

    messages: int
    notes: int
    state: bytes
    turns: int
    last_turn: bytes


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
    notes: list[Note] = field(default_factory=list)
    store: "Store | None" = None
    lease: Lease | None = None

    def __post_init__(self) -> None:
        self._saving = asyncio.Lock()
        self._saved = self._marks()
        self._in_background: set[asyncio.Task[None]] = set()

    def _marks(self) -> _Marks:
        counts = len(self.messages), len(self.notes)
        return _Marks(*counts, encode(self.state), len(self.turns), encode(self.turns[-1:]))

    @property
    def request_position(self) -> int:
        """Where the user's latest prompt is."""
        for position in reversed(range(len(self.messages))):
            message = self.messages[position]
            if message.role == "user" and not (message.steers or message.from_babi):
                return position
        return 0

    def note(self, event: dict[str, Any]) -> None:
        """Keep an event that the transcript would not show. It is saved in the background."""
        self.notes.append(Note(len(self.turns) - 1, len(self.messages), event))
        if self.lease:
            self._in_background.add(saving := asyncio.create_task(self._try_to_save()))
            saving.add_done_callback(self._in_background.discard)

    async def _try_to_save(self) -> None:
        with suppress(StorageError):  # The turn's own next save reports it.
            await self.save()

    async def save(self) -> None:
        """Store all that has changed, in one transaction. After a failure it can be tried again."""
        async with self._saving:
            marks = self._marks()
            if self.lease and self.messages and marks != self._saved:
                changes, before, self._saved = self._changes(marks), self._saved, marks
                try:
                    await self.lease.write(*changes)
                except StorageError:
                    self._saved = before
                    raise

    def _changes(self, marks: _Marks) -> list[Statement]:
        saved, now = self._saved, time.time()
        changes: list[Statement] = []
        if not saved.messages:
            words = self.messages[0].content[: 4 * TITLE_LENGTH].replace("\0", " ").split()
            row = self.id, str(self.workspace), " ".join(words)[:TITLE_LENGTH], self.parent_id
            changes.append((_SAVE_SESSION, (*row, now, now, marks.state)))
        elif marks[2:] != saved[2:]:
            update = "UPDATE sessions SET updated=?, state=? WHERE id=?"
            changes.append((update, (now, marks.state, self.id)))
        for position in range(saved.messages, marks.messages):
            message = self.messages[position]
            changes.append((_SAVE_MESSAGE, (self.id, position, encode(message))))
            if message.role == "user" and not self.parent_id:
                changes.append((_SAVE_PROMPT, (self.id, position, searchable(message.content))))
        for number in range(saved.notes, marks.notes):
            changes.append((_SAVE_NOTE, (self.id, number, encode(self.notes[number]))))
        if marks[3:] != saved[3:]:
            numbers = range(max(saved.turns - 1, 0), marks.turns)
            changes += [(_SAVE_TURN, (self.id, n, encode(self.turns[n]))) for n in numbers]
        return changes


def open_store(settings: Settings) -> "Store":
    """The user's store. Use it with `async with`."""
    if not settings.database_url:
        return Store(Sqlite(settings.home))
    try:
        from babi_common.session.postgres import Postgres
    except ImportError:
        advice = "`uv sync --extra postgres`, or `pip install '.[postgres]'` in its folder"
        raise InputError(f"`database_url` needs Babi's `postgres` extra: {advice}.") from None
    return Store(Postgres(settings))


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.leases = Leases(database)
        self.memory = MemoryFiles() if database.is_local else MemoryRows(database)

    async def __aenter__(self) -> Self:
        try:
            await self.database.open()
        except BaseException:
            await self.database.close()
            raise
        self.leases.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self.leases.close()
        finally:
            await self.database.close()

    def lease(self, lease_id: str, held: Lease | None = None) -> AbstractAsyncContextManager[Lease]:
        """Take the lease, unless the caller has `held` it already."""
        return nullcontext(held) if held else self.leases.hold(lease_id)

    # Sessions.

    async def sessions(
        self,
        workspace: Path | None = None,
        limit: int = 0,
        *,
        search: str = "",
        after: Cursor | None = None,
    ) -> list[SessionInfo]:
        """Sessions that people started (not workers' or workflow steps'), the latest first.

        Each word of `search` must be in the id or in one of the user's messages.
        """
        query, values = f"{_INFO} WHERE parent_id IS NULL", []
        if len(words := set(searchable(search).split())) > MAX_SEARCH_WORDS:
            raise InputError(f"A search takes at most {MAX_SEARCH_WORDS} words.")
        for word in words:
            query += _MATCHES
            values += ["%" + re.sub(r"[\\%_]", r"\\\g<0>", word) + "%"] * 2
        rows = await self._page(query, values, "updated", workspace, limit, after)
        return [SessionInfo(*row) for row in rows]

    async def info(self, session_id: str) -> SessionInfo:
        for row in await self.database.read(f"{_INFO} WHERE id=?", session_id):
            return SessionInfo(*row)
        raise NotFoundError(f"There is no session {session_id!r}.")

    async def versions(self, session_ids: Collection[str]) -> dict[str, object]:
        """For each of these that exists, a value that changes when the session does."""
        query = f"""SELECT id, updated,
            (SELECT max(position) FROM messages WHERE session_id=id),
            (SELECT max(number) FROM notes WHERE session_id=id)
            FROM sessions WHERE id IN ({marks(session_ids)})"""
        return {row[0]: row[1:] for row in await self.database.read(query, *session_ids)}

    async def load(self, session_id: str) -> Session:
        """A session as it stands, to read. To add to it, `hold` it."""
        if session := await self.find(session_id):
            return session
        raise NotFoundError(f"There is no session {session_id!r}.")

    async def find(self, session_id: str) -> Session | None:
        if not (rows := sorted(await self.database.read(_SESSION, *[session_id] * 4))):
            return None

        def part(number: int, kind: Any) -> Any:
            bodies = (row[2] for row in rows if row[0] == number)
            return [decoded(body, kind, f"Session {session_id}") for body in bodies]

        *_, workspace, parent_id = rows[0]
        parts = part(1, Message), part(0, SessionState)[0], part(2, TurnRecord), part(3, Note)
        return Session(session_id, Path(workspace), parent_id, *parts)

    @asynccontextmanager
    async def hold(
        self,
        session_id: str,
        workspace: Path,
        parent_id: str | None = None,
        held: Lease | None = None,
    ) -> AsyncIterator[Session]:
        """A session, new or old, that no other turn in any process can add to meanwhile."""
        taking = nullcontext(held) if held else self.leases.hold(session_id, parent_id=parent_id)
        async with taking as lease:
            session = await self.find(session_id) or Session(session_id, workspace, parent_id)
            session.store, session.lease = self, lease
            yield session
            await lease.insist(session.save)

    async def delete(self, session_id: str) -> None:
        """Delete a session with those of its workers."""
        await self.info(session_id)
        await self._delete("sessions", session_id)

    async def was_deleted(self, any_id: str) -> bool:
        return bool(await self.database.read("SELECT 1 FROM deleted WHERE id=?", any_id))

    # Workflow runs.

    async def flow_runs(
        self, workspace: Path | None = None, limit: int = 0, *, after: Cursor | None = None
    ) -> list[FlowRun]:
        """The latest first."""
        query = "SELECT body, id, created FROM flow_runs WHERE true"
        return list(map(_flow_run, await self._page(query, [], "created", workspace, limit, after)))

    async def find_flow_run(self, run_id: str) -> FlowRun | None:
        query = "SELECT body, id, created FROM flow_runs WHERE id=?"
        return next(map(_flow_run, await self.database.read(query, run_id)), None)

    async def flow_run(self, run_id: str) -> FlowRun:
        if run := await self.find_flow_run(run_id):
            return run
        raise NotFoundError(f"There is no workflow run {run_id!r}.")

    async def save_flow_run(
        self, lease: Lease, run: FlowRun, graph: Sequence[StepInfo] | None = None
    ) -> None:
        upsert = """INSERT INTO flow_runs SELECT ?,?,?,?,? WHERE true ON CONFLICT (id)
            DO UPDATE SET body=excluded.body, graph=coalesce(excluded.graph, flow_runs.graph)"""
        drawn = None if graph is None else encode(graph)
        await lease.write((upsert, (run.id, run.created, encode(run), run.workspace, drawn)))

    async def flow_graph(self, run_id: str) -> list[StepInfo]:
        """Empty for a run of format 1."""
        query = "SELECT graph FROM flow_runs WHERE id=? AND graph IS NOT NULL"
        for (graph,) in await self.database.read(query, run_id):
            return decoded(graph, list[StepInfo], f"The workflow run {run_id}")
        return []

    async def flow_steps(self, run_id: str) -> dict[str, StepResult]:
        rows = await self.database.read("SELECT name, body FROM flow_steps WHERE run_id=?", run_id)
        return {n: decoded(body, StepResult, f"The workflow run {run_id}") for n, body in rows}

    async def save_flow_step(self, lease: Lease, name: str, result: StepResult) -> None:
        await lease.write((_SAVE_STEP, (lease.id, name, encode(result))))

    async def flow_statuses(self, run_id: str) -> dict[str, StepStatus]:
        rows = await self.database.read("SELECT name, body FROM flow_states WHERE run_id=?", run_id)
        return {n: decoded(body, StepStatus, f"The workflow run {run_id}") for n, body in rows}

    async def save_flow_statuses(self, lease: Lease, statuses: dict[str, StepStatus]) -> None:
        await lease.write(*((_SAVE_STATUS, (lease.id, n, encode(s))) for n, s in statuses.items()))

    async def delete_flow_run(self, run_id: str) -> None:
        """Delete a workflow run with the sessions of its steps."""
        await self.flow_run(run_id)
        await self._delete("flow_runs", run_id)

    # Comparisons. Their events are in the channel.

    async def comparisons(
        self, workspace: Path | None = None, limit: int = 0, *, after: Cursor | None = None
    ) -> list[ComparisonRecord]:
        """The latest first."""
        query = "SELECT body FROM comparisons WHERE true"
        rows = await self._page(query, [], "created", workspace, limit, after)
        return [decoded(body, ComparisonRecord, "A comparison") for (body,) in rows]

    async def comparison(self, comparison_id: str) -> ComparisonRecord:
        query = "SELECT body FROM comparisons WHERE id=?"
        for (body,) in await self.database.read(query, comparison_id):
            return decoded(body, ComparisonRecord, f"The comparison {comparison_id}")
        raise NotFoundError(f"There is no comparison {comparison_id!r}.")

    async def save_comparison(self, lease: Lease, record: ComparisonRecord) -> None:
        upsert = """INSERT INTO comparisons SELECT ?,?,?,? WHERE true ON CONFLICT (id)
            DO UPDATE SET body=excluded.body"""
        await lease.write((upsert, (record.id, record.workspace, record.created, encode(record))))

    async def delete_comparison(self, comparison_id: str) -> None:
        await self.comparison(comparison_id)
        await self._delete("comparisons", comparison_id)

    async def _page(
        self,
        query: str,
        values: Sequence[object],
        time_column: str,
        workspace: Path | None,
        limit: int,
        after: Cursor | None,
    ) -> list[Any]:
        if workspace:
            query, values = f"{query} AND workspace=?", [*values, str(workspace)]
        if after:
            query, values = f"{query} AND ({time_column}, id) < (?,?)", [*values, *after]
        query += f" ORDER BY {time_column} DESC, id DESC LIMIT ?"
        return await self.database.read(query, *values, limit or 2**31)

    async def _delete(self, table: str, any_id: str) -> None:
        """Its id is remembered, so that a client that still shows it cannot bring it back."""
        async with self.lease(any_id) as lease:
            statements = (
                f"INSERT INTO deleted SELECT * FROM {FAMILY} f WHERE true ON CONFLICT DO NOTHING",
                f"DELETE FROM feeds WHERE owner_id IN {FAMILY}",
                f"DELETE FROM approvals WHERE owner_id IN {FAMILY}",
                f"DELETE FROM sessions WHERE id IN {FAMILY}",
                f"DELETE FROM {table} WHERE id=?",
            )
            await lease.transact(*((statement, [any_id]) for statement in statements))


def _flow_run(row: Any) -> FlowRun:
    run = decoded(row[0], FlowRun, "A workflow run")
    _, run.id, run.created = row
    return run
