"""Asks the person at the terminal before a call, a plan or a workflow step goes ahead."""

import asyncio
import re
import signal
import sys
import termios
from typing import Any

from click import style, unstyle

from babi_common.diffs import CUT
from babi_common.events import Answer, ApprovalRequest
from babi_common.text import printable
from babi_gateway.terminal.activity import diff_lines, dim, one_line
from babi_gateway.terminal.screen import ESCAPE_SECONDS, Screen, echo, is_terminal

_QUESTIONS = {
    "tool": "Run it? [y]es once, [a]lways in this session, [n]o: ",
    "plan": "Go ahead? [y]es, [e]dit, [n]o: ",
    "step": "Run it? [y]es, [e]dit, [n]o: ",
}
_NO = re.compile(r"no?(?:[\s,.:;，]+(.*))?", re.IGNORECASE | re.DOTALL)


class _StopError(Exception):
    """In place of `KeyboardInterrupt`, which would stop the event loop."""


def terminal_approver(screen: Screen) -> "TerminalApprover | None":
    """None when there is no terminal, and so nobody to ask."""
    return TerminalApprover(screen) if is_terminal(sys.stdin) and is_terminal(sys.stderr) else None


class TerminalApprover:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._one_at_a_time = asyncio.Lock()

    async def __call__(self, request: ApprovalRequest) -> Answer:
        async with self._one_at_a_time, self._screen.asking(self._describe(request)):
            try:
                return await self._ask(request)
            except EOFError:
                return Answer("no")
            except _StopError:
                signal.raise_signal(signal.SIGINT)
                await asyncio.sleep(1)  # Its handler cancels this wait along with the turn.
                return Answer("no")

    def _describe(self, request: ApprovalRequest) -> str:
        title = "The plan" if request.kind == "plan" else f"{one_line(request.name)} needs approval"
        bar = style("│ ", fg="yellow")
        lines = printable(request.detail).split("\n")
        if request.diff.startswith("--- ") and not request.diff.endswith(CUT):
            # The arguments would say the same again, and less clearly.
            lines = [style(_file_of(request.diff), bold=True), *diff_lines(request.diff)]
        else:
            lines += diff_lines(request.diff)
        text = [f"\n{style(title, fg='yellow', bold=True)}", dim(request.reason)]
        text += [bar + line for line in lines]
        columns, rows = self._screen.size
        if sum(len(unstyle(line).expandtabs()) // columns + 1 for line in lines) > rows - 4:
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
                # "no need for tests" must keep its first word.
                reason = typed if word.startswith("no ") else refusal[1]
                reason = reason or await _read("Why, or what instead? (Enter skips) ")
                return Answer("no", reason.strip())
            elif typed and self._screen.pass_on(typed):
                echo(dim("That is not an answer, so the model gets it as a message."), err=True)


def _file_of(diff: str) -> str:
    return printable(diff.partition("\n")[0].removeprefix("--- a/"))


def _drop_typed_ahead() -> None:
    """What was typed before the question was shown is no answer to it."""
    from prompt_toolkit.input import create_input
    from prompt_toolkit.input.typeahead import clear_typeahead

    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    clear_typeahead(create_input())


async def _read(question: str, **options: Any) -> str:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.key_binding import KeyBindings
    from prompt_toolkit.output import create_output

    session = PromptSession[str](output=create_output(sys.stderr), interrupt_exception=_StopError)
    if not options.get("multiline"):  # There, Esc and then Enter approves.
        session.key_bindings = keys = KeyBindings()
        keys.add("escape")(lambda event: event.app.exit(exception=_StopError()))
        session.app.ttimeoutlen = session.app.timeoutlen = ESCAPE_SECONDS
    return await session.prompt_async(question, handle_sigint=False, **options)
