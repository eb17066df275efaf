"""The report's sections on why contestants differ: the wire, and their code."""

import re
from collections import defaultdict

from babi_bench.report.analysis.metrics import number, whole
from babi_bench.report.analysis.summary import Summary
from babi_bench.report.analysis.wire import MAX_TASKS, Divergence, Wire
from babi_bench.report.document import Block, Diff, Section, Table, Text, limited
from babi_bench.runs.records import CodeSize
from babi_common.text import count, shortened


def causes_section(summary: Summary, most: int) -> Section:
    blocks = [block for wire in summary.wire if wire.requests for block in _wire(wire, most)]
    # A framework differs from another in the same way on most tasks, and once is enough to read.
    alike = defaultdict(list)
    for each in summary.divergences:
        places = tuple(re.sub(r"\d+| \(and.*", "", line) for line in each.diff if line[0] == "@")
        alike[each.b, each.point, places or each.task].append(each)
    groups = sorted(alike.values(), key=lambda group: group[0].cause == "tool")
    for first, *others in groups[: most // 2]:
        blocks.append(divergence_diff(first, len(others)))
    if summary.divergences:
        blocks.append(Text("For one task in full: babi report RUN --task NAME", "note"))
    if blocks and summary.tasks > MAX_TASKS:
        text = f"From {MAX_TASKS} of {summary.tasks:,} tasks, first those whose results differ."
        blocks.append(Text(text, "note"))
    return Section("On the wire", blocks)


def divergence_diff(divergence: Divergence, others: int = 0) -> Diff:
    tasks = divergence.task + (f" and {count(others, 'more task')}" if others else "")
    title = f"{tasks}: {divergence.a} (-) and {divergence.b} (+) part at {divergence.point}"
    return Diff(title, divergence.diff)


def _wire(wire: Wire, most: int) -> list[Block]:
    text = f"{wire.b} sent the same as {wire.a} in {wire.identical_requests:,}"
    text += f" of {count(wire.requests, 'comparable request')}, on {count(wire.tasks, 'task')}"
    text += ", apart from what you chose." if wire.chosen else "."
    if (wire.changes or wire.chosen) and wire.extra_input_tokens is not None:
        text += f" Metered change in input tokens a request: {_signed(wire.extra_input_tokens)}."
    rows = [
        [f"{c.kind} {c.place}{by}", shortened(c.example, 80), f"{c.requests:,}", _signed(c.tokens)]
        for changes, by in ((wire.changes, ""), (wire.chosen, " (chosen)"))
        for c in changes
    ]
    table = Table([wire.b, "such as", "requests", "tokens, about"], rows, range(2, 4), keys=0)
    return [Text(text), *limited(table, most)]


def _signed(value: float) -> str:
    return ("+" if value >= 0.5 else "") + number(value, 0)


def code_section(summary: Summary) -> Section:
    def row(name: str, size: CodeSize) -> list[str]:
        counts = size.lines, None if size.dependencies is None else len(size.dependencies)
        return [name, *map(whole, counts)]

    rows = [row(*item) for item in summary.layers.items()]
    if len(summary.backends) < 2 or not rows:
        return Section("")
    note = "The lines that connect the framework to Babi, and the packages that those lines need."
    table = Table(["", "own lines", "dependencies"], rows, range(1, 3))
    return Section("Code and dependencies", [table, Text(note, "note")])
