"""A worker: it takes one order at a time, until its channel closes."""

import asyncio
import os
import resource
import socket
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from babi_bench.contestants.messages import MAX_LINE, Attempt, Order, Setup, decode, encode
from babi_bench.scratch import remove_folder
from babi_common.errors import BabiError
from babi_common.events import Error

Play = Callable[[Order], Coroutine[Any, Any, Attempt]]
"""When cancelled, it still returns an `Attempt`, with what it has seen so far."""

MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


@asynccontextmanager
async def _warm_player(setup: Setup) -> AsyncIterator[Play]:
    contestant = setup.contestant
    if contestant.kind == "command":
        from babi_bench.contestants.program import play_command

        yield partial(play_command, contestant.backend)
        return

    from babi_bench.contestants.backend import AgentPlayer
    from babi_common.runner import Runner

    home = setup.scratch / f"home-{os.getpid()}"
    try:
        async with Runner(setup.warm_up.settings.replace(home=home)) as runner:
            play = AgentPlayer(runner, contestant).play
            if isinstance(outcome := (await play(setup.warm_up)).outcome, Error):
                raise BabiError(outcome.message)
            yield play
    finally:
        remove_folder(home)


async def warm_up(setup: Setup) -> None:
    async with _warm_player(setup):
        pass


async def serve(setup: Setup, channel: socket.socket, shared_bytes: int) -> None:
    reader, writer = await asyncio.open_connection(sock=channel, limit=MAX_LINE)
    async with _warm_player(setup) as play:
        # A fork's own count leaves out the libraries that it shares, so add its growth instead.
        unseen_bytes = max(shared_bytes - _peak_bytes(), 0)
        writer.write(b"\n")
        line = await reader.readline()
        while line:
            playing = asyncio.create_task(play(decode(line, Order)))
            # The harness stops a trial by closing the channel, and so does its death.
            following = asyncio.create_task(reader.readline())
            following.add_done_callback(playing.cancel)
            attempt = await playing
            if not attempt.peak_memory_mb:
                attempt.peak_memory_mb = (unseen_bytes + _peak_bytes()) / 2**20
            writer.write(encode(attempt))
            await writer.drain()
            line = await following


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MAXRSS_BYTES
