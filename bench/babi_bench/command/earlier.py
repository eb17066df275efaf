"""A run folder may be a stranger's, so it cannot choose what is imported, installed or run."""

import hashlib
from pathlib import Path

from babi_bench.runs.records import Contestant, Manifest
from babi_common.backends import backend_names
from babi_common.errors import InputError


def refuse_foreign_code(folder: Path, contestants: list[Contestant]) -> None:
    for each in contestants:
        if each.kind == "command" or each.requirements or each.backend not in backend_names():
            raise InputError(
                f"The contestant {each.name} of {folder} is not an installed backend, and a run "
                "folder cannot choose what is run. Name each one with --backend or --command."
            )


def allow_unconfined(manifest: Manifest, home: Path) -> None:
    """Note that the user chose to run this suite and recording without a sandbox."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    note = _note(manifest, home)
    note.parent.mkdir(exist_ok=True)
    note.touch()


def refuse_unconfined(folder: Path, manifest: Manifest, home: Path) -> None:
    if not _note(manifest, home).exists():
        replay = f" --replay {manifest.replay_of}" if manifest.replay_of else ""
        raise InputError(
            f"Only {folder} names what this run would execute without a sandbox. If you trust "
            f"it, add: {' '.join(manifest.suites)}{replay}"
        )


def _note(manifest: Manifest, home: Path) -> Path:
    chosen = repr((manifest.suites, manifest.suite_digest, manifest.replay_of))
    return home / "unconfined" / hashlib.sha256(chosen.encode()).hexdigest()
