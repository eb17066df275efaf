"""Reads a run folder: `manifest.json`, `trials.jsonl` and `details.jsonl`."""

import secrets
from codecs import BOM_UTF8
from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec

from babi_bench.runs import migration
from babi_bench.runs.records import FORMAT, Manifest, Trial, TrialDetail, TrialKey, WireCall
from babi_common.errors import InputError
from babi_common.userfiles import read_text

MANIFEST, TRIALS, DETAILS = "manifest.json", "trials.jsonl", "details.jsonl"

Json = dict[str, Any]


class _Versioned(msgspec.Struct):
    format: int


class TrialSet:
    """A set of trials in a bit each."""

    def __init__(self) -> None:
        self._repeats: dict[tuple[str, str], int] = {}

    def add(self, key: TrialKey) -> None:
        self._repeats[key[:2]] = self._repeats.get(key[:2], 0) | 1 << key[2]

    def __contains__(self, key: TrialKey) -> bool:
        return bool(self._repeats.get(key[:2], 0) >> key[2] & 1)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        if not (path / MANIFEST).is_file():
            raise InputError(f"{path} is not a run folder: it has no {MANIFEST}.")
        text = read_text(path / MANIFEST)
        try:
            if (version := msgspec.json.decode(text, type=_Versioned).format) > FORMAT:
                raise InputError(f"{path} has format {version}, from a newer Babi. Upgrade.")
            stored = msgspec.json.decode(text)
            stored = migration.upgrade_manifest(stored) if version < FORMAT else stored
            self.manifest = msgspec.convert(stored, Manifest)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"{path / MANIFEST} is damaged or not Babi's: {error}") from None

    def trials(self) -> Iterator[Trial]:
        """Each task, contestant and repeat once: its first result, or else its latest error.

        Errors come last, since a later line, from a resume, may replace one.
        """
        results, errors = TrialSet(), dict[TrialKey, Trial]()
        for trial in self.saved_trials():
            if (key := trial.key) in results:
                continue
            if trial.outcome == "error":
                errors[key] = trial
            else:
                errors.pop(key, None)
                results.add(key)
                yield trial
        yield from errors.values()

    def saved_trials(self) -> Iterator[Trial]:
        """Every line, replaced or not. A last line that a kill cut short is left out."""
        path, decode = self.path / TRIALS, msgspec.json.Decoder(Trial).decode
        if not path.is_file():
            raise InputError(f"{self.path} is damaged: it has no {TRIALS}.")
        with path.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                try:
                    if record := line.removeprefix(BOM_UTF8).strip():
                        yield decode(record)
                except ValueError as error:
                    if line.endswith(b"\n"):
                        raise InputError(f"{path}:{number} is damaged: {error}") from None

    def detail(self, trial: Trial) -> TrialDetail:
        path = self.path / DETAILS
        try:
            with path.open("rb") as file:
                file.seek(trial.detail_offset)
                detail = msgspec.json.decode(file.readline(), type=TrialDetail)
            migration.upgrade_calls(detail.calls)
            for before, call in pairwise(detail.calls):
                if isinstance(call.repeated, dict):
                    _restore_repeats(before.request, call.request, call.repeated)
                call.repeated = 0
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(f"{path} is damaged at the task {trial.task}: {error}") from None
        return detail


def new_run_path(home: Path) -> Path:
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    return home / "runs" / f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def compact(calls: list[WireCall]) -> list[WireCall]:
    """Each request without what it repeats, or the file would grow as the square of the steps."""
    stored = calls[:1]
    for before, call in pairwise(calls):
        request, repeated = _remove_repeats(before.request, call.request)
        stored.append(msgspec.structs.replace(call, request=request, repeated=repeated))
    return stored


def _remove_repeats(old: Json, new: Json) -> tuple[Json, Json]:
    rest, repeated = dict(new), dict[str, Any]()
    for name, value in new.items():
        before = old.get(name)
        if isinstance(value, list) and isinstance(before, list):
            if before and value[: len(before)] == before:
                rest[name], repeated[name] = value[len(before) :], len(before)
        elif isinstance(value, dict) and isinstance(before, dict):
            rest[name], inner = _remove_repeats(before, value)
            if inner:
                repeated[name] = inner
    return rest, repeated


def _restore_repeats(old: Json, new: Json, repeated: Json) -> None:
    for name, count in repeated.items():
        if isinstance(count, dict):
            _restore_repeats(old[name], new[name], count)
        else:
            new[name] = old[name][:count] + new[name]
