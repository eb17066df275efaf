"""The server as a process of its own: its limits, log, first words and signals."""

import asyncio
import gc
import logging
import resource
import signal
from contextlib import AsyncExitStack, suppress
from dataclasses import replace

import click

from babi_common.errors import InputError
from babi_common.provider.endpoint import resolve_endpoint
from babi_common.runner import Runner
from babi_common.settings import Settings
from babi_gateway.http.server import serving
from babi_gateway.http.service import Options


async def serve_until_stopped(settings: Settings, options: Options, *, show_token: bool) -> None:
    _allow_many_connections()
    _log_without_secrets(settings, options)
    async with AsyncExitStack() as stack:
        if options.demo:
            from babi_gateway.http.demo import DEMO, demo_settings

            options = replace(options, runs=settings.home / "runs", suggestions=(*DEMO.scenes,))
            settings = await stack.enter_async_context(demo_settings(settings))
        settings.check_workspace()
        runner = await stack.enter_async_context(Runner(settings))
        address = await stack.enter_async_context(serving(runner, options))
        # Full collections would otherwise walk every imported module, and pause all streams.
        gc.freeze()
        stopped = asyncio.Event()
        for stop in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(stop, stopped.set)
        _announce(f"{address}/#token={options.token}" if show_token else address, settings, options)
        await stopped.wait()
        asyncio.get_running_loop().remove_signal_handler(signal.SIGINT)  # A second one ends it.


def _announce(link: str, settings: Settings, options: Options) -> None:
    click.echo(f"Babi is at {link}")
    click.echo(f"Workspace: {settings.workspace}")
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
    logging.basicConfig(handlers=[handler])
