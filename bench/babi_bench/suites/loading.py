"""Turns the suites named on a command line into tasks."""

import gc
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec.structs import replace

from babi_bench.suites.exercism import find_exercises, load_exercise
from babi_bench.suites.faults import holds_quirks, load_quirks
from babi_bench.suites.humaneval import humaneval_tasks, is_humaneval
from babi_bench.suites.rows.cases import COLUMNS, tasks_of_rows
from babi_bench.suites.rows.reading import MAX_ROWS, SUFFIXES, read_rows
from babi_bench.suites.task import PLAIN_ANSWER, Task
from babi_bench.suites.yamlsuite import load_yaml_suite
from babi_common.errors import InputError, did_you_mean
from babi_common.sandbox.paths import work_tree
from babi_common.userfiles import read_text
from babi_common.yamlfiles import YamlFile

DEFAULT_SUITE = "coding"
FAULT_SUITE = "faults"
BEHAVIOUR_SUITE = "behaviour"

_YAML = (".yaml", ".yml")


@contextmanager
def _without_collections() -> Iterator[None]:
    """Tasks make no garbage, and each collection would go through all those made so far."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collections()
def load_suites(
    names: Sequence[str],
    *,
    only: Sequence[str] = (),
    tags: Sequence[str] = (),
    limit: int | None = None,
    probes: Callable[[], list[Task]] = list,
) -> list[Task]:
    """The first `limit` tasks that match one of `only` and have one of `tags`, where given."""
    tasks: list[Task] = []
    sources: dict[str, str] = {}
    for name in names or [DEFAULT_SUITE]:
        suite = {name: probes()} if name == BEHAVIOUR_SUITE else _load(name)
        for source, found in suite.items():
            if not found:
                raise InputError(f"{source}: holds no tasks")
            for task in found:
                if task.name in sources:
                    raise InputError(
                        f"{source}: the task name `{task.name}` is already used in "
                        f"{sources[task.name]}"
                    )
                sources[task.name] = source
            tasks += _with_sources(found, source)
    return _select(tasks, only, tags)[:limit]


def _with_sources(tasks: list[Task], source: str) -> list[Task]:
    if source in (FAULT_SUITE, BEHAVIOUR_SUITE):
        return tasks
    path = Path(source).expanduser().resolve()
    paths = [str(path)]
    if tree := work_tree(path):
        paths.append(f"{tree}/.git")  # Its history holds the suite too.
    return [replace(task, sources=(*paths, *(task.sources or ()))) for task in tasks]


def _load(name: str) -> dict[str, list[Task]]:
    """The tasks of one suite, by the file that they came from."""
    if name == FAULT_SUITE:
        return {name: load_quirks(None)}
    if name == DEFAULT_SUITE:
        return _load_folder(Path(__file__).with_name(DEFAULT_SUITE))
    path = Path(os.path.expanduser(name))
    if not name or not os.path.exists(path):
        built_in = [DEFAULT_SUITE, BEHAVIOUR_SUITE, FAULT_SUITE]
        raise InputError(
            f"{name}: no such file or folder, and the built-in suites are {', '.join(built_in)}."
            f"{did_you_mean(name, built_in)}"
        )
    return _load_folder(path) if path.is_dir() else {name: _load_file(path)}


def _load_file(path: Path) -> list[Task]:
    suffix = path.suffix.lower()
    if suffix in _YAML:
        return load_yaml_suite(YamlFile(path))
    if suffix == ".json" and holds_quirks(path):
        return load_quirks(path)
    if path.name.lower().endswith((*SUFFIXES, ".xlsx", ".xls", ".ods")):
        rows = read_rows(path, COLUMNS)
        return humaneval_tasks(path, rows) if is_humaneval(rows[0]) else tasks_of_rows(path, rows)
    if suffix in ("", ".txt", ".text", ".prompts"):
        return _load_prompts(path)
    raise InputError(
        f"{path}: a suite's file ends in .yaml or .yml (tasks), .txt (prompts), "
        "or .csv, .tsv, .jsonl or .json (rows)"
    )


def _load_folder(folder: Path) -> dict[str, list[Task]]:
    """Subfolders are not searched for suites: they hold the tasks' workspaces and workflows."""
    if exercises := find_exercises(folder):
        return {str(path): [load_exercise(path)] for path in exercises}
    try:
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}") from None
    files = [YamlFile(path) for path in paths if path.suffix.lower() in _YAML]
    if suites := [file for file in files if not _is_workflow(file)]:
        return {str(file.path): load_yaml_suite(file) for file in suites}
    if any(path.suffix.lower() == ".json" for path in paths):
        return {str(folder): load_quirks(folder)}
    raise InputError(f"{folder}: holds no YAML suites, Exercism exercises in Python or quirks")


def _is_workflow(file: YamlFile) -> bool:
    return isinstance(file.data, dict) and "steps" in file.data and "tasks" not in file.data


def _load_prompts(path: Path) -> list[Task]:
    # Any text is a list of prompts, so a link in a stranger's folder could send any file.
    if path.is_file() and not path.resolve().is_relative_to(path.parent.resolve()):
        raise InputError(f"{path}: a link out of its folder. If you mean it, name {path.resolve()}")
    prompts = [line.strip() for line in read_text(path).split("\n") if line.strip()]
    if len(prompts) > MAX_ROWS:
        raise InputError(f"{path}: holds more than the limit of {MAX_ROWS:,} prompts")
    return [
        Task(name=f"{path.stem}-{number}", prompts=(prompt,), script=PLAIN_ANSWER)
        for number, prompt in enumerate(prompts, 1)
    ]


def _select(tasks: list[Task], only: Sequence[str], tags: Sequence[str]) -> list[Task]:
    """A filter that matches nothing is an error, since a run would look complete without it."""

    def is_named(task: Task, pattern: str) -> bool:
        return task.name == pattern or fnmatchcase(task.name.casefold(), pattern.casefold())

    for pattern in only:
        if not any(is_named(task, pattern) for task in tasks):
            hint = did_you_mean(pattern, (task.name for task in tasks))
            raise InputError(f"No task's name matches `{pattern}`.{hint}")
    known = {tag.casefold() for task in tasks for tag in task.tags}
    for tag in tags:
        if tag.casefold() not in known:
            listed = ", ".join(sorted(known)) or "none"
            raise InputError(f"No task has the tag `{tag}`. The tags are: {listed}.")
    wanted = {tag.casefold() for tag in tags}
    chosen = [
        task
        for task in tasks
        if (not only or any(is_named(task, pattern) for pattern in only))
        and (not wanted or any(tag.casefold() in wanted for tag in task.tags))
    ]
    if not chosen:
        raise InputError("No task has both one of those names and one of those tags.")
    return chosen
