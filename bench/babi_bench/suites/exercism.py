"""Exercism's Python exercises as tasks. Only the stubs reach the workspace."""

import os
import shlex
from pathlib import Path

import msgspec

from babi_bench.suites.task import Task, writing_script
from babi_bench.suites.workspace import workspace_path
from babi_common.errors import InputError
from babi_common.userfiles import read_text

CONFIG = ".meta/config.json"
INSTRUCTIONS = ("introduction.md", "instructions.md", "instructions.append.md")


class _Files(msgspec.Struct):
    solution: list[str]
    test: list[str]
    example: list[str] = []
    exemplar: list[str] = []
    """What a concept exercise calls its example."""
    editor: list[str] = []
    """Given to the student to read."""


class _Config(msgspec.Struct):
    files: _Files


def find_exercises(folder: Path) -> list[Path]:
    """The exercises at or under any level of `python/exercises/practice/<slug>`."""
    for level in ("", "*/", "practice/*/", "exercises/practice/*/", "python/exercises/practice/*/"):
        if configs := sorted(folder.glob(level + CONFIG)):
            return [config.parent.parent for config in configs]
    return []


def load_exercise(folder: Path) -> Task:
    config = folder / CONFIG

    def read(names: list[str]) -> dict[str, str]:
        paths = [workspace_path(name) for name in names]
        for path in paths:
            if not Path(os.path.realpath(folder / path)).is_relative_to(folder.resolve()):
                raise ValueError(f"`{path}` is a link out of the exercise")
        return {path: read_text(folder / path) for path in paths}

    try:
        files = msgspec.json.decode(read_text(config), type=_Config).files
        stubs, tests, given = read(files.solution), read(files.test), read(files.editor)
        examples = read(files.example or files.exemplar)
        docs = read(
            [
                f".docs/{name}"
                for name in INSTRUCTIONS
                if name == "instructions.md" or (folder / ".docs" / name).exists()
            ]
        )
    except (ValueError, RecursionError) as error:
        raise InputError(f"{config}: {error}") from None
    modules = [name for name in tests if name.endswith(".py")]
    if not stubs or not modules or not all(name.endswith(".py") for name in stubs):
        raise InputError(f"{config}: only Python exercises, with a stub and a test, can be run")
    # Some tests import a helper that the configuration does not list.
    helpers = read([path.name for path in sorted(folder.glob("*.py")) if path.name not in stubs])
    request = (
        f"Implement this in {', '.join(stubs)}. Keep the names of the existing functions and "
        "classes, since tests will use them. Use only Python's standard library."
    )
    return Task(
        name=folder.resolve().name,
        prompts=("\n\n".join([*(text.strip() for text in docs.values()), request]),),
        tags=("exercism",),
        files=given | stubs,
        check_files=helpers | given | tests,
        checks=({"command": shlex.join(["python", "-m", "unittest", *modules])},),
        script=writing_script(dict(zip(stubs, examples.values(), strict=False))),
    )
