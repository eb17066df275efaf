"""A call that is safe to repeat gets two more tries after a passing failure."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from babi_common.errors import ToolError
from babi_common.provider.retries import backoff

RETRIES = 2
MAX_WAIT_SECONDS = 20.0

T = TypeVar("T")


class TransientToolError(ToolError):
    """The same call may succeed later. `wait` is the seconds that the service asks for."""

    def __init__(self, message: str, wait: float | None = None) -> None:
        self.wait = wait or 0.0
        super().__init__(f"{message}\nTry again in {wait:.0f} s." if wait else message)


async def retrying(attempt: Callable[[], Awaitable[T]], *, safe: bool = True) -> T:
    for failures in range(1, RETRIES + 1 if safe else 0):
        try:
            return await attempt()
        except TransientToolError as error:
            if error.wait > MAX_WAIT_SECONDS:
                raise
            await asyncio.sleep(max(error.wait, backoff(failures)))
    return await attempt()
