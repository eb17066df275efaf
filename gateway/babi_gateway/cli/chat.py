"""`babi chat`: an interactive session."""

import sys
from typing import TYPE_CHECKING

import click

from babi_gateway.cli.options import agent_options
from babi_gateway.terminal.resume import session_options, take_up

if TYPE_CHECKING:
    from babi_common.settings import Settings


@click.command()
@click.argument("prompt", required=False)
@session_options
@agent_options()
def chat(
    prompt: str | None,
    settings: "Settings",
    session_id: str | None,
    latest: bool,
    plan: bool | None,
    verbose: bool,
) -> None:
    """Talk with the agent in the terminal.

    PROMPT, if given, is the first message. Type /help for the commands and keys.
    """
    import asyncio

    from babi_common.backends import load_backend
    from babi_common.provider.endpoint import resolve_endpoint
    from babi_gateway.terminal.signals import raise_on_stop

    raise_on_stop()
    resolve_endpoint(settings)
    settings, session_id = take_up(settings, session_id, latest)
    settings.check_workspace()
    load_backend(settings.backend)

    from babi_gateway.terminal.chat import converse

    sys.exit(asyncio.run(converse(settings, session_id, prompt, plan=plan, verbose=verbose)))
