"""The PostgreSQL server in TEST_POSTGRES_URL, which `.ci/postgres` starts, and its outages."""

import asyncio
import os
from contextlib import contextmanager, suppress

import pytest
from yarl import URL

SERVER = os.environ.get("TEST_POSTGRES_URL")


@contextmanager
def new_database():
    """The URL of an empty database."""
    if not SERVER:
        pytest.skip("needs PostgreSQL: run the tests under .ci/postgres")
    psycopg = pytest.importorskip("psycopg", reason="needs the postgres extra")
    name = f"babi_test_{os.urandom(6).hex()}"
    with psycopg.connect(SERVER, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
        try:
            yield str(URL(SERVER).with_path(name))
        finally:
            server.execute(f"DROP DATABASE {name} WITH (FORCE)")


class Link:
    """A way to the database that a test can cut, or make silent."""

    def __init__(self, database_url):
        self._target = URL(database_url)
        self._writers = set()
        self._is_cut = False
        self._flowing = asyncio.Event()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._connect, "127.0.0.1")
        self.url = str(self._target.with_port(self._server.sockets[0].getsockname()[1]))
        self.restore()
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()

    def cut(self):
        self._is_cut = True
        self._flowing.set()
        while self._writers:
            self._writers.pop().close()

    def silence(self):
        self._flowing.clear()

    def restore(self):
        self._is_cut = False
        self._flowing.set()

    async def _connect(self, reader, writer):
        if self._is_cut:
            writer.close()
            return
        back, forth = await asyncio.open_connection(self._target.host, self._target.port)
        self._writers |= {writer, forth}
        await asyncio.gather(self._pass_on(reader, forth), self._pass_on(back, writer))

    async def _pass_on(self, reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(2**16):
                await self._flowing.wait()
                writer.write(data)
        writer.close()


async def until(condition):
    """Waits for an asynchronous function to give a true value, and returns that."""
    async with asyncio.timeout(30):
        while not (value := await condition()):
            await asyncio.sleep(0.01)
    return value
