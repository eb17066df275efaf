"""Writes a run folder so that a kill at any moment loses no finished trial."""

import fcntl
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import msgspec

from babi_bench.runs.folder import DETAILS, MANIFEST, TRIALS, compact
from babi_bench.runs.records import Manifest, Trial, TrialDetail
from babi_bench.runs.redaction import as_stored
from babi_common.errors import InputError
from babi_common.settings import Keys


class RunWriter:
    def __init__(self, path: Path, keys: Keys, trials: BinaryIO, details: BinaryIO) -> None:
        self._path, self._keys, self._trials, self._details = path, keys, trials, details

    def save_manifest(self, manifest: Manifest) -> None:
        draft = self._path / f".{MANIFEST}"
        draft.write_bytes(
            msgspec.json.format(msgspec.json.encode(as_stored(manifest, self._keys))) + b"\n"
        )
        os.replace(draft, self._path / MANIFEST)

    def require_detail(self, trial: Trial) -> None:
        """New details would otherwise land where an earlier trial points."""
        if trial.detail_offset >= self._details.tell():
            raise InputError(f"{self._path / DETAILS} is damaged: it lacks the task {trial.task}.")

    def add(self, trial: Trial, detail: TrialDetail) -> None:
        """The detail goes first: a trial counts only once its own line is complete."""
        trial.detail_offset = self._details.tell()
        stored = msgspec.structs.replace(detail, calls=compact(detail.calls))
        for file, record in ((self._details, stored), (self._trials, trial)):
            file.write(self._line(record))
            file.flush()

    def _line(self, record: object) -> bytes:
        line = msgspec.json.encode(record) + b"\n"
        return line if self._keys == Keys() else self._keys.redact(line.decode()).encode()


@contextmanager
def open_run(path: Path, keys: Keys) -> Iterator[RunWriter]:
    """Add to a run folder, which no other process may do meanwhile."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (path / TRIALS).open("a+b") as trials, (path / DETAILS).open("a+b") as details:
        try:
            fcntl.flock(trials, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Held until the file closes.
        except BlockingIOError:
            raise InputError(f"Another `babi bench` is writing to {path}.") from None
        for file in (trials, details):
            _repair_last_line(file)
        yield RunWriter(path, keys, trials, details)


def _repair_last_line(file: BinaryIO) -> None:
    """Drop a line that a kill cut short. One that lacks only its line end is complete."""
    if not file.seek(0, os.SEEK_END):
        return
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start = content.rfind(b"\n") + 1
    file.seek(start)
    try:
        msgspec.json.decode(file.read())
        file.write(b"\n")
    except ValueError:
        file.truncate(start)
    file.seek(0, os.SEEK_END)
