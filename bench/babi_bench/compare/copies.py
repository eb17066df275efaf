"""What each backend of a comparison works in: copies of the user's workspace and home."""

import os
import shutil
from pathlib import Path

from babi_bench.suites.workspace import copy_workspace
from babi_common.agent.context import Context
from babi_common.errors import InputError
from babi_common.features.files.paths import private_paths
from babi_common.features.instructions import outer_instructions
from babi_common.session.memory import write_memory_file
from babi_common.settings import Settings

KEPT_FROM_HOME = ("skills", "agents")
MAX_SCRIPT_BYTES = 2**18


def copy_start(settings: Settings, start: Path) -> None:
    """What every backend starts from and is compared with, whatever the user changes meanwhile."""
    if start.is_relative_to(settings.workspace):
        raise InputError(f"The workspace {settings.workspace} holds the temporary folder.")
    credentials = map(Path, private_paths(settings))  # Nothing would hide them in the copy.
    copy_workspace(settings.workspace, start, *credentials, skip=settings.home)


def copy_for_turn(settings: Settings, start: Path, folder: Path, memory: str) -> Settings:
    """The settings for a turn in a copy of `start`, with a copy of what it reads at home."""
    home, workspace = folder / "home", folder / "work" / settings.workspace.name
    copy_workspace(start, workspace)
    for environment in _environments(settings.workspace):
        _mirror(environment, settings.workspace, workspace)
    for name in KEPT_FROM_HOME:
        if (settings.home / name).is_dir():
            shutil.copytree(settings.home / name, home / name, ignore_dangling_symlinks=True)
    copied = _with_outer_context(
        settings, settings.replace(home=home, workspace=workspace, undo=False)
    )
    if memory:
        write_memory_file(copied, memory)
    return copied


def _with_outer_context(settings: Settings, copied: Settings) -> Settings:
    """Each backend gets the same prompt, with the instructions from outside the workspace."""
    if text := outer_instructions(settings):
        copied.home.mkdir(exist_ok=True)
        (copied.home / "AGENTS.md").write_text(text, encoding="utf-8")
    shared = (*settings.sandbox_read, *settings.sandbox_write)  # A comparison changes nothing real.
    hidden = (*settings.sandbox_hide, settings.home)
    return copied.replace(hermetic=True, sandbox_read=shared, sandbox_write=(), sandbox_hide=hidden)


class SharedPackages:
    """A hook that lets a copy read the virtual environments that it mirrors."""

    def __init__(self, original: Path) -> None:
        self._folders = _environments(original)

    def before_model(self, context: Context, _request: object) -> None:
        context.readable += [folder for folder in self._folders if folder not in context.readable]


def _environments(workspace: Path) -> list[Path]:
    """Never one behind a link, which a cloned repository could point at anything."""
    folders = [workspace / ".venv", workspace / "venv"]
    return [each for each in folders if (each / "pyvenv.cfg").is_file() and not each.is_symlink()]


def _mirror(environment: Path, original: Path, workspace: Path) -> None:
    """A small environment that imports the original's packages, and the project from the copy."""
    patterns = (
        "pyvenv.cfg",
        "bin/*",
        "lib/*/site-packages/*.pth",
        "lib/*/site-packages/__edit*.py",
    )
    for file in (file for pattern in patterns for file in environment.glob(pattern)):
        if file.is_dir() or not file.parent.resolve().is_relative_to(environment):
            continue
        copy = workspace / file.relative_to(original)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if file.is_symlink():
            copy.symlink_to(file.readlink())
        elif not file.is_file() or file.stat().st_size > MAX_SCRIPT_BYTES:
            copy.symlink_to(file)
        else:
            copy.write_bytes(file.read_bytes().replace(bytes(original), bytes(workspace)))
            shutil.copymode(file, copy)
    for packages in environment.glob("lib/*/site-packages"):
        mirror = workspace / packages.relative_to(original)
        mirror.mkdir(parents=True, exist_ok=True)
        with (mirror / "~original.pth").open("xb") as listing:  # Last, by its name.
            listing.write(os.fsencode(packages) + b"\n")
