"""`babi compare`: one prompt on every backend."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from babi_gateway.cli import FAILED
from babi_gateway.cli.options import agent_options

if TYPE_CHECKING:
    from babi_bench.compare.side_by_side import Results
    from babi_common.settings import Settings


@click.command()
@click.argument("prompt")
@click.option(
    "--backend", "backends", multiple=True, metavar="NAME", help="Repeats. Default: all of them."
)
@click.option("--json", "as_json", is_flag=True, help="Print the events, each with its backend.")
@agent_options(without=("backend",))
def compare(prompt: str, backends: tuple[str, ...], as_json: bool, settings: "Settings") -> None:
    """Run one prompt on every backend, and show the results side by side.

    Each backend works in its own copy of the workspace, which is never changed. A PROMPT of - is
    read from standard input.
    """
    import asyncio

    from babi_common.backends import backend_names, load_backend
    from babi_common.events import Error
    from babi_common.provider.endpoint import resolve_endpoint
    from babi_gateway.terminal.signals import raise_on_stop

    raise_on_stop()
    resolve_endpoint(settings)  # Before the slow imports, and before waiting for input.

    from babi_bench.compare.side_by_side import show
    from babi_gateway.terminal.stdin import read_prompt

    text = read_prompt(prompt)
    names = backends or backend_names()
    for name in names:
        load_backend(name)  # Outside the loop, where Ctrl-C need not wait for it.
    try:
        results = asyncio.run(_run(text, names, as_json, settings))
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    if not as_json:
        show({name: results[name] for name in names})
    if any(isinstance(outcome, Error) for outcome, _ in results.values()):
        sys.exit(FAILED)


async def _run(prompt: str, names: Sequence[str], as_json: bool, settings: "Settings") -> "Results":
    import asyncio
    from contextlib import aclosing

    from babi_bench.compare import Comparison, compare, tagged_json
    from babi_common.events import Outcome, WorkerEvent
    from babi_common.tasks import cancel_once
    from babi_gateway.terminal.printer import Printer, print_json
    from babi_gateway.terminal.signals import on_stop

    outcomes: dict[str, Outcome] = {}
    results: Results = {}
    task = asyncio.current_task()
    assert task
    with (
        on_stop(lambda: cancel_once(task)),
        Printer("quiet" if as_json else "normal") as printer,
    ):
        async with aclosing(compare(None, prompt, backends=names, settings=settings)) as events:
            async for name, event in events:
                if as_json:
                    print_json(tagged_json(name, event))
                else:
                    printer(WorkerEvent(name, name, event))
                if isinstance(event, Outcome):
                    outcomes[name] = event
                elif isinstance(event, Comparison):
                    results[name] = outcomes[name], event
    return results
