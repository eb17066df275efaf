"""Reads quirks, the built-in ones or a user's own, as tasks."""

import json
from pathlib import Path

import msgspec

from babi_bench.faults.quirk import Quirk
from babi_bench.suites.task import Task
from babi_common.errors import InputError
from babi_common.userfiles import read_text
from babi_common.yamlfiles import YamlFile

BUILT_IN = Path(__file__).parent / "quirks"
PROMPT = "Look at the files in this folder and report."
FILES = {"a.txt": "alpha", "b.txt": "beta"}
HANG_SECONDS = 8.0


def load_quirks(path: Path | None = None) -> list[Task]:
    """The quirks of a JSON file or a folder of them. With no path, the built-in ones."""
    if path is None:
        files = sorted(BUILT_IN.glob("*.yaml"))
        quirks = [quirk for file in files for quirk in YamlFile(file).convert(list[Quirk])]
    elif path.is_dir():
        files = sorted(file for file in path.iterdir() if file.suffix.lower() == ".json")
        quirks = [quirk for file in files for quirk in _read(file)]
    else:
        quirks = _read(path)
    return [
        Task(
            name=quirk.name,
            prompts=(PROMPT,),
            tags=(quirk.kind,) if quirk.kind else (),
            files=FILES,
            timeout=HANG_SECONDS,
            quirk=quirk,
        )
        for quirk in quirks
    ]


def _read(path: Path) -> list[Quirk]:
    try:
        # The standard parser, since a quirk may hold half a surrogate pair on purpose.
        data = json.loads(read_text(path))
        if isinstance(data, list):
            return msgspec.convert(data, list[Quirk])
        return [msgspec.convert(data, Quirk)]
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not a quirk file: {error}") from None
