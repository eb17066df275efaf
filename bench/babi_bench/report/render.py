"""A run's report, one task's, or the gate's, in each format."""

import shutil
from collections.abc import Collection

from babi_bench.report.analysis.gate import Verdict, below_minimum, judge, unscored
from babi_bench.report.analysis.regressions import Thresholds
from babi_bench.report.analysis.run import Run
from babi_bench.report.analysis.summary import summarise
from babi_bench.report.content.advice import advise
from babi_bench.report.content.changes import gate_document
from babi_bench.report.content.sections import run_document
from babi_bench.report.content.transcripts import task_document
from babi_bench.report.document import Block, Document, Text
from babi_bench.report.formats import exports, plain
from babi_bench.runs.folder import RunFolder
from babi_bench.runs.prices import Prices
from babi_common.errors import InputError

FORMATS = ("table", "md", "json", "csv", "junit", "html")
NARROWEST, WIDEST = 60, 120


def render_report(
    folder: RunFolder,
    format: str = "table",
    prices: Prices | None = None,
    *,
    full: bool = False,
    warnings: Collection[str] = (),
) -> str:
    """The table leaves out its later sections unless `full`."""
    _require(format, FORMATS)
    run = Run(folder, prices)
    if format == "csv":
        return exports.trials_csv(run)
    if format == "junit":
        return exports.trials_junit(run)
    summary = summarise(run)
    summary.warnings[:0] = [w for w in warnings if not any(w in own for own in summary.warnings)]
    summary.advice = advise(summary, run)
    if format == "json":
        return exports.to_json(summary)
    is_page = format != "table"
    document = run_document(summary, summary.advice, is_page=is_page, full=full or is_page)
    if format == "html":
        from babi_bench.report.formats.page import run_page

        return run_page(document, summary, run)
    return _render(document, format)


def render_gate(
    old: RunFolder,
    new: RunFolder,
    format: str = "table",
    prices: Prices | None = None,
    thresholds: Thresholds | None = None,
    required: Collection[str] = (),
) -> tuple[str, Verdict, list[str]]:
    """What changed, the verdict, and why there is none if it is inconclusive."""
    _require(format, FORMATS)
    before = Run(old, prices)
    after = Run(new, prices, before.tasks)
    gate = judge(before, after, thresholds or Thresholds(), required)
    writers = {"json": exports.to_json, "csv": exports.gate_csv, "junit": exports.gate_junit}
    write = writers.get(format)
    text = write(gate) if write else _render(gate_document(gate, before, after), format)
    return text, gate.verdict, gate.inconclusive


def check_minimum(folder: RunFolder, percent: float) -> tuple[Verdict, list[str]]:
    """Whether each contestant of one run passes often enough, and if not, why."""
    run = Run(folder)
    if reasons := list(unscored(run)):
        return "inconclusive", reasons
    reasons = [f"The {f.subject} of {f.contestant} {f.text}." for f in below_minimum(run, percent)]
    return "regressed" if reasons else "passed", reasons


def render_task(folder: RunFolder, task: str, format: str = "table") -> str:
    _require(format, ("table", "md", "html"))
    return _render(task_document(Run(folder), task), format)


def render_refusal(name: str, cause: str) -> str:
    """A page that stands in place of a report."""
    opening: list[Block] = [Text("This report cannot be shown.", "headline"), Text(cause)]
    return _render(Document("Babi report", name, opening, []), "html")


def _require(format: str, formats: tuple[str, ...]) -> None:
    if format not in formats:
        raise InputError(f"This report has no format {format!r}. It has {', '.join(formats)}.")


def _render(document: Document, format: str) -> str:
    if format == "html":
        from babi_bench.report.formats.page import page

        return page(document)
    if format == "md":
        return plain.markdown(document)
    columns = shutil.get_terminal_size().columns
    return plain.terminal(document, min(max(columns, NARROWEST), WIDEST))
