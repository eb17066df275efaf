"""Makes the folder that a trial works in, with no way back to the original."""

import os
import re
import shutil
from fnmatch import fnmatchcase
from pathlib import Path

from babi_bench.suites.task import Task
from babi_common.errors import InputError

MAX_ENTRIES = 200_000
MAX_BYTES = 2 * 2**30

_WORKTREE_SETTING = re.compile(rb"^[ \t]*worktree[ \t]*=[ \t]*(.*?)[ \t\r]*$", re.I | re.M)


def prepare_workspace(task: Task, folder: Path) -> None:
    os.makedirs(folder, exist_ok=True)
    if task.workspace:
        copy_workspace(Path(task.workspace), folder)
    lay_down(task.files, folder)


def workspace_path(name: str) -> str:
    """The plain form of a path inside the workspace. Raises ValueError for any other."""
    path = os.path.normpath(name)
    if path.split("/")[0] in ("", ".", "..") or "\0" in path:
        raise ValueError(f"`{name}` is not a path inside the workspace")
    if any(len(part.encode()) > 255 for part in path.split("/")):
        raise ValueError("a file's name can have at most 255 bytes")
    return path


def given_files(task: Task, pattern: str) -> list[str]:
    """The files that a task starts with and that a name, a folder or a pattern stands for."""
    names = list(task.files)
    if task.workspace:
        entries = list_entries(Path(task.workspace)).items()
        names += [name for name, entry in entries if entry.is_file(follow_symlinks=False)]
    pattern = os.path.normpath(pattern)
    return [
        name
        for name in names
        if f"{name}/".startswith(f"{pattern}/")
        or fnmatchcase(name, pattern.replace("**/", "*"))
        or pattern == "."
    ]


def original(task: Task, name: str) -> bytes:
    """One of the given files, as the task starts with it."""
    if name in task.files:
        return task.files[name].encode()
    return Path(task.workspace or "", name).read_bytes()


def lay_down(files: dict[str, str], folder: Path) -> None:
    """Writes files, replacing whatever is in their way and following no link."""
    for name, text in files.items():
        *parents, last = Path(name).parts
        path = folder
        for part in parents:
            path = _writable(path) / part
            if path.is_symlink() or not path.is_dir():
                remove(path)
                path.mkdir()
        target = os.path.join(_writable(path), last)
        if os.path.lexists(target):
            remove(Path(target))
        with open(target, "xb") as file:
            file.write(text.encode())


def _writable(folder: Path) -> Path:
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK) and folder.exists():
        folder.chmod(folder.stat().st_mode | 0o700)
    return folder


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def copy_workspace(source: Path, target: Path, *hidden: Path, skip: Path | None = None) -> None:
    """Copies a folder, less `hidden`, `skip` and anything that could change the original."""
    root = os.path.realpath(source)
    entries = list_entries(source, target, *hidden, *([skip] if skip else []))
    try:
        target.mkdir(parents=True, exist_ok=True)
        for name, entry in entries.items():
            _copy(entry, os.path.join(target, name), root)
    except OSError as error:
        raise InputError(f"Cannot copy {error.filename or source}: {error.strerror}") from None


def list_entries(source: Path, *skip: Path) -> dict[str, os.DirEntry[str]]:
    """What a copy is made from, by relative path, with each folder before its contents."""
    root = os.path.realpath(source)
    skipped = {os.path.realpath(path) for path in skip}
    if root in skipped:
        raise InputError(f"{source} is the folder to leave out, so there is nothing to copy.")
    entries: dict[str, os.DirEntry[str]] = {}
    folders, size = [""], 0
    try:
        while folders:
            folder = folders.pop()
            for entry in os.scandir(os.path.join(root, folder)):
                if entry.path in skipped:
                    continue
                if not entry.is_dir(follow_symlinks=False):
                    size += entry.stat(follow_symlinks=False).st_size
                elif _is_bound_to_its_place(entry.path):
                    continue
                else:
                    folders.append(f"{folder}{entry.name}/")
                entries[folder + entry.name] = entry
            if len(entries) > MAX_ENTRIES or size > MAX_BYTES:
                raise InputError(
                    f"{source} is too large to copy: the limit is {MAX_ENTRIES:,} files and "
                    f"{MAX_BYTES // 2**30} GiB. Choose a smaller folder."
                )
    except OSError as error:
        raise InputError(f"Cannot copy {error.filename}: {error.strerror}") from None
    return entries


def _is_bound_to_its_place(folder: str) -> bool:
    """Bytecode, git's list of other worktrees and a virtual environment hold absolute paths."""
    return (
        folder.endswith("/__pycache__")
        or (folder.endswith("/worktrees") and ".git/" in folder)
        or os.path.exists(f"{folder}/pyvenv.cfg")
    )


def _copy(entry: os.DirEntry[str], copy: str, root: str) -> None:
    def stays_inside(pointer: bytes) -> bool:
        path = os.fsdecode(pointer.strip(b'" \r\n'))
        first = os.path.relpath(os.path.dirname(entry.path), root)
        return not os.path.normpath(os.path.join(first, path)).startswith(("/", ".."))

    if entry.is_symlink():
        destination = os.path.realpath(entry.path)
        if Path(destination).is_relative_to(root):
            os.symlink(os.path.relpath(destination, os.path.dirname(entry.path)), copy)
    elif entry.is_dir():
        os.makedirs(copy, exist_ok=True)
    elif not entry.is_file():
        return  # A socket, a pipe or a device.
    elif entry.name == ".git":
        if stays_inside(Path(entry.path).read_bytes().removeprefix(b"gitdir:")):
            shutil.copy2(entry.path, copy)
    elif entry.name in ("config", "config.worktree") and "/.git/" in entry.path[len(root) :]:
        config = Path(entry.path).read_bytes()
        kept = _WORKTREE_SETTING.sub(lambda line: line[0] if stays_inside(line[1]) else b"", config)
        Path(copy).write_bytes(kept)
    else:
        shutil.copy2(entry.path, copy)
