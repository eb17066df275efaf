"""Which files Git later obeys outside the sandbox, so that the agent may not write them."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from babi_common.sandbox.environment import find_program
from babi_common.sandbox.repositories import CONTROLS, entry_id, find, is_git_folder


@dataclass
class Guard:
    folders: set[Path] = field(default_factory=set)
    """Git folders. They are writable, so that commits work, but cannot be replaced."""
    read_only: set[Path] = field(default_factory=set)
    named: set[Path] = field(default_factory=set)
    """Those of `read_only` that Git reaches by a path in its config or by a link."""
    trusted: list[str] = field(default_factory=list)
    """The state before the command, for `repositories.sweep`."""


def guard(workspace: Path) -> Guard:
    git_folders, trees = find(str(workspace))
    found = Guard(folders=set(map(Path, git_folders)))
    controls = [Path(folder, name) for folder in git_folders for name in CONTROLS]
    controls += [Path(tree, ".git") for tree in trees if f"{tree}/.git" not in git_folders]
    for path in controls:
        if os.path.islink(path):
            # A link cannot be mounted over, so it is trusted only while it stays the same.
            found.trusted.append(entry_id(str(path.parent), path.name))
        elif os.path.exists(path):
            found.trusted.append(entry_id(str(path.parent), path.name))
            found.read_only.add(path)
    for tree in {workspace, *map(Path, trees)}:
        for path in _obeyed(tree, workspace):
            if not os.path.exists(path):
                found.trusted += [] if path in controls else [str(path)]
            elif path not in found.read_only:
                found.named.add(path)
    found.read_only |= found.named
    return found


def obeys(path: Path, workspace: Path) -> bool:
    """Whether writing this resolved path could change what Git runs."""
    trees = {workspace}
    for entry in (path, *path.parents):
        if entry.name.lower() == ".git":
            return True
        if entry == workspace:
            break
        marks = ("HEAD", "objects", "refs", "commondir")
        present = [name for name in marks if os.path.lexists(f"{entry.parent}/{name}")]
        if is_git_folder([entry.name, *present]):
            return True
        if os.path.lexists(f"{entry.parent}/.git"):
            trees.add(entry.parent)
    return any(path.is_relative_to(named) for tree in trees for named in _obeyed(tree, workspace))


def identity_wrapper(workspace: Path) -> list[str]:
    """Words to put before a confined command, so that its commits carry the user's name."""
    return []


def _obeyed(folder: Path, workspace: Path) -> Iterator[Path]:
    """The config files and hooks in the workspace that apply in `folder`, wherever they are."""
    tree = next((p for p in (folder, *folder.parents) if os.path.lexists(p / ".git")), folder)
    paths = [tree / ".git/config", *_user_configs()]
    hook_folders = [tree / ".git/hooks"]
    for origin, key, value in _config(tree, workspace):
        paths.append(origin)
        if key == "core.hookspath":
            hooks = tree / os.path.expanduser(value)
            hook_folders.append(hooks.parent if hooks.name == "_" else hooks)  # `_` is Husky's.
        elif key.startswith("include") and key.endswith(".path"):
            paths.append(origin.parent / os.path.expanduser(value))
    for hooks in hook_folders:
        paths.append(hooks)
        with contextlib.suppress(OSError):
            paths += [Path(hook) for hook in os.scandir(hooks) if hook.is_symlink()]
    for path in dict.fromkeys(paths):
        real = Path(os.path.realpath(path))
        if workspace in real.parents:
            yield real


def _user_configs() -> list[Path]:
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return [Path.home() / ".gitconfig", folder / "git/config"]


def _config(tree: Path, workspace: Path) -> list[tuple[Path, str, str]]:
    """Each setting in force in a work tree, with the file that it comes from."""
    program = find_program("git", workspace)
    if program is None:
        return []
    command = [program, f"--git-dir={tree}/.git", "config", "--list", "--show-origin", "-z"]
    try:
        listing = subprocess.run(command, input=b"", capture_output=True, timeout=10, cwd="/")
    except (OSError, subprocess.TimeoutExpired):
        return []
    words = os.fsdecode(listing.stdout).split("\0")
    return [
        (Path(origin.removeprefix("file:")), *setting.partition("\n")[::2])
        for origin, setting in zip(words[::2], words[1::2], strict=False)
        if origin.startswith("file:")
    ]
