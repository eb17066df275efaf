"""Reads a run folder: `manifest.json`, `trials.jsonl` and `details.jsonl`."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from babi_bench.runs.records import FORMAT, Manifest, Trial, TrialDetail
from babi_common.errors import InputError
from babi_common.userfiles import read_text

MANIFEST, TRIALS, DETAILS = "manifest.json", "trials.jsonl", "details.jsonl"


class _Versioned(msgspec.Struct):
    format: int


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        if not (path / MANIFEST).is_file():
            raise InputError(f"{path} is not a run folder: it has no {MANIFEST}.")
        text = read_text(path / MANIFEST)
        try:
            if (version := msgspec.json.decode(text, type=_Versioned).format) > FORMAT:
                raise InputError(f"{path} has format {version}, from a newer Babi. Upgrade.")
            self.manifest = msgspec.json.decode(text, type=Manifest)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{path / MANIFEST} is damaged or not Babi's: {error}") from None

    def trials(self) -> Iterator[Trial]:
        """Finished trials, one at a time. A last line that a kill cut short is not one."""
        path, decode = self.path / TRIALS, msgspec.json.Decoder(Trial).decode
        if not path.is_file():
            raise InputError(f"{self.path} is damaged: it has no {TRIALS}.")
        with path.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                try:
                    if line.strip():
                        yield decode(line)
                except ValueError as error:
                    if line.endswith(b"\n"):
                        raise InputError(f"{path}:{number} is damaged: {error}") from None

    def detail(self, trial: Trial) -> TrialDetail:
        path = self.path / DETAILS
        try:
            with path.open("rb") as file:
                file.seek(trial.detail_offset)
                return msgspec.json.decode(file.readline(), type=TrialDetail)
        except (OSError, ValueError) as error:
            raise InputError(f"{path} is damaged at the task {trial.task}: {error}") from None
