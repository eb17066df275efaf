"""A run's report as a document: the first screen, then the figures behind it."""

import shlex
from collections import defaultdict
from pathlib import Path

from babi_bench.report.analysis import metrics
from babi_bench.report.analysis.figures import Figures
from babi_bench.report.analysis.run import BUSY, comparable, machine_load
from babi_bench.report.analysis.summary import Advice, Summary
from babi_bench.report.analysis.tally import MAX_EXAMPLES
from babi_bench.report.content import behaviours
from babi_bench.report.content.advice import model_words, verdict_words
from babi_bench.report.content.causes import causes_section, code_section
from babi_bench.report.content.faults import faults_document
from babi_bench.report.content.grading import graders_section, scores_section, tags_section
from babi_bench.report.content.steps import steps_section
from babi_bench.report.content.why import chosen_differences
from babi_bench.report.document import (
    Block,
    Document,
    Points,
    Section,
    Table,
    Text,
    limited,
)
from babi_bench.runs.records import NOT_APPLICABLE
from babi_common.text import count, shortened

DEFAULT_SUITE = "coding"
MAX_TAG_ROWS = 400
VERDICTS = ("right", "crash", "silently wrong", "hang")


def run_document(summary: Summary, advice: Advice, *, is_page: bool, full: bool) -> Document:
    """With probes, they are the first screen, and the tasks' own opening becomes a section."""
    if summary.manifest.faulted:
        return faults_document(summary, is_page=is_page)
    document = _tasks_document(summary, advice, is_page=is_page, full=full)
    if not summary.behaviours:
        return document
    notes = 1 + len(summary.warnings)
    first, rest = document.opening[:notes], document.opening[notes:]
    document.opening = [*first, Text(behaviours.headline(summary), "headline")]
    document.opening += behaviours.first_screen(summary)
    of_tasks = document.sections if summary.manifest.task_count else []
    if full and of_tasks:
        of_tasks.insert(0, Section("The tasks", rest))
    table = behaviours.table_section(summary, is_page=is_page)
    options = behaviours.options_section(summary)
    document.sections = [each for each in (table, options, *of_tasks) if each.blocks]
    return document


def _tasks_document(summary: Summary, advice: Advice, *, is_page: bool, full: bool) -> Document:
    """A page has room for more examples and intervals than a terminal."""
    manifest, rows = summary.manifest, 30 if is_page else 8
    opening: list[Block] = [Text(model_words(manifest), "note")]
    if manifest.left_out:
        opening.append(Text(manifest.left_out_note, "note"))
    opening += [Text(warning, "warning") for warning in summary.warnings]
    opening.append(Text(advice.headline, "headline"))
    if advice.reasons:
        opening.append(Text(" ".join(advice.reasons)))
    if chosen := chosen_differences(summary):
        opening.append(Points("What you chose to compare", chosen))
    if advice.evidence:
        opening.append(Points("Is the difference real?", advice.evidence))
    if advice.causes:
        opening.append(Points("Why?", advice.causes))
    sections = [_quirks(summary, is_page)]
    scored = any(figures.pass_rate is not None for figures in summary.backends.values())
    if scored and (full or not summary.quirks):
        sections += [_results(summary), scores_section(summary)]
        if full or DEFAULT_SUITE not in manifest.suites:
            sections.append(tags_section(summary, MAX_TAG_ROWS if full else 2 * rows))
        sections += [_times(summary), steps_section(summary, rows)]
    sections.append(graders_section(summary))
    if scored or len({problem.reason for problem in summary.problems}) > 1 or full:
        sections.append(_problems(summary, MAX_EXAMPLES if summary.quirks else rows, is_page))
    if full:
        sections += [_differences(summary, advice), _spreads(summary)]
        sections += [causes_section(summary, rows), code_section(summary)]
    elif scored and len(summary.backends) > 1:
        text = "`babi report RUN --full` adds every difference, p50 and p95, and wire diffs."
        sections.append(Section("More", [Text(text)]))
    sizes = {"task": manifest.task_count, "contestant": len(summary.backends)}
    size = " × ".join(count(n, noun) for noun, n in (sizes | {"trial": manifest.repeats}).items())
    if probes := manifest.probes:
        tasks = f"{count(manifest.task_count, 'task')} and " if manifest.task_count else ""
        size = f"{tasks}{count(len(probes), 'probe')} × {size.partition(' × ')[2]}"
    suites = ", ".join(Path(suite).name for suite in manifest.suites)
    subtitle = f"{shortened(suites, 60)}, {size}"
    return Document("Babi report", subtitle, opening, [s for s in sections if s.blocks])


def _quirks(summary: Summary, is_page: bool) -> Section:
    if not summary.quirks:
        return Section("")
    names = list(summary.backends)

    def cell(counts: dict[str, int]) -> str:
        if len(counts) > 1:
            return ", ".join(f"{verdict} ×{times}" for verdict, times in counts.items())
        verdict = next(iter(counts), "–")
        return verdict if is_page else verdict.removeprefix("silently ")

    skipped = any(NOT_APPLICABLE in figures.verdicts for figures in summary.backends.values())
    verdicts = [*VERDICTS, NOT_APPLICABLE] if skipped else VERDICTS
    totals = [
        [name, *(f"{figures.verdicts.get(verdict, 0):,}" for verdict in verdicts)]
        for name, figures in summary.backends.items()
    ]
    matrix = [
        [quirk, *(cell(found.get(name, {})) for name in names)]
        for quirk, found in summary.quirks.items()
    ]
    headers = ["quirk", *(name if is_page else name.replace(":", " ") for name in names)]
    blocks = [
        Table(["", *verdicts], totals, range(1, len(verdicts) + 1)),
        *limited(Table(headers, matrix, tasks=[[q] for q in summary.quirks], is_matrix=True), 1000),
    ]
    if skipped:
        note = "A quirk does not apply if the contestant's protocol has nothing like it, or if it"
        note += " calls a tool that the contestant lacks."
        blocks.append(Text(note, "note"))
    return Section("Provider quirks", blocks)


def _results(summary: Summary) -> Section:
    def row(name: str, f: Figures) -> list[str]:
        tokens = map(metrics.whole, (f.input_tokens, f.output_tokens))
        rate = metrics.PASS_RATE.with_interval(f.pass_rate_interval)
        unchecked = f" ({f.unchecked:,} unchecked)" if f.unchecked else ""
        counts = [f"{f.passed:,}/{f.passed + f.failed:,}{unchecked}", rate, f"{f.errors:,}"]
        return [name, *counts, f"{f.model_calls:,}", *tokens, metrics.COST.show(f.cost)]

    figures = summary.backends
    headers = ["", "passed", "pass rate (95% interval)", "errors", "model calls"]
    headers += ["tokens in", "tokens out", "cost"]
    if summary.is_scripted and all(f.cost is None for f in figures.values()):
        headers.pop()  # A scripted model has no cost.
    rows = [row(name, f)[: len(headers)] for name, f in figures.items()]
    blocks: list[Block] = [Table(headers, rows, range(1, len(headers)))]
    if k := max((k for f in figures.values() for k in f.pass_at_k), default=0):
        chances = {name: (f.pass_at_k.get(k), f.pass_all_k.get(k)) for name, f in figures.items()}
        rows = [[n, *map(metrics.PASS_RATE.with_interval, both)] for n, both in chances.items()]
        blocks.append(Table(["", f"pass@{k}: one of {k}", f"pass^{k}: all {k}"], rows, range(1, 3)))
    if not summary.is_scripted and any(
        f.cached_tokens or f.cache_write_tokens or f.reasoning_tokens or len(f.usage_by_model) > 1
        for f in figures.values()
    ):
        rows = [
            [name, model, *(f"{getattr(used, field):,}" for field in used.__struct_fields__)]
            for name, f in figures.items()
            for model, used in f.usage_by_model.items()
        ]
        headers = ["", "answered by", "tokens in", "tokens out"]
        headers += ["cached, of in", "reasoning, of out", "cache writes, of in"]
        blocks += limited(Table(headers, rows, range(2, len(headers)), keys=2), 50)
    unpriced = any(f.cost is None and f.usage_by_model for f in figures.values())
    if unmetered := sum(f.unmetered_trials for f in figures.values()):
        text = f"The provider reported no usage for {count(unmetered, 'trial')}."
        blocks.append(Text(f"{text} The tokens leave them out, and the cost is unknown.", "note"))
    elif unpriced and not summary.is_scripted:
        blocks.append(Text("No price is known for this model. Give one with --prices.", "note"))
    return Section("Results, in total", blocks)


def _times(summary: Summary) -> Section:
    def cell(value: float | None) -> str:
        return "–" if value is None else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}"

    def row(name: str, figures: Figures) -> list[str]:
        spreads = (summary.same_tasks[metric.key].get(name) for metric in metrics.TIMES)
        means = (spread.mean.value if spread else None for spread in spreads)
        return [name, *map(cell, [*means, figures.startup_ms, figures.peak_memory_mb])]

    headers = ["", "first token", "latency", "model", "tools", "overhead", "CPU"]
    headers += ["start up", "peak MB"]
    rows = [row(*item) for item in summary.backends.items()]
    rows.append(["tasks", *(f"{summary.shared_tasks(m):,}" for m in metrics.TIMES), "", ""])
    note = "Each column is over the same tasks for all. Latency is model + tools + overhead."
    note += " Start-up is CPU time, once for each worker."
    if summary.manifest.repeats > 2:
        note += " Overhead and CPU take the median of a task's repeats."
    if machine_load(summary.manifest) >= BUSY:
        note += " The machine was busy, which inflates every contestant's times."
    scored = sum(f.passed + f.failed for f in summary.backends.values())
    timed = sum(
        s.trials for f in summary.backends.values() if (s := f.per_trial.get("overhead_ms"))
    )
    if timed < scored:
        note += (
            f" Overhead comes from {timed:,} of {count(scored, 'trial')}, so the sum is not"
            " exact: it is not measured for a command, for tools that no framework runs, or while"
            " trials share the cores."
        )
    blocks: list[Block] = [Table(headers, rows, range(1, len(headers))), Text(note, "note")]
    return Section("Mean time for one trial, in ms", blocks)


def _problems(summary: Summary, most: int, is_page: bool) -> Section:
    grouped, reasons = defaultdict(list), dict[str, str]()
    for problem in summary.problems:
        verdicts = summary.quirks.get(problem.task, {}).get(problem.contestant, {})
        kind = next((verdict for verdict in verdicts if verdict != "right"), problem.kind)
        what = f"{kind}: {problem.reason}"
        grouped[problem.task, reasons.setdefault(comparable(what), what)].append(problem.contestant)
    alike = defaultdict(list)  # One cause often fails many tasks, and once is enough to read.
    for (task, what), names in sorted(grouped.items()):
        who = "all" if len(names) == len(summary.backends) > 1 else ", ".join(names)
        alike[who, what].append(task)
    ordered = sorted(alike.items(), key=lambda item: not item[0][1].startswith("error"))
    rows = [[_some(tasks, most), *key] for key, tasks in ordered]
    table = Table(
        ["task", "contestant", "what happened"], rows, tasks=[tasks[:most] for _, tasks in ordered]
    )
    blocks = limited(table, most, "At least {:,} more are in the CSV report.")
    if blocks and not is_page:  # Long reasons read better across the whole width.
        blocks[0] = Points("", [f"{task} ({who}) {what}" for task, who, what in table.rows])
    if blocks:
        command = f"babi report RUN --task {shlex.quote(table.tasks[0][0])}"
        blocks.append(Text(f"For a task's transcripts and complete output: {command}", "note"))
    return Section("What went wrong", blocks)


def _some(tasks: list[str], most: int) -> str:
    return ", ".join(tasks[:most]) + (
        f" and {len(tasks) - most:,} more" if len(tasks) > most else ""
    )


def _differences(summary: Summary, advice: Advice) -> Section:
    shown = [c for c in summary.comparisons if c.figure in summary.compared_metrics]
    note = (
        "Paired by task, with 95% intervals. A gap in time is the median, and any other the mean."
    )
    note += " Verdicts are corrected for the number of comparisons."
    if len(summary.backends) > 3 and advice.use:
        shown = [c for c in shown if advice.use[0] in (c.a, c.b)]
        note += " The JSON report has every pair."
    by_pair = defaultdict(list)
    for c in shown:
        gap = c.figure.show_gap(c.difference), c.figure.show_interval(c.estimate, gap=True)
        by_pair[f"{c.a} minus {c.b}"].append(
            [c.figure.label, f"{c.tasks:,}", *gap, verdict_words(c)]
        )
    headers = ["tasks", "gap", "interval", "verdict"]
    blocks = [Table([pair, *headers], rows, range(1, 4)) for pair, rows in by_pair.items()]
    return Section("Differences for one trial", [*blocks, Text(note, "note")] if blocks else [])


def _spreads(summary: Summary) -> Section:
    rows = [
        [metric.label, name, f"{s.tasks:,}", *map(metric.with_interval, (s.mean, s.p50, s.p95))]
        for metric in (*metrics.COMPARED, metrics.FIRST_TOKEN)
        for name, s in summary.same_tasks[metric.key].items()
        if s.p50 and s.trials > 1 and not summary.only_quirks
    ]
    headers = ["", "contestant", "tasks", "mean", "p50 (95% interval)", "p95"]
    return Section("Spread", [Table(headers, rows, range(2, 6), keys=2)] if rows else [])
