"""Tells which trials had to compete for the machine, so that their timings are not used."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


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
