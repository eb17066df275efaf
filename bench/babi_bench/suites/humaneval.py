"""HumanEval's problems as tasks: the agent completes `solution.py`."""

import gzip
import zlib
from pathlib import Path

import msgspec

from babi_bench.suites.task import Task, writing_script
from babi_common.errors import InputError
from babi_common.userfiles import MAX_FILE_BYTES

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


def load_humaneval(path: Path) -> list[Task]:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_FILE_BYTES:,} bytes")
    try:
        lines = data.decode("utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
    tasks = []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                tasks.append(_task(msgspec.json.decode(line, type=_Problem)))
        except (msgspec.DecodeError, RecursionError) as error:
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
