"""One stream for all of a session: its stored turns, the running one, and every later one."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, contextmanager, suppress
from typing import Any

from msgspec.json import encode

from babi_common.errors import NotFoundError, StorageError
from babi_common.events import Event, Outcome, Todo
from babi_common.session.channel import Channel
from babi_common.session.store import Session, Store
from babi_gateway.http import feed as feeds
from babi_gateway.http.feed import Disconnected, frame
from babi_gateway.http.polling import Poller
from babi_gateway.http.remote import SHUTTING_DOWN, Remote
from babi_gateway.http.replay import StoredTurn, read_turns, replay

TURN_EVENT = "turn"
"""In place of a feed's id, in the id of a `turn` event."""


class SessionNow(Event, tag="session"):
    """The session's state. It comes first, and again whenever it has changed between turns."""

    turn_count: int
    running: bool
    planning: bool
    todos: list[Todo]
    drafts: dict[str, str]


class Deleted(Event, tag="deleted"):
    """The session is gone, and the stream ends."""


class Changes:
    """Tells followers when their session may have changed."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._followers: dict[str, set[asyncio.Event]] = defaultdict(set)
        self._seen: dict[str, object] = {}
        self._poller = Poller(self._poll, self._followers, every=5)
        self.closed = False

    @contextmanager
    def following(self, session_id: str) -> Iterator[asyncio.Event]:
        self._followers[session_id].add(changed := asyncio.Event())
        self._poller.start()
        try:
            yield changed
        finally:
            self._followers[session_id].remove(changed)
            if not self._followers[session_id]:
                del self._followers[session_id]

    def tell(self, session_id: str) -> None:
        self._seen.pop(session_id, None)  # It may change back to what the last poll saw.
        for changed in self._followers.get(session_id, ()):
            changed.set()

    async def close(self) -> None:
        self.closed = True
        await self._poller.close()
        for session_id in self._followers:
            self.tell(session_id)

    async def _poll(self) -> None:
        ids, now = list(self._followers), {}
        try:
            versions, live = await self._store.versions(ids), await self._store.leases.live(ids)
            now = {each: (versions.get(each), live.get(each)) for each in ids}
        finally:  # After a failure all are told, and find the cause for themselves.
            for each in ids:
                if each not in now or now[each] != self._seen.get(each):
                    self.tell(each)
            self._seen = dict(now)


class Follower:
    def __init__(
        self, store: Store, channel: Channel, remote: Remote, session_id: str, first_turn: int
    ) -> None:
        self._store, self._channel, self._remote = store, channel, remote
        self._session_id = session_id
        self._state: SessionNow | None = None
        self._number = first_turn
        """Of the turn that was sent last, or is to be sent first."""
        self._sent: list[Any] = []
        """Its events so far, if they came from the transcript."""
        self._was_streamed = False
        """Whether all of it came from its feed."""

    async def read(self, changes: Changes) -> AsyncIterator[bytes]:
        with changes.following(self._session_id) as changed:
            try:
                while not changes.closed:
                    changed.clear()
                    async with aclosing(self._catch_up(changed)) as news:
                        async for piece in news:
                            yield piece
                    while not await _is_set_within(changed, feeds.KEEP_ALIVE_SECONDS):
                        yield feeds.KEEP_ALIVE
                yield frame(SHUTTING_DOWN.to_json())
            except NotFoundError:
                yield frame(Deleted().to_json())
            except StorageError as error:
                yield frame(Disconnected("storage", error.message).to_json())
            except _DisconnectedError:
                return

    async def _catch_up(self, changed: asyncio.Event) -> AsyncGenerator[bytes]:
        session, turns = await read_turns(self._store, self._session_id)
        drafts, own = await self._channel.drafts(session.id), session.state
        state = SessionNow(len(turns), turns[-1].is_running, own.planning, own.todos, drafts)
        if state != self._state:
            self._state = state
            yield frame(state.to_json())
        for turn in turns[self._number - 1 :]:
            if turn.number != self._number:
                self._number, self._sent, self._was_streamed = turn.number, [], False
            is_live = turn.is_running and not self._was_streamed
            if is_live and (feed := await self._remote.feed(turn.record.id)):
                yield _mark(session, turn)
                async with aclosing(feed.read()) as pieces:
                    async for piece in pieces:
                        yield piece
                if feed.postscript and not feed.is_lost:
                    raise _DisconnectedError
                # The transcript has more of a lost turn than its feed may have.
                self._sent, self._was_streamed = [], not feed.is_lost
                changed.set()
            else:
                yield self._news(session, turn, await replay(self._store, session, turn))

    def _news(self, session: Session, turn: StoredTurn, events: list[Any]) -> bytes:
        if self._was_streamed:
            ends = (at for at, event in enumerate(events, 1) if isinstance(event, Outcome))
            self._sent = events[: next(ends, len(events))]
            self._was_streamed = turn.is_running
        sent, self._sent = self._sent, events
        if sent and events[: len(sent)] == sent:
            return b"".join(frame(encode(event)) for event in events[len(sent) :])
        return _mark(session, turn) + b"".join(frame(encode(event)) for event in events)


class _DisconnectedError(Exception):
    """The feed has said why."""


def _mark(session: Session, turn: StoredTurn) -> bytes:
    return frame(turn.head(session).to_json(), f"{TURN_EVENT}-{turn.number}")


async def _is_set_within(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
