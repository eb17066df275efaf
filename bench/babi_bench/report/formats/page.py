"""The report as one HTML file, with no script and nothing to fetch."""

from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from babi_bench.report.analysis import metrics
from babi_bench.report.analysis.metrics import Metric
from babi_bench.report.analysis.run import Run
from babi_bench.report.analysis.summary import Summary
from babi_bench.report.content.causes import parting_diff
from babi_bench.report.content.transcripts import transcript
from babi_bench.report.formats.document import Document
from babi_common.text import printable

MAX_GRID_TASKS = 300
MAX_TRANSCRIPTS = 60
CHARTED = ("pass_rate", "overhead_ms", "latency_ms", "tokens", "cost", "cpu_ms")


class Bar(NamedTuple):
    """Positions are percentages of the chart's width."""

    name: str
    value: str
    interval: str = ""
    end: float = 0
    low: float = 0
    high: float = 0


_PAGE = Environment(
    loader=PackageLoader("babi_bench.report.formats"),
    autoescape=True,
    undefined=StrictUndefined,
    keep_trailing_newline=True,
    trim_blocks=True,
    lstrip_blocks=True,
).get_template("page.html", globals={"charts": {}, "grid": {}})


def page(document: Document, **extras: Any) -> str:
    return printable(_PAGE.render(document=document, **extras))


def run_page(document: Document, summary: Summary, run: Run) -> str:
    tasks = run.telling_tasks(MAX_GRID_TASKS)
    charted = [metrics.BY_KEY[key] for key in CHARTED]
    charts = {metric.label: bars for metric in charted if (bars := _bars(summary, metric))}
    return page(
        document,
        manifest=run.manifest,
        names=list(run.tallies),
        task_count=len(run.tasks),
        charts=dict(list(charts.items())[: 6 if len(charts) == 6 else 4]),
        grid={task: [tally.score(task) for tally in run.tallies.values()] for task in tasks},
        transcripts={
            task: [transcript(run, trial) for trial in trials.values()]
            for task, trials in run.samples(tasks[:MAX_TRANSCRIPTS]).items()
        },
        partings=[(parting.task, parting_diff(parting)) for parting in summary.partings],
    )


def _bars(summary: Summary, metric: Metric) -> list[Bar]:
    estimates = {name: figures.estimate(metric) for name, figures in summary.backends.items()}
    if not (known := [found for found in estimates.values() if found]):
        return []
    top = 1 if metric.unit == "share" else max(found.high or found.value for found in known) or 1
    return [
        Bar(
            name,
            metric.show(found.value),
            metric.show_interval(found),
            *(round(100 * (end or 0) / top, 1) for end in (found.value, found.low, found.high)),
        )
        if found
        else Bar(name, metrics.UNKNOWN)
        for name, found in estimates.items()
    ]
