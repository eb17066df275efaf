"""`babi chat`: an interactive session."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from babi_gateway.cli import FAILED, INTERRUPTED
from babi_gateway.cli.options import agent_options, prices_option, session_options
from babi_gateway.cli.store import select_session

if TYPE_CHECKING:
    from babi_common.settings import Settings


@click.command()
@click.argument("prompt", required=False)
@prices_option
@session_options
@agent_options()
def chat(
    prompt: str | None,
    settings: "Settings",
    session_id: str | None,
    latest: bool,
    plan: bool | None,
    verbose: bool,
    log_requests: Path | None,
    prices: Path | None,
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
    settings, session_id = select_session(settings, session_id, latest)
    settings.check_workspace()
    load_backend(settings.backend)

    from babi_bench.runs.prices import Prices
    from babi_common.runner import Runner
    from babi_gateway.terminal.calls import Requests, request_log
    from babi_gateway.terminal.chat import run_chat
    from babi_gateway.terminal.slash import ChatState

    with request_log(log_requests) as file:
        meters = Requests(file), Prices(prices)
        state = ChatState(Runner(settings), settings, session_id, *meters, verbose)
        ending = asyncio.run(run_chat(state, prompt, plan=plan))
    sys.exit({"done": 0, "failed": FAILED, "interrupted": INTERRUPTED}[ending])
