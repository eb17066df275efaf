"""Reads a YAML suite, and refuses one that could not run or could pass by mistake."""

import difflib
import os
import re
from pathlib import Path
from typing import Any

import msgspec

from babi_bench.suites.spec import COMMAND_OPTIONS, CheckSpec, SuiteSpec, TaskSpec, kinds_of
from babi_bench.suites.task import Task
from babi_bench.suites.workspace import given_files, list_entries, workspace_path
from babi_common.errors import InputError
from babi_common.userfiles import read_text
from babi_common.yamlfiles import YamlFile

BUILT_IN_TOOLS = """
    read_file write_file edit_file glob_files code_search shell_command fetch_url http_request
    web_search github_api_request github_pinned_repos generate_image list_skills use_skill
    todo_write submit_plan update_memory delegate
""".split()  # noqa: SIM905


def load_yaml_suite(file: YamlFile) -> list[Task]:
    if not isinstance(file.data, dict):
        raise file.error("a suite begins with `tasks:`, followed by a list of tasks")
    suite = file.convert(SuiteSpec)
    tasks: dict[str, Task] = {}
    for index, spec in enumerate(suite.tasks):
        reader = _TaskReader(file, index)
        if spec.name in tasks:
            raise reader.error(f"another task is named `{spec.name}`", "name")
        tasks[spec.name] = reader.read(spec, suite.tags)
    return list(tasks.values())


class _TaskReader:
    def __init__(self, file: YamlFile, index: int) -> None:
        self.file = file
        self.index = index

    def error(self, cause: str, *place: str | int) -> InputError:
        return self.file.error(cause, "tasks", self.index, *place)

    def beside_suite(self, name: str) -> Path:
        if "\0" in name:
            raise self.error("a path cannot hold a NUL character")
        return Path(os.path.realpath(self.file.path.parent / os.path.expanduser(name)))

    def read(self, spec: TaskSpec, shared_tags: list[str]) -> Task:
        if not spec.name.isprintable() or not spec.name.strip():
            raise self.error("a name is one line of visible text", "name")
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
        )
        checks = [self.check(check, task, index) for index, check in enumerate(spec.checks)]
        return msgspec.structs.replace(task, checks=tuple(checks))

    def prompts(self, spec: TaskSpec) -> tuple[str, ...]:
        if spec.turns and spec.flow:
            raise self.error("a workflow takes one `prompt` as its input, not `turns`", "turns")
        if spec.turns and spec.prompt:
            raise self.error("give `prompt` or `turns`, not both", "turns")
        prompts = tuple(spec.turns or [spec.prompt or ""])
        if not spec.flow and not all(prompt.strip() for prompt in prompts):
            raise self.error("a task needs a `prompt` or `turns`, and none may be blank")
        return prompts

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

    def workspace(self, name: str) -> str:
        folder = self.beside_suite(name)
        if not os.path.isdir(folder):
            raise self.error(f"{folder} is not a folder", "workspace")
        if self.file.path.resolve().is_relative_to(folder):
            raise self.error(
                "this folder holds the suite, so the agent would see the checks and the script",
                "workspace",
            )
        try:
            list_entries(folder)
        except InputError as error:
            raise self.error(error.message, "workspace") from None
        return str(folder)

    def flow(self, name: str) -> str:
        from babi_common.flows.loading import load_flow

        path = self.beside_suite(name)
        try:
            load_flow(path)
        except InputError as error:
            raise self.error(error.message, "flow") from None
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
        for option in COMMAND_OPTIONS:
            if option in check and kind not in ("command", "function"):
                raise self.error("this goes with `command` or `function`", "checks", index, option)
        try:
            check[kind] = self.check_value(kind, check[kind], task)
        except (ValueError, InputError) as error:
            raise self.error(str(error), "checks", index, kind) from None
        return check

    def check_value(self, kind: str, value: Any, task: Task) -> Any:
        match kind:
            case "command" if not value.strip() or "\0" in value:
                raise ValueError("this is not a command")
            case "function":
                return self.function(value, task.check_files)
            case "answer_matches":
                _check_pattern(value)
            case "answer_schema":
                _check_schema(value)
            case "tool_not_called":
                _refuse_near_miss(value, BUILT_IN_TOOLS, "a built-in tool")
            case "file_exists" | "file_absent":
                workspace_path(value)
            case "file_matches":
                workspace_path(value["path"])
                _check_pattern(value["pattern"])
            case "file_contains" | "file_lacks" | "file_equals":
                workspace_path(value["path"])
                if not value["text"] and kind != "file_equals":
                    raise ValueError("`text` is empty")
            case "files_unchanged":
                for pattern in value:
                    if not given_files(task, pattern):
                        raise ValueError(f"the task starts with no file that matches `{pattern}`")
        return value

    def function(self, reference: str, check_files: dict[str, str]) -> str:
        """Adds the function's file to the check files, so that the task carries its own checks."""
        path, _, name = reference.rpartition(":")
        if not path.endswith(".py") or not name.isidentifier():
            raise ValueError("write a function as FILE.py:NAME")
        if path not in check_files:
            source = read_text(self.beside_suite(path))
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
            for key in part:
                _refuse_near_miss(str(key), keywords, "a JSON schema keyword")
            parts += DRAFT202012.subresources_of(part)


def _refuse_near_miss(word: str, known: list[str], what: str) -> None:
    """Other names are allowed here, but a slip would make a check that always holds."""
    if word not in known and (close := difflib.get_close_matches(word.lower(), known, 1, 0.85)):
        raise ValueError(f"`{word}` is not {what}. Did you mean `{close[0]}`?")
