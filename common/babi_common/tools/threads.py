"""Runs a synchronous tool in a thread, which an interrupt cannot stop."""

import asyncio
import concurrent.futures
import contextvars
import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from babi_common.agent.context import Context
from babi_common.events import Notice
from babi_common.tasks import uninterrupted

NOTICE_SECONDS = 0.5
LOG_SECONDS = 3.0
"""From then on, the terminal takes another Ctrl-C to mean "end at once"."""

log = logging.getLogger(__name__)

T = TypeVar("T")


async def run_in_thread(
    context: Context, name: str, work: Callable[[], T], *, read_only: bool = False
) -> T:
    """If cancelled, waits for work that can write, or it could undo what a later turn does.

    Work that only reads is left behind, in a thread that does not delay the process's exit.
    """
    result: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        try:
            result.set_result(work())
        except StopIteration as error:  # An asyncio future cannot hold it, and would never end.
            result.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            result.set_exception(error)

    result.set_running_or_notify_cancel()
    threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    try:
        return await asyncio.wrap_future(result)
    except asyncio.CancelledError:
        if not read_only:
            await _wait(context, name, asyncio.wrap_future(result))
        raise


async def _wait(context: Context, name: str, running: asyncio.Future[T]) -> None:
    notice = Notice(f"Waiting for {name}, which cannot be stopped and may still change files.")
    # Logged too, for a quiet run and for a program that has stopped reading events.
    warning = f"Still waiting for {name}. Press Ctrl-C again to end Babi without waiting."
    later = asyncio.get_running_loop().call_later
    timers = later(NOTICE_SECONDS, context.emit, notice), later(LOG_SECONDS, log.warning, warning)
    with suppress(BaseException):  # The call ends as interrupted, whatever its result.
        await uninterrupted(running)
    for timer in timers:
        timer.cancel()
