"""Imports the user's agent, and tells the user's code from libraries."""

from __future__ import annotations

import asyncio
import gc
import hashlib
import importlib.util
import os
import re
import sys
import sysconfig
import traceback
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, reduce
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from babi_bench.contestants.interface import HarnessError

_BABI = f"{Path(__file__).parents[2]}{os.sep}"
_INSTALLED = re.compile(r"/(site|dist)-packages/|/environments/[0-9a-f]{16}/")
_RELATIVE_IMPORT = re.compile(rb"^\s*from\s+\.", re.MULTILINE)
_agent_paths: list[str] = []


@cache
def is_users(path: str) -> bool:
    """The agent's own package counts as the user's, even if it is installed."""
    if path.startswith(tuple(_agent_paths)):
        return True
    outside = ("<", _BABI, sysconfig.get_path("stdlib"), os.path.dirname(os.__file__))
    return bool(path) and not (path.startswith(outside) or _INSTALLED.search(path))


def file_of(module: object) -> str:
    """Not by `getattr`, which makes a lazy module load."""
    return str(vars(module).get("__file__") or "") if isinstance(module, ModuleType) else ""


def users_modules() -> list[ModuleType]:
    return [module for module in list(sys.modules.values()) if is_users(file_of(module))]


def source_digest() -> str:
    sources = []
    for module in users_modules():
        with suppress(OSError):
            sources.append(Path(file_of(module)).read_bytes())
    return hashlib.sha256(b"\0".join(sorted(sources))).hexdigest()[:12]


def load(reference: str, project: Path) -> Any:
    """The object at `file.py:name` or `package.module:name`, imported in the project's folder."""
    source, _, name = reference.rpartition(":")
    os.chdir(project)
    sys.argv = [source]
    sys.path[:0] = [str(folder) for folder in (project, project / "src") if folder.is_dir()]
    if source.endswith(".py"):
        module = _import_file(project / source, project)
    else:
        module = importlib.import_module(source)
    top = sys.modules[module.__name__.partition(".")[0]]
    _agent_paths[:] = [file_of(module), *(f"{path}/" for path in vars(top).get("__path__", ()))]
    is_users.cache_clear()
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        names = ", ".join(found for found in vars(module) if not found.startswith("_"))
        raise HarnessError(f"{source} has no `{name}`. It has: {names or 'nothing'}.") from None


def _import_file(path: Path, project: Path) -> ModuleType:
    """As a module of its package if it has one, so that relative imports work."""
    root = path.parent
    while (root / "__init__.py").is_file():
        root = root.parent
    if root == path.parent and _RELATIVE_IMPORT.search(path.read_bytes()):
        root = project if project in root.parents else root.parent
    sys.path.insert(0, str(root))
    if root != path.parent:
        sys.path.append(str(path.parent))  # A script in a package may import its neighbours.
        parts = path.relative_to(root).with_suffix("").parts
        return importlib.import_module(".".join(parts).removesuffix(".__init__"))
    name = f"{path.stem}_agent" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    assert spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@cache
def ancestry(kind: type) -> frozenset[str]:
    """Its classes as `package.Class`. This imports nothing, and holds across versions."""
    return frozenset(f"{str(c.__module__).partition('.')[0]}.{c.__name__}" for c in kind.__mro__)


def is_a(value: object, *classes: str) -> bool:
    kind: Any = type(value)
    return not ancestry(kind).isdisjoint(classes)


class Heap:
    """The objects that exist once the agent is imported, wherever it keeps them."""

    def __init__(self) -> None:
        self.by_type: dict[type, list[Any]] = defaultdict(list)
        for value in gc.get_objects():
            self.by_type[type(value)].append(value)

    def of(self, *classes: str) -> list[Any]:
        groups = (found for found in self.by_type.values() if is_a(found[0], *classes))
        return [value for group in groups for value in group]


def describe(error: BaseException) -> str:
    """The exception in one line, and then its complete traceback from the agent's first frame."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith((_BABI, "<frozen")):
        frames = frames.tb_next
    first = f"{type(error).__name__}: {error}".partition("\n")[0].removesuffix(": ")
    return f"{first}\n{''.join(traceback.format_exception(type(error), error, frames))}".strip()


def users_frames(loop: asyncio.AbstractEventLoop | None) -> str:
    """Where the user's code stands now, in any thread or task."""
    stacks = [[*traceback.walk_stack(frame)][::-1] for frame in sys._current_frames().values()]
    frames = [frame for stack in stacks for frame, _ in stack]
    for task in asyncio.all_tasks(loop) if loop else ():
        frames += _awaited(task.get_coro())
    return _format(f for f in dict.fromkeys(frames) if is_users(f.f_code.co_filename))


def _awaited(coroutine: Any) -> Iterator[FrameType]:
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await


def _format(frames: Iterable[FrameType]) -> str:
    return "".join(traceback.StackSummary.extract((f, f.f_lineno) for f in frames).format())
