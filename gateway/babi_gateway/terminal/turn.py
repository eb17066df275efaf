"""One turn at the terminal: shown as it happens, with approvals, until it ends or is stopped."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Unpack

import click

from babi_common.events import Error, Event, Outcome
from babi_gateway.cli import EVENTS_OPEN, FAILED, INTERRUPTED
from babi_gateway.terminal.approver import terminal_approver
from babi_gateway.terminal.printer import Printer
from babi_gateway.terminal.signals import on_stop, raise_on_stop

if TYPE_CHECKING:
    from babi_common.runner import Runner, TurnOptions


def run_to_exit(printer: Printer, work: Callable[[], Outcome]) -> None:
    """Exit as the outcome says. A stop signal is an outcome too, even before the work begins."""
    raise_on_stop()
    try:
        outcome = work()
    except KeyboardInterrupt:
        outcome = Error("interrupted", "The turn was interrupted.")
        if not printer.ended:
            printer(outcome)
    finally:
        if printer.ended:
            click.get_current_context().meta[EVENTS_OPEN] = False
    if isinstance(outcome, Error):
        sys.exit(INTERRUPTED if outcome.code == "interrupted" else FAILED)


async def show_turn(
    runner: Runner, prompt: str, printer: Printer, **options: Unpack[TurnOptions]
) -> tuple[Outcome, list[int]]:
    """The turn's last event, and the stop signals that came while it ran."""
    options.setdefault("approver", terminal_approver(printer.screen))
    failures: list[Exception] = []

    def show(_session_id: str, event: Event) -> None:
        try:
            printer(event)
        except Exception as error:  # Such as a reader that is gone. Do not work on unseen.
            failures.append(error)
            running.interrupt()

    running = await runner.start(prompt, **options)
    with (
        on_stop(running.interrupt) as signals,
        printer,
        runner.bus.listen(show, running.session_id),
    ):
        outcome = await running.outcome()
    if failures and not signals:
        raise failures[0]
    return outcome, signals
