"""Git's files: those that it obeys outside the sandbox, and those that it needs inside."""

import contextlib
import functools
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from babi_common.sandbox.environment import find_program
from babi_common.sandbox.paths import links_to, user_folder, within, work_tree
from babi_common.sandbox.repositories import is_git_folder, small_text

# The user's settings that decide what a commit holds. The rest of their config may hold tokens.
_CARRIED = re.compile(
    r"user\.(name|email)|core\.(autocrlf|eol|excludesfile|quotepath)|init\.defaultbranch"
    r"|safe\.directory|filter\.lfs\.\w+"
)


class Setting(NamedTuple):
    origin: Path
    key: str
    value: str


class Repository(NamedTuple):
    top: Path
    own: Path
    """The Git folder with this work tree's HEAD and index."""
    common: Path
    """The one with the objects and branches. Only for a linked work tree is it another."""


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
    places = {Path(os.path.realpath(p)) for tree in trees for p in obeyed(tree, workspace)}
    return any(workspace in place.parents and path.is_relative_to(place) for place in places)


def obeyed(folder: Path, workspace: Path) -> Iterator[Path]:
    """The config files and hooks that apply in `folder`, as Git names them. Some may not exist."""
    tree = work_tree(folder)
    settings = _settings(tree, workspace)
    configs = _config_files(tree, settings)
    yield from configs
    hook_folders = {c.with_name("hooks") for c in configs if os.path.exists(c.with_name("HEAD"))}
    for _, key, value in settings:
        if key == "core.hookspath" and value:
            hooks = (tree or folder) / os.path.expanduser(value)
            # Husky's hooks in `_` do nothing but run the scripts beside that folder.
            hook_folders.add(hooks.parent if hooks.name == "_" else hooks)
    for hooks in hook_folders:
        yield hooks
        with contextlib.suppress(OSError):
            yield from [Path(hook) for hook in os.scandir(hooks) if hook.is_symlink()]


def carried_config(workspace: Path) -> str:
    """A config file to replace the user's own."""
    lines = []
    for _, key, value in _settings(work_tree(workspace), workspace):
        if _CARRIED.fullmatch(key) and value and "\n" not in value:
            section, _, name = key.rpartition(".")
            quoted = value.replace("\\", "\\\\").replace('"', '\\"')
            lines.append(f'[{section}]\n{name} = "{quoted}"\n')
    return "".join(lines)


def ignore_file(workspace: Path) -> Iterator[Path]:
    """The user's own, without which `git add -A` would commit their `.env`."""
    # A repository's config came with the workspace, and could name any of the user's files.
    found = {key: value for _, key, value in _settings(None, workspace)}
    ignore = Path(os.path.expanduser(found.get("core.excludesfile", _user_folder() / "ignore")))
    agent_controls = any(link.is_relative_to(workspace) for link in links_to(ignore))
    if ignore.is_absolute() and os.path.isfile(ignore) and not agent_controls:
        yield ignore


def find_repository(workspace: Path) -> Repository | None:
    """The repository that holds the workspace, unless all of it lies inside.

    A `.git` file came with the project, so the folder that it names counts only if that folder
    names the project too.
    """
    top = work_tree(workspace)
    if top is None or os.path.islink(link := top / ".git"):
        return None
    own = common = link
    if not link.is_dir():
        try:
            own = common = (
                top / (small_text(str(link)) or "").removeprefix("gitdir:").strip()
            ).resolve()
            if own.parent.name == "worktrees":
                common, named = (
                    own.parent.parent,
                    own / os.fsdecode((own / "gitdir").read_bytes()).strip(),
                )
            else:  # A submodule.
                found = {key: value for _, key, value in _settings(top, workspace)}
                named = own / found["core.worktree"] / ".git"
            if named.resolve() != link:
                return None
        except (OSError, ValueError, KeyError, RuntimeError):
            return None
    if within(common, workspace) or within(workspace, own) or not (own / "HEAD").is_file():
        return None
    return Repository(top, own, common)


def _user_folder() -> Path:
    return user_folder("XDG_CONFIG_HOME", ".config") / "git"


def _config_files(tree: Path | None, settings: list[Setting]) -> set[Path]:
    files = {Path.home() / ".gitconfig", _user_folder() / "config"}
    if tree:
        files.add(tree / ".git/config")
    for origin, key, value in settings:
        files.add(origin)
        if key.startswith("include") and key.endswith(".path"):
            files.add(origin.parent / os.path.expanduser(value))
    return files


def _settings(tree: Path | None, workspace: Path) -> list[Setting]:
    """What is in force in a work tree. Git is asked again only when one of its files changes."""
    usual = _config_files(tree, [])
    settings = _ask_git(tree, workspace, _stamp(usual))
    if settings and (files := _config_files(tree, settings)) != usual:
        return _ask_git(tree, workspace, _stamp(files))
    return settings


def _stamp(files: set[Path]) -> frozenset[tuple[Path, int, int, int]]:
    found = set()
    for file in files:
        with contextlib.suppress(OSError):
            status = file.stat()
            found.add((file, status.st_ino, status.st_size, status.st_ctime_ns))
    return frozenset(found)


@functools.lru_cache(maxsize=1024)
def _ask_git(tree: Path | None, workspace: Path, stamp: frozenset[object]) -> list[Setting]:
    program = find_program("git", workspace) if tree or stamp else None
    if program is None:
        return []
    folder = tree / ".git" if tree else os.devnull
    command = [program, f"--git-dir={folder}", "config", "--list", "--show-origin", "-z"]
    try:
        listing = subprocess.run(command, input=b"", capture_output=True, timeout=10, cwd="/")
    except (OSError, subprocess.TimeoutExpired):
        return []
    words = os.fsdecode(listing.stdout).split("\0")
    return [
        Setting(Path(origin.removeprefix("file:")), *setting.partition("\n")[::2])
        for origin, setting in zip(words[::2], words[1::2], strict=False)
        if origin.startswith("file:")
    ]
