"""Safe access to files: inside the workspace, through no link, and with atomic writes."""

import contextlib
import errno
import functools
import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from babi_common.agent.context import Context
from babi_common.agent.retries import TRANSIENT_ERRNOS
from babi_common.errors import ToolError, TransientToolError
from babi_common.sandbox import git
from babi_common.sandbox.access import Access
from babi_common.sandbox.mounts import SYSTEM_SECRETS, home_secrets
from babi_common.sandbox.paths import agent_writes, within
from babi_common.sandbox.private import PrivateFolder
from babi_common.settings import Settings

MAX_PATH = 4096
_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
_BUFFER = 8192
"""Given a size, `open` does not ask the system whether the file is a terminal."""
_as_path = functools.lru_cache(maxsize=1024)(Path)
"""Parsing a path again would be a sixth of the cost of a small read."""


class MissingFileError(ToolError):
    def __init__(self, path: str) -> None:
        super().__init__(f"{path}: No such file or directory.")
        self.path = path


def resolve(
    settings: Settings, path: str, *, write: bool = False, readable: Sequence[Path] = ()
) -> Path:
    """The real path, free of links and `..`. Raises `ToolError` if it is off limits."""
    if "\0" in path or len(path) > MAX_PATH:
        raise ToolError(f"A path has at most {MAX_PATH} characters, and no NUL.")
    if path == "~" or path.startswith("~/"):
        raise ToolError("~ is not expanded. Use a path relative to the workspace.")
    real = os.path.realpath(os.path.join(settings.workspace, path))
    private = private_paths(settings)
    is_private = f"{real.lower()}/".startswith(_prefixes(private))
    is_inside = within(real, settings.workspace) and not is_private
    if is_inside and not write:
        return _as_path(real)
    access = Access(settings.workspace) if is_inside else Access.of(settings)
    writable = [settings.workspace] if is_inside else access.writable()
    if not is_private and (root := next((w for w in writable if within(real, w)), None)):
        if write and git.obeys(Path(real), root):
            raise ToolError(
                f"{path} is protected: Git runs its hooks and config outside the sandbox. "
                "Ask the user to make this change."
            )
        return _as_path(real)
    shared = [
        os.path.realpath(p) for p in readable if not agent_writes(p, writable, [settings.home])
    ]
    shared = [folder for folder in shared if not any(within(secret, folder) for secret in private)]
    if within(real, *shared, *([] if is_private else access.readable())):
        if write:
            remedy = "" if is_private else _how_to_allow_writing(access, real)
            raise ToolError(f"{path} is read-only: it is outside the workspace.{remedy}")
        return Path(real)
    if within(real, settings.workspace, *access.readable()):
        raise ToolError(f"{path} is private: tools cannot use Babi's own files or credentials.")
    raise ToolError(f"{path} is outside the workspace. {_advice(settings, real)}")


def resolve_to_read(context: Context, path: str) -> Path:
    """Like `resolve`, and it also finds a file that a command left in the session's own /tmp."""
    try:
        return resolve(context.settings, path, readable=context.readable)
    except ToolError:
        if path.startswith("/tmp/") and "\0" not in path:
            tmp = os.path.realpath(PrivateFolder(context.settings.home, context.shell_id).tmp)
            real = os.path.realpath(tmp + path.removeprefix("/tmp"))
            if within(real, tmp) and os.path.isfile(real) and os.path.getsize(real):
                return Path(real)
        raise


def _how_to_allow_writing(access: Access, outside: str) -> str:
    top = ", or start Babi at the repository's top" if within(outside, access.top) else ""
    return f" The user can add its folder to the setting `sandbox_write`{top}."


def _advice(settings: Settings, outside: str) -> str:
    """Models make up a root, as in /workspace/src/a.py."""
    parts = outside.split("/")[1:][-20:]
    for tail in ("/".join(parts[n:]) for n in range(len(parts))):
        real = os.path.realpath(settings.workspace / tail)
        is_public = within(real, settings.workspace) and not within(real, *private_paths(settings))
        if is_public and os.path.isfile(real):
            return f"Did you mean `{tail}`?"
    return "Use a path inside it."


def private_paths(settings: Settings) -> tuple[str, ...]:
    """What no tool may read or write, even inside the workspace."""
    hidden = settings.sandbox_hide
    return _private_paths(settings.home, settings.workspace, hidden, os.environ.get("HOME"))


@functools.lru_cache(maxsize=64)
def _private_paths(
    home: Path, workspace: Path, hidden: tuple[Path, ...], user_home: str | None
) -> tuple[str, ...]:
    # The config may be a link into the workspace, as when that is a repository of dotfiles.
    paths = [*map(os.path.realpath, (home, home / "config.toml")), *_real_secrets(user_home)]
    paths += [path for path in map(os.path.realpath, hidden) if not within(path, workspace)]
    above = {*map(str, workspace.parents)}
    return tuple([path for path in paths if path not in above])


@functools.lru_cache(maxsize=64)
def _prefixes(paths: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(_prefix, paths))


@functools.lru_cache(maxsize=1024)
def _prefix(path: str) -> str:
    """In lower case, since some file systems ignore case."""
    return f"{path.lower().rstrip('/')}/"


@functools.cache
def _real_secrets(_user_home: str | None) -> tuple[str, ...]:
    # /proc has each process's environment.
    return ("/proc", *SYSTEM_SECRETS, *map(os.path.realpath, home_secrets()))


def shown(settings: Settings, path: str | Path) -> str:
    """A path as the model sees it: relative if it is in the workspace."""
    return str(path).removeprefix(f"{settings.workspace}/")


@contextlib.contextmanager
def as_tool_error(name: str) -> Iterator[None]:
    """Turns the system's errors into ones that name the file as the model did."""
    try:
        yield
    except FileNotFoundError:
        raise MissingFileError(name) from None
    except OSError as error:
        kind = TransientToolError if error.errno in TRANSIENT_ERRNOS else ToolError
        raise kind(f"{name}: {error.strerror}.") from None


@contextlib.contextmanager
def open_parent(real: Path, *, create: bool = False) -> Iterator[int]:
    """The folder of a resolved path. No link is followed, since one can only have been put there
    since the path was checked, by a command of another turn."""
    folder = os.open("/", _FOLDER)
    try:
        for name in real.parts[1:-1]:
            if create and not os.access(name, os.F_OK, dir_fd=folder):
                with contextlib.suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            inner = os.open(name, _FOLDER, dir_fd=folder)
            os.close(folder)
            folder = inner
        yield folder
    finally:
        os.close(folder)


def open_file(real: Path) -> BinaryIO:
    """Open a resolved path for reading. A pipe or device is refused, not waited for."""
    with open_parent(real) as folder:
        require_regular(os.stat(real.name or ".", dir_fd=folder, follow_symlinks=False))
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        return open(os.open(real.name, flags, dir_fd=folder), "rb", _BUFFER)


def require_regular(status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(0, "A folder, not a file. List it with glob_files")
    if not stat.S_ISREG(status.st_mode):
        raise OSError(0, "Not a regular file")


def write_atomically(real: Path, data: bytes) -> None:
    """Write to a resolved path, make missing folders, and keep the file's mode and owner.

    After an `OSError`, such as a full disk, the file is as it was.
    """
    with open_parent(real, create=True) as folder:
        old = _writable_status(real.name, folder)
        draft = f".babi-{os.urandom(6).hex()}.tmp"
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        descriptor = os.open(draft, flags, 0o600 if old else 0o666, dir_fd=folder)
        try:
            with open(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                if old:
                    with contextlib.suppress(OSError):  # Only root can give a file away.
                        os.fchown(descriptor, old.st_uid, old.st_gid)
                    os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
                os.fsync(descriptor)
            os.replace(draft, real.name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            os.unlink(draft, dir_fd=folder)
            raise


def _writable_status(name: str, folder: int) -> os.stat_result | None:
    try:
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
    except FileNotFoundError:
        return None
    require_regular(status)
    if not os.access(name, os.W_OK, dir_fd=folder):
        raise PermissionError(errno.EACCES, "The file is read-only")
    return status
