"""Reads a streamed body with a limit on silence."""

import asyncio

import aiohttp


class TimedBody:
    """Keeps one timer going, since setting one for each chunk is a tenth of a token's cost."""

    def __init__(self, content: aiohttp.StreamReader) -> None:
        self._content = content
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._deadline = 0.0
        self._bytes_before = -1

    async def read(self, seconds: float) -> bytes:
        """What has arrived, or nothing at the end. Raises `TimeoutError` after a silence."""
        content = self._content
        # Once a connection is cut, aiohttp's public reads raise and drop what came before.
        if content.exception() and (rest := content._read_nowait(-1)):
            return rest
        self._deadline, self._bytes_before = self._loop.time() + seconds, content.total_bytes
        if self._timer is None or self._deadline < self._timer.when():
            self._set_timer()
        try:
            return await content.readany()
        finally:
            self._bytes_before = -1

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _set_timer(self) -> None:
        self.close()
        self._timer = self._loop.call_at(self._deadline, self._check)

    def _check(self) -> None:
        assert self._timer is not None
        due, self._timer = self._timer.when(), None
        if self._content.total_bytes != self._bytes_before:
            return  # Nobody is waiting, or bytes have just come. The next read sets the timer.
        if self._deadline > due:
            self._set_timer()
        else:
            self._content.set_exception(TimeoutError())
