"""The lines that tell what an agent is doing. All that they quote is made printable here."""

import json
from collections.abc import Sequence
from typing import Any

from click import style

from babi_common.events import NOT_RUN, STOPPED, CommandOutput, Todo, ToolCall, ToolResult, Usage
from babi_common.text import count, printable, shortened

DIFF_LINES = 40
OUTPUT_LINES = 4
LINE_LENGTH = 200

_SUBJECTS = ("command", "file_path", "pattern", "url", "query", "path", "skill_name", "prompt")
_MARKS = {
    "success": ("✓", "green"),
    "error": ("✗", "red"),
    "denied": ("⊘", "yellow"),
    "interrupted": ("■", "yellow"),
}
_INTERRUPTIONS = {NOT_RUN: "not run", STOPPED: "interrupted"}
_DIFF_COLORS = {"+": "green", "-": "red", "@": "cyan"}


def dim(text: str) -> str:
    return style(printable(text), dim=True)


def warning(text: str) -> str:
    return style(printable(text), fg="yellow")


def failure(text: str) -> str:
    return style(f"Error: {printable(text)}", fg="red")


def one_line(text: str, length: int = LINE_LENGTH) -> str:
    return shortened(printable(" ".join(text[: 4 * length].split())), length)


def tokens(usage: Usage, *, has_calls: bool = True) -> str:
    if has_calls and not (usage.input_tokens or usage.output_tokens):
        return "tokens unknown"
    cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
    thought = f" ({usage.reasoning_tokens:,} reasoning)" if usage.reasoning_tokens else ""
    return f"{usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out{thought}"


def call_title(call: ToolCall) -> str:
    """The tool's name, and the argument that says most about the call."""
    texts = {name: value for name, value in call.arguments.items() if isinstance(value, str)}
    subject = next((texts[name] for name in _SUBJECTS if name in texts), " ".join(texts.values()))
    if call.name == "delegate" and isinstance(tasks := call.arguments.get("tasks"), list):
        subject = count(len(tasks), "task")  # Each worker announces its own.
    elif not subject and call.arguments and call.name != "todo_write":
        subject = json.dumps(call.arguments, ensure_ascii=False)
    return f"{style(one_line(call.name), bold=True)} {one_line(subject, 120)}".rstrip()


def result_lines(title: str, result: ToolResult, *, full: bool = False) -> list[str]:
    mark, color = _MARKS[result.state]
    output = result.output.rstrip("\n").split("\n")
    notes = [f"{result.seconds:.1f} s"] if result.seconds >= 1 else []
    details = _display_lines(result.display, full)
    if result.state == "interrupted":
        notes.append(_INTERRUPTIONS.get(output[0], "interrupted: its outcome is unknown"))
        details = [dim(line) for line in _excerpt(output[1:], OUTPUT_LINES, full, from_end=True)]
    elif result.state != "success":
        # The first line says what failed, and the last ones most often why.
        cause = _excerpt(output[:1], 1, full) + _excerpt(
            output[1:], OUTPUT_LINES, full, from_end=True
        )
        details = details or [dim(line) for line in cause]
    elif not details and (full or result.name == "shell_command"):
        details = [dim(line) for line in _excerpt(output, OUTPUT_LINES, full, from_end=True)]
    elif not details and len(output) > 1 and result.name != "todo_write":
        notes.append(count(len(output), "line"))
    note = dim(f" ({', '.join(notes)})") if notes else ""
    return [f"{style(mark, fg=color)} {title}{note}", *(f"    {line}" for line in details)]


def live_lines(earlier: list[str], event: CommandOutput) -> list[str]:
    """The last lines of a running command. The very last is the unfinished one, or is empty."""
    return [*earlier[:-1], *event.text.splitlines(), event.line][-OUTPUT_LINES - 1 :]


def todo_lines(todos: Sequence[Todo]) -> list[str]:
    looks = {
        "completed": lambda text: style(f"[x] {text}", dim=True),
        "in_progress": lambda text: style(f"[>] {text}", fg="cyan", bold=True),
        "pending": lambda text: f"[ ] {text}",
    }
    return [f"  {looks[todo.status](one_line(todo.content))}" for todo in todos]


def _diff_line(line: str) -> str:
    color = _DIFF_COLORS.get(line[:1])
    return style(printable(line), fg=color, dim=color is None)


def diff_lines(diff: str, *, full: bool = True) -> list[str]:
    """Without the two lines that name the file."""
    lines = diff.replace("\r\n", "\n").removesuffix("\n").split("\n") if diff else []
    changes = lines[2:] if diff.startswith("--- ") else lines
    return list(map(_diff_line, _excerpt(changes, DIFF_LINES, full)))


def message_lines(text: str, attachments: Sequence[str]) -> list[str]:
    """A message of the user's."""
    said = [style("> " + printable(text).replace("\n", "\n  "), bold=True)] if text else []
    return [*said, *attachment_lines(attachments)]


def attachment_lines(names: Sequence[str]) -> list[str]:
    return [dim(f"  Attached: {one_line(name)}") for name in names]


def _display_lines(display: dict[str, Any], full: bool) -> list[str]:
    lines = diff_lines(str(display.get("diff") or ""), full=full)
    if image := display.get("image"):
        lines.append(f"Image: {one_line(str(image))}")
    for repository in display.get("repositories") or ():
        facts = repository.values() if isinstance(repository, dict) else [repository]
        lines.append(one_line(" · ".join(str(fact) for fact in facts if fact)))
    return lines


def _excerpt(lines: list[str], limit: int, full: bool, *, from_end: bool = False) -> list[str]:
    if full:
        return lines
    if len(lines) > limit + 1:
        gap = f"… {len(lines) - limit:,} more lines"
        lines = [gap, *lines[-limit:]] if from_end else [*lines[:limit], gap]
    return [shortened(line, LINE_LENGTH) for line in lines]
