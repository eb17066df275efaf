"""The report's sections on why contestants differ: the wire, and the layers."""

import re
from collections import defaultdict

from babi_bench.report.analysis.metrics import UNKNOWN, counted, number
from babi_bench.report.analysis.summary import Summary
from babi_bench.report.analysis.wire import MAX_TASKS, Parting, Wire
from babi_bench.report.formats.document import Block, Diff, Section, Table, Text, limited
from babi_bench.report.layers import Layer
from babi_common.text import shortened


def causes_section(summary: Summary, most: int) -> Section:
    blocks = [block for wire in summary.wire if wire.requests for block in _wire(wire, most)]
    # A framework parts from another in the same way on most tasks, and once is enough to read.
    alike = defaultdict(list)
    for parting in summary.partings:
        places = tuple(re.sub(r"\d+| \(and.*", "", line) for line in parting.diff if line[0] == "@")
        alike[parting.b, parting.point, places or parting.task].append(parting)
    groups = sorted(alike.values(), key=lambda group: group[0].cause == "tool")
    for first, *others in groups[: most // 2]:
        blocks.append(parting_diff(first, len(others)))
    if summary.partings:
        blocks.append(Text("For one task in full: babi report RUN --task NAME", "note"))
    if blocks and summary.tasks > MAX_TASKS:
        text = f"From {MAX_TASKS} of {summary.tasks:,} tasks, first those whose results differ."
        blocks.append(Text(text, "note"))
    return Section("On the wire", blocks)


def parting_diff(parting: Parting, others: int = 0) -> Diff:
    tasks = parting.task + f" and {counted(others, 'more task')}" * bool(others)
    return Diff(
        f"{tasks}: {parting.a} (-) and {parting.b} (+) part at {parting.point}", parting.diff
    )


def _wire(wire: Wire, most: int) -> list[Block]:
    text = f"{wire.b} sent the same as {wire.a} in {wire.identical_requests:,}"
    text += f" of {counted(wire.requests, 'comparable request')}, on {counted(wire.tasks, 'task')}."
    if wire.changes and wire.extra_input_tokens is not None:
        text += f" Metered change in input tokens a request: {_signed(wire.extra_input_tokens)}."
    rows = [
        [f"{c.kind} {c.place}", shortened(c.example, 80), f"{c.requests:,}", _signed(c.tokens)]
        for c in wire.changes
    ]
    table = Table([wire.b, "such as", "requests", "tokens, about"], rows, range(2, 4), keys=0)
    return [Text(text), *limited(table, most)]


def _signed(value: float) -> str:
    return "+" * (value >= 0.5) + number(value, 0)


def layers_section(summary: Summary) -> Section:
    backends = summary.layers
    if len(summary.backends) < 2 or not backends:
        return Section("")

    def cell(layer: Layer | None) -> str:
        if layer is None:
            return UNKNOWN
        lines = "" if layer.lines is None else f" ({layer.lines:,})"
        return f"{'shared: ' * layer.shared}{layer.served_by}{lines}"

    def total(count: int | None) -> str:
        return UNKNOWN if count is None else f"{count:,}"

    rows = []
    for name in dict.fromkeys(name for found in backends.values() for name in found.layers):
        first, *others = (cell(found.layers.get(name)) for found in backends.values())
        rows.append([name, first, *("the same" if other == first else other for other in others)])
    rows.append(["own lines", *(total(found.lines) for found in backends.values())])
    needs = [found.dependencies for found in backends.values()]
    rows.append(["dependencies", *(total(None if n is None else len(n)) for n in needs)])
    note = "In brackets: the lines of code that tie the layer in, not the framework's own."
    return Section("The ten layers", [Table(["layer", *backends], rows), Text(note, "note")])
