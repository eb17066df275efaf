"""What the agent may reach beyond the workspace. Commands and the file tools both follow it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from babi_common.sandbox.git import Repository, find_repository
from babi_common.sandbox.paths import is_too_wide, links_to, within
from babi_common.settings import Settings

_NEVER_SHARED = ("/proc", "/dev")
"""The first has each process's environment, and the sandbox has its own of both."""


@dataclass(frozen=True)
class Access:
    workspace: Path
    repository: Repository | None = None
    """The one that holds the workspace, if any of it lies outside."""
    read: Sequence[Path] = ()
    write: Sequence[Path] = ()

    @classmethod
    def of(cls, settings: Settings) -> "Access":
        workspace = settings.workspace
        repository = None if settings.hermetic else find_repository(workspace)
        if repository:
            hidden = [os.path.realpath(path) for path in (settings.home, *settings.sandbox_hide)]
            parts = {repository.top, repository.common} - {workspace}
            if any(is_too_wide(part) or within(part, *hidden) for part in parts):
                repository = None
        read, write = (
            [path for path in paths if not sharing_problem(path, settings)]
            for paths in (settings.sandbox_read, settings.sandbox_write)
        )
        return cls(workspace, repository, read, write)

    @property
    def top(self) -> Path:
        """Where the project starts."""
        return self.repository.top if self.repository else self.workspace

    def levels(self) -> list[Path]:
        """The folders from the top down to the workspace."""
        above = len(self.workspace.parts) - len(self.top.parts)
        return [*reversed(self.workspace.parents[:above]), self.workspace]

    def readable(self) -> list[Path]:
        """The real paths of all that can be read outside the workspace."""
        found = [path.resolve() for path in (*self.read, *self.write)]
        if self.repository:
            found += [self.repository.top, self.repository.common]
        return [path for path in found if not within(path, self.workspace)]

    def writable(self) -> list[Path]:
        return [self.workspace, *(path.resolve() for path in self.write)]


def sharing_problem(path: Path, settings: Settings) -> str:
    """Why an entry of `sandbox_read` or `sandbox_write` is not used."""
    real = os.path.realpath(path)
    if not os.path.exists(real):
        return "it does not exist"
    if real == "/" or within(real, *_NEVER_SHARED):
        return "the sandbox has its own"
    if within(real, *map(os.path.realpath, (settings.home, *settings.sandbox_hide))):
        return "it is hidden"
    writable = [os.path.realpath(each) for each in (settings.workspace, *settings.sandbox_write)]
    if any(within(link, *writable) for link in links_to(path)):
        return "the agent could change a link on the way to it"
    return ""
