"""Babi's own engine: it starts each step as soon as those that it needs have finished."""

import asyncio
import graphlib
from collections.abc import Awaitable, Callable

from babi_common.errors import first_cause
from babi_common.stock import Results, Workflow

Engine = Callable[[Workflow], Awaitable[Results]]


async def schedule(workflow: Workflow) -> Results:
    steps = {step.name: step for step in workflow.steps}
    results: Results = {}
    sorter = graphlib.TopologicalSorter({name: step.needs for name, step in steps.items()})
    sorter.prepare()

    async def run_step(name: str) -> None:
        results[name] = await steps[name].run(results)
        sorter.done(name)
        start_ready()

    def start_ready() -> None:
        for name in sorter.get_ready():
            tasks.create_task(run_step(name))

    try:
        async with asyncio.TaskGroup() as tasks:
            start_ready()
    except ExceptionGroup as failures:
        raise first_cause(failures) from None
    return results
