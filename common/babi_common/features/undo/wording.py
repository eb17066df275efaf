"""How paths are named to people and to the model, and which are not worth naming."""

import os
import re
from collections.abc import Sequence

from babi_common.text import first_few

MAX_LISTED = 20

_CACHE = re.compile(rb"/(__pycache__|\.(pytest|mypy|ruff)_cache)(/|$)")


def is_cache(path: bytes) -> bool:
    """It is restored like any other file, but a turn that changes only such is passed over."""
    return bool(_CACHE.search(path))


def shown(path: bytes, workspace: bytes) -> str:
    if path.startswith(workspace + b"/"):
        return path[len(workspace) + 1 :].decode(errors="replace")
    return os.path.relpath(path, workspace).decode(errors="replace")


def listed(names: Sequence[str], separator: str = ", ") -> str:
    return separator.join(first_few(names, MAX_LISTED))
