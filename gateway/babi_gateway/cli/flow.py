"""`babi flow`: a workflow."""

import sys
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from babi_common.errors import InputError
from babi_gateway.cli import run_to_exit
from babi_gateway.cli.options import FILE, agent_options
from babi_gateway.cli.store import with_store

if TYPE_CHECKING:
    from babi_bench.suites.task import Task
    from babi_common.events import Outcome
    from babi_common.flows.graph import Flow
    from babi_common.settings import Settings
    from babi_gateway.terminal.printer import Printer


@click.command()
@click.argument("file", type=FILE, required=False)
@click.option("--input", "text", metavar="TEXT", help="The input. - reads standard input.")
@click.option("--resume", metavar="ID", help="Continue a run, repeating no finished step.")
@click.option("--json", "as_json", is_flag=True, help="Print the events, one a line.")
@click.option("--graph", is_flag=True, help="Print the graph as Mermaid, and run nothing.")
@click.option("--yes", is_flag=True, help="Approve the steps that wait for a person.")
@click.option("--script", type=FILE, metavar="SUITE", help="Play its script in place of a model.")
@click.option("--list", "list_", is_flag=True, help="List the stored runs.")
@click.option("--delete", metavar="ID", help="Delete a stored run, with its steps' sessions.")
@agent_options()
def flow(as_json: bool, graph: bool, list_: bool, delete: str | None, **given: Any) -> None:
    """Run the workflow in FILE."""
    from babi_gateway.terminal.printer import FlowPrinter, JsonPrinter

    if delete is not None:
        from babi_common.features.leftovers import forget

        with_store(lambda store: store.delete_flow_run(delete), given["settings"])
        forget(given["settings"].home, delete)
        click.echo(f"Deleted {delete}.")
        return
    if list_:
        _list_runs(given["settings"], as_json)
        return
    if graph:
        from babi_common.flows.graph import mermaid

        click.echo(mermaid(_load(given["file"], given["resume"], given["settings"])[0]))
        return
    printer = JsonPrinter() if as_json else FlowPrinter()
    run_to_exit(printer, lambda: _run(printer, **given))


def _list_runs(settings: "Settings", as_json: bool) -> None:
    import time

    import msgspec

    from babi_common.tables import draw_table
    from babi_gateway.terminal.activity import one_line
    from babi_gateway.terminal.printer import print_json

    runs = with_store(lambda store: store.flow_runs(), settings)
    rows = [
        [
            run.id,
            time.strftime("%Y-%m-%d %H:%M", time.localtime(run.created)),
            run.ending.code if run.ending else "unknown",
            one_line(run.path),
            one_line(run.input, 40),
        ]
        for run in runs
    ]
    if as_json:
        print_json(msgspec.json.encode(runs))
    elif runs:
        click.echo(draw_table(["ID", "STARTED", "RESULT", "WORKFLOW", "INPUT"], rows))
    else:
        click.echo("There are no workflow runs yet.", err=True)


def _load(file: Path | None, resume: str | None, settings: "Settings") -> tuple["Flow", "Settings"]:
    """A resumed run keeps its file and its workspace, unless the user names others."""
    from babi_common.flows.loading import load_flow

    if resume:
        record = with_store(lambda store: store.flow_run(resume), settings)
        file = file or Path(record.path)
        if click.get_current_context().get_parameter_source("workspace") is ParameterSource.DEFAULT:
            own = Path(record.workspace)
            if own != settings.workspace:
                settings = settings.replace(workspace=own, workspace_named=False)
    if file is None:
        raise InputError("Name a workflow file, or a run with --resume.")
    return load_flow(file, settings), settings


def _scripted_task(suite: Path, workflow: "Flow") -> "Task":
    from babi_bench.suites.loading import load_suites

    for task in load_suites([str(suite)]):
        if task.flow and task.script and Path(task.flow).resolve() == workflow.path:
            return task
    raise InputError(f"{suite}: no task has a script and `flow: {workflow.path.name}`")


def _run(
    printer: "Printer",
    file: Path | None,
    text: str | None,
    resume: str | None,
    yes: bool,
    script: Path | None,
    settings: "Settings",
) -> "Outcome":
    import asyncio

    from babi_common.flows.running import run_flow
    from babi_common.runner import Runner
    from babi_common.session.store import new_id, open_store
    from babi_common.tasks import cancel_once
    from babi_gateway.observability import tracing
    from babi_gateway.terminal.approver import terminal_approver
    from babi_gateway.terminal.signals import on_stop
    from babi_gateway.terminal.stdin import read_prompt

    workflow, settings = _load(file, resume, settings)
    task = _scripted_task(script, workflow) if script else None
    text = text and read_prompt(text)
    if text is None and not resume:
        if task is None and workflow.reads_input:
            raise InputError("This workflow reads {{ input }}. Give it with --input TEXT.")
        text = task.prompts[0] if task else ""
    run_id, approver = resume or new_id(), terminal_approver(printer.screen)

    async def show(settings: "Settings") -> "Outcome":
        async with AsyncExitStack() as stack:
            store = open_store(settings)  # First, since the scripted model's settings have no keys.
            if task:
                from babi_bench.model.scripted import scripted_model

                url = await stack.enter_async_context(scripted_model(task.script))
                settings = settings.served_by(url).replace(model="scripted")
                print("The scripted model answers, whatever the input.", file=sys.stderr)
            runner = await stack.enter_async_context(Runner(settings, store=store))
            work = run_flow(
                runner, workflow, text, run_id=run_id, approver=approver, approve_steps=yes
            )
            running = asyncio.create_task(work)
            with (
                tracing(runner.bus),
                on_stop(lambda: cancel_once(running)),
                printer,
                runner.bus.listen(lambda _, event: printer(event), run_id),
            ):
                return await running

    return asyncio.run(show(settings))
