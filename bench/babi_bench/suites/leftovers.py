"""Tells the suite's files from what the agent left, which must not steer a check."""

import os
import re
from dataclasses import dataclass, field
from importlib.machinery import all_suffixes
from pathlib import Path

from babi_bench.suites.task import Task
from babi_bench.suites.workspace import given_files, original, remove

PYTEST_CONFIG = {
    *("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"),
    *("pyproject.toml", "setup.cfg", "tox.ini", "entry_points.txt"),
}
_TEST_FILE = re.compile(r"(.*/)?(tests?/.*|test[^/]*|[^/]*_test|conftest)\.py")
_NOT_SEARCHED = (".git", "node_modules", "site-packages")


@dataclass
class Leftovers:
    given_tests: dict[str, bytes] = field(default_factory=dict)
    """The test files that the task started with, as they were."""
    suites_files: set[str] = field(default_factory=set)
    """The check files, and the given tests that are unchanged."""
    new_modules: set[str] = field(default_factory=set)
    """Paths without a suffix, for what the agent added and the task does not name."""
    original_config: dict[str, bytes | None] = field(default_factory=dict)
    """What the task started with, for each of pytest's files that the agent changed."""


def survey(task: Task, workspace: Path) -> Leftovers:
    given = set(given_files(task, ".")) - task.check_files.keys()
    named = given | task.check_files.keys()
    named |= {str(folder) for name in named for folder in Path(name).parents}
    asked_for = set(re.findall(r"(\w+)(?:\.py|/)", " ".join(task.prompts), re.ASCII))
    found = Leftovers(suites_files=set(task.check_files))
    for folder, children, files in os.walk(workspace):
        # Python trusts bytecode whose source has the same size and second, as after a quick edit.
        if "__pycache__" in children:
            remove(Path(folder, "__pycache__"))
        prefix = f"{folder}/".removeprefix(f"{workspace}/")
        for entry in children + files:
            name, stem = prefix + entry, entry.partition(".")[0]
            is_module = entry == stem or entry.endswith((".py", ".pyc", ".so"))
            if is_module and name not in named and stem not in asked_for:
                found.new_modules.add(prefix + stem)
            if entry in PYTEST_CONFIG and name not in named:
                found.original_config[name] = None
        children[:] = [child for child in children if child not in _NOT_SEARCHED]
    for name in given:
        is_config, is_test = os.path.basename(name) in PYTEST_CONFIG, _TEST_FILE.fullmatch(name)
        if is_config or is_test:
            before = original(task, name)
            is_same = _holds(workspace / name, before)
            if is_config and not is_same:
                found.original_config[name] = before
            if is_test:
                found.given_tests[name] = before
            if is_test and (is_same or is_config):
                found.suites_files.add(name)
    return found


def _holds(path: Path, content: bytes) -> bool:
    is_readable = path.is_file() and not path.is_symlink() and os.access(path, os.R_OK)
    return is_readable and path.stat().st_size == len(content) and path.read_bytes() == content


def clear_rivals(task: Task, workspace: Path) -> None:
    """Python would import a package or an extension in place of a check file of the same name."""
    for name in task.check_files:
        if name.endswith(".py"):
            stem = name.removesuffix(".py")
            rivals = [f"{stem}/__init__{suffix}" for suffix in all_suffixes()]
            rivals += [f"{stem}{suffix}" for suffix in all_suffixes() if suffix.endswith(".so")]
            if (workspace / stem).is_symlink():
                rivals = [stem, *rivals]
            for rival in rivals:
                if rival not in task.check_files and os.path.lexists(workspace / rival):
                    remove(workspace / rival)
