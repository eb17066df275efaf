"""Takes a snapshot before and after each call that can change files, and credits the difference.

What changes while no call is open is the user's work. An open call has a file in the archive's
`calls` folder, locked by its process. If that process dies, the next snapshot closes the call.
"""

import asyncio
import os
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import (
    AbstractAsyncContextManager,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    suppress,
)
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from babi_common.agent.context import Arguments, Context, Tool
from babi_common.attachments import typed_prompt
from babi_common.errors import DeniedError, SessionBusyError, StorageError, ToolError
from babi_common.events import Notice
from babi_common.features.files.paths import private_paths, resolve
from babi_common.features.shell import is_confined, running_jobs
from babi_common.features.undo import git
from babi_common.features.undo.archive import (
    Archive,
    Batch,
    Change,
    Record,
    StoppedError,
    archive_folder,
    inside,
    opened,
    try_lock,
)
from babi_common.features.undo.snapshots import Snapshot
from babi_common.features.undo.wording import is_cache, listed, shown
from babi_common.features.web.methods import asks_before_a_change
from babi_common.tasks import uninterrupted
from babi_common.text import shortened

NOTICE_SECONDS = 2.0

_ONE_FILE = ("write_file", "edit_file")
_REMOTE = ("http_request", "github_api_request")
_NO_FILES = ("todo_write", "submit_plan", "delegate")
_OVERLAPPED = "another session ran a command at the same time"
_BACKGROUND = "you or a background command changed it"
_LATE = "it may have changed after Babi was stopped"

_threads = ThreadPoolExecutor(16)
"""Not the event loop's own, which a few turns that wait for one long snapshot would use up."""


class Call(Struct):
    turn: Record
    paths: list[bytes]
    """What it may change."""
    is_deep: bool
    """It may change all that those paths hold, too."""
    private: list[bytes] = []
    in_background: bool = False
    """It has returned, and left a command running."""


class _Open(NamedTuple):
    call: Call
    file: Path
    ended: int | None
    """When its process died, or left it."""


async def setup(context: Context) -> str:
    if context.settings.undo:
        context.around_change = _around
    return ""


def _around(
    context: Context, tool: Tool, arguments: Arguments
) -> AbstractAsyncContextManager[None]:
    call = _describe(context, tool, arguments)
    return _recorded(context, call) if call else nullcontext()


@asynccontextmanager
async def _recorded(context: Context, call: Call) -> AsyncIterator[None]:
    recorder = Recorder(archive_folder(context.settings.home, context.workspace), call)
    earlier = set(await running_jobs(context))
    try:
        await _begin(context, recorder)
        yield
    finally:
        await uninterrupted(_end(context, recorder, earlier))


async def _end(
    context: Context, recorder: "Recorder", earlier: set[asyncio.Task[int | None]]
) -> None:
    jobs = set(await running_jobs(context)) - earlier
    try:
        await asyncio.wrap_future(_threads.submit(recorder.end, in_background=bool(jobs)))
    except StorageError as error:
        context.emit(Notice(f"{error.message} The next snapshot records this call."))
    if jobs:
        asyncio.gather(*jobs, return_exceptions=True).add_done_callback(lambda _: recorder.leave())


async def _begin(context: Context, recorder: "Recorder") -> None:
    slow = Notice("Taking a snapshot of the workspace for undo. Later ones copy only what changed.")
    timer = asyncio.get_running_loop().call_later(NOTICE_SECONDS, context.emit, slow)
    beginning = asyncio.wrap_future(_threads.submit(recorder.begin))
    try:
        skipped = await asyncio.shield(beginning)
    except asyncio.CancelledError:
        recorder.stop.set()
        with suppress(StoppedError, StorageError):
            await uninterrupted(beginning)
        raise
    except StorageError as error:
        raise DeniedError(
            f"Nothing was run, since it could not be undone. {error.message} The user can fix "
            "that, or set BABI_UNDO=false to work without undo."
        ) from None
    finally:
        timer.cancel()
    if skipped:
        context.emit(Notice(f"Too large or unreadable, so undo will not cover: {listed(skipped)}."))


def _describe(context: Context, tool: Tool, arguments: Arguments) -> Call | None:
    """What a call may change, or None if it changes nothing."""
    if tool.read_only or context.read_only or tool.name in _NO_FILES:
        return None
    turn, settings = _turn(context), context.settings
    if tool.name in _REMOTE:
        turn.notes.append(f"Requests that {tool.name} sent are not taken back.")
        return Call(turn, [], False) if asks_before_a_change(context, arguments) else None
    if tool.name == "update_memory":
        turn.notes.append("Changes to the memory are not taken back.")
        return Call(turn, [], False)
    name = arguments.get("file_path")
    if tool.name in _ONE_FILE and tool.source == "model" and isinstance(name, str):
        try:
            path = resolve(settings, name)
        except ToolError:
            return None
        made = [path, *takewhile(lambda folder: not os.path.lexists(folder), path.parents)]
        return Call(turn, list(map(os.fsencode, made)), False)

    if tool.name != "shell_command":
        turn.notes.append(f"What {tool.name} did outside the workspace is not taken back.")
    elif not is_confined(settings):
        turn.notes.append(
            "Commands ran without the sandbox. What they did outside the workspace or over the "
            "network is not taken back."
        )
    elif arguments.get("network"):
        turn.notes.append("What commands did over the network, such as a push, is not taken back.")
    if tool.name == "shell_command" and settings.sandbox_write:
        turn.notes.append("What commands wrote in the folders of sandbox_write is not taken back.")
    turn.outside = list(map(os.fsencode, git.folders_outside(context.workspace)))
    private = list(map(os.fsencode, private_paths(settings)))
    return Call(turn, [turn.workspace, *turn.outside], True, private)


def _turn(context: Context) -> Record:
    """Workers' changes belong to the turn that the user started, and steps' to their workflow."""
    session, workspace = context.root.session, os.fsencode(context.workspace.resolve())
    if session.parent_id:
        return Record(session.parent_id, 1, "a workflow run", workspace, time.time())
    asked = next((turn for turn in reversed(session.turns) if not turn.is_retry), None)
    prompt = typed_prompt(session.messages[asked.first_message]) if asked else ""
    title = shortened(" ".join(prompt[:400].split()), 80)
    return Record(session.id, len(session.turns), title, workspace, time.time())


class Recorder:
    """Opens and closes one call. `begin` and `end` block."""

    def __init__(self, folder: Path, call: Call) -> None:
        self.stop = threading.Event()
        self._folder, self._call = folder, call
        self._file: Path | None = None
        self._held = ExitStack()

    def begin(self) -> list[str]:
        """Returns what this snapshot is the first to leave out."""
        call = self._call
        with opened(self._folder, self.stop) as archive:
            archive.prune_if_due()
            archive.add_owner(call.turn.owner)
            changes, skipped = _snapshot(archive, call, close_dead_calls(archive))
            archive.db.commit()
            if folders := [shown(p, call.turn.workspace) for p in skipped if not is_cache(p)]:
                call.turn.notes.append(f"Changes in these are not covered: {listed(folders)}.")
            self._open()
        new = [c.path for c in changes if c.after and c.after.chunks is None and not c.before]
        return [shown(path, call.turn.workspace) for path in new if not is_cache(path)]

    def _open(self) -> None:
        self._file = self._folder / "calls" / str(time.time_ns())
        marker = self._held.enter_context(self._file.open("xb", buffering=0))
        marker.write(msgspec.json.encode(self._call))
        try_lock(marker.fileno())
        if self._call.is_deep:
            # If Babi is killed, this appends a line end, so the file's time says when that was.
            watcher = subprocess.Popen(
                ["/bin/sh", "-c", "read _; echo"],
                stdin=subprocess.PIPE,
                stdout=marker,
                stderr=subprocess.DEVNULL,
                env={},
                start_new_session=True,
            )
            self._held.enter_context(watcher)
            self._held.callback(watcher.kill)

    def end(self, *, in_background: bool = False) -> None:
        """With `in_background`, the call stays open after this snapshot, until `leave`."""
        if not self._file:
            return
        with self._held:
            self._note_the_time()  # In case this snapshot fails.
            file, self._file = self._file, None
            with opened(self._folder) as archive:
                calls = close_dead_calls(archive)
                for own in [each for each in calls if each.file == file]:
                    _close(archive, own, calls)
                if in_background:
                    self._call.turn.notes.append("A command was left running in the background.")
                    _add(archive, self._call, [])
                    self._held, self._call = ExitStack(), replace(self._call, in_background=True)
                    self._open()

    def leave(self) -> None:
        """End the call, for the next snapshot to record."""
        with self._held:
            self._note_the_time()

    def _note_the_time(self) -> None:
        with suppress(OSError):
            os.utime(self._file or "")


@contextmanager
def no_call_open(archive: Archive) -> Iterator[None]:
    """For an undo. A background command may run, and is not credited with the undo's changes."""
    calls = close_dead_calls(archive)
    if busy := [each.call.turn.owner for each in calls if not each.call.in_background]:
        raise SessionBusyError(f"Session {busy[0]} is changing files here. Wait for it or stop it.")
    for each in calls:
        _snapshot(archive, each.call, calls)
    archive.db.commit()
    yield
    archive.db.commit()
    with suppress(OSError):  # The undo is done, even if the disk is full now.
        for each in calls:
            _snapshot(archive, each.call, [])


def close_dead_calls(archive: Archive) -> list[_Open]:
    """Record what the calls of dead processes changed. Returns the others, the oldest first."""
    calls = []
    for file in sorted((archive.folder / "calls").iterdir()):
        with file.open("r+b", buffering=0) as marker:
            ended = file.stat().st_mtime_ns if try_lock(marker.fileno()) else None
            try:
                calls.append(_Open(msgspec.json.decode(marker.read(), type=Call), file, ended))
            except msgspec.DecodeError:  # Cut short by a full disk, so its call never ran.
                file.unlink()
    for dead in [each for each in calls if each.ended is not None]:
        _close(archive, dead, calls)
        calls.remove(dead)
    return calls


def _close(archive: Archive, own: _Open, calls: list[_Open]) -> None:
    _snapshot(archive, own.call, calls)
    if own.call.turn.notes:
        _add(archive, own.call, [])
    archive.db.commit()
    own.file.unlink()


def _snapshot(archive: Archive, scope: Call, calls: list[_Open]) -> tuple[Batch, list[bytes]]:
    """Credit the open calls with what has changed. Returns that, and the skipped folders."""
    snapshot = Snapshot(archive, scope.private)
    (snapshot.scan if scope.is_deep else snapshot.look)(scope.paths)
    changes, batches = snapshot.save(), defaultdict(list)
    for change in changes if calls else ():
        for each, doubt in _possible_authors(change, calls):
            batches[each.file].append(replace(change, doubt=doubt))
    for each in calls:
        turn = each.call.turn
        if batch := git.without_other_trees(batches[each.file], turn.workspace, turn.outside):
            _add(archive, each.call, batch)
    return changes, snapshot.skipped_folders


def _possible_authors(change: Change, calls: list[_Open]) -> list[tuple[_Open, str]]:
    """The calls that may have made a change, one for each turn, and the doubt about each.

    Among commands that overlap, the one that began last has the shortest time to have it in.
    """
    able = [each for each in calls if not each.call.is_deep and change.path in each.call.paths]
    able = able or [c for c in calls if c.call.is_deep and inside(change.path, *c.call.paths)]
    able = [each for each in able if not each.call.in_background] or able
    makers: dict[tuple[str, int], tuple[_Open, str]] = {}
    for each in reversed(able):
        is_late = _is_late(change, each)
        if each.call.in_background and is_late:
            continue
        doubt = _LATE if is_late else _OVERLAPPED if makers else ""
        doubt = _BACKGROUND if each.call.in_background else doubt
        makers.setdefault((each.call.turn.owner, each.call.turn.turn), (each, doubt))
    return list(makers.values())


def _is_late(change: Change, call: _Open) -> bool:
    """Whether it came after the call was left. Nothing says when a file was deleted."""
    # A shell's prompt or an editor runs `git status`, and so writes the index, at any time.
    if call.ended and change.after and not change.path.endswith(b".git/index"):
        with suppress(OSError):
            return os.lstat(change.path).st_ctime_ns > call.ended
    return False


def _add(archive: Archive, call: Call, batch: Batch) -> None:
    turn = call.turn
    if not archive.has_owner(turn.owner):  # The session has been deleted.
        return
    earlier = [r for r in archive.records(turn.owner) if r.turn == turn.turn and not r.reverts]
    # A workflow run that continues after an undo gets a new record.
    record = next(
        (r for r in reversed(earlier) if call.in_background or not r.undone), replace(turn)
    )
    record.notes = list(dict.fromkeys(record.notes + turn.notes))
    record.outside = list(dict.fromkeys(record.outside + turn.outside))
    archive.save(record, batch)
