"""Where a stdio server starts, and what the relative paths in its settings mean.

Not in the workspace, from which `python -m` and `npx` would run code with no sandbox. Not in
Babi's own folder either, which a server that serves its current folder would show to the model.
"""

import os
import re
from pathlib import Path

from babi_common.errors import InputError
from babi_common.settings import Settings

_BABIS_OWN = re.compile(
    r"\.\.?|config\.toml|sessions\.db.*|AGENTS\.md"
    r"|agents|commands|environments|logs|mcp|memory|runs|skills|unconfined|undo",
    re.IGNORECASE,
)
_PROJECT_FILES = ("pyproject.toml", "package.json", "__main__.py", "go.mod")


def file_name(server: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", server)


def own_folder(home: Path, server: str) -> Path:
    """It lasts, since some servers keep their data in their current folder."""
    return home / "mcp" / (file_name(server) or "_")


def absolute(settings: Settings, value: str) -> str:
    """An argument or a variable's value, with a relative path in it made absolute.

    What the user put in Babi's folder comes first. Otherwise `.` and `./docs` are folders of the
    workspace. A file there is never meant, so that a cloned repository cannot supply the script.
    """
    option, _, path = value.partition("=") if value.startswith("-") else ("", "", value)
    if not path or os.path.isabs(path):
        return value
    normal, option = os.path.normpath(path), option and f"{option}="
    if not _BABIS_OWN.fullmatch(normal.split("/")[0]) and os.path.exists(settings.home / normal):
        return f"{option}{settings.home / normal}"
    if path.split("/")[0] not in (".", ".."):
        return value
    if normal == "." and any((settings.home / name).exists() for name in _PROJECT_FILES):
        raise InputError(
            f"`{value}` could mean the workspace or the project in {settings.home}. "
            "Write ${workspace}, or an absolute path."
        )
    if os.path.isdir(settings.workspace / normal):
        return option + os.path.normpath(settings.workspace / normal)
    if normal.split("/")[0] == "..":
        raise InputError(f"`{value}` names no folder beside the workspace. Write an absolute path.")
    return value
