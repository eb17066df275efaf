"""A run's report, in each format."""

import msgspec

from babi_bench.report.pricing import Prices
from babi_bench.runs.folder import RunFolder


def render_report(folder: RunFolder, format: str = "table", prices: Prices | None = None) -> str:
    from tabulate import tabulate

    rows = {c.name: {"trials": 0, "passed": 0, "errors": 0} for c in folder.manifest.contestants}
    for trial in folder.trials():
        row = rows[trial.contestant]
        row["trials"] += 1
        row["passed"] += trial.outcome == "passed"
        row["errors"] += trial.outcome == "error"
    if format == "json":
        return msgspec.json.encode({"backends": rows}).decode() + "\n"
    return tabulate([{"": name} | row for name, row in rows.items()], headers="keys") + "\n"
