"""Cancellation that does not cut clean-up short."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakSet

T = TypeVar("T")

_cancelled: WeakSet[asyncio.Future[Any]] = WeakSet()


def cancel_once(task: asyncio.Future[Any]) -> None:
    """A second cancellation would interrupt the clean-up after the first."""
    if task not in _cancelled:
        _cancelled.add(task)
        # Not at once: the task may not have started, or the caller may be running inside it.
        task.get_loop().call_soon(task.cancel)


async def uninterrupted(work: Awaitable[T]) -> T:
    """Lets `work` end even if the caller is cancelled, and passes that cancellation on after."""
    running = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        while not running.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([running])
        running.result()  # Its own failure comes first.
        raise
