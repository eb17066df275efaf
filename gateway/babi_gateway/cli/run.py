"""`babi run`: one turn."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from babi_gateway.cli import run_to_exit
from babi_gateway.cli.options import agent_options, session_options
from babi_gateway.cli.store import select_session

if TYPE_CHECKING:
    from babi_common.events import Outcome
    from babi_common.settings import Settings
    from babi_gateway.terminal.printer import Printer


@click.command()
@click.argument("prompt")
@click.option(
    "--attach",
    "attachments",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="Send an image, or a PDF, DOCX or text file, with the prompt. It may be repeated.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the events, one a line.")
@click.option(
    "--schema",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Answer with JSON that is valid against this JSON Schema.",
)
@click.option("-q", "--quiet", is_flag=True, help="Show only the answer, or the error.")
@session_options
@agent_options()
def run(as_json: bool, quiet: bool, verbose: bool, schema: Path | None, **given: Any) -> None:
    """Run one turn of the agent.

    A PROMPT of - is read from standard input. When standard output is piped it gets the final
    answer alone, and the activity goes to standard error.
    """
    from babi_gateway.terminal.printer import Detail, JsonPrinter, Printer

    detail: Detail = "quiet" if quiet else "verbose" if verbose else "normal"
    printer = JsonPrinter() if as_json else Printer(detail, json_answer=bool(schema))
    run_to_exit(printer, lambda: _turn(printer, schema, **given))


def _turn(
    printer: "Printer",
    schema: Path | None,
    prompt: str,
    attachments: tuple[str, ...],
    settings: "Settings",
    session_id: str | None,
    latest: bool,
    plan: bool | None,
) -> "Outcome":
    import asyncio

    from babi_common.provider.endpoint import resolve_endpoint

    resolve_endpoint(settings)  # Before the slow imports, and before waiting for input.
    settings, session_id = select_session(settings, session_id, latest)
    settings.check_workspace()

    from babi_common.agent.structured import load_schema
    from babi_common.backends import load_backend
    from babi_common.events import Done
    from babi_common.runner import Runner
    from babi_common.settings import Role
    from babi_gateway.observability import tracing
    from babi_gateway.terminal.activity import warning
    from babi_gateway.terminal.stdin import read_prompt
    from babi_gateway.terminal.turn import show_turn

    role = Role(output_schema=load_schema(schema) if schema else None)
    text = read_prompt(prompt)
    load_backend(settings.backend)  # Outside the loop, where Ctrl-C need not wait for it.

    async def turn() -> "Outcome":
        async with Runner(settings) as runner:
            with tracing(runner.bus):
                outcome, _ = await show_turn(
                    runner,
                    text,
                    printer,
                    session_id=session_id,
                    role=role,
                    plan=plan,
                    attachments=attachments,
                )
            if isinstance(outcome, Done) and (await runner.store.load(session_id)).state.planning:
                command = f"babi run --session {session_id} --no-plan 'Go ahead.'"
                printer.log(warning(f"The session is in plan mode. To start work: {command}"))
        return outcome

    return asyncio.run(turn())
