"""A lease is the sole right to write to a session, a workflow run or a comparison."""

import asyncio
import os
import platform
import re
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, suppress

from babi_common.errors import (
    BabiError,
    InputError,
    SessionBusyError,
    StorageError,
    UnreachableError,
)
from babi_common.processes import has_ended
from babi_common.session.database import Database, Statement, marks
from babi_common.tasks import uninterrupted

LEASE_SECONDS = 8.0
"""A lease that is not renewed for this long may be taken by another process."""
RESTART_SECONDS = 3.0
"""After a database server starts, holders have this long to store what they could not."""
RETRY_SECONDS = 0.2


class LeaseLostError(StorageError):
    code = "lost"


def new_id() -> str:
    return secrets.token_hex(6)


def busy(lease_id: str) -> SessionBusyError:
    return SessionBusyError(
        f"Session {lease_id} is in the middle of a turn. Wait for it or stop it."
    )


class Lease:
    def __init__(self, database: Database, lease_id: str, token: str) -> None:
        self.id = lease_id
        self.token = token
        """New each time that the lease is taken."""
        self.lost: BabiError | None = None
        """Why its work must stop: it was taken over, cannot be renewed, or its process ends."""
        self.on_lost: Callable[[], object] = lambda: None
        self.with_release: list[Statement] = []
        """To write in the transaction that releases it."""
        self._database = database
        self._unwritten: list[Callable[[], Awaitable[None]]] = []

    async def write(self, first: Statement, *others: Statement) -> None:
        """Write only if the lease is still held. `first` must have a WHERE clause.

        That clause comes last in it, or before ON CONFLICT.
        """
        query, conflict, action = first[0].partition(" ON CONFLICT")
        held = f"EXISTS (SELECT 1 FROM leases WHERE id=? AND token=? {self._database.row_lock})"
        guarded = (f"{query} AND {held}{conflict}{action}", (*first[1], self.id, self.token))
        if not await self._database.write(guarded, *others):
            raise self.taken_over()

    async def transact(self, *statements: Statement) -> None:
        """The same for any statements, at the cost of one more."""
        await self.write(("UPDATE leases SET token=token WHERE id=?", [self.id]), *statements)

    async def insist(self, write: Callable[[], Awaitable[None]]) -> None:
        """A last write. If it fails, it is tried again in the background, before the release."""
        try:
            await write()
        except LeaseLostError:
            raise
        except StorageError:
            self._unwritten.append(write)
            raise

    def taken_over(self) -> LeaseLostError:
        return LeaseLostError(f"Another process has taken over {self.id}, so this one stopped.")

    def lose(self, cause: BabiError) -> None:
        if not self.lost:
            self.lost = cause
            self.on_lost()

    @property
    def has_unwritten(self) -> bool:
        return bool(self._unwritten)

    async def release(self) -> None:
        """After a failure it can be tried again."""
        with suppress(LeaseLostError):
            for write in self._unwritten:
                await write()
        release = "DELETE FROM leases WHERE id=? AND token=?", (self.id, self.token)
        await self._database.write(release, *self.with_release)


class Leases:
    """One process's leases. Times are the database's, so machines' clocks may differ."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._holder = f"{platform.node()} {os.getpid()} {new_id()}"
        self._taking: set[str] = set()
        self.held: dict[str, Lease] = {}
        self._unreleased: dict[str, Lease] = {}
        self._releasing: asyncio.Task[None] | None = None
        self._is_closed = False
        """Cancelling the tasks is not enough: a write that then fails raises its own error."""

    def open(self) -> None:
        self._is_closed = False
        self._renewing = asyncio.create_task(self._keep_renewing())

    async def close(self) -> None:
        self._is_closed = True
        tasks = [task for task in (self._renewing, self._releasing) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._release_leftovers()

    @asynccontextmanager
    async def hold(
        self, lease_id: str, *also: Statement, token: str = "", parent_id: str | None = None
    ) -> AsyncIterator[Lease]:
        """`also` is written in the transaction that takes it."""
        if not re.fullmatch(r"\w[\w.:-]{0,127}", lease_id) or len(lease_id.encode()) > 200:
            raise InputError("A session id is 1 to 128 letters, digits and `_ . : -`.")
        if lease_id in self._taking or lease_id in self.held:
            raise busy(lease_id)
        lease = Lease(self._database, lease_id, token or new_id())
        self._taking.add(lease_id)
        try:
            await self._release_leftover(lease_id)
            await self._take(lease, parent_id, also)
        except asyncio.CancelledError:  # It may have been taken all the same.
            await uninterrupted(self._release(lease))
            raise
        finally:
            self._taking.remove(lease_id)
        self.held[lease_id] = lease
        try:
            yield lease
        finally:
            try:
                await self._release(lease)
            finally:
                del self.held[lease_id]

    async def live(self, lease_ids: Collection[str]) -> dict[str, str]:
        """The token of each of these that a living process holds."""
        query = f"SELECT id, token, holder FROM leases WHERE id IN ({marks(lease_ids)})"
        query += f" AND NOT ({self._expired})"
        rows = await self._database.read(query, *lease_ids) if lease_ids else []
        return {lease_id: token for lease_id, token, holder in rows if not self._is_dead(holder)}

    async def revoke(self, lease_id: str, token: str) -> bool:
        """Take it from a holder that is not `live`, in case that one is only stalled."""
        if (await self.live([lease_id])).get(lease_id) == token:
            return False
        await self._database.write(("DELETE FROM leases WHERE id=? AND token=?", (lease_id, token)))
        return True

    @property
    def _expired(self) -> str:
        now, started = self._database.now, self._database.started
        return f"leases.expires < {now} AND {started} + {RESTART_SECONDS} < {now}"

    def _is_dead(self, holder: str) -> bool:
        """A holder on this machine that was killed need not be waited for.

        Only a local database proves that it is this machine: host names repeat.
        """
        if holder == self._holder or not self._database.is_local:
            return False
        host, pid, _ = holder.rsplit(" ", 2)
        return host == platform.node() and has_ended(int(pid))

    async def _take(self, lease: Lease, parent_id: str | None, also: tuple[Statement, ...]) -> None:
        # It expires no later than its parent's, so whoever takes that one over can take this too.
        take = f"""INSERT INTO leases VALUES (?,?,?,coalesce(
                (SELECT expires FROM leases WHERE id=? AND holder=?),
                {self._database.now} + {LEASE_SECONDS}))
            ON CONFLICT (id) DO UPDATE
            SET token=excluded.token, holder=excluded.holder, expires=excluded.expires
            WHERE {self._expired} OR leases.holder IN (?, excluded.holder)"""
        values = lease.id, lease.token, self._holder, parent_id, self._holder
        if await self._database.write((take, (*values, "")), *also):
            return
        rows = await self._database.read("SELECT holder FROM leases WHERE id=?", lease.id)
        dead = next((holder for (holder,) in rows if self._is_dead(holder)), "")
        if not await self._database.write((take, (*values, dead)), *also):
            raise busy(lease.id)

    async def _release(self, lease: Lease) -> None:
        if not lease.has_unwritten:
            with suppress(StorageError):
                return await lease.release()
        self._unreleased[lease.id] = lease
        if not self._releasing or self._releasing.done():
            self._releasing = asyncio.create_task(self._keep_releasing())
        return None

    async def _keep_releasing(self) -> None:
        while self._unreleased and not self._is_closed:
            await asyncio.sleep(RETRY_SECONDS)
            await self._release_leftovers()

    async def _release_leftovers(self) -> None:
        for lease_id in list(self._unreleased):
            try:
                await self._release_leftover(lease_id)
            except UnreachableError:
                return
            except StorageError:
                continue

    async def _release_leftover(self, lease_id: str) -> None:
        if lease := self._unreleased.get(lease_id):
            await lease.release()
            if self._unreleased.get(lease_id) is lease:
                del self._unreleased[lease_id]

    async def _keep_renewing(self) -> None:
        while not self._is_closed:
            await asyncio.sleep(LEASE_SECONDS / 4)
            if held := list(self.held.values()):
                # Others may take over once the rest of the leases' time has passed.
                deadline = asyncio.get_running_loop().call_later(
                    LEASE_SECONDS * 5 / 8, self._give_up, held, None
                )
                try:
                    await self._renew(held)
                except StorageError as error:
                    self._give_up(held, error)
                finally:
                    deadline.cancel()

    async def _renew(self, held: list[Lease]) -> None:
        ids = [*self.held, *self._unreleased]
        renew = f"UPDATE leases SET expires={self._database.now} + {LEASE_SECONDS}"
        renew += f" WHERE holder=? AND id IN ({marks(ids)})"
        await self._database.write((renew, (self._holder, *ids)))
        rows = await self._database.read("SELECT token FROM leases WHERE holder=?", self._holder)
        tokens = {token for (token,) in rows}
        for lease in held:
            if lease.token not in tokens:
                lease.lose(lease.taken_over())

    def _give_up(self, held: list[Lease], error: StorageError | None) -> None:
        """While a local file cannot be written, no other process can take over either."""
        if not self._database.is_local:
            silent = f"The database {self._database.location} does not answer."
            for lease in held:
                lease.lose(error or UnreachableError(f"{silent} Continue when it is back."))
