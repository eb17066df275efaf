"""Gives each pairing to a free job, on this machine or on a cluster."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from itertools import cycle

from babi_bench.contestants.messages import Ready
from babi_bench.execution.budget import Budget
from babi_bench.execution.host import Host
from babi_bench.execution.plan import Pairing, Plan
from babi_bench.execution.trial import Finished
from babi_common.errors import BabiError, first_cause

Job = Callable[[Pairing], AsyncIterator[Finished]]
"""Runs one pairing at a time. Each host has `--jobs` of them."""


class HostLostError(BabiError):
    """Raised by a job that has yielded none of its pairing's trials."""


@dataclass
class Hosts:
    jobs: Sequence[Job]
    ready: dict[str, Ready]


Executor = Callable[[Plan], AbstractAsyncContextManager[Hosts]]


@asynccontextmanager
async def this_machine(plan: Plan) -> AsyncIterator[Hosts]:
    async with Host(plan) as host:
        yield Hosts([host.run] * plan.jobs, host.ready)


async def run_side_by_side(
    lanes: Iterable[Iterator[Pairing]],
    jobs: Sequence[Job],
    budget: Budget,
    save: Callable[[Finished], None],
) -> str:
    """For work that is not timed. Each lane runs its pairings one at a time, on one job."""
    try:
        async with asyncio.TaskGroup() as group:
            runs = [
                group.create_task(run_pairings(lane, [job], budget, save))
                for lane, job in zip(lanes, cycle(jobs))
            ]
    except ExceptionGroup as errors:
        raise first_cause(errors) from None
    return next(filter(None, (run.result() for run in runs)), "")


async def run_pairings(
    todo: Iterator[Pairing], jobs: Iterable[Job], budget: Budget, save: Callable[[Finished], None]
) -> str:
    """Returns why it stopped early, if it did. A lost host's pairings go to the others."""
    alive, lost, stopped = list(jobs), list[Pairing](), ""

    async def work(job: Job) -> None:
        nonlocal stopped
        while not stopped and (pairing := lost.pop() if lost else next(todo, None)):
            if stopped := budget.reached():
                return
            try:
                async for result in job(pairing):
                    save(result)
            except HostLostError as error:
                lost.append(pairing)
                alive.remove(job)
                if not alive:
                    raise BabiError(f"Every host is lost. The last: {error}") from None
                return

    while True:
        try:
            async with asyncio.TaskGroup() as group:
                for job in list(alive):
                    group.create_task(work(job))
        except ExceptionGroup as errors:
            raise first_cause(errors) from None
        if stopped or not lost:
            return stopped
