"""One turn at the terminal: shown as it happens, with approvals, until it ends or is stopped."""

from typing import Unpack

from babi_common.agent.runner import Runner, TurnOptions
from babi_common.events import Event, Outcome
from babi_gateway.terminal.approver import terminal_approver
from babi_gateway.terminal.printer import Printer
from babi_gateway.terminal.signals import on_stop


async def show_turn(
    runner: Runner, prompt: str, printer: Printer, **options: Unpack[TurnOptions]
) -> tuple[Outcome, list[int]]:
    """The turn's last event, and the stop signals that came while it ran."""
    options.setdefault("approver", terminal_approver(printer.screen))
    failures: list[OSError] = []

    def show(_session_id: str, event: Event) -> None:
        try:
            printer(event)
        except OSError as error:  # The reader is gone or the disk is full: do not work on unseen.
            failures.append(error)
            running.interrupt()

    with on_stop(lambda: running.interrupt()) as signals:
        running = runner.start(prompt, **options)
        with printer, runner.bus.listen(show, running.session_id):
            outcome = await running.outcome()
    if failures and not signals:
        raise failures[0]
    return outcome, signals
