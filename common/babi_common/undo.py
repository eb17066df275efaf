"""Take back a turn's changes to files, put them back again, or see them."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from babi_common.agent.dispatch import close_open_calls
from babi_common.errors import BabiError
from babi_common.features.undo.archive import (
    Archive,
    Record,
    archive_folder,
    archives_of,
    opened,
)
from babi_common.features.undo.recording import close_dead_calls, no_call_open
from babi_common.features.undo.reports import (
    ChangedTurn,
    TurnDiff,
    Undone,
    file_diffs,
    net_changes,
    result_of,
)
from babi_common.features.undo.restoring import Changes, apply_plan, make_plan
from babi_common.messages import Message
from babi_common.runner import Runner
from babi_common.settings import Settings
from babi_common.tasks import uninterrupted

__all__ = [
    "ChangedTurn",
    "NothingToUndoError",
    "TurnDiff",
    "Undone",
    "changed_turns",
    "redo",
    "turn_diff",
    "undo",
]

T = TypeVar("T")


class NothingToUndoError(BabiError):
    code = "nothing_to_undo"


async def undo(
    runner: Runner, session_id: str, *, turn: int | None = None, force: bool = False
) -> Undone:
    """Take back this turn, or else the last one that changed files and is not yet undone.

    `session_id` may be a workflow run's. With `force`, later changes by others are replaced too.
    If the last undo kept such changes, and can now go further, its turn comes first.
    """
    return await uninterrupted(
        _change(runner, session_id, lambda a: _undo(a, session_id, turn, force))
    )


async def redo(runner: Runner, session_id: str, *, turn: int | None = None) -> Undone:
    """Take back the last undo. With `turn`, only if it was of that turn."""
    return await uninterrupted(_change(runner, session_id, lambda a: _redo(a, session_id, turn)))


async def turn_diff(runner: Runner, session_id: str, turn: int | None = None) -> TurnDiff:
    """What this turn changed, or else the last one that is not undone."""

    def read(archive: Archive) -> TurnDiff:
        changes = _chosen(archive, session_id, turn)[0]
        record, files = changes.record, list(file_diffs(changes, runner.settings))
        return TurnDiff(session_id, record.turn, record.prompt, record.undone, files, record.notes)

    return await _in_archives(runner, session_id, read)


async def changed_turns(runner: Runner, session_id: str) -> list[ChangedTurn]:
    """The turns that have a diff."""

    def read(archive: Archive) -> list[ChangedTurn]:
        records = archive.records(session_id)
        last_undone = [undo.reverts for undo in _undos(records)[-1:]]
        return [
            ChangedTurn(record.turn, len(files), record.undone, record.id in last_undone)
            for record in records
            if not record.reverts and (files := net_changes(_changes(archive, [record])))
        ]

    try:
        return await _in_archives(runner, session_id, read)
    except NothingToUndoError:
        return []


async def last_session(runner: Runner) -> str:
    """The workspace's last session, or the workflow run that has changed files since."""
    settings = runner.settings
    found = [(s.updated, s.id) for s in await runner.store.sessions(settings.workspace, 1)]
    found += [(r.time, r.owner) for r in await asyncio.to_thread(_records, settings)]
    if not found:
        raise NothingToUndoError(f"No session has changed files in {settings.workspace}.")
    return max(found)[1]


async def last_to_undo(runner: Runner) -> str | None:
    """The session that was the last to change files in the workspace, and is not undone."""

    def find() -> str | None:
        with opened(archive_folder(runner.settings.home, runner.settings.workspace)) as archive:
            turns = (r for r in reversed(archive.records()) if not (r.reverts or r.undone))
            return next((r.owner for r in turns if net_changes(_changes(archive, [r]))), None)

    return await asyncio.to_thread(lambda: find() if _records(runner.settings) else None)


def _records(settings: Settings) -> list[Record]:
    if not (folder := archive_folder(settings.home, settings.workspace)).exists():
        return []
    with opened(folder) as archive:
        close_dead_calls(archive)
        return archive.records()


async def _in_archives(runner: Runner, owner: str, work: Callable[[Archive], T]) -> T:
    """Do the work in the latest of the session's workspaces that has any."""

    def run() -> T:
        reason = NothingToUndoError(f"Session {owner} has no recorded changes to files.")
        for folder in archives_of(runner.settings.home, owner):
            try:
                with opened(folder) as archive:
                    close_dead_calls(archive)
                    return work(archive)
            except NothingToUndoError as error:
                reason = error
        raise reason

    try:
        return await asyncio.to_thread(run)
    except NothingToUndoError:
        if not (
            archives_of(runner.settings.home, owner) or await runner.store.find_flow_run(owner)
        ):
            await runner.store.info(owner)
        raise


async def _change(runner: Runner, owner: str, work: Callable[[Archive], Undone]) -> Undone:
    def alone(archive: Archive) -> Undone:
        with no_call_open(archive):
            return work(archive)

    async with runner.store.hold(owner, runner.settings.workspace) as session:
        result = await _in_archives(runner, owner, alone)
        if session.messages and (result.restored or result.removed):
            close_open_calls(runner.context(runner.settings, session))
            note = (
                "[From Babi, not typed by the user. The user has changed the workspace with undo. "
                "Read files again before you edit them, and do not make a change again unless "
                f"you are asked to.]\n{result.message}"
            )
            shown = {"prompt": result.message}
            session.messages.append(Message("user", note, display=shown, from_babi=True))
    return result


def _changes(archive: Archive, records: list[Record]) -> Changes:
    return Changes(archive, records[0], [b for record in records for b in archive.batches(record)])


def _chosen(archive: Archive, owner: str, number: int | None) -> tuple[Changes, list[Record]]:
    """A turn's own changes, and its record with those of later turns that changed only caches."""
    turns = [record for record in archive.records(owner) if not record.reverts]
    turns = [t for t in turns if (not t.undone if number is None else t.turn == number)]
    for at in reversed(range(len(turns))):
        if net_changes(changes := _changes(archive, [turns[at]])):
            return changes, turns[at:]
    which = f"Session {owner} has no more" if number is None else f"Turn {number} has no recorded"
    notes = dict.fromkeys(note for turn in turns for note in turn.notes)
    raise NothingToUndoError(" ".join([f"{which} changes to files.", *notes]))


def _unfinished(archive: Archive, owner: str, force: bool) -> int | None:
    """The last undo's turn, if what it had to keep can go back now and no turn has come since."""
    records = archive.records(owner)
    if not ((undos := _undos(records)) and (last := undos[-1]).conflicts):
        return None
    since = (r for r in records if r.id > last.id and not (r.reverts or r.undone))
    if any(net_changes(_changes(archive, [record])) for record in since):
        return None
    if force:
        return last.turn
    changes = _chosen(archive, owner, last.turn)[0]
    plan = make_plan(changes, force=False)
    resolved = set(last.conflicts) - plan.conflicts
    return last.turn if any(changes.unit(step.path) in resolved for step in plan.steps) else None


def _undo(archive: Archive, owner: str, number: int | None, force: bool) -> Undone:
    unfinished = _unfinished(archive, owner, force)
    records = _chosen(archive, owner, unfinished if number is None else number)[1]
    turn = records[0]
    if turn.undone and not force and turn.turn != unfinished:
        raise NothingToUndoError(f"Turn {turn.turn} is undone already.")
    changes = _changes(archive, records)
    plan = make_plan(changes, force=force)
    # Stored first, so that all that is about to be replaced has a copy, whatever happens next.
    record = replace(turn, id=0, reverts=turn.id, undone=False, time=time.time())
    archive.save(replace(record, conflicts=sorted(plan.conflicts)), plan.steps)
    archive.db.commit()
    apply_plan(changes, plan)
    turn.undone = not plan.failed
    archive.save(turn)
    notes = list(dict.fromkeys(note for record in records for note in record.notes))
    return result_of("Undid", changes, plan, notes)


def _undos(records: list[Record]) -> list[Record]:
    """Those that are not taken back."""
    return [record for record in records if record.reverts and not record.undone]


def _redo(archive: Archive, owner: str, number: int | None) -> Undone:
    records = archive.records(owner)
    if not (undos := _undos(records)):
        raise NothingToUndoError(f"Session {owner} has no undo to take back.")
    if number not in (None, undos[-1].turn):
        raise NothingToUndoError(f"The last undo was of turn {undos[-1].turn}, not of {number}.")
    changes = _changes(archive, [last := undos.pop()])
    plan = make_plan(changes, force=False)
    archive.db.commit()
    apply_plan(changes, plan)
    if not plan.failed:
        archive.save(replace(last, undone=True))
        for turn in (record for record in records if record.id == last.reverts):
            archive.save(replace(turn, undone=any(u.reverts == turn.id for u in undos)))
    return result_of("Redid", changes, plan, [])
