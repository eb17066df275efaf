"""Tells which trials had to compete for the machine, and keeps them from doing so needlessly."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from babi_common.processes import is_running

SAMPLE_SECONDS = 0.017
SAMPLES_ASLEEP = 3
"""In a row. Then a trial counts as waiting."""


@dataclass(eq=False)
class Slot:
    contended: bool = False
    in_use: bool = True


class Contention:
    """A trial is busy from set-up to clean-up, except while it waits for a live model."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._busy: set[Slot] = set()

    @contextmanager
    def slot(self) -> Iterator[Slot]:
        slot = Slot()
        self._mark_busy(slot)
        try:
            yield slot
        finally:
            slot.in_use = False
            self._busy.discard(slot)

    @contextmanager
    def idle(self, slot: Slot) -> Iterator[None]:
        self._busy.discard(slot)
        try:
            yield
        finally:
            if slot.in_use:
                self._mark_busy(slot)

    def _mark_busy(self, slot: Slot) -> None:
        self._busy.add(slot)
        if len(self._busy) > self._capacity:
            for busy in self._busy:
                busy.contended = True


@dataclass
class Core:
    worker: int | None = None
    """The id of the process that uses it. None while that one starts."""


@asynccontextmanager
async def take_core(cores: asyncio.Semaphore | None) -> AsyncIterator[Core]:
    """More trials that compute than cores would need more workers, and end no sooner.

    So a trial holds a core until it ends, or until its worker waits for something.
    """
    core = Core()
    if cores is None:
        yield core
        return
    await cores.acquire()
    holding = asyncio.create_task(_until_waiting(core))
    holding.add_done_callback(lambda _: cores.release())
    try:
        yield core
    finally:
        holding.cancel()


async def _until_waiting(core: Core) -> None:
    asleep = 0
    while asleep < SAMPLES_ASLEEP:
        await asyncio.sleep(SAMPLE_SECONDS)
        asleep = 0 if core.worker is None or is_running(core.worker) else asleep + 1
