"""A PostgreSQL database, which gateways on several machines can share."""

import asyncio
import os
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import psycopg
from psycopg import AsyncConnection

from babi_common.errors import InputError, StorageError, UnreachableError
from babi_common.session.database import Statement, check_format
from babi_common.session.schema import MIGRATIONS
from babi_common.settings import Settings
from babi_common.tasks import uninterrupted

T = TypeVar("T")

MAX_CONNECTIONS = 8
CONNECT_SECONDS = 5
ANSWER_SECONDS = 15.0
PATIENCE_SECONDS = 4.0
"""From the start of an outage, a call tries again for this long. After that it fails at once."""
RETRY_SECONDS = 0.1

# A gateway that freezes inside a transaction must not keep a lease's row locked.
_SETUP = "SET search_path=babi; SET idle_in_transaction_session_timeout='5s'"
_MIGRATION_LOCK = int.from_bytes(b"babi")
_OWN_WORDS = {"BLOB": "BYTEA", "REAL": "DOUBLE PRECISION", "WITHOUT ROWID": ""}


class Postgres:
    """Keeps its own few connections.

    psycopg's pool would hide why it cannot connect, and wait minutes to retry after an outage.
    """

    is_local = False
    now = "date_part('epoch', clock_timestamp())"
    started = "date_part('epoch', pg_postmaster_start_time())"
    row_lock = "FOR SHARE"

    def __init__(self, settings: Settings) -> None:
        self.location = settings.database_url.partition("?")[0]
        self._url, self._keys = settings.database_url, settings.keys
        self._idle: list[AsyncConnection[Any]] = []
        self._slots = asyncio.Semaphore(MAX_CONNECTIONS)
        self._down_since: float | None = None

    async def open(self) -> None:
        try:
            await self._attempt(self._migrate)
        except psycopg.Error as error:
            raise self._failure(error) from None

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().close()

    async def read(self, query: str, *values: object) -> list[Any]:
        async def fetch(connection: AsyncConnection[Any]) -> list[Any]:
            return await (await _execute(connection, (query, values))).fetchall()

        return await uninterrupted(self._run(fetch))

    async def write(self, *statements: Statement) -> bool:
        return await uninterrupted(self._run(partial(_transact, statements)))

    async def _run(self, work: Callable[[AsyncConnection[Any]], Awaitable[T]]) -> T:
        while True:
            try:
                result = await self._attempt(work)
            except UnicodeEncodeError as error:
                raise InputError(f"{error.object!r} is not valid UTF-8 text.") from None
            except psycopg.Error as error:
                if isinstance(error, psycopg.DataError) and "NUL" in str(error):
                    raise InputError("An id or a path cannot hold a NUL character.") from None
                if not _may_pass(error):
                    raise self._failure(error) from None
                await self.close()  # They were cut too.
                self._down_since = self._down_since or time.monotonic()
                if time.monotonic() - self._down_since > PATIENCE_SECONDS:
                    raise self._failure(error, " Continue when it is back.") from None
                await asyncio.sleep(RETRY_SECONDS)
            else:
                self._down_since = None
                return result

    async def _attempt(self, work: Callable[[AsyncConnection[Any]], Awaitable[T]]) -> T:
        if self._down_since and self._slots.locked():  # Or each caller would wait out a timeout.
            raise psycopg.OperationalError("it does not answer")
        async with self._slots:
            is_new = not self._idle
            connection = await self._connect() if is_new else self._idle.pop()
            timer = asyncio.get_running_loop().call_later(ANSWER_SECONDS, _cut, connection)
            try:
                if is_new:
                    await connection.execute(_SETUP)
                result = await work(connection)
            except BaseException:
                await connection.close()
                raise
            finally:
                timer.cancel()
            self._idle.append(connection)
            return result

    async def _connect(self) -> AsyncConnection[Any]:
        return await AsyncConnection.connect(
            self._url,
            password=self._keys.database or None,
            autocommit=True,
            client_encoding="utf8",
            connect_timeout=CONNECT_SECONDS,
            fallback_application_name="babi",
        )

    async def _migrate(self, connection: AsyncConnection[Any]) -> None:
        async def value(query: str) -> Any:
            return (await (await connection.execute(query)).fetchall())[0][0]

        async with connection.transaction():
            await connection.execute(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            # Looked for first, since IF NOT EXISTS needs the right to create it.
            if not await value("SELECT count(*) FROM pg_namespace WHERE nspname='babi'"):
                await connection.execute("CREATE SCHEMA babi")
            tables = "SELECT count(*) FROM pg_tables WHERE schemaname='babi' AND tablename='format'"
            if not await value(tables):
                await connection.execute("CREATE TABLE format AS SELECT 0 AS version")
            version = check_format(await value("SELECT version FROM format"), self.location)
            for migration in MIGRATIONS[version:]:
                script = ";".join(migration)
                for word, own in _OWN_WORDS.items():
                    script = script.replace(word, own)
                await connection.execute(f"{script}; UPDATE format SET version=version+1")

    def _failure(self, error: psycopg.Error, advice: str = "") -> StorageError:
        cause = self._keys.redact(str(error).strip().partition("\n")[0].rstrip("."))
        cause = cause.rpartition("failed: ")[2].removeprefix("FATAL:").strip()
        kind = UnreachableError if _may_pass(error) else StorageError
        return kind(f"Cannot use the database {self.location}: {cause}.{advice}")


def _may_pass(error: psycopg.Error) -> bool:
    """A lost connection, a server that is stopping or full, or a deadlock."""
    timed_out = isinstance(error, psycopg.errors.IdleInTransactionSessionTimeout)
    return timed_out or isinstance(error, psycopg.OperationalError)


def _cut(connection: AsyncConnection[Any]) -> None:
    """Ends the wait for a silent server. Cancelling would ask that server to cancel."""
    with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(connection.fileno())) as own:
        own.shutdown(socket.SHUT_RDWR)


async def _execute(
    connection: AsyncConnection[Any], statement: Statement
) -> psycopg.AsyncCursor[Any]:
    query, values = statement
    return await connection.execute(query.replace("?", "%s"), values)


async def _transact(statements: tuple[Statement, ...], connection: AsyncConnection[Any]) -> bool:
    if len(statements) == 1:
        return (await _execute(connection, statements[0])).rowcount > 0
    async with connection.transaction():
        if (await _execute(connection, statements[0])).rowcount < 1:
            return False
        for statement in statements[1:]:
            await _execute(connection, statement)
        return True
