"""Reads a YAML suite, and refuses one that could not run or could pass by mistake."""

import difflib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, UnsetType

from babi_bench.suites.rows.cases import numbered
from babi_bench.suites.rows.filling import FillError, Form
from babi_bench.suites.rows.reading import MAX_ROWS, Row, read_rows
from babi_bench.suites.spec import OPTIONS, CheckSpec, SuiteSpec, TaskSpec, kinds_of
from babi_bench.suites.task import MAX_NAME, Task, User, is_name
from babi_bench.suites.workspace import given_files, list_entries, workspace_path
from babi_common.errors import InputError
from babi_common.sandbox.mounts import home_secrets
from babi_common.settings import named_home
from babi_common.userfiles import read_text
from babi_common.yamlfiles import YamlFile


class _Outline(SuiteSpec):
    tasks: Annotated[list[Any], msgspec.Meta(min_length=1)]
    """Not yet typed, since a number may be `{{ column }}`."""


def load_yaml_suite(file: YamlFile) -> list[Task]:
    if not isinstance(file.data, dict):
        raise file.error("a suite begins with `tasks:`, followed by a list of tasks")
    suite, reader = file.convert(_Outline), _TaskReader(file)
    tasks: dict[str, Task] = {}
    for reader.index, written in enumerate(suite.tasks):
        for spec in reader.specs(written):
            task = reader.read(spec, suite.tags)
            if tasks.setdefault(task.name, task) is not task:
                raise reader.error(f"another task is named `{task.name}`", "name")
            if len(tasks) > MAX_ROWS:
                raise file.error(f"holds more than the limit of {MAX_ROWS:,} tasks")
    return list(tasks.values())


class _TaskReader:
    """Reads one file's tasks in turn. What many of them name is looked at once."""

    def __init__(self, file: YamlFile) -> None:
        self.file = file
        self.folder = file.path.parent.resolve()
        self.index = 0
        self.row: Row | None = None
        self.data_file = Path()
        self.function_files: list[Path] = []
        self.beside_suite = cache(self._beside_suite)
        self.read_text = cache(read_text)
        self.workspace, self.flow = cache(self._workspace), cache(self._flow)
        self.checked: set[object] = set()

    def error(self, cause: str, *place: str | int) -> InputError:
        return self.file.error(self.in_row(cause), "tasks", self.index, *place)

    def in_row(self, cause: str) -> str:
        if self.row is None:
            return cause
        return f"{cause.removesuffix('.')} (row {self.row.number} of {self.data_file.name})"

    def specs(self, written: Any) -> Iterator[TaskSpec]:
        """The task itself, or one for each of its rows."""
        self.row = None
        if not (isinstance(written, dict) and isinstance(written.get("each"), str)):
            yield self.file.convert(TaskSpec, "tasks", self.index)
            return
        try:
            form = Form(written)
        except FillError as error:
            raise self.error(error.cause, *error.place) from None
        with self.at("each"):
            self.data_file = self.beside_suite(written["each"])
            rows = read_rows(self.data_file, form.names)
        stem, is_used = written.get("name", self.data_file.name.partition(".")[0]), False
        kept: set[int] = set()
        for self.row, name in zip(rows, numbered(str(stem), len(rows)), strict=True):
            try:
                filled = form.fill(self.row)
            except FillError as error:
                cause = f"row {self.row.number} of {self.data_file.name} {error.cause}"
                raise self.file.error(cause, "tasks", self.index, *error.place) from None
            if filled.get("if") is False:
                continue
            if filled.get("name", stem) == stem:
                filled["name"] = name
            try:
                spec = self.file.convert_value(filled, TaskSpec, "tasks", self.index)
            except InputError as error:
                raise InputError(self.in_row(error.message)) from None
            is_used = True
            kept.update(at for at, check in enumerate(spec.checks) if check.condition is not False)
            yield spec
        if not is_used:
            raise self.file.error("this holds for no row", "tasks", self.index, "if")
        checks = written.get("checks")
        for at, check in enumerate(checks if isinstance(checks, list) else ()):
            # A column may well be empty, but a comparison that never holds is a mistake.
            if at not in kept and isinstance(check, dict) and "==" in str(check.get("if")):
                cause = "this holds for no row. A cell of a CSV file is text, such as '5'"
                raise self.file.error(cause, "tasks", self.index, "checks", at, "if")

    def _beside_suite(self, name: str) -> Path:
        """A suite may be a stranger's, and what it names is sent to the provider or run."""
        if "\0" in name:
            raise InputError("a path cannot hold a NUL character")
        path = Path(os.path.realpath(self.folder / os.path.expanduser(name)))
        if not path.is_relative_to(self.folder):
            raise InputError(f"{path} is outside the suite's folder. Move it into {self.folder}")
        babi_home = Path(named_home()).expanduser()
        for private in map(Path.resolve, [*home_secrets(), babi_home]):
            is_inside = path.is_relative_to(private) and not self.folder.is_relative_to(private)
            if is_inside or private.is_relative_to(path):
                raise InputError(f"{private} is private, and a suite cannot use it")
        if Path.home().resolve().is_relative_to(self.folder):
            raise InputError(
                f"a suite in {self.folder} could name any of your files. "
                "Put it, with what it needs, in a folder of its own"
            )
        return path

    @contextmanager
    def at(self, *place: str | int) -> Iterator[None]:
        try:
            yield
        except (ValueError, InputError) as error:
            raise self.error(str(error), *place) from None

    def read(self, spec: TaskSpec, shared_tags: list[str]) -> Task:
        if not (spec.name and is_name(spec.name)):
            cause = f"a task needs a `name`: one line of up to {MAX_NAME} visible characters"
            raise self.error(cause, "name")
        if self.row is None and {spec.condition, *(c.condition for c in spec.checks)} != {UNSET}:
            raise self.error("`if` goes with `each`")
        self.function_files = []
        check_files = self.files(spec.check_files, "check_files")
        task = Task(
            name=spec.name,
            prompts=self.prompts(spec),
            flow=self.flow(spec.flow) if spec.flow else None,
            tags=tuple(dict.fromkeys(shared_tags + spec.tags)),
            files=self.files(spec.files, "files"),
            workspace=self.workspace(spec.workspace) if spec.workspace else None,
            check_files=check_files,
            script=tuple(spec.script),
            timeout=spec.timeout or None,
            user=self.user(spec),
            row=self.row.cells if self.row else UNSET,
        )
        checks = [
            self.check(check, task, index)
            for index, check in enumerate(spec.checks)
            if check.condition is not False
        ]
        if spec.checks and not checks:
            raise self.error("no check is left, so the task would test nothing", "checks")
        hidden = [*self.function_files, self.data_file] if self.row else self.function_files
        for path in hidden:
            if task.workspace and path.is_relative_to(task.workspace):
                cause = f"this folder holds {path.name}, so the agent would see the check"
                raise self.error(cause, "workspace")
        sources = tuple(map(str, hidden))
        return msgspec.structs.replace(task, checks=tuple(checks), sources=sources)

    def prompts(self, spec: TaskSpec) -> tuple[str, ...]:
        if spec.turns and spec.flow:
            raise self.error("a workflow takes one `prompt` as its input, not `turns`", "turns")
        if spec.turns and spec.prompt:
            raise self.error("give `prompt` or `turns`, not both", "turns")
        if spec.user and not (spec.turns or spec.prompt):
            return ()
        prompts = tuple(spec.turns or [spec.prompt or ""])
        if not spec.flow and not all(prompt.strip() for prompt in prompts):
            raise self.error("a task needs a `prompt`, `turns` or a `user`, and none may be blank")
        return prompts

    def user(self, spec: TaskSpec) -> User | UnsetType:
        user = User(spec.user) if isinstance(spec.user, str) else spec.user
        if user and spec.flow:
            raise self.error("a workflow takes one `prompt` as its input, not a `user`", "user")
        if user and len(self.prompts(spec)) >= user.max_turns:
            raise self.error("`max_turns` leaves no turn after the task's own prompts", "user")
        if user and not all(text.strip() for text in (user.role, *user.script)):
            raise self.error("no text of a `user` may be blank", "user")
        return user

    def files(self, files: dict[str, str], key: str) -> dict[str, str]:
        plain: dict[str, str] = {}
        for name, text in files.items():
            try:
                path = workspace_path(name)
            except ValueError as error:
                raise self.error(str(error), key, name) from None
            if path in plain:
                raise self.error(f"`{path}` is given twice", key, name)
            plain[path] = text
        for path in plain:
            folder = path
            while folder := folder.rpartition("/")[0]:
                if folder in plain:
                    raise self.error(f"`{folder}` cannot be both a file and a folder", key, path)
        return plain

    def _workspace(self, name: str) -> str:
        with self.at("workspace"):
            folder = self.beside_suite(name)
            if not os.path.isdir(folder):
                raise ValueError(f"{folder} is not a folder")
            if self.file.path.resolve().is_relative_to(folder):
                raise ValueError(
                    "this folder holds the suite, so the agent would see the checks and the script"
                )
            list_entries(folder)
        return str(folder)

    def _flow(self, name: str) -> str:
        from babi_common.flows.loading import load_flow

        with self.at("flow"):
            path = self.beside_suite(name)
            load_flow(path, root=self.folder)
        return str(path)

    def check(self, spec: CheckSpec, task: Task, index: int) -> dict[str, Any]:
        check: dict[str, Any] = msgspec.to_builtins(spec)
        kinds = kinds_of(check)
        if len(kinds) != 1:
            cause = (
                f"give each of {', '.join(kinds)} its own `-`" if kinds else "nothing is checked"
            )
            raise self.error(cause, "checks", index)
        (kind,) = kinds
        for option in check.keys() & OPTIONS:
            if kind not in OPTIONS[option]:
                cause = "this goes with `{}` or `{}`".format(*OPTIONS[option])
                raise self.error(cause, "checks", index, option)
        try:
            check[kind] = self.check_value(kind, check[kind], task, index)
        except (ValueError, InputError) as error:
            raise self.error(str(error), "checks", index, kind) from None
        if "trust" in check:
            with self.at("checks", index, "trust"):
                check["trust"] = [workspace_path(name) for name in check["trust"]]
        return check

    def check_value(self, kind: str, value: Any, task: Task, index: int) -> Any:
        # These are slow to check, and a row's values are only data in them.
        if kind in ("answer_matches", "answer_schema") and not self.is_new(self.index, index):
            return value
        match kind:
            case "tool_called" | "tool_not_called" if isinstance(value, dict):
                if value.get("result") in ("", {}) or value.get("arguments") == {}:
                    raise ValueError("an empty `arguments` or `result` would match every call")
                if "times" in value and kind == "tool_not_called":
                    raise ValueError("`times` goes with `tool_called`")
            case "command" if not value.strip() or "\0" in value:
                raise ValueError("this is not a command")
            case "judge" | "answer_contains" | "answer_lacks" if not value.strip():
                raise ValueError("this is blank")
            case "function":
                return self.function(value, task.check_files)
            case "answer_matches":
                _check_pattern(value)
            case "answer_schema":
                _check_schema(value)
            case "file_exists" | "file_absent":
                workspace_path(value)
            case "file_matches":
                workspace_path(value["path"])
                if self.is_new(self.index, index):
                    _check_pattern(value["pattern"])
            case "file_contains" | "file_lacks" | "file_equals":
                workspace_path(value["path"])
                if not value["text"] and kind != "file_equals":
                    raise ValueError("`text` is empty")
            case "files_unchanged":
                for pattern in value:
                    is_new = self.is_new(task.workspace, pattern, *task.files)
                    if is_new and not given_files(task, pattern):
                        raise ValueError(f"the task starts with no file that matches `{pattern}`")
        return value

    def is_new(self, *key: object) -> bool:
        is_new = key not in self.checked
        self.checked.add(key)
        return is_new

    def function(self, reference: str, check_files: dict[str, str]) -> str:
        """Adds the function's file to the check files, so that the task carries its own checks."""
        path, _, name = reference.rpartition(":")
        if not path.endswith(".py") or not name.isidentifier():
            raise ValueError("write a function as FILE.py:NAME")
        if path not in check_files:
            self.function_files.append(self.beside_suite(path))
            source = self.read_text(self.function_files[-1])
            path = os.path.basename(path)
            if check_files.setdefault(path, source) != source:
                raise ValueError(f"another check file is named {path}")
        if not re.search(rf"^def {name}\(", check_files[path], re.MULTILINE):
            raise ValueError(f"{path} has no `def {name}(trial)`")
        return f"{path}:{name}"


def _check_pattern(pattern: str) -> None:
    import regex

    try:
        regex.compile(pattern)
    except (regex.error, RecursionError) as error:
        raise ValueError(f"not a regular expression: {error}") from None


def _check_schema(schema: dict[str, Any]) -> None:
    from jsonschema import Draft202012Validator
    from referencing.jsonschema import DRAFT202012

    from babi_common.agent.structured import check_schema

    check_schema(schema)
    keywords = [*Draft202012Validator.VALIDATORS, "$id", "$defs", "definitions", "dependencies"]
    keywords += ["additionalItems", "minContains", "maxContains"]
    parts: list[Any] = [schema]
    while parts:
        if isinstance(part := parts.pop(), dict):
            # Other keys are allowed, but a slip would make a check that always holds.
            for key in part.keys() - keywords:
                if close := difflib.get_close_matches(key.lower(), keywords, 1, 0.85):
                    hint = f"Did you mean `{close[0]}`?"
                    raise ValueError(f"`{key}` is not a JSON schema keyword. {hint}")
            parts += DRAFT202012.subresources_of(part)
