"""A run in a few figures, for lists. A folder is read again only when it has changed."""

import fcntl
from collections import Counter
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from babi_bench.runs.folder import MANIFEST, TRIALS, RunFolder
from babi_bench.runs.records import ModelKind
from babi_common.errors import InputError
from babi_common.text import well_formed


class Outcomes(Struct):
    passed: int = 0
    failed: int = 0
    error: int = 0
    skipped: int = 0


class Overview(Struct, kw_only=True):
    name: str
    created: str
    model_kind: ModelKind
    models: list[str]
    suites: list[str]
    task_count: int
    probe_count: int
    contestants: list[str]
    trial_count: int
    """When it is complete."""
    tasks: Outcomes
    probes: Outcomes
    stopped: str
    """Why it is not complete."""
    running: bool = False


def overview(path: Path) -> Overview:
    """Raises `InputError` if the run is damaged."""
    try:
        files = [file.stat() for file in (path / MANIFEST, path / TRIALS) if file.exists()]
        found = _read(path, tuple((each.st_mtime_ns, each.st_size) for each in files))
        if isinstance(found, str):
            raise InputError(found)
        found.running = bool(found.stopped) and _is_locked(path / TRIALS)
    except OSError as error:
        raise InputError(f"{error.filename or path} cannot be read: {error.strerror}.") from None
    return found


@lru_cache(maxsize=2**14)
def _read(path: Path, _version: object) -> Overview | str:
    """Or why it cannot be read, since an exception would not be cached."""
    tasks, probes = Counter[str](), Counter[str]()
    try:
        folder = RunFolder(path)
        for trial in folder.trials():
            (probes if trial.behaviour else tasks)[trial.outcome] += 1
    except InputError as error:
        return error.message
    manifest = folder.manifest
    rounds = manifest.repeats * len(manifest.contestants)
    return Overview(
        name=well_formed(path.name),
        created=manifest.created,
        model_kind=manifest.model_kind,
        models=list(dict.fromkeys(each.model for each in manifest.contestants if each.model)),
        suites=manifest.suites,
        task_count=manifest.task_count,
        probe_count=len(manifest.probes),
        contestants=[each.name for each in manifest.contestants],
        trial_count=(manifest.task_count + len(manifest.probes)) * rounds,
        tasks=Outcomes(**tasks),
        probes=Outcomes(**probes),
        stopped=manifest.stopped,
    )


def _is_locked(trials: Path) -> bool:
    """A writer holds the lock for as long as it lives."""
    with trials.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
