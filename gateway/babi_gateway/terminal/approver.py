"""Asks the person at the terminal before a call, a plan or a workflow step goes ahead."""

import asyncio
import re
import signal
import sys
import termios
from typing import Any

from click import style

from babi_common.events import Answer, ApprovalRequest
from babi_common.text import printable
from babi_gateway.terminal.activity import dim, one_line
from babi_gateway.terminal.screen import Screen, echo, is_terminal

_QUESTIONS = {
    "tool": "Run it? [y]es once, [a]lways in this session, [n]o: ",
    "plan": "Go ahead? [y]es, [e]dit, [n]o: ",
    "step": "Run it? [y]es, [e]dit, [n]o: ",
}
_NO = re.compile(r"no?(?:[\s,.:;，]+(.*))?", re.IGNORECASE | re.DOTALL)


class _CtrlCError(Exception):
    """In place of `KeyboardInterrupt`, which would stop the event loop."""


def terminal_approver(screen: Screen) -> "TerminalApprover | None":
    """None when there is no terminal, and so nobody to ask."""
    return TerminalApprover(screen) if is_terminal(sys.stdin) and is_terminal(sys.stderr) else None


class TerminalApprover:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._one_at_a_time = asyncio.Lock()

    async def __call__(self, request: ApprovalRequest) -> Answer:
        async with self._one_at_a_time:
            with self._screen.paused():
                echo(self._describe(request), err=True)
                try:
                    return await self._ask(request)
                except EOFError:
                    return Answer("no")
                except _CtrlCError:
                    signal.raise_signal(signal.SIGINT)
                    await asyncio.sleep(1)  # Its handler cancels this wait along with the turn.
                    return Answer("no")

    def _describe(self, request: ApprovalRequest) -> str:
        title = "The plan" if request.kind == "plan" else f"{one_line(request.name)} needs approval"
        bar = style("│ ", fg="yellow")
        lines = printable(request.detail).split("\n")
        text = [f"\n{style(title, fg='yellow', bold=True)}", dim(request.reason)]
        text += [bar + line for line in lines]
        columns, rows = self._screen.size
        if sum(len(line.expandtabs()) // columns + 1 for line in lines) > rows - 4:
            text.append(
                style("This is longer than the screen: scroll up to read it all.", bold=True)
            )
        return "\n".join(text)

    async def _ask(self, request: ApprovalRequest) -> Answer:
        _drop_typed_ahead()
        while True:
            typed = (await _read(_QUESTIONS[request.kind])).strip()
            word = typed.lower()
            if word in ("y", "yes", "once"):
                return Answer("once")
            if word in ("a", "always") and request.kind == "tool":
                return Answer("always")
            if word in ("e", "edit") and request.kind != "tool":
                echo(dim("Alt+Enter approves it. Ctrl-X Ctrl-E opens $EDITOR."), err=True)
                edited = await _read(
                    "",
                    default=printable(request.detail),
                    multiline=True,
                    enable_open_in_editor=True,
                )
                if edited.strip():
                    return Answer("once", edited=edited)
            elif refusal := _NO.fullmatch(typed):
                reason = refusal[1] or await _read("Why, or what instead? (Enter skips) ")
                return Answer("no", reason.strip())


def _drop_typed_ahead() -> None:
    """What was typed before the question was shown is no answer to it."""
    from prompt_toolkit.input import create_input
    from prompt_toolkit.input.typeahead import clear_typeahead

    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    clear_typeahead(create_input())


async def _read(question: str, **options: Any) -> str:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.output import create_output

    session = PromptSession[str](output=create_output(sys.stderr), interrupt_exception=_CtrlCError)
    return await session.prompt_async(question, handle_sigint=False, **options)
