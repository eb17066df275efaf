"""The report's sections on scores, on tags, and on what the judge and the user's model took."""

from babi_bench.report.analysis import metrics
from babi_bench.report.analysis.summary import Summary
from babi_bench.report.analysis.tags import TagFigures
from babi_bench.report.document import Block, Section, Table, limited


def scores_section(summary: Summary) -> Section:
    rows = []
    for metric in summary.scores:
        spreads = summary.same_tasks[metric.key]
        means = [spreads[name].mean if name in spreads else None for name in summary.backends]
        tasks = f"{summary.shared_tasks(metric):,}"
        rows.append([metric.score_name, tasks, *map(metric.with_interval, means)])
    headers = ["", "tasks", *summary.backends]
    blocks: list[Block] = [Table(headers, rows, range(1, len(headers)))]
    return Section("Mean score, from 0 to 1 (95% interval)", blocks if rows else [])


def tags_section(summary: Summary, most: int) -> Section:
    def rate(found: TagFigures) -> str:
        errors = f", {found.errors:,} in error" if found.errors else ""
        return metrics.PASS_RATE.with_interval(found.pass_rate) + errors

    rows = []
    for tag, by_name in summary.tags.items():
        figures = list(by_name.values())
        rows.append([tag, f"{figures[0].tasks:,}", *map(rate, figures)])
        for metric in summary.scores:
            if any(means := [each.scores.get(metric.score_name) for each in figures]):
                rows.append([f"{tag}: {metric.label}", "", *map(metric.with_interval, means)])
    headers = ["", "tasks", *summary.backends]
    blocks = limited(Table(headers, rows, range(1, len(headers))), most)
    return Section("Pass rate by tag (95% interval)", blocks)


def graders_section(summary: Summary) -> Section:
    rows = []
    for role, spent in summary.grading.items():
        tokens = map(metrics.whole, (spent.input_tokens, spent.output_tokens))
        time = metrics.MODEL_TIME.show(spent.model_ms) if spent.model_ms else "recorded"
        rows.append([role, spent.model, *tokens, metrics.COST.show(spent.cost), time])
    headers = ["", "model", "tokens in", "tokens out", "cost", "time"]
    blocks: list[Block] = [Table(headers, rows, range(2, 6))]
    return Section("Grading, which is in no contestant's figures", blocks if rows else [])
