"""Ctrl-C, `kill` and a closed terminal all mean the same: stop, and close cleanly."""

import asyncio
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

GRACE_SECONDS = 3.0


class StoppedError(Exception):
    """A signal asks a chat to end."""


def _stop_signals() -> list[signal.Signals]:
    under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])]


def raise_on_stop() -> None:
    """Have each stop signal raise `KeyboardInterrupt`, for the time before a loop runs."""
    for number in _stop_signals():
        signal.signal(number, signal.default_int_handler)


@contextmanager
def on_stop(stop: Callable[[], object]) -> Iterator[list[int]]:
    """Call `stop` in the running loop on each stop signal. Gives the signals received so far.

    One that comes long after the first ends the process: its clean-up is stuck.
    """
    loop = asyncio.get_running_loop()
    received: list[int] = []
    first_at = 0.0

    def handle(number: int, _frame: object) -> None:
        nonlocal first_at
        first_at = first_at or time.monotonic()
        if time.monotonic() - first_at > GRACE_SECONDS:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        received.append(number)
        loop.call_soon_threadsafe(stop)

    # Not the loop's own handlers: those do not nest, and cannot run while the loop is blocked.
    before = {number: signal.signal(number, handle) for number in _stop_signals()}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
