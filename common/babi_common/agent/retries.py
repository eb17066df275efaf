"""Tries a call that only reads again, after a failure that may pass."""

import asyncio
import errno
from collections.abc import Awaitable, Callable
from typing import TypeVar

from babi_common.errors import BabiError, TransientToolError
from babi_common.provider.retries import backoff

RETRIES = 2
MAX_WAIT_SECONDS = 20.0
TRANSIENT_STATUSES = (408, 425, 429, 500, 502, 503, 504)
TRANSIENT_ERRNOS = (errno.EAGAIN, errno.EBUSY, errno.EINTR, errno.ESTALE, errno.ETIMEDOUT)

# By name, since each HTTP library has classes of its own, and none is imported for this.
_TRANSIENT_CLASSES = (
    "ConnectionError",
    "NetworkError",
    "Timeout",
    "TimeoutError",
    "TimeoutException",
)

T = TypeVar("T")


async def retrying(attempt: Callable[[], Awaitable[T]], *, safe: bool = True) -> T:
    """With `safe=False`, the one attempt is not repeated."""
    for failures in range(1, RETRIES + 1 if safe else 0):
        try:
            return await attempt()
        except Exception as error:
            wait = error.wait if isinstance(error, TransientToolError) else 0
            if wait > MAX_WAIT_SECONDS or not _is_transient(error):
                raise
            await asyncio.sleep(max(wait, backoff(failures)))
    return await attempt()


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, BabiError):
        return isinstance(error, TransientToolError)
    answer = getattr(error, "response", error)
    status = getattr(answer, "status_code", None) or getattr(answer, "status", None)
    cause = getattr(error, "reason", None)  # urllib wraps what the socket raised.
    return (
        status in TRANSIENT_STATUSES
        or getattr(error, "errno", None) in TRANSIENT_ERRNOS
        or any(kind.__name__.endswith(_TRANSIENT_CLASSES) for kind in type(error).__mro__)
        or (isinstance(cause, OSError) and _is_transient(cause))
    )
