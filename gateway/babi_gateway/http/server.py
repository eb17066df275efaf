"""Runs the app on uvicorn, and closes turns before it closes connections."""

import asyncio
import ipaddress
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import Any

import click
import uvicorn

from babi_common.errors import BabiError
from babi_common.runner import Runner
from babi_gateway.http.app import create_app
from babi_gateway.http.service import Options, Service
from babi_gateway.observability import observe

GRACE_SECONDS = 2
"""How long a client has, at shutdown, to read its last events."""


class _Server(uvicorn.Server):
    def capture_signals(self) -> Any:
        return nullcontext()  # uvicorn would wait for streams whose turns nobody has stopped.


@asynccontextmanager
async def serving(runner: Runner, options: Options) -> AsyncIterator[str]:
    """Serve in the background, and give the server's address."""
    with _listen(options.host, options.port) as listener, observe(runner.bus) as observer:
        service = Service(runner, options, observer.metrics)
        await service.settings_for(None)
        config = uvicorn.Config(
            create_app(service),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        server = _Server(config)
        running = asyncio.create_task(server.serve([listener]))
        try:
            yield _address(listener)
        finally:
            await service.jobs.close()
            server.should_exit = True
            await running


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise BabiError(
            f"Cannot listen on {host}:{port}: {cause}. See --host and --port."
        ) from None
    # Connections inherit it. Without it, a token could wait 40 ms for the last one's receipt.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
        click.echo(
            f"Warning: {host} is reachable from the network, and HTTP carries the token "
            "unencrypted. Whoever has it can run commands as you.",
            err=True,
        )
    return listener


def _address(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
