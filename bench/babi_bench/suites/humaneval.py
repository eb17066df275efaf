"""HumanEval's problems as tasks: the agent completes `solution.py`."""

from pathlib import Path

import msgspec

from babi_bench.suites.rows.reading import Row
from babi_bench.suites.task import Task, writing_script
from babi_common.errors import InputError

CHECK_SECONDS = 30

# An object of the agent's own could satisfy any comparison, so the test sees only plain values.
_AS_PLAIN = """
def _plain(value):
    if value is None or type(value) in (bool, int, float, complex, str, bytes):
        return value
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    for kind in (list, tuple, set, frozenset):
        if isinstance(value, kind):
            return kind(map(_plain, value))
    for kind, convert in ((int, int.__int__), (float, float.__float__), (str, str.__str__)):
        if isinstance(value, kind):
            return convert(value)
    if hasattr(value, "__next__") or type(value) is range:
        return map(_plain, value)
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if hasattr(value, "as_integer_ratio"):
        return float(value)
    raise AssertionError(f"the function returned {type(value).__name__}, not a plain value")
"""


class _Problem(msgspec.Struct):
    task_id: str
    prompt: str
    entry_point: str
    test: str
    canonical_solution: str = ""


def is_humaneval(row: Row) -> bool:
    return row.cells.keys() >= {"task_id", "prompt", "entry_point", "test"}


def humaneval_tasks(path: Path, rows: list[Row]) -> list[Task]:
    tasks = []
    for number, cells in rows:
        try:
            tasks.append(_task(msgspec.convert(cells, _Problem)))
        except msgspec.ValidationError as error:
            raise InputError(f"{path}:{number}: not a HumanEval problem: {error}") from None
    return tasks


def _task(problem: _Problem) -> Task:
    name = problem.entry_point
    # Some tests use a helper from the prompt. They get the original, whatever the agent did to it.
    check = (
        f"{problem.prompt}\n{_AS_PLAIN}\nfrom solution import {name} as _solution\n\n"
        f"def {name}(*args, **kwargs):\n    return _plain(_solution(*args, **kwargs))\n\n"
        f"{problem.test}\n\ncheck({name})\n"
    )
    return Task(
        name=problem.task_id,
        prompts=(
            f"Complete the function `{name}` in solution.py so that it does what its docstring "
            "says. Keep its name and signature.",
        ),
        tags=("humaneval",),
        files={"solution.py": problem.prompt},
        check_files={"check.py": check},
        checks=({"command": "python check.py", "timeout": CHECK_SECONDS},),
        script=writing_script({"solution.py": problem.prompt + problem.canonical_solution}),
    )
