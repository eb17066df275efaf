"""The server: its routes, its socket, its limits and how it starts and stops."""

import asyncio
import gc
import ipaddress
import logging
import os
import pickle
import resource
import signal
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import replace
from importlib import metadata
from typing import Any

import click
import uvicorn
from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from babi_common.errors import BabiError, InputError
from babi_common.provider.endpoint import resolve_endpoint
from babi_common.runner import Runner
from babi_common.session.store import open_store
from babi_common.settings import Settings, withheld_variables
from babi_gateway.http.access import AccessControl
from babi_gateway.http.errors import MAX_BODY_BYTES, handle_error
from babi_gateway.http.routes import (
    comparisons,
    completions,
    flows,
    page,
    reference,
    runs,
    sessions,
    status,
    turns,
    undo,
    workspace,
)
from babi_gateway.http.service import Options, Service
from babi_gateway.http.workers import READY, running_workers
from babi_gateway.observability import SHARED_METRICS_VARIABLE, observe

ROUTES = (
    turns,
    sessions,
    comparisons,
    flows,
    undo,
    workspace,
    runs,
    completions,
    status,
    page,
    reference,
)
INTRODUCTION = (
    "Every route but `/healthz` needs `Authorization: Bearer TOKEN`. A refusal is "
    '`{"type": "error", "code": "...", "message": "..."}`, or under `/v1` OpenAI\'s error object.'
)
FAILURES = (BabiError, RequestValidationError, HTTPException, Exception)
GRACE_SECONDS = 2
"""How long a client has, at shutdown, to read its last events."""


def create_app(service: Service) -> AccessControl:
    app = FastAPI(
        title="Babi",
        version=metadata.version("babi-harness"),
        description=INTRODUCTION,
        responses={"default": {"description": "A refusal, or a failed turn."}},
        exception_handlers=dict.fromkeys(FAILURES, handle_error),
        max_body_size=MAX_BODY_BYTES,
        # FastAPI's own pages load scripts from a CDN.
        openapi_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.service = service
    for module in ROUTES:
        app.include_router(module.router)
    app.mount("/static", StaticFiles(directory=page.WEB))
    return AccessControl(app, service.options)


class _Server(uvicorn.Server):
    def capture_signals(self) -> Any:
        return nullcontext()  # uvicorn would wait for streams whose turns nobody has stopped.


@asynccontextmanager
async def serving(
    runner: Runner, options: Options, listener: socket.socket | None = None
) -> AsyncIterator[str]:
    """Serve in the background, and give the server's address."""
    listener = listener or _listen(options.host, options.port)
    with listener, observe(runner.bus, shared=options.workers > 1) as observer:
        service = Service(runner, options, observer.metrics)
        await runner.ready(runner.settings.backend)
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
            await service.close()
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


async def serve_until_stopped(settings: Settings, options: Options, *, show_token: bool) -> None:
    _allow_many_connections()
    _log_without_secrets(settings, options)
    async with AsyncExitStack() as stack:
        if options.demo:
            from babi_gateway.http.demo import DEMO, demo_settings

            options = replace(options, runs=settings.home / "runs", suggestions=(*DEMO.scenes,))
            settings = await stack.enter_async_context(demo_settings(settings))
        settings.check_workspace()
        if options.workers == 1:
            runner = await stack.enter_async_context(Runner(settings))
            address = await stack.enter_async_context(serving(runner, options))
        else:
            async with open_store(settings):  # One process brings it to this version's format.
                listener = stack.enter_context(_listen(options.host, options.port))
            address = _address(listener)
            await stack.enter_async_context(running_workers(settings, options, listener))
        stopped = _stopped_by_signals()
        _announce(f"{address}/#token={options.token}" if show_token else address, settings, options)
        await stopped.wait()
        asyncio.get_running_loop().remove_signal_handler(signal.SIGINT)  # A second one ends it.


def work() -> None:
    """A worker's process. Its arguments are its parent's socket and the listening one."""
    parent, listener = (socket.socket(fileno=int(number)) for number in sys.argv[1:])
    for each in (parent, listener):
        os.set_inheritable(each.fileno(), False)
    with parent.makefile("rb") as setup:
        if not setup.peek():
            return  # The parent is stopping.
        settings, options, withheld = pickle.load(setup)
    withheld_variables.update(withheld, [SHARED_METRICS_VARIABLE])
    _log_without_secrets(settings, options)

    async def serve() -> None:
        async with Runner(settings) as runner, serving(runner, options, listener):
            stopped, loop = _stopped_by_signals(), asyncio.get_running_loop()
            loop.add_reader(parent, stopped.set)
            with suppress(OSError):
                parent.sendall(READY)
            await stopped.wait()
            loop.remove_reader(parent)

    try:
        asyncio.run(serve())
    except BabiError as error:
        with suppress(OSError):
            parent.sendall(error.message.encode())
        sys.exit(1)


def _stopped_by_signals() -> asyncio.Event:
    """Call it when the server is ready."""
    # Full collections would otherwise walk every imported module, and pause all streams.
    gc.freeze()
    gc.set_threshold(20_000, 1, 60)  # With many turns, the usual middle generation takes 0.1 s.
    stopped = asyncio.Event()
    for stop in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(stop, stopped.set)
    return stopped


def _announce(link: str, settings: Settings, options: Options) -> None:
    click.echo(f"Babi is at {link}")
    click.echo(f"Workspace: {settings.workspace}")
    if settings.database_url:
        click.echo(f"Database: {settings.database_url.partition('?')[0]}")
    if options.demo:
        click.echo("Demo: the model is scripted, and the workspace is deleted on exit.")
    try:
        resolve_endpoint(settings)
    except InputError as error:
        click.echo(f"{error.message}\nTo try the page with no key: babi serve --demo", err=True)


def _allow_many_connections() -> None:
    """A turn holds three descriptors, and the usual soft limit is 1,024 or less."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = 10_240 if hard == resource.RLIM_INFINITY else min(hard, 10_240)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _log_without_secrets(settings: Settings, options: Options) -> None:
    class Redacting(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return settings.keys.redact(super().format(record)).replace(options.token, "[token]")

    handler = logging.StreamHandler()
    handler.setFormatter(Redacting())
    # uvicorn logs a traceback for each request that it cuts short at shutdown.
    handler.addFilter(lambda record: asyncio.CancelledError not in (record.exc_info or ()))
    logging.basicConfig(handlers=[handler])
