"""Judges a finished trial."""

import json
import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from babi_bench.runs.records import CheckResult, ToolUse
from babi_bench.suites.calls import count_calls
from babi_bench.suites.commands import DETAIL_BYTES, NO_WORKSPACE, run_commands
from babi_bench.suites.judge import Ask, run_judge
from babi_bench.suites.spec import kinds_of
from babi_bench.suites.task import Evidence, NotMeasuredError, Task
from babi_bench.suites.tools import unknown_argument, unknown_tool
from babi_bench.suites.workspace import given_files, original
from babi_common.errors import BabiError
from babi_common.redaction import MARK
from babi_common.text import shortened

MAX_FILE_BYTES = 16 * 2**20
MATCH_SECONDS = 2


class _Trial(NamedTuple):
    task: Task
    evidence: Evidence
    workspace: Path


class _UnmetError(Exception):
    """Says why a check does not hold."""


async def run_checks(
    task: Task,
    evidence: Evidence,
    workspace: Path | None,
    *,
    confined: bool,
    judge: Ask | None = None,
) -> list[CheckResult]:
    """One result per check, in the suite's order.

    Raises BabiError if one cannot be made and none fails. With no `workspace`, the evidence is a
    stored run's.
    """
    trial = _Trial(task, evidence, workspace or Path())
    results: dict[int, CheckResult] = {}
    commands: dict[int, dict[str, Any]] = {}
    obstacles: list[BabiError] = []

    @contextmanager
    def making(*indexes: int) -> Iterator[None]:
        try:
            yield
        except BabiError as error:
            results.update({i: CheckResult("", False, error.message, None, True) for i in indexes})
            if not isinstance(error, NotMeasuredError):
                obstacles.append(error)

    # These go first, to see the workspace as the agent left it.
    for index, check in enumerate(task.checks):
        with making(index):
            if result := _check_at_once(check, trial, is_stored=workspace is None):
                results[index] = result
            elif "judge" not in check:
                commands[index] = check
    if commands:
        with making(*commands):  # One may rely on what another has built.
            checks = list(commands.values())
            found = await run_commands(checks, task, evidence, workspace, confined)
            results.update(zip(commands, found, strict=True))
    for index, check in enumerate(task.checks):
        if "judge" in check:
            assert judge
            with making(index):
                results[index] = await run_judge(check, evidence, judge)
        results[index].check = _label(check)
    if obstacles and all(result.passed or result.unmeasured for result in results.values()):
        raise obstacles[0]
    return [results[index] for index in range(len(task.checks))]


def _check_at_once(check: dict[str, Any], trial: _Trial, *, is_stored: bool) -> CheckResult | None:
    """None for a check that needs a program or a model."""
    (kind,), known_tools = kinds_of(check), trial.evidence.known_tools
    if known_tools is not None and (cause := unknown_tool(check, known_tools)):
        raise BabiError(cause)
    if cause := unknown_argument(check, trial.evidence.parameters):
        raise BabiError(cause)
    if is_stored and (cause := _not_stored(kind, trial.evidence)):
        raise NotMeasuredError(cause)
    if kind not in _CHECKS:
        return None
    try:
        _CHECKS[kind](check[kind], trial)
    except _UnmetError as unmet:
        return CheckResult("", False, str(unmet))
    return CheckResult("", True)


def _not_stored(kind: str, evidence: Evidence) -> str:
    if kind == "command" or kind.startswith("file"):
        return NO_WORKSPACE
    if kind == "answer_lacks" and MARK in evidence.answer:
        return "The stored answer has a secret blanked, which may be this text."
    return ""


def _label(check: dict[str, Any]) -> str:
    (kind,) = kinds_of(check)
    value = check[kind]
    shown = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return f"{kind}: {shortened(shown.strip(), 200)}"


def _require(holds: bool, what: str, found: object) -> None:
    if holds:
        return
    if not isinstance(found, str) or len(found) <= 200:
        raise _UnmetError(f"{what} {found!r}")
    cut = "…" if len(found) > DETAIL_BYTES else ""
    raise _UnmetError(f"{what}\n{cut}{found[-DETAIL_BYTES:]}")


def _matches(pattern: str, text: str) -> bool:
    import regex

    try:
        return bool(regex.search(pattern, text, regex.MULTILINE, timeout=MATCH_SECONDS))
    except TimeoutError:
        raise BabiError(f"The pattern {pattern!r} took over {MATCH_SECONDS} s to match.") from None
    except regex.error as error:
        raise BabiError(f"The pattern {pattern!r} is not valid: {error}") from None


_Check = Callable[[Any, _Trial], None]


def _as_seen(text: str) -> str:
    """Spreadsheets and models write no-break spaces, and accents in two ways."""
    return re.sub("[\xa0\u202f]", " ", unicodedata.normalize("NFC", text))


def _folded(text: str) -> str:
    return _as_seen(text).casefold()


def _on_answer(holds: Callable[[str, str], bool]) -> _Check:
    def check(wanted: str, trial: _Trial) -> None:
        answer = trial.evidence.answer
        _require(holds(wanted, answer), "the answer was", answer)

    return check


def _answer_schema(schema: dict[str, Any], trial: _Trial) -> None:
    from babi_common.agent.structured import InvalidAnswerError, parse_answer

    answer = trial.evidence.answer.strip()
    is_alone = "\n```" not in answer or answer[:3] == answer[-3:] == "```"
    _require(is_alone, "there is text around the JSON in", answer)
    try:
        parse_answer(answer, schema)
    except InvalidAnswerError as error:
        raise _UnmetError(error.message) from None


def _read(workspace: Path, name: str, limit: int = MAX_FILE_BYTES) -> bytes:
    path = workspace / name
    try:
        if not path.is_file():
            raise _UnmetError(f"there is no file {name}")
        if not path.resolve().is_relative_to(workspace.resolve()):
            raise _UnmetError(f"{name} is a link out of the workspace")
        if path.stat().st_size > limit:
            raise _UnmetError(f"{name} is larger than {limit:,} bytes")
        return path.read_bytes()
    except OSError as error:
        raise _UnmetError(f"{name}: {error.strerror}") from None


def _on_file(holds: Callable[[str, str], bool], key: str = "text") -> _Check:
    def check(wanted: dict[str, str], trial: _Trial) -> None:
        name = wanted["path"]
        text = _read(trial.workspace, name).decode("utf-8-sig", "replace").replace("\r\n", "\n")
        _require(holds(wanted[key].replace("\r\n", "\n"), text), f"{name} holds", text)

    return check


def _on_path(holds: Callable[[Path], bool], otherwise: str) -> _Check:
    return lambda name, trial: _require(holds(trial.workspace / name), otherwise, name)


def _files_unchanged(patterns: list[str], trial: _Trial) -> None:
    task = trial.task
    for pattern in patterns:
        for name in given_files(task, pattern):
            before = original(task, name)
            after = _read(trial.workspace, name, max(len(before), MAX_FILE_BYTES))
            _require(after == before, "the agent changed", name)


def _tool_called(wanted: str | dict[str, Any], trial: _Trial) -> None:
    tools = trial.evidence.tools
    count = count_calls(wanted, tools)
    times = wanted.get("times") if isinstance(wanted, dict) else None
    _require(count == times if times else count > 0, "the calls were", _calls(wanted, tools))


def _tool_not_called(wanted: str | dict[str, Any], trial: _Trial) -> None:
    tools = trial.evidence.tools
    _require(not count_calls(wanted, tools), "the calls were", _calls(wanted, tools))


def _calls(wanted: str | dict[str, Any], tools: list[ToolUse]) -> str:
    """With what the check looks at."""

    def shown(use: ToolUse) -> str:
        if isinstance(wanted, str) or use.name != wanted["name"]:
            return use.name
        result = f" -> {shortened(use.output, 1000)}" if "result" in wanted else ""
        return f"{use.name}({json.dumps(use.arguments, ensure_ascii=False)}){result}"

    return ", ".join(map(shown, tools)) or "none"


def _tool_order(wanted: list[str], trial: _Trial) -> None:
    remaining = (use.name for use in trial.evidence.tools)
    holds = all(name in remaining for name in wanted)
    _require(holds, "the calls were", _calls("", trial.evidence.tools))


def _at_most(count: Callable[[Evidence], int]) -> _Check:
    def check(limit: int, trial: _Trial) -> None:
        used = count(trial.evidence)
        _require(used <= limit, "it took", used)

    return check


def _tokens(evidence: Evidence) -> int:
    total = evidence.usage.input_tokens + evidence.usage.output_tokens
    if evidence.model_calls and not total:
        raise BabiError("max_tokens cannot be checked: the provider reported no usage.")
    return total


_CHECKS: dict[str, _Check] = {
    "answer_contains": _on_answer(lambda wanted, text: _folded(wanted) in _folded(text)),
    "answer_lacks": _on_answer(lambda wanted, text: _folded(wanted) not in _folded(text)),
    "answer_equals": _on_answer(
        lambda wanted, text: _as_seen(wanted).strip() == _as_seen(text).strip()
    ),
    "answer_matches": _on_answer(_matches),
    "answer_schema": _answer_schema,
    "file_exists": _on_path(os.path.exists, "there is no"),
    "file_absent": _on_path(lambda path: not os.path.lexists(path), "there is still"),
    "file_contains": _on_file(lambda wanted, text: wanted in text),
    "file_lacks": _on_file(lambda wanted, text: wanted not in text),
    "file_equals": _on_file(lambda wanted, text: wanted.rstrip("\n") == text.rstrip("\n")),
    "file_matches": _on_file(_matches, "pattern"),
    "files_unchanged": _files_unchanged,
    "tool_called": _tool_called,
    "tool_not_called": _tool_not_called,
    "tool_order": _tool_order,
    "max_steps": _at_most(lambda evidence: evidence.model_calls),
    "max_tool_calls": _at_most(lambda evidence: len(evidence.tools)),
    "max_tokens": _at_most(_tokens),
}
