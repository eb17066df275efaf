"""The channel: how a gateway's running job and other gateways reach each other through the store.

A job's events are its feed. The feed is stored as it grows only once somebody asks to watch it,
and otherwise in one piece, in the transaction that releases the job's lease.
"""

import hashlib
import zlib
from collections.abc import Collection, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Literal, NamedTuple

from msgspec.json import encode

from babi_common.events import Answer, ApprovalRequest
from babi_common.session.database import decoded, marks
from babi_common.session.leases import Lease
from babi_common.session.store import Store

KEPT_SECONDS = 86_400
"""How long a feed is kept. A comparison's is its record, and is kept with it."""
MAX_PRUNED = 100

Signal = Literal["watch", "stop"]

_FEEDS = "SELECT id, owner_id, ended IS NOT NULL FROM feeds"
_IS_HELD = "EXISTS (SELECT 1 FROM leases WHERE leases.id=owner_id AND token=feed_id)"


class FeedInfo(NamedTuple):
    id: str
    owner_id: str
    """The session, workflow run or comparison."""
    ended: bool


class Chunk(NamedTuple):
    """Some events in a row. Chunks may overlap, since a write that seemed to fail may not have."""

    feed_id: str
    last: int
    """The number of its last event."""
    data: bytes


class Channel:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._database = store.database

    # For the job's own gateway.

    def open(self, owner_id: str, feed_id: str) -> AbstractAsyncContextManager[Lease]:
        insert = f"INSERT INTO feeds VALUES (?,?,{self._database.now},NULL) ON CONFLICT DO NOTHING"
        return self._store.leases.hold(owner_id, (insert, (feed_id, owner_id)), token=feed_id)

    def close(self, lease: Lease, rest: Chunk) -> None:
        insert = "INSERT INTO events VALUES (?,?,?) ON CONFLICT DO NOTHING"
        lease.with_release = [
            (insert, (lease.token, rest.last, _packed(rest.data))),
            (f"UPDATE feeds SET ended={self._database.now} WHERE id=?", [lease.token]),
        ]

    def discard(self, lease: Lease) -> None:
        lease.with_release = [("DELETE FROM feeds WHERE id=?", [lease.token])]

    async def append(self, chunks: Mapping[Lease, Chunk]) -> None:
        """In one statement. The chunk of a lease that is lost is left out."""
        rows = [(c.feed_id, c.last, _packed(c.data), lease.id) for lease, c in chunks.items()]
        insert = f"""INSERT INTO events
            SELECT column1, column2, column3 FROM (VALUES {marks(rows, "(?,?,?,?)")}) v
            WHERE EXISTS (SELECT 1 FROM leases WHERE id=column4 AND token=column1)
            ON CONFLICT DO NOTHING"""
        await self._database.write((insert, [value for row in rows for value in row]))

    async def receive(self, feed_ids: Collection[str]) -> list[tuple[str, str, Answer | None]]:
        """What has come for these feeds: a signal, or an approval's id and its answer."""
        query = f"""SELECT feed_id, kind, NULL FROM signals UNION ALL
            SELECT feed_id, id, answer FROM approvals WHERE answer IS NOT NULL AND {_IS_HELD}"""
        rows = [row for row in await self._database.read(query) if row[0] in feed_ids]
        return [(to, what, body and decoded(body, Answer, "An answer")) for to, what, body in rows]

    async def acknowledge(self, signals: Collection[tuple[str, str]]) -> None:
        delete = f"DELETE FROM signals WHERE (feed_id, kind) IN (VALUES {marks(signals, '(?,?)')})"
        await self._database.write((delete, [value for row in signals for value in row]))

    async def ask(self, lease: Lease, request: ApprovalRequest, draft: str | None = None) -> None:
        """It takes over the draft of the same question, if that was left without an answer."""
        digest = hashlib.sha256(encode([request.kind, request.name, request.detail])).hexdigest()
        insert = f"""INSERT INTO approvals VALUES (?,?,?,{self._database.now},?,?,coalesce(
            (SELECT draft FROM approvals WHERE owner_id=? AND digest=? AND draft IS NOT NULL
                ORDER BY created DESC LIMIT 1), ?),
            NULL) ON CONFLICT DO NOTHING"""
        values = request.id, lease.id, lease.token, digest, encode(request), lease.id, digest
        await lease.transact((insert, (*values, None if draft is None else draft.encode())))

    async def settle(self, lease: Lease, approval_id: str) -> None:
        """The job has its answer."""
        same = "SELECT digest FROM approvals WHERE id=?"
        unanswered = f"owner_id=? AND feed_id<>? AND digest IN ({same})"
        values = approval_id, lease.id, lease.token, approval_id
        await lease.transact((f"DELETE FROM approvals WHERE id=? OR ({unanswered})", values))

    async def withdraw(self, lease: Lease, approval_id: str) -> None:
        """The job waits no longer. A draft is kept."""
        await lease.transact(("UPDATE approvals SET feed_id='' WHERE id=?", [approval_id]))

    async def prune(self) -> bool:
        """Delete a few old feeds. Returns whether there may be more."""
        long_ago = f"{self._database.now} - {KEPT_SECONDS}"
        old = f"""SELECT id FROM feeds WHERE coalesce(ended, created) < {long_ago}
            AND NOT EXISTS (SELECT 1 FROM comparisons c WHERE c.id=owner_id)
            AND NOT EXISTS (SELECT 1 FROM leases WHERE leases.id=owner_id AND token=feeds.id)
            LIMIT {MAX_PRUNED}"""
        for leftovers in (
            f"leases WHERE expires < {long_ago}",
            f"approvals WHERE draft IS NULL AND NOT {_IS_HELD} AND created < {long_ago}",
            "signals WHERE feed_id NOT IN (SELECT token FROM leases)",
        ):
            await self._database.write((f"DELETE FROM {leftovers}", ()))
        ids = [feed_id for (feed_id,) in await self._database.read(old)]
        delete = f"DELETE FROM feeds WHERE id IN ({marks(ids)})"
        return bool(ids) and await self._database.write((delete, ids))

    # For any gateway.

    async def feeds(self, feed_ids: Collection[str]) -> dict[str, FeedInfo]:
        rows = await self._database.read(f"{_FEEDS} WHERE id IN ({marks(feed_ids)})", *feed_ids)
        return {row[0]: FeedInfo(*row) for row in rows}

    async def latest(self, owner_id: str) -> FeedInfo | None:
        query = f"{_FEEDS} WHERE owner_id=? ORDER BY created DESC LIMIT 1"
        return next(map(FeedInfo._make, await self._database.read(query, owner_id)), None)

    async def chunks(self, known: Mapping[str, int]) -> Iterable[Chunk]:
        """For each feed, those with an event after the given number, in order."""
        query = f"""SELECT feed_id, last, body FROM (VALUES {marks(known, "(?,?)")}) v
            JOIN events ON feed_id=column1 AND last>column2 ORDER BY last"""
        rows = await self._database.read(query, *(value for row in known.items() for value in row))
        return (Chunk(feed_id, last, zlib.decompress(body)) for feed_id, last, body in rows)

    async def signal(self, feed_id: str, kind: Signal) -> None:
        insert = """INSERT INTO signals SELECT id, ? FROM feeds WHERE id=? AND ended IS NULL
            ON CONFLICT DO NOTHING"""
        await self._database.write((insert, (kind, feed_id)))

    async def waiting(self, owner_id: str) -> list[ApprovalRequest]:
        """The approvals that its job waits for, if that is still alive."""
        query = f"""SELECT request FROM approvals WHERE owner_id=? AND answer IS NULL
            AND {_IS_HELD} ORDER BY created"""
        rows = await self._database.read(query, owner_id)
        return [decoded(request, ApprovalRequest, "An approval") for (request,) in rows]

    async def drafts(self, owner_id: str) -> dict[str, str]:
        query = "SELECT id, draft FROM approvals WHERE owner_id=? AND draft IS NOT NULL"
        return {row[0]: row[1].decode() for row in await self._database.read(query, owner_id)}

    async def save_draft(self, owner_id: str, approval_id: str, text: str | None) -> bool:
        """Also after its job has ended without an answer, so that a restart loses no typing."""
        update = "UPDATE approvals SET draft=? WHERE id=? AND owner_id=? AND answer IS NULL"
        draft = None if text is None else text.encode()
        return await self._database.write((update, (draft, approval_id, owner_id)))

    async def answer(self, owner_id: str, approval_id: str, answer: Answer) -> bool:
        """Only the first answer counts. An edit stays as a draft until the job has taken it."""
        update = f"""UPDATE approvals SET answer=?, draft=coalesce(?, draft)
            WHERE id=? AND owner_id=? AND answer IS NULL AND {_IS_HELD}"""
        draft = None if answer.edited is None else answer.edited.encode()
        return await self._database.write((update, (encode(answer), draft, approval_id, owner_id)))

    async def asker(self, approval_id: str) -> str | None:
        """The feed of the job that asked: empty if it gave up, and None once it has its answer."""
        rows = await self._database.read("SELECT feed_id FROM approvals WHERE id=?", approval_id)
        return rows[0][0] if rows else None


def _packed(data: bytes) -> bytes:
    return zlib.compress(data, 1)
