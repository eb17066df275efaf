"""Keeps the agent's files from replacing libraries, and notices a test runner's import."""

from __future__ import annotations

import os
import sys
from importlib import import_module, machinery

from . import kit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import CodeType, ModuleType
    from typing import Any

_WATCHERS = {"unittest": ".unittests", "pytest": ".pytest_config"}


def watch_runners() -> None:
    if _RunnerFinder not in sys.meta_path:
        sys.meta_path.insert(0, _RunnerFinder)


def protect_libraries() -> None:
    if _finder_for not in sys.path_hooks:
        sys.path_hooks.insert(0, _finder_for)
        for folder in [folder for folder in sys.path_importer_cache if kit.place(folder)]:
            del sys.path_importer_cache[folder]


def find_library(name: str) -> machinery.ModuleSpec | None:
    folders = [path for path in sys.path if path != kit.FOLDER and not kit.place(path or ".")]
    spec = machinery.PathFinder.find_spec(name, folders)
    return spec if spec and spec.origin else None


class _RunnerFinder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> machinery.ModuleSpec | None:
        if name not in _WATCHERS:
            return None
        protect_libraries()
        spec = find_library(name)
        if spec and spec.origin:
            spec.loader = _RunnerLoader(name, spec.origin)
        return spec


class _RunnerLoader(machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        import_module(_WATCHERS[self.name], __package__).watch()


class _WorkspaceFinder(machinery.FileFinder):
    def find_spec(self, name: str, target: ModuleType | None = None) -> machinery.ModuleSpec | None:
        is_new = os.path.normpath(f"{kit.place(self.path)}/{name}") in kit.NEW_MODULES
        if is_new and (name in getattr(sys, "stdlib_module_names", ()) or find_library(name)):
            return None
        return super().find_spec(name, target)


class _WorkspaceLoader(machinery.SourceFileLoader):
    def source_to_code(self, data: Any, path: Any) -> CodeType:  # type: ignore[override]
        if kit.is_agents(path):
            return super().source_to_code(data, path)
        from .comparisons import compile_check

        return compile_check(data, path)


def _finder_for(folder: str) -> _WorkspaceFinder:
    if not (kit.place(folder) and os.path.isdir(folder)):
        raise ImportError("not a folder of the workspace")
    return _WorkspaceFinder(
        folder,
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (_WorkspaceLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )
