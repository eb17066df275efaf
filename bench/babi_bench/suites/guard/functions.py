"""Calls a check function on the trial that comes on standard input."""

from __future__ import annotations

import json
import os
import re
import sys
from numbers import Real
from pathlib import Path
from types import FrameType, SimpleNamespace
from typing import Any, Callable, Dict  # noqa: UP035  For Python 3.8.

from . import kit

_SYSTEM_MODULES = ("posix", "io", "_io", "_posixsubprocess", "_sqlite3")
_FILE_CALLS = {
    *("open", "stat", "lstat", "access", "listdir", "scandir", "readlink", "connect"),
    *("system", "fork", "fork_exec", "posix_spawn", "posix_spawnp"),
}


class Row(Dict[str, Any]):  # noqa: UP006
    """Its columns can be named in any letter case, as in a suite."""

    def _own(self, name: object) -> Any:
        def plain(name: object) -> str:
            return re.sub(r"[\s_-]+", "_", str(name).strip().casefold())

        return next((column for column in self if plain(column) == plain(name)), None)

    def __missing__(self, name: str) -> Any:
        if (column := self._own(name)) is None:
            raise KeyError(name)
        return self[column]

    def __contains__(self, name: object) -> bool:
        return self._own(name) is not None

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


class Trial(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"`trial` has no `{name}`")

    @property
    def workspace(self) -> Path:
        if not self.has_workspace:
            kit.note("needs_workspace")
        return Path(kit.WORKSPACE)


def call_function(path: str, name: str, execute: Callable[[str, str], object]) -> None:
    trial = Trial(**json.load(sys.stdin))
    trial.tools = [SimpleNamespace(**tool) for tool in trial.tools]
    trial.usage, trial.row = SimpleNamespace(**trial.usage), Row(trial.row)
    try:
        if not trial.has_workspace:
            sys.setprofile(watch_files)
        verdict = getattr(execute(path, "babi_check"), name)(trial)
    except Exception as error:
        if is_own_mistake(error, path):
            kit.note("mistake", f"{type(error).__name__}: {error}")
        # It may have missed the agent's module or database, in a way that shows in no call.
        if not (trial.has_workspace or isinstance(error, AssertionError)):
            kit.note("needs_workspace")
        raise
    finally:
        sys.setprofile(None)
    reason = ""
    if isinstance(verdict, tuple) and len(verdict) == 2 and isinstance(verdict[1], str):
        verdict, reason = verdict
    if isinstance(verdict, Real) and not isinstance(verdict, bool):
        kit.note("score", repr(float(verdict)), reason)
    elif verdict is not True:
        said = verdict if isinstance(verdict, str) else reason
        sys.exit(said or f"it returned {verdict!r}")


def is_own_mistake(error: Exception, path: str) -> bool:
    """Wrong parameters, a field or column that does not exist, or a misspelt name."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    if trace is None or trace.tb_frame.f_globals is globals():
        return True
    if type(error) is not NameError or trace.tb_frame.f_code.co_filename != os.path.abspath(path):
        return False
    # These two can bring in names that the agent was to define.
    return not re.search(rb"import\s*\*|\bexec\(", Path(path).read_bytes())


def watch_files(frame: FrameType, event: str, function: Any) -> None:
    """A function that looks at any file, or starts a program, may depend on the workspace."""
    if event != "c_call" or getattr(function, "__module__", "") not in _SYSTEM_MODULES:
        return
    if function.__name__ not in _FILE_CALLS or frame.f_code.co_filename.startswith(kit.FOLDER):
        return
    caller: FrameType | None = frame
    while caller and not kit.place(caller.f_code.co_filename):
        if "importlib" in caller.f_code.co_filename:
            return
        caller = caller.f_back
    if caller:
        kit.note("needs_workspace")
