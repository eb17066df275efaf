"""What Babi has told the guard about the trial, and the pipe for the guard's notes."""

from __future__ import annotations

import marshal
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType

FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))

with open(os.path.join(FOLDER, "facts"), "rb") as _file:
    _facts = marshal.load(_file)

WORKSPACE: str = _facts["workspace"]
SUITES_FILES: set[str] = _facts["suites_files"]
NEW_MODULES: set[str] = _facts["new_modules"]
ORIGINAL_CONFIG: dict[str, bytes | None] = _facts["original_config"]
USES_ANY: bool = _facts["uses_any"]
CALLS_PYTEST: bool = _facts["calls_pytest"]


def note(kind: str, *fields: str) -> None:
    """One write of under 4 kB, so that the notes of several processes do not mix."""
    line = "\t".join(" ".join(field.splitlines()).replace("\t", " ") for field in fields)
    data = f"{kind}\t{os.getpid()}\t{line}".encode(errors="replace")[:4000]
    with open(os.path.join(FOLDER, "notes"), "wb", buffering=0) as pipe:
        pipe.write(data + b"\n")


def place(path: str | None) -> str:
    """A path as the workspace names it, or nothing if it is elsewhere or a library's."""
    real = os.path.realpath(path) if path and not path.startswith("<") else ""
    inside = f"{real}/".startswith(f"{WORKSPACE}/") and "/site-packages" not in real
    return os.path.relpath(real, WORKSPACE) if inside else ""


def is_agents(path: str | None) -> bool:
    name = place(path)
    return bool(name) and name not in SUITES_FILES


def agents_frame(trace: TracebackType | None) -> tuple[str, int]:
    """The innermost file and line of a traceback that the agent could have written."""
    found = "", 0
    while trace:
        if is_agents(path := trace.tb_frame.f_code.co_filename):
            found = place(path), trace.tb_lineno
        trace = trace.tb_next
    return found
