"""The report as one HTML file, with no script and nothing to fetch."""

from collections import defaultdict
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from babi_bench.report.analysis import metrics
from babi_bench.report.analysis.metrics import Metric, tasks_of
from babi_bench.report.analysis.run import Run
from babi_bench.report.analysis.summary import Summary
from babi_bench.report.content import behaviours
from babi_bench.report.content.causes import divergence_diff
from babi_bench.report.content.transcripts import transcript, trial_title
from babi_bench.report.document import Document, Output
from babi_common.text import printable

MAX_GRID_TASKS = 300
MAX_TRANSCRIPTS = 60
"""Of tasks that all passed. Any other task in the grid has its transcripts."""
MAX_CHARACTERS = 20_000_000
"""Of all transcripts together, so that a browser can open the page."""
FEWEST_CHARTED_TASKS = 3
MAX_CHARTED_SCORES = 2
CHARTED = ("pass_rate", "strict_pass_rate", "overhead_ms", "latency_ms", "tokens", "cost", "cpu_ms")

Transcripts = dict[str, list[tuple[str, list[Output]]]]
"""For each contestant, the title and entries of each trial that is shown."""


class Bar(NamedTuple):
    """Positions are percentages of the chart's width."""

    name: str
    value: str
    interval: str = ""
    end: float = 0
    low: float = 0
    high: float = 0


class Chart(NamedTuple):
    title: str
    caption: str
    bars: list[Bar]


_PAGE = Environment(
    loader=PackageLoader("babi_bench.report.formats"),
    autoescape=True,
    undefined=StrictUndefined,
    keep_trailing_newline=True,
    trim_blocks=True,
    lstrip_blocks=True,
).get_template("page.html", globals={"charts": [], "grid": {}, "anchors": {}, "probes": []})


def page(document: Document, **extras: Any) -> str:
    return printable(_PAGE.render(document=document, **extras))


def run_page(document: Document, summary: Summary, run: Run) -> str:
    tasks = run.tasks_by_interest(MAX_GRID_TASKS)
    troubled = {problem.task for problem in summary.problems}
    tasks.sort(key=lambda task: task not in troubled)
    shown = [
        task for place, task in enumerate(tasks) if place < MAX_TRANSCRIPTS or task in troubled
    ]
    transcripts = _transcripts(run, shown)
    charts = [_chart(summary, metric) for metric in _charted(summary)]
    divergences = defaultdict(list)
    for divergence in summary.divergences:
        divergences[divergence.task].append(divergence_diff(divergence))
    return page(
        document,
        manifest=run.manifest,
        names=list(run.tallies),
        task_count=len(run.tasks),
        charts=charts[:4] if len(charts) == 5 else charts[:6],
        grid={task: [tally.score(task) for tally in run.tallies.values()] for task in tasks},
        transcripts=transcripts,
        anchors={task: f"task-{place}" for place, task in enumerate(transcripts, 1)},
        divergences=divergences,
        behaviours=behaviours,
        probes=summary.behaviours,
        timelines=behaviours.timelines(run),
    )


def _transcripts(run: Run, tasks: list[str]) -> dict[str, Transcripts]:
    found, room = {}, MAX_CHARACTERS
    for task, sides in run.samples(tasks).items():
        shown = {
            name: [(trial_title(run, trial), transcript(run, trial)) for trial in trials]
            for name, trials in sides.items()
        }
        size = sum(len(e.text) for side in shown.values() for _, entries in side for e in entries)
        if size <= room:
            found[task], room = shown, room - size
    return found


def _charted(summary: Summary) -> list[Metric]:
    wanted = [*summary.compared_metrics]
    if any(figures.errors for figures in summary.backends.values()):
        wanted.append(metrics.STRICT_PASS_RATE)
    fewest = max(min(FEWEST_CHARTED_TASKS, summary.tasks), 1)
    charted = [metrics.by_key(key) for key in CHARTED]
    charted[1:1] = summary.scores[:MAX_CHARTED_SCORES]
    return [
        metric for metric in charted if metric in wanted and summary.shared_tasks(metric) >= fewest
    ]


def _chart(summary: Summary, metric: Metric) -> Chart:
    is_time, spreads = metric.unit == "ms", summary.same_tasks[metric.key]
    estimates = {
        name: s.typical if is_time and s.typical else s.mean for name, s in spreads.items()
    }
    top = 1 if metric.is_bounded else max(e.high or e.value for e in estimates.values()) or 1
    bars = [
        Bar(
            name,
            metric.show(found.value),
            metric.show_interval(found),
            *(round(100 * (end or 0) / top, 1) for end in (found.value, found.low, found.high)),
        )
        if (found := estimates.get(name))
        else Bar(name, metrics.UNKNOWN)
        for name in summary.backends
    ]
    kind = (
        "higher is better"
        if metric.is_bounded
        else f"{'median' if is_time else 'mean'} for one trial"
    )
    caption = f"{kind}, on {tasks_of(summary.shared_tasks(metric), summary.tasks)}"
    caption += ", with 95% intervals" if any(bar.interval for bar in bars) else ""
    return Chart(metric.label, caption, bars)
