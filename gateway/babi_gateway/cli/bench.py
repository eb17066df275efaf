"""`babi bench`."""

import gc
import math
import os
import shlex
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from babi_bench.runs.records import MAX_JOBS, MAX_REPEATS, Selection, Trial
from babi_common.errors import BabiError
from babi_common.text import count, printable
from babi_gateway.cli.options import FILE, agent_options, given_settings, prices_option

if TYPE_CHECKING:
    from babi_common.settings import Settings

COUNT = click.IntRange(min=1)
FOLDER = click.Path(file_okay=False, path_type=Path)


def _amount(_: click.Context, __: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise click.BadParameter("must be a number above 0")
    return value


@click.command()
@click.argument("suites", nargs=-1, metavar="[SUITE]...")
@click.option(
    "--backend",
    "backends",
    multiple=True,
    metavar="NAME",
    help="A name or dotted path, NAME:stock or NAME@PACKAGE==VERSION. Repeats. Default: all.",
)
@click.option("--model", "models", multiple=True, metavar="NAME", help="A live model. Repeats.")
@click.option(
    "--command",
    "commands",
    multiple=True,
    metavar="NAME=COMMAND",
    help="A program that honours OPENAI_BASE_URL, given {prompt} and {model}. Repeats.",
)
@click.option(
    "--agent",
    "agents",
    multiple=True,
    metavar="NAME=FILE.py:OBJECT",
    help="Your own LangGraph graph, PydanticAI or Agents SDK agent, or function. Repeats.",
)
@click.option(
    "--contestants",
    type=FILE,
    metavar="FILE",
    help="A YAML file of contestants that differ in prompt, tools, model or anything else.",
)
@click.option("--python", metavar="PATH", help="For your agent. Default: .venv's, or else Babi's.")
@click.option(
    "--env", multiple=True, metavar="NAME[=VALUE]", help="A variable that contestants get. Repeats."
)
@click.option("--stock", is_flag=True, help="Add the frameworks as they come, with no repair.")
@click.option("--only", multiple=True, metavar="PATTERN", help="Tasks by name. Repeats.")
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="Tasks by tag. Repeats.")
@click.option("--limit", type=COUNT, metavar="N", help="Only the first N tasks.")
@click.option(
    "--trials",
    "repeats",
    type=click.IntRange(1, MAX_REPEATS),
    metavar="N",
    help="For each task. Default: 1.",
)
@click.option("--jobs", type=click.IntRange(1, MAX_JOBS), metavar="N", help="Trials at a time.")
@click.option("--seed", type=int, metavar="N", help="For the order of trials. Default: 0.")
@click.option(
    "--timeout", type=float, callback=_amount, metavar="SECONDS", help="For a trial. Default: 600."
)
@click.option("--out", type=FOLDER, help="The run folder. Default: a new one in $BABI_HOME/runs.")
@click.option(
    "--resume", is_flag=True, help="Finish the run in --out, or else the latest, errors too."
)
@click.option("--replay", type=FOLDER, metavar="RUN", help="Answer from this run's recording.")
@click.option(
    "--faults", is_flag=True, help="With --replay: put provider faults into it. Tools really run."
)
@click.option("--regrade", type=FOLDER, metavar="RUN", help="Run only the checks, on this run.")
@click.option("--judge-model", metavar="NAME", help="Grades `judge` checks.")
@click.option("--user-model", metavar="NAME", help="Plays a task's `user`.")
@click.option("--max-tokens", type=COUNT, metavar="N", help="Stop the run after N tokens in all.")
@click.option("--max-cost", type=float, callback=_amount, metavar="USD", help="Stop at this cost.")
@prices_option
@click.option(
    "--executor", type=click.Choice(["local", "ray"]), default="local", help="ray uses a cluster."
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "md", "json"]),
    default="table",
    help="Of the report.",
)
@agent_options(without=("backend", "model", "workspace", "max_tokens"))
def bench(
    settings: "Settings",
    only: tuple[str, ...],
    tags: tuple[str, ...],
    limit: int | None,
    max_tokens: int | None,
    max_cost: float | None,
    prices: Path | None,
    executor: str,
    form: str,
    **asked: Any,
) -> None:
    """Run tasks on every backend, and report how they differ.

    With no SUITE, it runs `coding` and `behaviour` on the backends and the stock frameworks, or
    only `coding` if you name a model or a contestant.

    SUITE is `coding`, `behaviour`, `faults`, a YAML file or a folder of them, a text file of
    prompts, a CSV or JSONL file of cases, HumanEval, or a folder of Exercism exercises. With
    no --model, a scripted model answers, which needs no key.
    """
    gc.disable()  # Imports and suites make much that lasts, and little garbage.
    import asyncio

    from babi_bench.command.prepare import Options, prepare
    from babi_bench.command.refusals import unbound_settings
    from babi_bench.command.regrade import prepare_regrade, regrade
    from babi_bench.command.run import execute
    from babi_bench.execution.budget import Budget
    from babi_bench.execution.schedule import Executor, this_machine
    from babi_bench.runs.folder import MANIFEST, RunFolder
    from babi_bench.runs.prices import Prices

    given = given_settings(without=("max_tokens",))  # That flag is the budget here.
    options = Options(settings, given, selection=Selection(only, tags, limit), **asked)
    run = prepare_regrade(options) if options.regrade else prepare(options)
    manifest = run.manifest
    budget = Budget(max_tokens, max_cost, Prices(prices).over(manifest.prices))
    hosts: Executor = this_machine
    if executor == "ray":
        from babi_bench.execution.cluster import ray_cluster

        hosts = ray_cluster

    total = len(run.tasks) * manifest.repeats * len(manifest.contestants)
    models = {"live": f"models at {manifest.providers}", "replay": "a recording"}
    model = models.get(manifest.model_kind, "the scripted model")
    trials = count(total, "trial")
    if manifest.faulted:
        trials = f"{count(len(run.tasks) - 1, 'fault')} and a control"
    _say(f"Regrading {trials}." if options.regrade else f"Running {trials} on {model}.")
    for warning in [*unbound_settings(manifest.contestants), *run.notices]:
        _say(warning)
    counts = Counter[str]()
    gc.freeze()
    gc.set_threshold(20_000)  # A trial's objects are freed when it ends, with no collection.
    gc.enable()
    try:
        with _progress(total, counts) as on_trial:
            if options.regrade:
                asyncio.run(_until_stopped(regrade(run, budget, on_trial, options.jobs)))
            else:
                asyncio.run(_until_stopped(execute(run, budget, on_trial, hosts)))
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    finally:
        folder = shlex.quote(str(run.path))
        if manifest.stopped and (run.path / MANIFEST).exists():
            _say(f"The run stopped early. {manifest.stopped}")
            _say(f"To continue, repeat the command with: --resume --out {folder}")

    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Or numpy's idle threads spin on each core.
    from babi_bench.report.render import render_report

    click.echo(render_report(RunFolder(run.path), form), nl=False)
    _say(f"Saved. To see it again: babi report {folder}")
    if counts["error"] and not (manifest.stopped or options.regrade or manifest.faulted):
        _say(f"To run the errors again, repeat the command with: --resume --out {folder}")
    if manifest.stopped and budget.broken:
        raise BabiError("Too many trials in a row ended in an error.")
    if not (counts["passed"] or counts["failed"]):
        raise BabiError(f"No trial has a result. {budget.last_error}".strip())


async def _until_stopped(work: Awaitable[None]) -> None:
    import asyncio

    from babi_common.tasks import cancel_once
    from babi_gateway.terminal.signals import on_stop

    task = asyncio.ensure_future(work)
    with on_stop(lambda: cancel_once(task)):
        await task


def _say(text: str) -> None:
    click.echo(printable(text), err=True)


@contextmanager
def _progress(total: int, counts: Counter[str]) -> Iterator[Callable[[Trial], None]]:
    if not sys.stderr.isatty():
        yield lambda trial: counts.update([trial.outcome])
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), "{task.description}")
    # Seldom redrawn, since drawing takes the model server's time.
    bar = Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=2)
    task = bar.add_task("starting the contestants", total=total)

    def advance(trial: Trial) -> None:
        counts[trial.outcome] += 1
        tally = f"{counts['passed']} passed, {counts['failed']} failed, {counts['error']} errors"
        bar.update(task, advance=1, description=tally)

    with bar:
        yield advance
