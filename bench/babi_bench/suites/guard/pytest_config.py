"""Has pytest start from the configuration that the task began with, and load the plugin."""

from __future__ import annotations

import atexit
import os
import sys

from . import kit
from .comparisons import remember

_ASIDE = ".set-aside"
_OPTIONS = f" -p {__package__}.pytest_plugin -o enable_assertion_pass_hook=true"
_swapped: dict[str, int] = {}


def watch() -> None:
    remember(sys.modules["pytest"])
    if kit.CALLS_PYTEST or {"pytest", "py.test"} & set(map(os.path.basename, sys.argv)):
        os.environ["PYTEST_ADDOPTS"] = os.environ.get("PYTEST_ADDOPTS", "") + _OPTIONS
        atexit.register(restore, "")
        kit.note("set_aside")
        for name, original in kit.ORIGINAL_CONFIG.items():
            _swap(os.path.join(kit.WORKSPACE, name), original)


def _swap(path: str, original: bytes | None) -> None:
    if os.path.lexists(path + _ASIDE) and os.environ.get("PYTEST_CURRENT_TEST"):
        return  # A test has started another pytest.
    if os.path.lexists(path):
        os.replace(path, path + _ASIDE)
    if original is not None and os.path.isdir(os.path.dirname(path)):
        with open(path, "xb") as file:
            file.write(original)
    _swapped[path] = os.getpid()


def restore(but: str) -> None:
    """Puts the agent's files back, except those of one name, since a test may read them."""
    os.environ["PYTEST_ADDOPTS"] = os.environ.get("PYTEST_ADDOPTS", "").replace(_OPTIONS, "")
    for path, process in list(_swapped.items()):
        if process == os.getpid() and os.path.basename(path) != but:
            del _swapped[path]
            if os.path.lexists(path + _ASIDE):
                os.replace(path + _ASIDE, path)
            elif os.path.lexists(path):
                os.unlink(path)
