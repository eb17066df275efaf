"""The report's section on workflows: each step, with the contestants side by side."""

from collections import defaultdict

from babi_bench.report.analysis.flows import StepFigures
from babi_bench.report.analysis.metrics import LATENCY, number
from babi_bench.report.analysis.summary import Summary
from babi_bench.report.document import Block, Section, Table, Text


def steps_section(summary: Summary, most: int) -> Section:
    flows: dict[str, dict[str, dict[str, StepFigures]]] = defaultdict(lambda: defaultdict(dict))
    for step in summary.steps:
        flows[step.task][step.step][step.contestant] = step
    names = list(summary.backends)
    blocks: list[Block] = []
    for task, steps in list(flows.items())[:most]:
        rows = [[name, *_row([found.get(n) for n in names])] for name, found in steps.items()]
        headers = [task, "state", "model calls", "tokens", *names]
        blocks.append(Table(headers, rows, range(2, len(headers))))
    if blocks:
        note = "Under each contestant, the step's median latency."
        note += " Where they differ elsewhere: a / b / c."
        if len(flows) > most:
            note += f" The JSON report has {len(flows) - most:,} more workflows."
        blocks.append(Text(note, "note"))
    return Section("Workflows, step by step", blocks)


def _row(steps: list[StepFigures | None]) -> list[str]:
    def cells(step: StepFigures | None) -> list[str]:
        if step is None:
            return ["–"] * 4
        states = [f"{count} {name}" for name, count in step.states.items()]
        state = ", ".join(states if len(states) > 1 else step.states)
        shown = LATENCY.with_interval(step.latency_ms)
        return [state, number(step.model_calls), number(step.tokens), shown]

    *alike, latencies = zip(*map(cells, steps), strict=True)
    return [*(c[0] if len(set(c)) == 1 else " / ".join(c) for c in alike), *latencies]
