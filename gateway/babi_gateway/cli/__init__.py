"""The `babi` command. Each subcommand is the function of its name in the module of its name.

Those modules import the heavy parts inside their functions, so that `--help` stays quick.
"""

import atexit
import gc
import importlib
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from babi_common.errors import BabiError, InputError
from babi_common.text import printable, without_passwords
from babi_gateway.cli.options import refuse_repeats

if TYPE_CHECKING:
    from babi_common.events import Outcome
    from babi_gateway.terminal.printer import Printer

COMMANDS = (
    "run",
    "chat",
    "undo",
    "compare",
    "bench",
    "report",
    "serve",
    "flow",
    "sessions",
    "skills",
    "memory",
    "migrate",
    "doctor",
    "completion",
)
FAILED, WRONG_CALL, INTERRUPTED = 1, 2, 130
EVENTS_OPEN = "babi.events_open"
"""In the context's `meta`: `--json` has not yet printed its last event."""


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(
            importlib.import_module(f"{__name__}.{cmd_name}"), cmd_name
        )
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        ctx.meta[EVENTS_OPEN] = args[0] in ("run", "flow") and "--json" in args
        name, command, rest = super().resolve_command(ctx, args)
        if not ctx.resilient_parsing:
            refuse_repeats(command, ctx, rest)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            _end_events(ctx, InputError(error.format_message()))
            raise
        except BabiError as error:
            error.message = without_passwords(error.message)
            _end_events(ctx, error)
            click.echo(f"Error: {printable(error.message)}", err=True)
            ctx.exit(WRONG_CALL if isinstance(error, InputError) else FAILED)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)
        except BrokenPipeError:  # Such as `| head`. Python would fail again on its last flush.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(FAILED)
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            click.echo(printable(f"Error: {place}{error.strerror or error}"), err=True)
            ctx.exit(FAILED)


def run_to_exit(printer: "Printer", work: Callable[[], "Outcome"]) -> None:
    """Exit as the outcome says. A stop signal is an outcome too, even before the work begins."""
    from babi_common.events import Error
    from babi_gateway.terminal.signals import raise_on_stop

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


def _end_events(ctx: click.Context, error: BabiError) -> None:
    if ctx.meta.get(EVENTS_OPEN):
        from babi_common.events import Error
        from babi_gateway.terminal.printer import print_json

        print_json(Error(error.code, printable(error.message)).to_json())


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="babi-harness", prog_name="babi")
def main() -> None:
    """One coding agent on three backends, and a harness that tells how they differ."""
    # Imports make many objects that last. Collecting among them, and again at exit, only costs.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
