"""Copies what one store holds into another, from SQLite to PostgreSQL."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from babi_common.errors import InputError, SessionBusyError
from babi_common.session.database import Database, Statement, marks
from babi_common.session.memory import MAX_MEMORY, MemoryRows, memory_files, merge
from babi_common.session.store import FAMILY, Store
from babi_common.userfiles import read_text

MAX_VALUES = 2000
MAX_BYTES = 2**22
"""In one statement."""

_KINDS = {"sessions": "session", "flow_runs": "workflow run", "comparisons": "comparison"}
# The rows that belong to a session, a run or a comparison. Each table follows those that it names.
_ROWS = {
    "sessions": f"id IN {FAMILY}",
    **dict.fromkeys(("messages", "turns", "notes", "prompts"), f"session_id IN {FAMILY}"),
    "flow_runs": "id=?",
    **dict.fromkeys(("flow_steps", "flow_states"), "run_id=?"),
    "comparisons": "id=?",
    "feeds": "owner_id=?",
    "events": "feed_id IN (SELECT id FROM feeds WHERE owner_id=?)",
    "approvals": "owner_id=?",
}


@dataclass
class Transfer:
    copied: Counter[str] = field(default_factory=Counter)
    present: int = 0
    """How many the target had already, or has deleted."""
    problems: list[str] = field(default_factory=list)


async def transfer(source: Store, home: Path, target: Store) -> Transfer:
    """Each is copied in one transaction, and nothing is replaced, so it can be run again."""
    result = Transfer()
    for table, kind in _KINDS.items():
        # Those with a parent are copied with it.
        own = "parent_id IS NULL OR parent_id NOT IN (SELECT id FROM sessions UNION"
        own += " SELECT id FROM flow_runs)"
        query = f"SELECT id FROM {table} WHERE {own if table == 'sessions' else 'true'}"
        for (item_id,) in await source.database.read(query):
            try:
                async with source.lease(item_id):
                    await _copy(source.database, target, item_id, kind, result)
            except SessionBusyError:
                result.problems.append(f"The {kind} {item_id} is running. Copy it when it ends.")
    deleted = await source.database.read("SELECT id FROM deleted")
    if statements := _inserts("deleted", deleted):
        await target.database.write(("UPDATE format SET version=version", ()), *statements)
    memories = MemoryRows(target.database)
    for path in memory_files(home):
        try:
            result.copied["memory file"] += await _copy_memory(path, memories)
        except InputError as error:
            result.problems.append(error.message)
    return result


async def _copy(source: Database, target: Store, item_id: str, kind: str, result: Transfer) -> None:
    async with target.lease(item_id) as lease:
        if there := await _outline(target.database, item_id):
            if (await _outline(source, item_id)) <= there:
                result.present += 1
            else:
                cause = "has another version, which is kept"
                result.problems.append(f"The {kind} {item_id} is not copied: the database {cause}.")
        elif await target.was_deleted(item_id):
            result.present += 1
        else:
            statements = []
            for table, condition in _ROWS.items():
                rows = await source.read(f"SELECT * FROM {table} WHERE {condition}", item_id)
                statements += _inserts(table, rows)
            await lease.transact(*statements)
            result.copied[kind] += 1


async def _outline(database: Database, item_id: str) -> set[tuple[Any, ...]]:
    """A subset of a later version's outline."""
    query = """SELECT 0, created, '' FROM sessions WHERE id=?
        UNION ALL SELECT 1, created, '' FROM flow_runs WHERE id=?
        UNION ALL SELECT 2, created, '' FROM comparisons WHERE id=?
        UNION ALL SELECT 3, position, words FROM prompts WHERE session_id=?
        UNION ALL SELECT 4, position, '' FROM messages WHERE session_id=?
        UNION ALL SELECT 5, 0, name FROM flow_steps WHERE run_id=?"""
    return set(await database.read(query, *[item_id] * 6))


def _inserts(table: str, rows: list[Any]) -> list[Statement]:
    batches: list[list[Any]] = []
    size = MAX_BYTES
    for row in rows:
        if size >= MAX_BYTES or len(batches[-1]) * len(row) >= MAX_VALUES:
            batches.append([])
            size = 0
        # A title of format 1 may hold NUL, which PostgreSQL's text cannot.
        batches[-1].append([v.replace("\0", " ") if isinstance(v, str) else v for v in row])
        size += sum(len(value) for value in row if isinstance(value, bytes))
    return [
        (
            f"INSERT INTO {table} VALUES {marks(batch, f'({marks(batch[0])})')}"
            " ON CONFLICT DO NOTHING",
            [value for row in batch for value in row],
        )
        for batch in batches
    ]


async def _copy_memory(path: Path, memories: MemoryRows) -> bool:
    """Adds the lines that the database lacks. Returns whether there were any."""
    text, name = read_text(path, MAX_MEMORY), path.parent.name
    while True:
        old = await memories.read_named(name)
        new = merge("", old, text) if old else text
        if new.splitlines() == old.splitlines():
            return False
        if await memories.replace_named(name, new, old):
            return True
