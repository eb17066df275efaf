"""Reaches a job wherever it runs or ran: its events, its approvals, and the way to stop it."""

import asyncio
from contextlib import suppress
from weakref import WeakValueDictionary

from babi_bench.compare import tagged_json
from babi_common.errors import (
    BabiError,
    InputError,
    NotFoundError,
    SessionBusyError,
    StorageError,
)
from babi_common.events import Answer, ApprovalRequest, Error
from babi_common.features.plans import plan_steps
from babi_common.session.channel import Channel, FeedInfo
from babi_common.session.store import Store
from babi_gateway.http import polling
from babi_gateway.http.feed import Disconnected, Feed, frame
from babi_gateway.http.jobs import Jobs
from babi_gateway.http.replay import LOST

LOST_EVENT = "lost"
"""In place of a number, in the id of the event that says that a job's gateway has died."""
SHUTTING_DOWN = Disconnected("shutting_down", "This gateway is shutting down.")


class Remote:
    def __init__(self, store: Store, channel: Channel, jobs: Jobs) -> None:
        self._store, self._channel, self._jobs = store, channel, jobs
        self._mirrors: WeakValueDictionary[str, Feed] = WeakValueDictionary()
        """Copies of other gateways' feeds. All readers of one share it, and it goes with them."""
        self._poller = polling.Poller(self._poll, self._mirrors)
        self._closed = False

    async def feed(self, feed_id: str) -> Feed | None:
        """None if it is no longer kept, or is that of a process that is no gateway."""
        if job := self._jobs.by_feed.get(feed_id):
            return job.feed
        if feed := self._mirrors.get(feed_id):
            return feed
        info = (await self._channel.feeds([feed_id])).get(feed_id)
        return info and await self._mirror(info)

    async def latest_feed(self, owner_id: str) -> Feed | None:
        info = await self._channel.latest(owner_id)
        return info and await self.feed(info.id)

    async def interrupt(self, owner_id: str) -> bool:
        """Returns when it has stopped, or False if nothing was running."""
        if job := self._jobs.running.get(owner_id):
            job.interrupt()
            await job.finished.wait()
            return True
        if (token := await self._running(owner_id)) is None:
            return False
        await self._channel.signal(token, "stop")
        if not await self._channel.feeds([token]) and await self._running(owner_id) == token:
            raise SessionBusyError(
                f"{owner_id} runs in a terminal or a program, or as a part of another session or "
                "of a workflow. Stop it there."
            )
        while await self._running(owner_id) == token:
            await asyncio.sleep(polling.POLL_SECONDS)
        return True

    async def waiting(self, owner_id: str) -> list[ApprovalRequest]:
        return await self._channel.waiting(owner_id) if await self._running(owner_id) else []

    async def answer(self, owner_id: str, approval_id: str, answer: Answer) -> None:
        """Returns when the job has taken the answer."""
        missing = NotFoundError(f"No approval {approval_id!r} is waiting in session {owner_id!r}.")
        request = next((r for r in await self.waiting(owner_id) if r.id == approval_id), None)
        if request is None:
            raise missing
        _refuse_emptied(request, answer)
        if not await self._channel.answer(owner_id, approval_id, answer):
            raise missing
        pause = polling.POLL_SECONDS / 2
        if job := self._jobs.running.get(owner_id):
            job.answer(approval_id, answer)
            pause /= 10
        while True:
            await asyncio.sleep(pause)
            token = await self._running(owner_id)  # First, since the job may end just after.
            if (asker := await self._channel.asker(approval_id)) is None:
                return
            if asker != token:
                raise BabiError("The turn ended before the answer reached it.", code="interrupted")

    async def close(self) -> None:
        self._closed = True
        await self._poller.close()
        self._disconnect(SHUTTING_DOWN)

    async def _running(self, owner_id: str) -> str | None:
        return (await self._store.leases.live([owner_id])).get(owner_id)

    async def _mirror(self, info: FeedInfo) -> Feed:
        feed = Feed(info.id, info.owner_id)
        if not info.ended:
            await self._channel.signal(info.id, "watch")
        await self._update([feed])
        if self._closed and not feed.ended:
            feed.end(frame(SHUTTING_DOWN.to_json()))
        if feed.ended:
            return feed
        self._poller.start()
        return self._mirrors.setdefault(feed.id, feed)

    async def _poll(self) -> None:
        try:
            await self._update(list(self._mirrors.values()))
        except StorageError as error:
            self._disconnect(Disconnected("storage", error.message))
        for feed in list(self._mirrors.values()):
            if feed.ended:
                del self._mirrors[feed.id]

    async def _update(self, feeds: list[Feed]) -> None:
        """A feed ends in the transaction that releases its lease, so one with neither is lost."""
        by_id, leases = {feed.id: feed for feed in feeds}, self._store.leases
        stored = await self._channel.feeds(by_id)
        unended = [info for info in stored.values() if not info.ended]
        live = await leases.live({info.owner_id for info in unended})
        unheld = [info for info in unended if live.get(info.owner_id) != info.id]
        lost = {info.id for info in unheld if await leases.revoke(info.owner_id, info.id)}
        if lost:
            stored = await self._channel.feeds(by_id)
        for chunk in await self._channel.chunks({feed.id: feed.count for feed in feeds}):
            by_id[chunk.feed_id].extend(chunk)
        for feed in feeds:
            if feed.id not in stored or stored[feed.id].ended:
                feed.end()
            elif feed.id in lost:
                feed.end(await self._last_events_of_lost(feed))
                feed.is_lost = True

    async def _last_events_of_lost(self, feed: Feed) -> bytes:
        error = Error("lost", LOST, session_id=feed.owner_id)
        lines = [error.to_json()]
        with suppress(NotFoundError):
            record = await self._store.comparison(feed.owner_id)
            lines = [tagged_json(b, error) for b in record.backends if b not in record.endings]
        return b"".join(frame(line, f"{feed.id}-{LOST_EVENT}") for line in lines)

    def _disconnect(self, why: Disconnected) -> None:
        while self._mirrors:
            self._mirrors.popitem()[1].end(frame(why.to_json()))


def _refuse_emptied(request: ApprovalRequest, answer: Answer) -> None:
    """The job would not act on it, although the approval would show as given."""
    if answer.decision == "no" or answer.edited is None or request.kind == "tool":
        return
    if not (plan_steps(answer.edited) if request.kind == "plan" else answer.edited.strip()):
        what = "plan has no steps" if request.kind == "plan" else "prompt is empty"
        raise InputError(f"The edited {what}. Write some, or answer `no`.")
