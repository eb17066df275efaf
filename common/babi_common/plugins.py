"""Finds code that users plug in, by entry point or by `module:name`."""

import pkgutil
import runpy
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from babi_common.errors import InputError

_ignored: set[str] = set()


@cache
def _installed() -> list[metadata.EntryPoint]:
    """Read once, since each reading opens a file of every installed package."""
    return [point for package in metadata.distributions() for point in package.entry_points]


def ignore(*groups: str) -> None:
    """For the rest of this process, act as if no installed package had these entry points."""
    _ignored.update(groups)


def registered(group: str) -> dict[str, str]:
    """Name to `module:name`, for each entry point in a group. Nothing is imported."""
    if group in _ignored:
        return {}
    return {point.name: point.value for point in _installed() if point.group == group}


@cache
def load(reference: str) -> Any:
    """The object at `package.module:name`, `package.module.name` or `path/to/file.py:name`."""
    source, _, name = reference.rpartition(":")
    try:
        if source.endswith(".py"):
            return runpy.run_path(str(Path(source).expanduser()))[name]
        return pkgutil.resolve_name(reference)
    except Exception as error:
        raise InputError(f"Cannot load {reference}: {type(error).__name__}: {error}") from error
