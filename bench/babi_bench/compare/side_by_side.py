"""Prints a comparison: a column for each backend, then each distinct change once."""

import json
from collections.abc import Callable

from rich.console import Console
from rich.text import Text

from babi_bench.compare import Comparison
from babi_common.events import Done, Outcome, ToolCall, Usage
from babi_common.tables import draw_table
from babi_common.text import first_few, printable, shortened

Results = dict[str, tuple[Outcome, Comparison]]

MAX_LISTED = 30
MAX_ARGUMENT = 60
PIPED_WIDTH = 140
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def show(results: Results) -> None:
    console = Console(highlight=False)
    rows = [[label, *(cell(*each) for each in results.values())] for label, cell in _ROWS.items()]
    width = console.width if console.is_terminal else PIPED_WIDTH
    console.out(draw_table(["", *results], rows, width=width), end="\n\n")

    makers: dict[tuple[str, str], list[str]] = {}
    for name, (_, comparison) in results.items():
        for change in comparison.changes:
            if change.diff:
                makers.setdefault((change.path, change.diff), []).append(name)
    for (path, diff), names in sorted(makers.items()):
        text = Text().append(printable(f"{path}, by {', '.join(names)}\n"), "bold")
        for line in printable(diff).split("\n")[2:-1]:
            text.append(f"{line}\n", _DIFF_STYLES.get(line[:1]))
        console.print(text, soft_wrap=True)


def _listed(lines: list[str]) -> str:
    return "\n".join(first_few(lines, MAX_LISTED)) or "none"


def _call(call: ToolCall) -> str:
    first = next(iter(call.arguments.values()), "")
    shown = " ".join((first if isinstance(first, str) else json.dumps(first)).split())
    return f"{call.name} {shortened(shown, MAX_ARGUMENT + 1)}"


def _tokens(usage: Usage | None) -> str:
    return f"{usage.input_tokens:,} in, {usage.output_tokens:,} out" if usage else "not reported"


def _seconds(seconds: float | None) -> str:
    return "none" if seconds is None else f"{seconds:.2f} s"


_ROWS: dict[str, Callable[[Outcome, Comparison], str]] = {
    "result": lambda end, _: "done" if isinstance(end, Done) else f"failed: {end.code}",
    "time": lambda _, found: _seconds(found.seconds),
    "first token": lambda _, found: _seconds(found.first_token_seconds),
    "model calls": lambda _, found: str(found.steps),
    "tokens": lambda _, found: _tokens(found.usage),
    "tool calls": lambda _, found: _listed([_call(call) for call in found.tool_calls]),
    "files": lambda _, found: _listed([change.summary for change in found.changes]),
    "answer": lambda end, _: end.text if isinstance(end, Done) else end.message,
}
