"""Gateways learn of each other by polling the store, with one query for all that they wait for."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sized

from babi_common.errors import StorageError

POLL_SECONDS = 0.05

log = logging.getLogger(__name__)


class Poller:
    """Polls only while there is something in `wanted`, so an idle gateway sends no query."""

    def __init__(self, poll: Callable[[], Awaitable[None]], wanted: Sized, every: int = 1) -> None:
        self._poll, self._wanted, self._every = poll, wanted, every
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _run(self) -> None:
        while self._wanted and not (self._task and self._task.cancelling()):
            await asyncio.sleep(POLL_SECONDS * self._every)
            try:
                if self._wanted:
                    await self._poll()
            except StorageError:
                pass  # Whoever needs the store next reports it.
            except Exception:
                log.exception("A poll of the store failed")
