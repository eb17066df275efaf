"""One turn at the terminal: shown as it happens, with approvals, until it ends or is stopped."""

from __future__ import annotations

import signal
from typing import TYPE_CHECKING, Unpack

from babi_common.events import Event, Outcome
from babi_gateway.terminal.approver import terminal_approver
from babi_gateway.terminal.printer import Printer
from babi_gateway.terminal.signals import on_stop

if TYPE_CHECKING:
    from babi_common.runner import Runner, TurnOptions


async def show_turn(
    runner: Runner, prompt: str, printer: Printer, **options: Unpack[TurnOptions]
) -> tuple[Outcome, list[int]]:
    """The turn's last event, and the stop signals that came while it ran."""
    options.setdefault("approver", terminal_approver(printer.screen))
    failures: list[Exception] = []

    def show(_session_id: str, event: Event) -> None:
        try:
            printer(event)
        except Exception as error:  # Such as a reader that is gone. Do not continue with no output.
            failures.append(error)
            running.interrupt()

    def stop() -> None:
        if set(signals) == {signal.SIGINT}:  # After any other, there is no line to return to.
            printer.screen.take_back()
        running.interrupt()

    running = await runner.start(prompt, **options)
    with on_stop(stop) as signals, printer, runner.bus.listen(show, running.session_id):
        async with printer.screen.open(running.interrupt):
            outcome = await running.outcome()
    if failures and not signals:
        raise failures[0]
    return outcome, signals
