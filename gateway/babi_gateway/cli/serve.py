"""`babi serve`."""

import os
import secrets
from typing import TYPE_CHECKING, Any

import click

from babi_common.errors import InputError
from babi_gateway.cli.options import agent_options

if TYPE_CHECKING:
    from babi_common.settings import Settings

PORTS, COUNTS = click.IntRange(0, 65535), click.IntRange(1)


@click.command(context_settings={"show_default": True})
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", type=PORTS, default=8900, metavar="PORT", help="0 picks a free one.")
@click.option("--demo", is_flag=True, help="The scripted model in a scratch workspace: no key.")
@click.option(
    "--max-turns", type=COUNTS, default=512, metavar="N", help="Turns at a time, in each worker."
)
@click.option("--workers", type=click.IntRange(1, 256), default=1, metavar="N", help="Processes.")
@click.option(
    "--public-name",
    "public_names",
    multiple=True,
    metavar="HOST",
    help="Another name that clients reach this server by. Repeat for more.",
)
@agent_options()
def serve(settings: "Settings", **flags: Any) -> None:
    """Serve the HTTP API and the web page.

    Clients need the token: BABI_TOKEN, or else the one in the link that is printed.
    """
    import asyncio

    from babi_gateway.http.server import serve_until_stopped
    from babi_gateway.http.service import Options

    # Taken out of the environment, so that no command or MCP server inherits it.
    given = os.environ.pop("BABI_TOKEN", "").strip()
    if not (given.isascii() and given.isprintable()):
        raise InputError("BABI_TOKEN holds a character that an HTTP header cannot carry.")
    options = Options(token=given or secrets.token_urlsafe(24), **flags)
    asyncio.run(serve_until_stopped(settings, options, show_token=not given))
