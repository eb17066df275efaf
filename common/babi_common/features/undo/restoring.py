"""Decides what taking changes back means for the files as they are now, and then does it."""

import errno
import functools
import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from babi_common.features.files.paths import open_parent
from babi_common.features.undo import git
from babi_common.features.undo.archive import (
    Archive,
    Batch,
    Change,
    Entry,
    Record,
    inside,
    is_folder,
    same,
    same_contents,
)
from babi_common.features.undo.snapshots import Snapshot
from babi_common.sandbox import repositories

CHANGED = "someone else has changed it"
PARTLY = "someone else changed it during the turn, so it went back only to their version"
NO_COPY = "it was too large or unreadable, so there is no copy"
MOVED = "it may have been moved from a place of which there is no copy"
SET_ASIDE = f"Git would obey it and the agent wrote it, so it is now *{repositories.SET_ASIDE}"

_IN_THE_WAY = {
    errno.ENOTEMPTY: "it holds other files",
    errno.ENOTDIR: "a link or a file has taken the place of its folder",
    errno.ESTALE: CHANGED,
}


class Changes:
    """Batches of changes in one workspace, without those that must not be taken back."""

    def __init__(self, archive: Archive, record: Record, batches: list[Batch]) -> None:
        self.archive, self.record = archive, record
        self._staged = functools.cache(lambda entry: git.staged(b"".join(archive.read(entry))))
        self.first = {c.path: c.before for batch in reversed(batches) for c in batch}
        """Each path as it was before them all."""
        self.batches = [list(filter(self._counts, batch)) for batch in batches]

    def repository(self, path: bytes) -> bytes | None:
        return git.repository_of(path, self.record.workspace, self.record.outside)

    def same(self, path: bytes, one: Entry | None, other: Entry | None) -> bool:
        if same(one, other):
            return True
        is_index = one and other and path.endswith(b"/index") and self.repository(path)
        return bool(is_index and self._staged(one) and self._staged(one) == self._staged(other))

    def unit(self, path: bytes) -> bytes:
        """What is restored as one. Half of a repository's refs and index would make no sense."""
        repository = self.repository(path)
        if repository is None or self._is_shared_object(path):
            return path
        is_old = self.first.get(repository, True)
        return path if is_old and git.FETCHED.fullmatch(path, len(repository)) else repository

    def _is_shared_object(self, path: bytes) -> bool:
        """An object of a repository that was there before, and which later commits may need."""
        objects = git.objects_folder(path)
        return bool(objects and self.first.get(objects, True))

    def _counts(self, change: Change) -> bool:
        path = change.path
        if not self.repository(path):
            return True
        if self._is_shared_object(path):
            return change.before is not None
        if path.endswith(b".lock") and change.before:  # It would stop Git from working.
            return False
        return not self.same(path, change.before, change.after)


@dataclass
class Plan:
    steps: Batch = field(default_factory=list)
    """From the files as they are, to the files as they were. Folders come before their files."""
    kept: dict[bytes, str] = field(default_factory=dict)
    """What stays as it is, and why."""
    conflicts: set[bytes] = field(default_factory=set)
    """Those of them that hold someone else's change."""
    failed: dict[bytes, str] = field(default_factory=dict)


def make_plan(changes: Changes, *, force: bool) -> Plan:
    """Go back through the changes. Each unit stops at the first one that is not as it was left."""
    archive, plan = changes.archive, Plan()
    paths = {change.path for batch in changes.batches for change in batch}
    snapshot = Snapshot(archive)
    snapshot.look(paths)
    snapshot.save()
    now = {path: archive.entry(path) for path in paths}
    wanted, went_back = dict(now), set[bytes]()
    for batch in reversed(changes.batches):
        units = defaultdict(list)
        for change in batch:
            units[changes.unit(change.path)].append(change)
        for unit, own in units.items():
            if unit not in plan.kept:
                back, reason = _go_back(changes, own, wanted, force)
                if reason:
                    plan.kept[unit] = PARTLY if unit in went_back else reason
                    plan.conflicts.add(unit)
                else:
                    wanted |= back
                    went_back.update([unit] if back else [])

    for unit in set(filter(None, map(changes.repository, paths))) & paths:
        if is_folder(now[unit]) and not wanted[unit] and _holds_more(unit, paths):
            plan.kept[unit] = CHANGED
            wanted |= {path: now[path] for path in paths if inside(path, unit)}

    plan.kept = {unit: why for unit, why in plan.kept.items() if not git.FETCHED.search(unit)}

    steps = [Change(p, now[p], wanted[p]) for p in sorted(paths) if not same(now[p], wanted[p])]
    lost = any(step.after and step.after.chunks is None and _needs_copies(step) for step in steps)
    for step in steps:
        current, began = step.before, changes.record.time * 1e9
        if _needs_copies(step) and any(e and e.chunks is None for e in (current, step.after)):
            plan.kept[step.path] = NO_COPY
        elif lost and current and not step.after and 0 < current.modified < began - 3e9:
            plan.kept[step.path] = MOVED
        else:
            plan.steps.append(step)
    return plan


def _go_back(
    changes: Changes, own: Batch, state: dict[bytes, Entry | None], force: bool
) -> tuple[dict[bytes, Entry | None], str]:
    """A unit's paths as they were before one batch, or why they must stay as they are."""
    back = {}
    for change in own:
        path, entry = change.path, state[change.path]
        if force or (changes.same(path, entry, change.after) and not change.doubt):
            back[path] = change.before
        elif not any(changes.same(path, entry, e) for e in (change.before, changes.first[path])):
            return {}, change.doubt or CHANGED
    return back, ""


def _holds_more(folder: bytes, known: set[bytes]) -> bool:
    return any(at + b"/" + name not in known for at, _, names in os.walk(folder) for name in names)


def _needs_copies(step: Change) -> bool:
    return not (step.before and step.after and same_contents(step.before, step.after))


def apply_plan(changes: Changes, plan: Plan) -> None:
    """Leaves in `plan.steps` those that were done. One that fails does not stop the others."""
    not_done = set[bytes]()

    def attempt(step: Change, act: Callable[[int, bytes, Change], None]) -> None:
        if step.path in not_done:
            return
        try:
            place = Path(os.fsdecode(step.path))
            with open_parent(place, create=bool(step.after)) as folder, _writable(folder):
                act(folder, os.path.basename(step.path), step)
        except OSError as error:
            not_done.add(step.path)
            if reason := _IN_THE_WAY.get(error.errno or 0):
                plan.kept[step.path] = reason
            else:
                plan.failed[step.path] = error.strerror or str(error)

    with _git_controls_checked(changes, plan):
        for step in plan.steps:
            if not _needs_copies(step):
                attempt(step, _set_mode)
        for step in reversed(plan.steps):
            if step.before and (not step.after or is_folder(step.before) != is_folder(step.after)):
                attempt(step, _remove)
        for step in plan.steps:
            if step.after and _needs_copies(step):
                attempt(step, functools.partial(_create, changes.archive))
        plan.steps = [step for step in plan.steps if step.path not in not_done]


@contextmanager
def _writable(folder: int) -> Iterator[None]:
    if os.access(".", os.W_OK, dir_fd=folder):
        yield
        return
    mode = stat.S_IMODE(os.fstat(folder).st_mode)
    os.chmod(".", mode | stat.S_IWUSR, dir_fd=folder)
    try:
        yield
    finally:
        os.chmod(".", mode, dir_fd=folder)


def _require_as_planned(folder: int, name: bytes, entry: Entry | None) -> None:
    """The user may save a file between the plan and its step."""
    with suppress(FileNotFoundError):
        status = os.lstat(name, dir_fd=folder)
        written = (status.st_size, status.st_mtime_ns)
        same_mode = entry and entry.mode == status.st_mode
        if not (
            entry and same_mode and (is_folder(entry) or written == (entry.size, entry.modified))
        ):
            raise OSError(errno.ESTALE, CHANGED)


def _set_mode(folder: int, name: bytes, step: Change) -> None:
    _require_as_planned(folder, name, step.before)
    if step.after and not stat.S_ISLNK(step.after.mode):
        os.chmod(name, stat.S_IMODE(step.after.mode), dir_fd=folder)


def _remove(folder: int, name: bytes, step: Change) -> None:
    _require_as_planned(folder, name, step.before)
    with suppress(FileNotFoundError):
        (os.rmdir if is_folder(step.before) else os.unlink)(name, dir_fd=folder)


def _create(archive: Archive, folder: int, name: bytes, step: Change) -> None:
    """Made under another name and then renamed, so that a failure leaves the old file whole.

    It gets the present time, as from `git checkout`, so that build tools see the change.
    """
    entry, draft = step.after, f".babi-{os.urandom(6).hex()}.tmp"
    assert entry
    try:
        if stat.S_ISLNK(entry.mode):
            os.symlink(b"".join(archive.read(entry)), draft, dir_fd=folder)
        elif is_folder(entry):
            os.mkdir(draft, 0o700, dir_fd=folder)
        else:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(draft, flags, 0o600, dir_fd=folder), "wb") as file:
                file.writelines(archive.read(entry))
        with suppress(OSError):  # Only root can give a file away.
            os.chown(draft, *entry.owner, dir_fd=folder, follow_symlinks=False)
        if not stat.S_ISLNK(entry.mode):
            os.chmod(draft, stat.S_IMODE(entry.mode), dir_fd=folder)
        _require_as_planned(folder, name, step.before)
        os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with suppress(OSError):
            (os.rmdir if is_folder(entry) else os.unlink)(draft, dir_fd=folder)
        raise


@contextmanager
def _git_controls_checked(changes: Changes, plan: Plan) -> Iterator[None]:
    """The user's own hooks and config come back. Those that a turn wrote must not take effect."""
    archive, record = changes.archive, changes.record
    roots = list(map(os.fsdecode, [record.workspace, *record.outside]))

    def controls() -> set[str]:
        return set(filter(os.path.lexists, repositories.controls(*repositories.find(roots))))

    before = controls()
    yield
    after, restored = controls(), {step.path: step.after for step in plan.steps}
    touched = {c for c in after if c not in before or _holds_any(c, restored)}
    if not touched:
        return
    written = [
        change.path
        for turn in archive.records()
        for batch in ([] if turn.reverts else archive.batches(turn))
        for change in batch
        if change.after and change.after.chunks
        if (entry := restored.get(change.path) or archive.entry(change.path))
        if entry.chunks == change.after.chunks
    ]
    doubtful = {c for c in touched if _holds_any(c, written)}
    trusted = [repositories.entry_id(control) for control in after - doubtful]
    for path in repositories.sweep(roots, repositories.Before(trusted, {}, [])):
        plan.kept[os.fsencode(os.path.normpath(f"{roots[0]}/{path}"))] = SET_ASIDE


def _holds_any(place: str, paths: Iterable[bytes]) -> bool:
    encoded = os.fsencode(place)
    return any(inside(path, encoded) for path in paths)
