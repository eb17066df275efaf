"""`babi report`: a run's report, or what changed between two runs."""

import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from babi_common.text import printable
from babi_gateway.cli import FAILED, WRONG_CALL
from babi_gateway.cli.options import FILE, Command, prices_option

FORMATS = ("table", "md", "json", "csv", "junit", "html")
BY_SUFFIX = {".md": "md", ".json": "json", ".csv": "csv", ".xml": "junit", ".html": "html"}
EXIT_STATUS = {"regressed": FAILED, "inconclusive": WRONG_CALL}


def _threshold(name: str, unit: str, what: str, default: int) -> Callable[[Command], Command]:
    return click.option(
        f"--max-{name}",
        name.replace("-", "_"),
        type=click.FloatRange(min=0),
        metavar=unit,
        help=f"Gate: {what} that is allowed. Default: {default}.",
    )


@click.command()
@click.argument("run", type=click.Path(path_type=Path))
@click.argument("other", type=click.Path(path_type=Path), required=False)
@click.option(
    "--format",
    "form",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="Default: by the ending of --output, or else table.",
)
@click.option("--output", "-o", type=FILE, help="Write here, not to standard output.")
@prices_option
@click.option(
    "--full", is_flag=True, help="Add every difference, wire diffs and code sizes to the table."
)
@click.option("--task", metavar="NAME", help="One task: its transcripts, and where they part.")
@_threshold("pass-drop", "POINTS", "the fall in pass rate", 0)
@_threshold("score-drop", "SCORE", "the fall in a mean score, from 0 to 1,", 0)
@_threshold("token-rise", "PERCENT", "the rise in tokens", 10)
@_threshold("cost-rise", "PERCENT", "the rise in cost", 10)
@_threshold("slowdown", "PERCENT", "the rise in overhead or CPU time", 25)
@click.option(
    "--allow-lost-content",
    is_flag=True,
    help="Gate: a prompt, message or tool was removed on purpose.",
)
@click.option(
    "--min-pass-rate",
    type=click.FloatRange(0, 100),
    metavar="PERCENT",
    help="Exit 1 if a contestant passes less often. For one run, or the new one of two.",
)
def report(
    run: Path,
    other: Path | None,
    form: str | None,
    output: Path | None,
    prices: Path | None,
    full: bool,
    task: str | None,
    min_pass_rate: float | None,
    **thresholds: Any,
) -> None:
    """Show a run's report, or what changed from RUN to OTHER.

    With two runs, exit 1 on a regression, and 2 if too little of them can be compared.
    """
    from babi_bench.report.analysis.regressions import Thresholds
    from babi_bench.report.render import check_minimum, render_gate, render_report, render_task
    from babi_bench.runs.folder import DETAILS, MANIFEST, TRIALS, RunFolder
    from babi_bench.runs.prices import Prices

    given = {name: v for name, v in thresholds.items() if v is not None and v is not False}
    if given and not other:
        raise click.UsageError("The gate's options need two runs, old then new.")
    if any(map(math.isnan, [*given.values(), min_pass_rate or 0])):
        raise click.UsageError("A --max or --min option must be a number.")
    if min_pass_rate and min_pass_rate < 1:
        raise click.UsageError(
            f"--min-pass-rate is in percent. Did you mean {min_pass_rate * 100:g}?"
        )
    if 1 < given.get("score_drop", 0) < math.inf:
        raise click.UsageError("--max-score-drop is from 0 to 1, as scores are.")
    if task and (other or min_pass_rate is not None):
        raise click.UsageError("--task takes one run, and no --min-pass-rate.")
    data = [f / name for f in (run, other) if f for name in (MANIFEST, TRIALS, DETAILS)]
    if output and output.resolve() in [path.resolve() for path in data]:
        raise click.UsageError(f"{output} is the run's own data. Choose another name.")
    form = form or BY_SUFFIX.get(output.suffix.lower() if output else "", "table")

    folder, verdict, reasons = RunFolder(run), "passed", list[str]()
    if other:
        limits = Thresholds(min_pass_rate=min_pass_rate, **given)
        text, verdict, reasons = render_gate(
            folder, RunFolder(other), form, Prices(prices), limits, given
        )
    elif task:
        text = render_task(folder, task, form)
    else:
        if min_pass_rate is not None:
            verdict, reasons = check_minimum(folder, min_pass_rate)
        text = render_report(folder, form, Prices(prices), full=full, warnings=reasons)
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(text, encoding="utf-8")
    else:
        click.echo(text.encode(), nl=False)
    if reasons:
        lead = "No verdict. " if verdict == "inconclusive" else ""
        click.echo(printable(lead + " ".join(reasons)), err=True)
    if verdict in EXIT_STATUS:
        sys.exit(EXIT_STATUS[verdict])
