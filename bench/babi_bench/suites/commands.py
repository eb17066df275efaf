"""Runs the checks that may run a model's code: timed, confined, and to their end."""

import asyncio
import os
import shlex
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from babi_bench.suites.task import Evidence, Task
from babi_bench.suites.workspace import lay_down, remove
from babi_common.errors import BabiError
from babi_common.sandbox import run_command

DEFAULT_SECONDS = 60.0
DETAIL_CHARACTERS = 2000


async def run_commands(
    checks: list[dict[str, Any]], task: Task, evidence: Evidence, workspace: Path, confined: bool
) -> list[str]:
    """For each check, why it failed, or nothing."""
    workspace = workspace.resolve()
    try:
        kit = await asyncio.to_thread(_set_up, task, workspace)
    except OSError as error:
        raise BabiError(f"Cannot write the check files: {error}") from None
    try:
        return [await _run(check, evidence, kit, confined) for check in checks]
    finally:
        shutil.rmtree(kit, ignore_errors=True)


def _set_up(task: Task, workspace: Path) -> Path:
    """Writes the check files, and a folder in which `python` is the guard."""
    # Python trusts bytecode whose source has the same size and second, as after a quick edit.
    for folder, children, _ in os.walk(workspace):
        if "__pycache__" in children:
            remove(Path(folder, "__pycache__"))
    lay_down(task.check_files, workspace)
    kit = Path(tempfile.mkdtemp(prefix=".babi-check-", dir=workspace))
    guard = shutil.copyfile(Path(__file__).with_name("guard.py"), f"{kit}/guard")
    trusted = "\0".join(str(workspace / name) for name in task.check_files)
    (kit / "check_files").write_text(trusted, encoding="utf-8")
    python, pytest_python = _interpreters(os.environ.get("PATH", os.defpath))
    stand_ins = {
        "python": [python, guard],
        "python3": [python, guard],
        "pytest": [pytest_python, guard, "-m", "pytest"],
    }
    for name, words in stand_ins.items():
        (kit / name).write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n', encoding="utf-8")
        (kit / name).chmod(0o755)
    return kit


@cache
def _interpreters(path: str) -> tuple[str, str]:
    """The user's Python or else Babi's, and the one that their `pytest` is installed in."""
    python = shutil.which("python3", path=path) or shutil.which("python", path=path)
    python = os.path.abspath(python or sys.executable)
    pytest = shutil.which("pytest", path=path)
    beside = pytest and shutil.which("python3", path=os.path.dirname(os.path.realpath(pytest)))
    return python, beside or python


async def _run(check: dict[str, Any], evidence: Evidence, kit: Path, confined: bool) -> str:
    command, stdin = check.get("command"), b""
    if not command:
        command = shlex.join(["python", "--function", *check["function"].rsplit(":", 1)])
        stdin = msgspec.json.encode(evidence)
    seconds = check.get("timeout", DEFAULT_SECONDS)
    path = os.environ.get("PATH", os.defpath)
    # The sandbox shows the toolchains on PATH, so Babi's own Python must be there to stand in.
    folders = [str(kit), path, os.path.dirname(_interpreters(path)[0])]
    result = await run_command(
        command,
        workspace=kit.parent,
        timeout=seconds,
        confined=confined,
        stdin=stdin,
        env={"PATH": os.pathsep.join(folders), "PYTHONDONTWRITEBYTECODE": "1", "PYTHONUTF8": "1"},
    )
    unfinished = list(kit.glob("unfinished-*"))
    for note in unfinished:
        remove(note)
    if result.output.strip() == "ModuleNotFoundError: No module named 'pytest'":
        raise BabiError("The check needs pytest, and the Python on PATH has none.")
    if result.timed_out:
        fault = f"timed out after {seconds:g} s"
    elif result.exit_code:
        fault = f"exit status {result.exit_code}"
    elif unfinished:
        fault = "a Python check in it failed or ended early"
    elif check.get("output_contains", "") not in result.output:
        fault = f"the output lacks {check['output_contains']!r}"
    else:
        return ""
    output = result.output.replace(f"{kit.parent}/", "")
    return f"{fault}\n{output[-DETAIL_CHARACTERS:]}".strip()
