"""Tells which trials had to compete for the machine, and keeps them from doing so needlessly."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

BRIEF_SECONDS = 0.05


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


@asynccontextmanager
async def take_core(cores: asyncio.Semaphore) -> AsyncIterator[None]:
    """Brief trials only compute, so more of them than cores would cost more and end no sooner.

    A longer one is probably waiting for something, and gives its core to the next.
    """
    await cores.acquire()
    brief = asyncio.create_task(asyncio.sleep(BRIEF_SECONDS))
    brief.add_done_callback(lambda _: cores.release())
    try:
        yield
    finally:
        brief.cancel()
