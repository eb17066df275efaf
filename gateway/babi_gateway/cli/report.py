"""`babi report`: a run's report, or what changed between two runs."""

import math
import sys
from collections.abc import Callable
from pathlib import Path

import click

from babi_gateway.cli import FAILED
from babi_gateway.cli.options import Command

FORMATS = ("table", "md", "json", "csv", "junit", "html")
BY_SUFFIX = {".md": "md", ".json": "json", ".csv": "csv", ".xml": "junit", ".html": "html"}
FILE = click.Path(dir_okay=False, path_type=Path)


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
@click.option("--prices", type=FILE, help="Your price table.")
@click.option(
    "--full", is_flag=True, help="Add every difference, wire diffs and layers to the table."
)
@click.option("--task", metavar="NAME", help="One task: its transcripts, and where they part.")
@_threshold("pass-drop", "POINTS", "the fall in pass rate", 0)
@_threshold("token-rise", "PERCENT", "the rise in tokens", 10)
@_threshold("cost-rise", "PERCENT", "the rise in cost", 10)
@_threshold("slowdown", "PERCENT", "the rise in overhead or CPU time", 25)
def report(
    run: Path,
    other: Path | None,
    form: str | None,
    output: Path | None,
    prices: Path | None,
    full: bool,
    task: str | None,
    **thresholds: float | None,
) -> None:
    """Show a run's report, or what changed from RUN to OTHER (exit 1 on a regression)."""
    from babi_bench.report.analysis.regressions import Thresholds
    from babi_bench.report.pricing import Prices
    from babi_bench.report.render import render_gate, render_report, render_task
    from babi_bench.runs.folder import DETAILS, MANIFEST, TRIALS, RunFolder

    given = {name: value for name, value in thresholds.items() if value is not None}
    if given and not other:
        raise click.UsageError("The --max options are the gate's: give two runs, old then new.")
    if any(map(math.isnan, given.values())):
        raise click.UsageError("A --max option must be a number.")
    if task and other:
        raise click.UsageError("--task takes one run.")
    data = [f / name for f in (run, other) if f for name in (MANIFEST, TRIALS, DETAILS)]
    if output and output.resolve() in [path.resolve() for path in data]:
        raise click.UsageError(f"{output} is the run's own data. Choose another name.")
    form = form or BY_SUFFIX.get(output.suffix.lower() if output else "", "table")

    folder, regressed = RunFolder(run), False
    if other:
        limits = Thresholds(**given)
        text, regressed = render_gate(folder, RunFolder(other), form, Prices(prices), limits)
    elif task:
        text = render_task(folder, task, form)
    else:
        text = render_report(folder, form, Prices(prices), full=full)
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(text, encoding="utf-8")
    else:
        click.echo(text.encode(), nl=False)
    if regressed:
        sys.exit(FAILED)
