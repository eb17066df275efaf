"""The chat's loop: read a message, run its turn, and again."""

import asyncio
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Literal

from click import style

from babi_common.errors import BabiError
from babi_common.events import Error
from babi_common.runner import Runner
from babi_common.settings import Settings
from babi_common.tasks import cancel_once
from babi_gateway.observability import tracing
from babi_gateway.terminal import activity, slash
from babi_gateway.terminal.editor import Editor, earlier_prompts
from babi_gateway.terminal.printer import Printer
from babi_gateway.terminal.screen import echo, is_terminal
from babi_gateway.terminal.signals import on_stop, raise_on_stop
from babi_gateway.terminal.slash import ChatState
from babi_gateway.terminal.stdin import read_line
from babi_gateway.terminal.turn import show_turn

Ending = Literal["done", "failed", "interrupted"]


class _StoppedError(Exception):
    """A signal asks the chat to end."""


async def run_chat(
    settings: Settings, session_id: str, first: str | None, *, plan: bool | None, verbose: bool
) -> Ending:
    """Chat until the user leaves."""
    async with Runner(settings) as runner:
        chat = ChatState(runner, settings, session_id, verbose)
        at_terminal = is_terminal(sys.stdin) and is_terminal(sys.stdout)
        if at_terminal:
            echo(f"{style('Babi', bold=True)} {activity.dim(f'in {settings.workspace}')}")
            await slash.recap(chat)
        chat.planning = (await chat.state()).planning if plan is None else plan
        try:
            with tracing(runner.bus):
                ending = await (_typed if at_terminal else _piped)(chat, first)
        except _StoppedError:
            ending = "interrupted"
        if at_terminal and await chat.stored():
            with suppress(OSError):  # The terminal may be gone.
                echo(activity.dim(f"To continue: babi chat --session {chat.session_id}"))
        return ending


async def _typed(chat: ChatState, first: str | None) -> Ending:
    # A Ctrl-C that comes just too late for its turn must not end the chat.
    signal.signal(signal.SIGINT, lambda *_: None)
    editor = Editor(chat, await earlier_prompts(chat))
    with suppress(EOFError):
        await _handle(chat, first or "", survives=signal.SIGINT)
        while True:
            echo("")
            await _handle(chat, await _until_stopped(editor.read), survives=signal.SIGINT)
    return "done"


async def _piped(chat: ChatState, first: str | None) -> Ending:
    """A message to a line, for scripts."""
    raise_on_stop()
    succeeded = True
    with suppress(EOFError):
        succeeded = await _handle(chat, first or "")
        while line := read_line():
            succeeded &= await _handle(chat, line)
    return "done" if succeeded else "failed"


async def _until_stopped(read: Callable[[], Awaitable[str]]) -> str:
    reading = asyncio.ensure_future(read())
    with on_stop(lambda: cancel_once(reading)) as signals:
        await asyncio.wait([reading])
    if set(signals) - {signal.SIGINT}:
        with suppress(Exception, asyncio.CancelledError):  # It fails with a closed terminal.
            reading.result()
        raise _StoppedError
    return "" if reading.cancelled() else reading.result()


async def _handle(chat: ChatState, typed: str, survives: int | None = None) -> bool:
    """Act on what was typed. False if it failed, which the user has then been told."""
    try:
        prompt = await slash.interpret(chat, typed)
        if prompt is None:
            return True
        outcome, signals = await show_turn(
            chat.runner,
            prompt,
            Printer("verbose" if chat.verbose else "normal", name_session=False),
            session_id=chat.session_id,
            settings=chat.settings,
            plan=chat.planning,
        )
        if set(signals) - {survives}:
            raise _StoppedError
        chat.usage += outcome.usage
        if session := await chat.stored():
            chat.planning = session.state.planning  # An approved plan ends plan mode.
    except BabiError as error:
        echo(activity.failure(error.message), err=True)
        return False
    return not isinstance(outcome, Error)
