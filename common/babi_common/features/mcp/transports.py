"""The two ways to reach a server. Importing this loads the MCP SDK, which is slow."""

import logging
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from babi_common.provider.client import proxy_for
from babi_common.settings import McpServer

# The SDK gives the server a process group of its own, and lets us pass it one descriptor: stderr.
# That carries a pipe which only Babi can write to. A watcher ends the whole group when a line
# arrives (the connection is over) or the pipe closes (Babi has died, even by kill -9).
_LAUNCHER = """
exec 3<&2 2>>"$1"; shift
( ( read _ <&3 || { trap '' TERM; kill -s TERM 0; sleep 1; }; kill -s KILL 0 ) >/dev/null 2>&1 & )
exec "$@" 3<&-
"""

# Without a handler, Python would print the SDK's tracebacks over the user's terminal.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


@asynccontextmanager
async def over_stdio(config: McpServer, folder: Path, log: Path) -> AsyncIterator[Any]:
    for each in (log.parent, folder.parent, folder):
        each.mkdir(mode=0o700, parents=True, exist_ok=True)
    log.write_bytes(b"")
    parameters = StdioServerParameters(
        command="/bin/sh",
        args=["-c", _LAUNCHER, "sh", str(log), config.command or "", *config.args],
        env=config.env,
        cwd=folder,
    )
    reading, writing = os.pipe()
    with open(reading) as watched, open(writing, "wb", buffering=0) as lifeline:
        try:
            async with stdio_client(parameters, errlog=watched) as streams:
                yield streams
        finally:
            lifeline.write(b"\n")


@asynccontextmanager
async def over_http(config: McpServer, note_status: Callable[[int], None]) -> AsyncIterator[Any]:
    async def on_response(response: httpx2.Response) -> None:
        if response.request.method == "POST":
            note_status(response.status_code)

    url = config.url or ""
    async with (
        httpx2.AsyncClient(
            headers=config.headers,
            timeout=httpx2.Timeout(config.timeout, read=None),  # Each call has its own limit.
            transport=httpx2.AsyncHTTPTransport(proxy=proxy_for(url)),
            event_hooks={"response": [on_response]},
        ) as http,
        streamable_http_client(url, http_client=http, keep_open_on_network_error=True) as streams,
    ):
        yield streams
