"""Carries events from turns to their listeners, without ever making a turn wait."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

from babi_common.errors import BabiError
from babi_common.events import Event

Listener = Callable[[str, Event], None]

MAX_BACKLOG = 200_000

log = logging.getLogger(__name__)


class FellBehindError(BabiError):
    code = "fell_behind"


class Subscription:
    """A session's events in order. A reader too far behind gets an error, never a gap."""

    def __init__(self, max_backlog: int) -> None:
        self._backlog: deque[Event] = deque()
        self._max_backlog = max_backlog
        self._arrived = asyncio.Event()
        self._overflowed = False

    def push(self, _session_id: str, event: Event) -> None:
        if not self._backlog:
            self._arrived.set()
        if self._overflowed or len(self._backlog) >= self._max_backlog:
            self._overflowed = True
        else:
            self._backlog.append(event)

    def ready(self) -> Event | None:
        """The next event if it is here, which costs less than awaiting it."""
        return self._backlog.popleft() if self._backlog else None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._backlog:
            if self._overflowed:
                raise FellBehindError(
                    f"This reader fell {self._max_backlog:,} events behind and missed the rest. "
                    "The session's transcript is complete."
                )
            self._arrived.clear()
            await self._arrived.wait()
        return self._backlog.popleft()


class Bus:
    def __init__(self) -> None:
        # Tuples, so that a listener may come or go while an event is being published.
        self._listeners: dict[str | None, tuple[Listener, ...]] = {}

    def publish(self, session_id: str, event: Event) -> None:
        for listener in self._listeners.get(session_id, ()) + self._listeners.get(None, ()):
            try:
                listener(session_id, event)
            except Exception:
                log.exception("An event listener failed")

    @contextmanager
    def listen(self, listener: Listener, session_id: str | None = None) -> Iterator[None]:
        """Call a quick, non-blocking function with each event of one session, or of all."""
        self._listeners[session_id] = (*self._listeners.get(session_id, ()), listener)
        try:
            yield
        finally:
            others = list(self._listeners.pop(session_id))
            others.remove(listener)
            if others:
                self._listeners[session_id] = tuple(others)

    @contextmanager
    def subscribe(self, session_id: str, max_backlog: int = MAX_BACKLOG) -> Iterator[Subscription]:
        """Queue a session's events for a reader that goes at its own pace."""
        subscription = Subscription(max_backlog)
        with self.listen(subscription.push, session_id):
            yield subscription
