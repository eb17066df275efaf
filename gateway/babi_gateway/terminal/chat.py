"""The chat's loop: read a message, run its turn, and again."""

import asyncio
import signal
import sys
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Literal

from click import style

from babi_common.errors import BabiError
from babi_common.events import Error
from babi_common.tasks import cancel_once
from babi_gateway.observability import tracing
from babi_gateway.terminal import activity, slash
from babi_gateway.terminal.editor import Editor, earlier_prompts
from babi_gateway.terminal.mentions import mentioned_files
from babi_gateway.terminal.screen import (
    can_draw,
    echo,
    is_terminal,
    keyboard_restored,
    read_each_key,
)
from babi_gateway.terminal.signals import StoppedError, on_stop, raise_on_stop
from babi_gateway.terminal.slash import ChatState
from babi_gateway.terminal.stdin import read_line
from babi_gateway.terminal.steering import SteeringLine
from babi_gateway.terminal.turn import show_turn

Ending = Literal["done", "failed", "interrupted"]


async def run_chat(chat: ChatState, first: str | None, *, plan: bool | None) -> Ending:
    """Chat until the user leaves."""
    async with chat.runner as runner:
        chat.at_terminal = at_terminal = is_terminal(sys.stdin) and is_terminal(sys.stdout)
        if at_terminal:
            echo(f"{style('Babi', bold=True)} {activity.dim(f'in {chat.settings.workspace}')}")
            await slash.recap(chat)
        chat.planning = (await chat.state()).planning if plan is None else plan
        try:
            with tracing(runner.bus):
                ending = await (_typed if at_terminal else _piped)(chat, first)
        except StoppedError:
            ending = "interrupted"
        if at_terminal and await chat.stored():
            with suppress(OSError):  # The terminal may be gone.
                echo(activity.dim(f"To continue: babi chat --session {chat.session_id}"))
        return ending


async def _typed(chat: ChatState, first: str | None) -> Ending:
    # A Ctrl-C that comes just too late for its turn must not end the chat.
    signal.signal(signal.SIGINT, lambda *_: None)
    editor, waiting = Editor(chat, await earlier_prompts(chat)), deque[str]()
    with keyboard_restored(), suppress(EOFError):
        if chat.screen.live and can_draw(sys.stdout):
            chat.screen = SteeringLine(chat, editor, waiting)
            read_each_key()
        await _handle(chat, first or "", editor)
        while True:
            echo("")
            if waiting:
                echo("\n".join(activity.message_lines(typed := waiting.popleft(), ())))
            else:
                typed = await _until_stopped(editor.read)
            await _handle(chat, typed, editor)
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
        raise StoppedError
    return "" if reading.cancelled() else reading.result()


async def _handle(chat: ChatState, typed: str, editor: Editor | None = None) -> bool:
    """Act on what was typed. False if it failed, which the user has then been told."""
    prompt = outcome = None
    try:
        if (prompt := await slash.interpret(chat, typed)) is None:
            return True
        paths, problems = mentioned_files(chat.settings, prompt)
        for line in *activity.attachment_lines(paths), *problems:
            echo(line, err=True)
        outcome, signals = await show_turn(
            chat.runner,
            prompt,
            chat.printer(),
            session_id=chat.session_id,
            settings=chat.settings,
            plan=chat.planning,
            attachments=paths,
            on_model_call=chat.requests,
        )
        chat.end_on(signals)
        if session := await chat.stored():
            chat.planning = session.state.planning  # An approved plan ends plan mode.
    except BabiError as error:
        echo(activity.failure(error.message), err=True)
        if editor and prompt and not outcome:
            editor.put_back(prompt)
        return False
    return not isinstance(outcome, Error)
