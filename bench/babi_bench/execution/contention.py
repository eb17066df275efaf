"""Tells which trials had to compete for the machine, and keeps them from doing so needlessly."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

BRIEF_SECONDS = 0.05


@dataclass(eq=False)
class Seat:
    crowded: bool = False
    taken: bool = True


class Crowd:
    """A trial is busy from set-up to clean-up, except while it waits for a live model."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._busy: set[Seat] = set()

    @contextmanager
    def seat(self) -> Iterator[Seat]:
        seat = Seat()
        self._join(seat)
        try:
            yield seat
        finally:
            seat.taken = False
            self._busy.discard(seat)

    @contextmanager
    def away(self, seat: Seat) -> Iterator[None]:
        self._busy.discard(seat)
        try:
            yield
        finally:
            if seat.taken:
                self._join(seat)

    def _join(self, seat: Seat) -> None:
        self._busy.add(seat)
        if len(self._busy) > self._room:
            for busy in self._busy:
                busy.crowded = True


@asynccontextmanager
async def take_core(cores: asyncio.Semaphore) -> AsyncIterator[None]:
    """Brief trials only compute, so more of them than cores would cost more and end no sooner.

    One that lasts is likely waiting for something, and gives its core to the next.
    """
    await cores.acquire()
    lasting = asyncio.create_task(asyncio.sleep(BRIEF_SECONDS))
    lasting.add_done_callback(lambda _: cores.release())
    try:
        yield
    finally:
        lasting.cancel()
