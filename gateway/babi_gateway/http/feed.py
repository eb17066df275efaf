"""A job's server-sent events, kept so that any reader can start from any point."""

import asyncio
from collections.abc import AsyncIterator

from babi_common.session.store import new_id

KEEP_ALIVE_SECONDS = 15.0
KEEP_ALIVE = b": keep-alive\n\n"
BATCH_BYTES = 2**16


class Feed:
    """Readers share the frames and keep only a position, so a stalled one holds up nothing."""

    def __init__(self) -> None:
        self.id = new_id()
        self.frames: list[bytes] = []
        self.size = 0
        self.ended = False
        self._prefix = f"id: {self.id}-".encode()
        self._waiting: list[asyncio.Future[None]] = []
        self._timer: asyncio.TimerHandle | None = None

    def publish(self, data: bytes) -> None:
        """Add one line of data, under the event id `FEED-NUMBER`."""
        self.append(b"%b%d\ndata: %b\n\n" % (self._prefix, len(self.frames) + 1, data))

    def append(self, frame: bytes) -> None:
        self.frames.append(frame)
        self.size += len(frame)
        self._wake()

    def end(self) -> None:
        self.ended = True
        if self._timer:
            self._timer.cancel()
        self._wake()

    async def read(self, position: int = 0) -> AsyncIterator[bytes]:
        """The frames after the first `position`, until the end."""
        loop = asyncio.get_running_loop()
        if self._timer is None and not self.ended:
            self._tick()
        while True:
            if position < len(self.frames):
                batch = self._batch(position)
                position += len(batch)
                data = b"".join(batch)
                # In pieces, or each stalled reader's socket would hold a copy of a huge frame.
                for at in range(0, len(data), BATCH_BYTES):
                    yield data[at : at + BATCH_BYTES]
            elif self.ended:
                return
            else:
                self._waiting.append(woken := loop.create_future())
                await woken
                if position == len(self.frames) and not self.ended:
                    yield KEEP_ALIVE

    def _batch(self, start: int) -> list[bytes]:
        """As many frames as fit in one write, and at least one."""
        end, size = start + 1, len(self.frames[start])
        while end < len(self.frames) and (size := size + len(self.frames[end])) <= BATCH_BYTES:
            end += 1
        return self.frames[start:end]

    def _wake(self) -> None:
        while self._waiting:
            if not (woken := self._waiting.pop()).cancelled():
                woken.set_result(None)

    def _tick(self) -> None:
        # One timer for the feed. A timeout on each wait would cost a timer for each token.
        self._wake()
        self._timer = asyncio.get_running_loop().call_later(KEEP_ALIVE_SECONDS, self._tick)


def parse_event_id(event_id: str) -> tuple[str, int] | None:
    """The feed and the position that an event id names."""
    feed_id, _, number = event_id.strip().rpartition("-")
    if feed_id and number.isascii() and number.isdigit() and len(number) < 12:
        return feed_id, int(number)
    return None
