"""What a turn changed, and what an undo did, as people and the model are told."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from babi_common.diffs import unified_diff
from babi_common.envfiles import ENV_FILE
from babi_common.features.undo.archive import (
    Batch,
    Change,
    Entry,
    is_folder,
)
from babi_common.features.undo.restoring import NO_COPY, Changes, Plan
from babi_common.features.undo.wording import is_cache, listed, shown
from babi_common.settings import Settings

LINE_LENGTH = 100
MAX_DIFFED_BYTES = 2**20
MAX_DIFF_CHARACTERS = 2_000_000
"""For all of a turn's files together."""


class Kept(Struct):
    path: str
    reason: str
    can_force: bool
    """An undo with `force` would restore it."""


class Undone(Struct):
    """What an undo or a redo did. A Git folder counts as one path."""

    session_id: str
    turn: int
    prompt: str
    restored: list[str]
    removed: list[str]
    kept: list[Kept]
    failed: list[Kept]
    notes: list[str]
    message: str = ""


class FileDiff(Struct):
    path: str
    change: Literal["added", "modified", "deleted"]
    diff: str
    note: str


class TurnDiff(Struct):
    """What a turn changed. Its number is its place among the session's turns, from 1."""

    session_id: str
    turn: int
    prompt: str
    undone: bool
    files: list[FileDiff]
    notes: list[str]


class ChangedTurn(Struct):
    turn: int
    file_count: int
    undone: bool
    can_redo: bool
    """Its undo is the one that a redo would take back."""


def result_of(verb: str, changes: Changes, plan: Plan, notes: list[str]) -> Undone:
    record = changes.record

    def reasons(found: dict[bytes, str]) -> list[Kept]:
        return [
            Kept(shown(path, record.workspace), found[path], path in plan.conflicts)
            for path in sorted(_worth_naming(found))
        ]

    steps = _summary(changes, plan.steps)
    result = Undone(
        record.owner,
        record.turn,
        record.prompt,
        [shown(step.path, record.workspace) for step in steps if step.after],
        [shown(step.path, record.workspace) for step in steps if not step.after],
        reasons(plan.kept),
        reasons(plan.failed),
        notes,
    )
    lists = {"Restored": result.restored, "Removed": result.removed}
    for kept in result.kept:
        lists.setdefault(f"Not restored, since {kept.reason}", []).append(kept.path)
    for failed in result.failed:
        lists.setdefault(f"Failed ({failed.reason})", []).append(failed.path)
    lines = [_titled(title, paths) for title, paths in lists.items() if paths]
    part = " part of" if result.kept or result.failed else ""
    what = f"{verb}{part}" if steps else "Changed no file of"
    result.message = "\n".join([f"{what} turn {record.turn}: {record.prompt}", *lines, *notes])
    return result


def _titled(title: str, paths: list[str]) -> str:
    line = f"{title}: {listed(paths)}"
    return line if len(line) <= LINE_LENGTH else f"{title}:\n  " + listed(paths, "\n  ")


def _worth_naming(paths: Iterable[bytes]) -> set[bytes]:
    """Without caches, and without the folders of the other paths."""
    wanted = {path for path in paths if not is_cache(path)}
    return wanted - {os.path.dirname(path) for path in wanted}


def _summary(changes: Changes, batch: Batch) -> Batch:
    """The changes to name, with one for each Git folder."""
    found: dict[bytes, Batch] = defaultdict(list)
    for change in batch:
        repository = changes.repository(change.path)
        if repository in (None, change.path):
            found[change.path].append(change)
        elif repository not in found:
            folder = Entry(stat.S_IFDIR, (0, 0), 0, 0, b"")
            found[repository].append(Change(repository, folder, folder))
    return [change for path in sorted(_worth_naming(found)) for change in found[path]]


def net_changes(changes: Changes) -> Batch:
    """Each path's changes as one, or as several where someone else's came between them."""
    spans: dict[bytes, Batch] = defaultdict(list)
    for change in (change for batch in changes.batches for change in batch):
        own = spans[change.path]
        if own and changes.same(change.path, own[-1].after, change.before):
            change = replace(change, before=own.pop().before)
        if not changes.same(change.path, change.before, change.after):
            own.append(change)
    return _summary(changes, [span for path in sorted(spans) for span in spans[path]])


def file_diffs(changes: Changes, settings: Settings) -> Iterator[FileDiff]:
    workspace, room = changes.record.workspace, MAX_DIFF_CHARACTERS
    redactor = settings.replace(workspace=Path(os.fsdecode(workspace))).redactor
    redactor.redact("")  # It reads the workspace's secrets.
    for change in net_changes(changes):
        old, new, name = change.before, change.after, shown(change.path, workspace)
        sides, diff = [entry for entry in (old, new) if entry], ""
        notes = [change.doubt]
        if old and new and old.mode != new.mode:
            notes.append(f"{stat.filemode(old.mode)} became {stat.filemode(new.mode)}")
        if changes.repository(change.path):
            notes.append("Git's history, refs or index")
        elif any(entry.chunks is None for entry in sides):
            notes.append(NO_COPY)
        elif all(map(is_folder, sides)):
            notes.append("a folder")
        elif ENV_FILE.fullmatch(os.path.basename(name)):
            notes.append("not shown, since it may hold secrets")
        elif room < 0 or any(entry.size > MAX_DIFFED_BYTES for entry in sides):
            notes.append("too much to show")
        else:
            notes += ["a link"] if any(stat.S_ISLNK(entry.mode) for entry in sides) else []
            texts = [b"".join(changes.archive.read(entry)) for entry in (old, new)]
            diff = redactor.blank(unified_diff(name, texts[0], texts[1], MAX_DIFFED_BYTES))
            room -= len(diff)
        kind: Literal["added", "modified", "deleted"]
        kind = "modified" if old and new else "added" if new else "deleted"
        yield FileDiff(name, kind, diff, "; ".join(filter(None, notes)))
