"""A job's server-sent events, kept so that any reader can start from any point."""

import asyncio
import re
from array import array
from collections.abc import AsyncIterator

from babi_common.session.store import new_id

KEEP_ALIVE_SECONDS = 15.0
KEEP_ALIVE = b": keep-alive\n\n"
WRITE_BYTES = 2**16
"""In one write, or each stalled reader's socket would hold a copy of all that it has not read."""
_LINE_ENDS = re.compile(rb"\xc2\x85|\xe2\x80[\xa8\xa9]")


class Feed:
    """Readers share the bytes and keep only a position, so a stalled one blocks nothing."""

    def __init__(self) -> None:
        self.id = new_id()
        self.data = bytearray()
        self.count = 0
        self.ended = False
        self._ends = array("Q", [0])
        """Where in `data` each event ends, by its number."""
        self._prefix = f"id: {self.id}-".encode()
        self._waiting: list[asyncio.Future[None]] = []
        self._timer: asyncio.TimerHandle | None = None

    def publish(self, data: bytes) -> None:
        """Add one line of data, under the event id `FEED-NUMBER`."""
        self.append(b"%b%d\ndata: %b\n\n" % (self._prefix, self.count + 1, data))

    def append(self, frame: bytes) -> None:
        if not frame.isascii():  # JSON may hold these bare, but httpx ends a line at each.
            frame = _LINE_ENDS.sub(lambda end: b"\\u%04x" % ord(end[0].decode()), frame)
        self.data += frame
        self.count += 1
        self._ends.append(len(self.data))
        self._wake()

    def end(self) -> None:
        self.ended = True
        if self._timer:
            self._timer.cancel()
        self._wake()

    async def read(self, after: int = 0) -> AsyncIterator[bytes]:
        """What follows the event with this number, until the end."""
        loop, at = asyncio.get_running_loop(), self._ends[after]
        if self._timer is None and not self.ended:
            self._tick()
        while at < len(self.data) or not self.ended:
            if at == len(self.data):
                self._waiting.append(woken := loop.create_future())
                await woken
            if piece := bytes(self.data[at : at + WRITE_BYTES]):
                at += len(piece)
                yield piece
            elif not self.ended:
                yield KEEP_ALIVE

    def _wake(self) -> None:
        while self._waiting:
            if not (woken := self._waiting.pop()).cancelled():
                woken.set_result(None)

    def _tick(self) -> None:
        # One timer for the feed. A timeout on each wait would cost a timer for each token.
        self._wake()
        self._timer = asyncio.get_running_loop().call_later(KEEP_ALIVE_SECONDS, self._tick)
