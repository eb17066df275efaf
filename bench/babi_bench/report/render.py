"""A run's report, one task's, or the gate's, in each format."""

import shutil

from babi_bench.report import exports, plain
from babi_bench.report.advice import advise
from babi_bench.report.document import Document
from babi_bench.report.pricing import Prices
from babi_bench.report.sections import run_document
from babi_bench.report.summary import summarise
from babi_bench.report.tally import Run
from babi_bench.runs.folder import RunFolder
from babi_common.errors import InputError

FORMATS = ("table", "md", "json", "csv", "junit", "html")
NARROWEST, WIDEST = 60, 120


def render_report(folder: RunFolder, format: str = "table", prices: Prices | None = None) -> str:
    if format not in FORMATS:
        raise InputError(f"There is no format {format!r}. The formats are {', '.join(FORMATS)}.")
    run = Run(folder, prices)
    if format == "csv":
        return exports.trials_csv(run)
    if format == "junit":
        return exports.trials_junit(run)
    summary = summarise(run)
    summary.advice = advise(summary)
    if format == "json":
        return exports.to_json(summary)
    document = run_document(summary, summary.advice, rows=8 if format == "table" else 30)
    if format == "html":
        from babi_bench.report.page import run_page

        return run_page(document, summary, run)
    return render_document(document, format)


def render_document(document: Document, format: str) -> str:
    if format == "html":
        from babi_bench.report.page import page

        return page(document)
    if format == "md":
        return plain.markdown(document)
    columns = shutil.get_terminal_size().columns
    return plain.terminal(document, min(max(columns, NARROWEST), WIDEST))
