"""A job's server-sent events, kept so that any reader can start from any point."""

import asyncio
import re
from array import array
from collections.abc import AsyncGenerator
from typing import Literal

from babi_common.events import Event
from babi_common.session.channel import Chunk

KEEP_ALIVE_SECONDS = 15.0
KEEP_ALIVE = b": keep-alive\n\n"
WRITE_BYTES = 2**16
"""In one write, or each stalled reader's socket would hold a copy of all that it has not read."""
_LINE_ENDS = re.compile(rb"\xc2\x85|\xe2\x80[\xa8\xa9]")


class Disconnected(Event, tag="disconnected"):
    """This gateway can send no more of the stream. The work may continue: follow it again."""

    code: Literal["storage", "shutting_down"]
    message: str


def frame(data: bytes, event_id: str = "") -> bytes:
    return _one_line(b"%bdata: %b\n\n" % (f"id: {event_id}\n".encode() if event_id else b"", data))


def _one_line(data: bytes) -> bytes:
    """JSON may hold these characters bare, but httpx ends a line at each."""
    if data.isascii():
        return data
    return _LINE_ENDS.sub(lambda end: b"\\u%04x" % ord(end[0].decode()), data)


class Feed:
    """Readers share the bytes and keep only a position, so a stalled one blocks nothing."""

    def __init__(self, feed_id: str, owner_id: str) -> None:
        self.id = feed_id
        self.owner_id = owner_id
        """The session, workflow run or comparison."""
        self.count = 0
        self.is_paused = False
        """Readers get no new event until it ends."""
        self.ended = False
        self.is_lost = False
        """Its gateway died."""
        self.postscript = b""
        """Why it ended without its last event. Every reader gets this, wherever it began."""
        self._data = bytearray()
        self._readable = 0
        self._ends = array("Q", [0])
        """Where in the data each event ends, by its number."""
        self._prefix = f"id: {feed_id}-".encode()
        self._waiting: list[asyncio.Future[None]] = []
        self._timer: asyncio.TimerHandle | None = None

    def publish(self, data: bytes) -> None:
        """Add one line of data, under the event id `FEED-NUMBER`."""
        self.append(b"%b%d\ndata: %b\n\n" % (self._prefix, self.count + 1, data))

    def append(self, frame: bytes) -> None:
        self._data += _one_line(frame)
        self.count += 1
        self._ends.append(len(self._data))
        if not self.is_paused:
            self._wake()

    def chunk(self, after: int) -> Chunk:
        return Chunk(self.id, self.count, bytes(self._data[self._ends[after] :]))

    def extend(self, chunk: Chunk) -> None:
        frames = chunk.data.split(b"\n\n")[:-1]
        for each in frames[len(frames) - (chunk.last - self.count) :]:
            self.append(each + b"\n\n")

    def end(self, postscript: bytes = b"") -> None:
        self.ended, self.is_paused, self.postscript = True, False, postscript
        if self._timer:
            self._timer.cancel()
        self._wake()

    async def read(self, after: int = 0) -> AsyncGenerator[bytes]:
        """What follows the event with this number, until the end."""
        while self.count < after and not self.ended:  # The reader saw more at another gateway.
            await self._next_change()
        at = self._ends[min(after, self.count)]
        while at < self._readable or not self.ended:
            if at >= self._readable:
                await self._next_change()
            if piece := bytes(self._data[at : min(at + WRITE_BYTES, self._readable)]):
                at += len(piece)
                yield piece
            elif not self.ended:
                yield KEEP_ALIVE
        if self.postscript:
            yield self.postscript

    def _next_change(self) -> asyncio.Future[None]:
        loop = asyncio.get_running_loop()
        # One timer for the feed. A timeout on each wait would cost a timer for each token.
        self._timer = self._timer or loop.call_later(KEEP_ALIVE_SECONDS, self._tick)
        self._waiting.append(woken := loop.create_future())
        return woken

    def _wake(self) -> None:
        if not self.is_paused:
            self._readable = len(self._data)
        while self._waiting:
            if not (woken := self._waiting.pop()).cancelled():
                woken.set_result(None)

    def _tick(self) -> None:
        self._timer = None
        self._wake()
