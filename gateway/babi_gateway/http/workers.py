"""`babi serve --workers N`: processes that accept on one socket and share the store.

Each gets its settings over a socket of its own, answers when it is ready, and stops when that
socket closes, so none outlives its parent.
"""

import asyncio
import os
import pickle
import socket
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import click

from babi_common.errors import BabiError
from babi_common.settings import Settings, withheld_variables
from babi_gateway.http.service import Options
from babi_gateway.observability import SHARED_METRICS_VARIABLE

READY = b"ready\n"
RESTART_SECONDS = 1.0
"""After a worker that failed to start."""

# With -P, no module of the workspace is imported in place of ours.
_COMMAND = (sys.executable, "-P", "-c", "from babi_gateway.http.server import work; work()")


@asynccontextmanager
async def running_workers(
    settings: Settings, options: Options, listener: socket.socket
) -> AsyncIterator[None]:
    """Enters when all are ready. A worker that dies later is replaced."""
    stopping = asyncio.Event()
    with tempfile.TemporaryDirectory(prefix="babi-metrics-") as metrics:
        workers = [_Worker(settings, options, listener, metrics) for _ in range(options.workers)]
        keepers: list[asyncio.Task[None]] = []
        try:
            for failure in await asyncio.gather(*(worker.start() for worker in workers)):
                if failure:
                    raise BabiError(failure)
            keepers = [asyncio.create_task(worker.keep_running(stopping)) for worker in workers]
            yield
        finally:
            stopping.set()
            listener.close()  # Or a connection would wait for a worker that never comes.
            await asyncio.gather(*(worker.stop() for worker in workers))
            await asyncio.gather(*keepers)


class _Worker:
    def __init__(
        self, settings: Settings, options: Options, listener: socket.socket, metrics: str
    ) -> None:
        self._setup = pickle.dumps((settings, options, withheld_variables))
        self._listener, self._metrics = listener, metrics
        self._process: asyncio.subprocess.Process | None = None
        self._channel = socket.socket(socket.AF_UNIX)
        self._channel.close()

    async def start(self) -> str | None:
        """Why it could not, if it could not."""
        self._channel.close()
        self._channel, theirs = socket.socketpair()
        self._channel.setblocking(False)
        with theirs:
            descriptors = theirs.fileno(), self._listener.fileno()
            self._process = await asyncio.create_subprocess_exec(
                *_COMMAND,
                *map(str, descriptors),
                stdin=asyncio.subprocess.DEVNULL,
                pass_fds=descriptors,
                env=os.environ | {SHARED_METRICS_VARIABLE: self._metrics},
                start_new_session=True,  # Ctrl-C reaches only the parent, which stops them.
            )
        loop, answer = asyncio.get_running_loop(), b""
        with suppress(OSError):
            await loop.sock_sendall(self._channel, self._setup)
            answer = await loop.sock_recv(self._channel, 2**16)
        return None if answer == READY else answer.decode() or "A worker ended before it was ready."

    async def keep_running(self, stopping: asyncio.Event) -> None:
        from prometheus_client.multiprocess import mark_process_dead

        while self._process:
            status = await self._process.wait()
            mark_process_dead(self._process.pid, self._metrics)  # type: ignore[no-untyped-call]
            await asyncio.sleep(0.1)  # A signal to the whole group reaches this process too.
            if stopping.is_set():
                return
            click.echo(f"A worker ended with status {status}. Starting another.", err=True)
            if (failure := await self.start()) and not stopping.is_set():
                click.echo(failure, err=True)
                await asyncio.sleep(RESTART_SECONDS)

    async def stop(self) -> None:
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)
        if self._process:
            await self._process.wait()
