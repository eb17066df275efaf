"""The parts of a reply that have arrived, and that a framework has not taken yet.

A framework's work is for each chunk, so one that has fallen behind gets its deltas joined.
"""

import asyncio
import time
from collections import deque

from babi_common.provider.codec import Delta, Reply

Part = Delta | Reply | Exception

BEHIND_SECONDS = 0.05
"""A framework has fallen behind when a delta has waited for it this long."""
LATE_SECONDS = 0.001
MAX_LATE_WAKES = 3
"""The process is overloaded when a reader wakes late this many times in a row."""
PAUSE_SECONDS = 0.2
"""Deltas then collect for this long, which leaves time for turns that have shown nothing yet."""


class Backlog:
    def __init__(self) -> None:
        self._parts: deque[tuple[float, Part]] = deque()
        self._waiting: asyncio.Future[float] | None = None
        self._pause: asyncio.TimerHandle | None = None
        self._late_wakes = 0
        self._has_ended = False

    def put(self, part: Part) -> None:
        self._parts.append((time.monotonic(), part))
        self._has_ended = not isinstance(part, Delta)
        if self._has_ended or not self._pause:
            self._wake()

    async def get(self) -> Part:
        parts = self._parts
        if self._late_wakes >= MAX_LATE_WAKES and not self._has_ended:
            self._pause = asyncio.get_running_loop().call_later(PAUSE_SECONDS, self._wake)
            try:
                await self._wait()
            finally:
                self._pause.cancel()
                self._pause = None
        if not parts:
            await self._wait()
        since, first = parts.popleft()
        if not (parts and isinstance(first, Delta) and time.monotonic() - since > BEHIND_SECONDS):
            return first
        texts = [first.text]
        while parts and isinstance(following := parts[0][1], type(first)):
            texts.append(following.text)
            parts.popleft()
        return type(first)("".join(texts))

    def _wake(self) -> None:
        if self._waiting and not self._waiting.done():
            self._waiting.set_result(time.monotonic())

    async def _wait(self) -> None:
        self._waiting = asyncio.get_running_loop().create_future()
        woken = await self._waiting
        is_late = time.monotonic() - woken > LATE_SECONDS
        self._late_wakes = self._late_wakes + 1 if is_late else 0
