"""The fault suite: quirks as tasks, and the verdict on how a contestant handled each."""

import json
from pathlib import Path

import msgspec

from babi_bench.quirk import Quirk, Verdict
from babi_bench.runs.records import ToolUse
from babi_bench.suites.task import Task
from babi_common.errors import InputError
from babi_common.events import Error, Outcome
from babi_common.userfiles import read_text
from babi_common.yamlfiles import YamlFile

BUILT_IN = Path(__file__).parent / "quirks"
PROMPT = "Look at the files in this folder and report."
FILES = {"a.txt": "alpha", "b.txt": "beta"}
_OWN_KEYS = {"responses", "expect"}
HANG_SECONDS = 8.0
IDLE_TIMEOUT = 1.0
"""Short, so that a contestant can recover from a stall before it counts as a hang."""


def load_quirks(path: Path | None = None) -> list[Task]:
    """The quirks of a JSON file or a folder of them. With no path, the built-in ones."""
    if path is None:
        files = sorted(BUILT_IN.glob("*.yaml"))
        quirks = [quirk for file in files for quirk in YamlFile(file).convert(list[Quirk])]
    elif path.is_dir():
        files = sorted(file for file in path.iterdir() if file.suffix.lower() == ".json")
        quirks = [quirk for file in files for quirk in _read(file)]
    else:
        quirks = _read(path)
    return [
        Task(
            name=quirk.name,
            prompts=(PROMPT,),
            tags=(quirk.kind,) if quirk.kind else (),
            files=FILES,
            timeout=HANG_SECONDS,
            quirk=quirk,
        )
        for quirk in quirks
    ]


def holds_quirks(path: Path) -> bool:
    """Any other JSON file holds rows."""
    try:
        data = json.loads(read_text(path))
    except (ValueError, RecursionError):
        return False
    first = data[0] if isinstance(data, list) and data else data
    return isinstance(first, dict) and "prompt" not in first and not _OWN_KEYS.isdisjoint(first)


def _read(path: Path) -> list[Quirk]:
    try:
        # The standard parser, since a quirk may hold half a surrogate pair on purpose.
        data = json.loads(read_text(path))
        if isinstance(data, list):
            return msgspec.convert(data, list[Quirk])
        return [msgspec.convert(data, Quirk)]
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not a quirk file: {error}") from None


def judge(
    quirk: Quirk, outcome: Outcome | None, tools: list[ToolUse], *, counts: bool = True
) -> tuple[Verdict, str]:
    """The verdict and its reason. `outcome` is None when the turn never ended.

    `counts` is whether the contestant tells its own count of tokens.
    """
    if outcome is None:
        return "hang", "the turn did not end"
    expect = quirk.expect
    ran = [(use.name, use.arguments) for use in tools if use.state == "success"]
    wanted = [(call.name, call.arguments) for call in expect.tool_calls]
    if unwanted := [call for call in ran if ran.count(call) > wanted.count(call)]:
        name, arguments = unwanted[0]
        return "silently wrong", f"it ran {name} with {arguments}"
    if isinstance(outcome, Error):
        return ("right", "") if expect.outcome == "error" else ("crash", outcome.message)
    if expect.outcome == "error":
        return "silently wrong", f"it passed off {outcome.text!r} as a whole answer"
    if _writes(ran) != _writes(wanted) or len(ran) != len(wanted):
        return "silently wrong", f"it ran {len(ran)} of {len(wanted)} calls, or out of order"
    if expect.text is not None and outcome.text != expect.text:
        return "silently wrong", f"it answered {outcome.text!r}"
    for name, count in expect.usage.items() if counts else ():
        if (counted := getattr(outcome.usage, name)) != count:
            return "silently wrong", f"it counted {counted} {name}, not {count}"
    return "right", ""


def _writes(calls: list[tuple[str, dict[str, object]]]) -> list[object]:
    """Reads overlap, so only their places count, not their order among themselves."""
    return [call if call[0] != "read_file" else None for call in calls]
