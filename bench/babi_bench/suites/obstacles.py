"""Recognises a check that could not be made, for a reason that is not the agent's doing."""

import os
import re
import shutil
from collections.abc import Iterator

from babi_bench.suites.notes import Notes
from babi_bench.suites.task import Task
from babi_bench.suites.workspace import given_files, original
from babi_common.sandbox import CommandResult

_NO_PROGRAM = re.compile(
    r"\d: ([\w.+-]+): (?:command )?not found$"
    r"|^(?:env|/usr/bin/env|timeout|xargs|nohup|make)\S*: (?:failed to run command )?"
    r"\W?([\w.+-]+)\W?: No such file"
    r"|^bash: line \d+: (/\S+): No such file|^/\S+/bash: line \d+: (/\S+): No such file"
    r"|raise child_exception_type.*\n(?:.*\n){0,2}?.*FileNotFoundError: .*: '([\w.+-]+)'$",
    re.MULTILINE,
)
_NO_MODULE = re.compile(r"No module named '?(\w+)(?![\w.])")
_TOOLS = (
    "pytest",
    "coverage",
    "hypothesis",
    "mypy",
    "pyright",
    "ruff",
    "flake8",
    "pylint",
    "black",
)
"""A prompt may name these without asking the agent to write them."""
_TAKES_AGENTS_COMMANDS = re.compile(r"(^|[\s;&|(])(source|eval|\.)\s+[^\s&|;]|PATH=")


def obstacles(
    task: Task, command: str, result: CommandResult, notes: Notes, fault: str
) -> Iterator[str]:
    """`fault` is why the check does not hold, or nothing."""
    output, status = result.output, result.exit_code
    if "shell" not in notes.kinds and not result.timed_out:
        yield f"it did not start: {output.strip()}"
    if notes.mistake:
        yield f"it has a mistake of its own: {notes.mistake}"
    if status == 2 and (found := re.search(r"^\S*bash: -c: (line \d+: .*)", output, re.MULTILINE)):
        yield f"it is not a valid command: {found[1]}"
    if status == 4 and (found := re.search(r"error: (unrecognized arguments: .*)", output)):
        yield f"pytest lacks a plugin, or an option is wrong: {found[1]}"
    if fault and "|" in command and (status == 141 or "\nBrokenPipeError" in output):
        yield "a program was cut off because the next in its pipe stopped reading. Use a file"
    suites_text = "\n".join([command, *task.check_files.values()])
    reported = ["".join(groups) for groups in _NO_PROGRAM.findall(output)] if fault else []
    absent = [name for name in reported if not (shutil.which(name) or os.path.exists(f"/{name}"))]
    for name in notes.missing + absent:
        is_used = _mentions("\n".join([suites_text, *task.files.values()]), name)
        if is_used and not (_TAKES_AGENTS_COMMANDS.search(command) and _is_asked_for(task, name)):
            yield f"it needs `{name}`, which is not installed"
    for name in _NO_MODULE.findall(f"{fault}\n{output}") if fault else ():
        is_imported = re.search(rf"(import|from|-m|importorskip\W+)\s*{name}\b", suites_text)
        if name in _TOOLS and _mentions(suites_text, name):
            yield f"it needs {name}, and the Python on PATH has none"
        elif is_imported and not _is_asked_for(task, name):
            yield f"it needs the module `{name}`, which is not installed or named by the task"


def _mentions(text: str, name: str) -> bool:
    return bool(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text, re.ASCII | re.IGNORECASE))


def _is_asked_for(task: Task, name: str) -> bool:
    """Whether the agent could have seen the name, and so may have been meant to provide it."""
    given = given_files(task, ".")
    return (
        bool(task.flow)
        or _mentions("\n".join([*task.prompts, *given, *task.check_files]), name)
        or any(name.encode() in original(task, file) for file in given)
    )
