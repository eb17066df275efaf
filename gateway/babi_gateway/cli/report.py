"""`babi report`: a run's report, or what changed between two runs."""

from pathlib import Path

import click


@click.command()
@click.argument("run", type=click.Path(path_type=Path))
@click.option("--format", "format_", type=click.Choice(["table", "json"]), default="table")
def report(run: Path, format_: str) -> None:
    """Show a run's report."""
    from babi_bench.report.render import render_report
    from babi_bench.runs.folder import RunFolder

    click.echo(render_report(RunFolder(run), format_), nl=False)
