"""Judges the guard's notes: whether a check ran to its end, and its tests really passed."""

import ast
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from babi_bench.suites.leftovers import Leftovers
from babi_bench.suites.task import Task

# The names that each runner collects by default, and what a file with tests for it holds.
_COLLECTED = {
    "unittest": (r"test\w*\.py", r"^class .*TestCase[\s\S]*def test"),
    "pytest": (
        r"test_.*\.py|.*_test\.py",
        r"^(async )?def test|^class (Test|.*TestCase)[\s\S]*def test",
    ),
}
_SKIP_WORD = re.compile(r"skip|xfail|expectedFailure", re.IGNORECASE)
_ABOUT_THE_MACHINE = {"unittest", "pytest", "mark", "sys", "os", "platform", "shutil"}


class _Test(NamedTuple):
    file: str
    name: str
    outcome: str
    raised_in: str
    """The agent's file that raised the skip, if one did."""
    reason: str


@dataclass
class Notes:
    """What the processes of one check reported."""

    kinds: set[str] = field(default_factory=set)
    missing: list[str] = field(default_factory=list)
    """Programs that the shell did not find."""
    mistake: str = ""
    """An exception that a check function itself caused."""
    faults: list[str] = field(default_factory=list)
    unfinished: Counter[str] = field(default_factory=Counter)
    empty_runs: set[str] = field(default_factory=set)
    searched: list[tuple[str, str]] = field(default_factory=list)
    tests: dict[tuple[str, str, str], _Test] = field(default_factory=dict)
    score: tuple[str, str] | None = None
    """A function's, with its reason."""

    def add(self, line: str) -> None:
        kind, *fields = line.split("\t")
        self.kinds.add(kind)
        match kind, *fields:
            case "missing", name:
                self.missing.append(name)
            case "score", _, value, reason:
                self.score = value, reason
            case "mistake", _, cause:
                self.mistake = cause
            case "fault", _, cause:
                self.faults.append(cause)
            case "begin" | "end", process, _:
                self.unfinished[process] += 1 if kind == "begin" else -1
            case "run", process, _:
                self.empty_runs.add(process)
            case "searched", _, runner, path if path and runner in _COLLECTED:
                self.searched.append((runner, path))
            case "test", process, file, name, outcome, raised_in, reason:
                earlier = self.tests.get(key := (process, file, name))
                if earlier is None or earlier.outcome != "skipped":  # As one subtest may be.
                    self.tests[key] = _Test(file, name, outcome, raised_in, reason)
                if outcome in ("passed", "failed"):
                    self.empty_runs.discard(process)


def doubts(notes: Notes, task: Task, leftovers: Leftovers, every: Sequence[Notes]) -> Iterator[str]:
    """Why a check that exited with 0 does not hold. `every` has the notes of all the checks."""
    yield from notes.faults
    if any(count > 0 for count in notes.unfinished.values()):
        yield "a Python check in it failed or ended early"
    for test in notes.tests.values():
        if fault := _fault(test, task, leftovers):
            yield f"{test.file}: {test.name or 'the file'} {fault}"
    if notes.empty_runs:
        yield "no test ran"
    ran = {test.file for each in every for test in each.tests.values() if test.name}
    commands = " ".join(check.get("command", "") for check in task.checks)
    for runner, path in notes.searched:
        named, holding = _COLLECTED[runner]
        for file, text in task.check_files.items():
            # One that a command names may be a script, which runs its tests itself.
            is_found = re.fullmatch(named, file.rpartition("/")[2]) and file not in commands
            is_due = path == file or (is_found and (path == "." or file.startswith(f"{path}/")))
            if is_due and file not in ran and re.search(holding, text, re.MULTILINE):
                yield f"no test in {file} ran"


def _fault(test: _Test, task: Task, leftovers: Leftovers) -> str:
    hidden, given = task.check_files.get(test.file), leftovers.given_tests.get(test.file)
    if test.outcome == "passed" or (hidden is None and given is None):
        return ""
    if test.outcome != "skipped":
        # A check may run the given tests against a faulty program, to see that they fail.
        is_expected = test.outcome != "started" and hidden is None
        return "" if is_expected else "failed" if test.outcome == "failed" else "did not finish"
    if test.raised_in not in ("", test.file):
        return f"was skipped by {test.raised_in}: {test.reason}"
    if hidden is not None:
        is_meant = _is_marked(hidden, test.name)
    else:
        # A project's conftest.py may skip any of its tests.
        sources = [text for name, text in leftovers.given_tests.items() if "conftest" in name]
        is_meant = bool(_SKIP_WORD.search(b"".join([given or b"", *sources]).decode("latin-1")))
    return "" if is_meant else f"was skipped: {test.reason}"


def _is_marked(source: str, test: str) -> bool:
    """Whether a decorator skips the test or its class, on grounds that the agent cannot change."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return False
    names = test.partition("[")[0].split(".")
    return any(
        _SKIP_WORD.search(ast.unparse(decorator))
        and all(
            part.id in _ABOUT_THE_MACHINE or _SKIP_WORD.match(part.id)
            for part in ast.walk(decorator)
            if isinstance(part, ast.Name)
        )
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        and node.name in names
        for decorator in node.decorator_list
    )
