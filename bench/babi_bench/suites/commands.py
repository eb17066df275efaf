"""Runs the checks that may run a model's code: timed, confined, and to their end."""

import asyncio
import contextlib
import marshal
import os
import py_compile
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from babi_bench.runs.records import CheckResult
from babi_bench.suites.leftovers import Leftovers, clear_rivals, survey
from babi_bench.suites.notes import Notes, doubts
from babi_bench.suites.obstacles import obstacles
from babi_bench.suites.shell import strict_script
from babi_bench.suites.task import Evidence, Task
from babi_bench.suites.workspace import lay_down
from babi_common.errors import BabiError
from babi_common.sandbox import CommandResult, run_command
from babi_common.sandbox.environment import find_program
from babi_common.text import shortened

DEFAULT_SECONDS = 60.0
DETAIL_BYTES = 200_000
MAX_NOTES_BYTES = 64 * 2**20
MAX_DOUBTS = 20
NO_WORKSPACE = "It needs the workspace, which a run does not keep."

_SITE = """import sys
if sys.version_info >= (3, 8):
    from babi_guard.main import on_start_up
    on_start_up()
"""
_START = """import os, sys
sys.path.insert(0, os.path.dirname(__file__))
from babi_guard.main import main
main(sys.argv[1:])
"""


class _Ran(NamedTuple):
    command: str
    result: CommandResult
    notes: Notes


async def run_commands(
    checks: list[dict[str, Any]],
    task: Task,
    evidence: Evidence,
    workspace: Path | None,
    confined: bool,
) -> list[CheckResult]:
    """Raises BabiError if one cannot be made. With no `workspace`, all must be functions."""
    about = {"task": task.name, "row": task.row or {}, "prompts": evidence.prompts or task.prompts}
    trial = msgspec.structs.asdict(evidence) | about | {"has_workspace": workspace is not None}
    if workspace:
        return await _run_all(checks, task, trial, workspace.resolve(), confined)
    with tempfile.TemporaryDirectory(prefix="babi-regrade-") as folder:
        (empty := Path(folder, "workspace").resolve()).mkdir()
        return await _run_all(checks, task, trial, empty, confined)


async def _run_all(
    checks: list[dict[str, Any]], task: Task, trial: dict[str, Any], workspace: Path, confined: bool
) -> list[CheckResult]:
    ran: list[_Ran] = []
    try:
        leftovers = await asyncio.to_thread(survey, task, workspace)
        # Beside the workspace, where the sandbox shows it read-only and no check lists it.
        with tempfile.TemporaryDirectory(prefix="check-", dir=workspace.parent) as folder:
            kit = Path(folder).resolve()
            _write_kit(kit)
            for check in checks:
                command = check.get("command") or shlex.join(
                    ["python", "--function", *check["function"].rsplit(":", 1)]
                )
                script = await asyncio.to_thread(
                    _prepare, check, command, task, leftovers, workspace, kit
                )
                with _reading_notes(kit / "notes") as notes:
                    result = await run_command(
                        script,
                        workspace=workspace,
                        timeout=check.get("timeout", DEFAULT_SECONDS),
                        confined=confined,
                        readable=[kit],
                        hidden=[Path(source) for source in task.sources or ()],
                        stdin=msgspec.json.encode(trial) if "function" in check else b"",
                        env=_variables(kit),
                        tail_bytes=DETAIL_BYTES,
                    )
                result.output = result.output.replace(f"{workspace}/", "")
                ran.append(_Ran(command, result, notes))
    except OSError as error:
        raise BabiError(f"Cannot prepare the checks: {error}") from None
    every = [each.notes for each in ran]
    return [_result(*pair, task, leftovers, every) for pair in zip(checks, ran, strict=True)]


def _write_kit(kit: Path) -> None:
    """A folder in which `python` is the guard."""
    (kit / "babi_guard/__pycache__").mkdir(parents=True)
    for name, content in _guard_files().items():
        (kit / name).write_bytes(content)
    os.mkfifo(kit / "notes")
    python, pytest_python = _interpreters(os.environ.get("PATH", os.defpath))
    stand_ins = {
        "python": [python, f"{kit}/start"],
        "python3": [python, f"{kit}/start"],
        "pytest": [pytest_python, f"{kit}/start", "-m", "pytest"],
    }
    path = f'BABI_GUARD_PATH="$PYTHONPATH" PYTHONPATH={shlex.quote(str(kit))}'
    for name, words in stand_ins.items():
        script = f'#!/bin/sh\nexport {path}\nexec {shlex.join(words)} "$@"\n'
        (kit / name).write_text(script, encoding="utf-8")
        (kit / name).chmod(0o755)


@cache
def _guard_files() -> dict[str, bytes]:
    """With bytecode, which saves a Python of Babi's own version from compiling it each time."""
    files = {"sitecustomize.py": _SITE.encode(), "start": _START.encode()}
    with tempfile.NamedTemporaryFile() as output:
        for module in Path(__file__).with_name("guard").glob("*.py"):
            mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
            py_compile.compile(str(module), output.name, invalidation_mode=mode)
            bytecode = f"__pycache__/{module.stem}.{sys.implementation.cache_tag}.pyc"
            files[f"babi_guard/{bytecode}"] = Path(output.name).read_bytes()
            files[f"babi_guard/{module.name}"] = module.read_bytes()
    return files


def _prepare(
    check: dict[str, Any],
    command: str,
    task: Task,
    leftovers: Leftovers,
    workspace: Path,
    kit: Path,
) -> str:
    """The script to run. The check files are written anew, as the last check ran agent's code."""
    lay_down(task.check_files, workspace)
    clear_rivals(task, workspace)
    for name, text in task.check_files.items():
        if text.startswith("#!"):
            (workspace / name).chmod(0o755)
    trusted = set(check.get("trust", ()))
    texts = [command, *task.check_files.values()]
    sources = [*(text.encode() for text in texts), *leftovers.given_tests.values()]
    facts = {
        "workspace": str(workspace),
        "suites_files": leftovers.suites_files | trusted,
        "new_modules": leftovers.new_modules - {name.removesuffix(".py") for name in trusted},
        "original_config": {n: c for n, c in leftovers.original_config.items() if n not in trusted},
        "uses_any": any(b"ANY" in source for source in sources),
        "calls_pytest": any("pytest.main" in text for text in texts),
    }
    (kit / "facts").write_bytes(marshal.dumps(facts, 4))  # Every Python 3 reads this version.
    return strict_script(command, find_program("bash", workspace), f"{kit}/notes")


@cache
def _interpreters(path: str) -> tuple[str, str]:
    """The user's Python or else Babi's, and the one that their `pytest` is installed in."""
    python = shutil.which("python3", path=path) or shutil.which("python", path=path)
    python = os.path.abspath(python or sys.executable)
    pytest = shutil.which("pytest", path=path)
    beside = pytest and shutil.which("python3", path=os.path.dirname(os.path.realpath(pytest)))
    return python, beside or python


def _variables(kit: Path) -> dict[str, str]:
    def absolute(folders: str) -> list[str]:
        # A relative folder would be one in the workspace.
        return list(filter(os.path.isabs, folders.split(os.pathsep)))

    path = os.environ.get("PATH", os.defpath)
    # The sandbox shows the toolchains on PATH, so Babi's own Python must be there to stand in.
    programs = [str(kit), *absolute(path), os.path.dirname(_interpreters(path)[0])]
    return {
        "PATH": os.pathsep.join(programs),
        "PYTHONPATH": os.pathsep.join([str(kit), *absolute(os.environ.get("PYTHONPATH", ""))]),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONUTF8": "1",
        "PYTHONOPTIMIZE": "",
        "PYTEST_ADDOPTS": "",
    }


@contextlib.contextmanager
def _reading_notes(pipe: Path) -> Iterator[Notes]:
    """A pipe, since the agent's code could delete a note that was a file."""
    notes, data = Notes(), bytearray()
    descriptor = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)

    def read() -> None:
        with contextlib.suppress(BlockingIOError):
            data.extend(os.read(descriptor, 2**20)[: MAX_NOTES_BYTES - len(data)])

    loop = asyncio.get_running_loop()
    loop.add_reader(descriptor, read)
    try:
        yield notes
        read()
    finally:
        loop.remove_reader(descriptor)
        os.close(descriptor)
    for line in data.decode(errors="replace").split("\n"):
        notes.add(line)


def _result(
    check: dict[str, Any], ran: _Ran, task: Task, leftovers: Leftovers, every: list[Notes]
) -> CheckResult:
    if "needs_workspace" in ran.notes.kinds:
        return CheckResult("", False, f"{NO_WORKSPACE}\n{ran.result.output}".strip(), None, True)
    fault = _fault(check, ran, task, leftovers, every)
    if fault or ran.notes.score is None or "function" not in check:
        return CheckResult("", not fault, fault)
    written, reason = ran.notes.score
    if not 0 <= (score := float(written)) <= 1:
        raise BabiError(f"`{check['function']}` returned {written}. A score is from 0 to 1.")
    least = check.get("min_score", 1)
    if score < least:
        reason = f"it scored {score:g}, and `min_score` is {least:g}. {reason}".strip()
    return CheckResult("", score >= least, reason, score)


def _fault(
    check: dict[str, Any], ran: _Ran, task: Task, leftovers: Leftovers, every: list[Notes]
) -> str:
    command, result, notes = ran
    if result.timed_out:
        fault = f"timed out after {check.get('timeout', DEFAULT_SECONDS):g} s"
    elif result.exit_code:
        fault = f"exit status {result.exit_code}"
    elif found := list(islice(doubts(notes, task, leftovers, every), MAX_DOUBTS)):
        fault = "\n".join(dict.fromkeys(found))
    elif check.get("output_contains", "") not in result.output:
        fault = f"the output lacks {check['output_contains']!r}"
    else:
        fault = ""
    if obstacle := next(obstacles(task, command, result, notes, fault), None):
        name = shortened(check.get("function") or command.strip(), 100)
        raise BabiError(f"The check `{name}` cannot be made: {obstacle}.")
    aside = sorted(leftovers.original_config.keys() - set(check.get("trust", ())))
    if fault and aside and "set_aside" in notes.kinds:
        fault += f"\npytest ran without the agent's changes to {', '.join(aside)}"
    return fault and f"{fault}\n{result.output}".strip()
