"""`babi run`: one turn."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from babi_common.errors import InputError
from babi_gateway.cli import run_to_exit
from babi_gateway.cli.options import FILE, agent_options, session_options
from babi_gateway.cli.store import select_session

if TYPE_CHECKING:
    from babi_common.attachments import Attachable
    from babi_common.events import Outcome
    from babi_common.settings import Settings
    from babi_gateway.terminal.piped import PipedInput
    from babi_gateway.terminal.printer import Printer


@click.command()
@click.argument("prompt")
@click.option(
    "--attach",
    "attachments",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, allow_dash=True),
    help="Send an image, or a PDF, DOCX or text file, with the prompt. It may be repeated.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the events, one a line.")
@click.option(
    "--schema",
    type=FILE,
    help="Answer with JSON that is valid against this JSON Schema.",
)
@click.option("-q", "--quiet", is_flag=True, help="Show only the answer, or the error.")
@session_options
@agent_options()
def run(as_json: bool, quiet: bool, verbose: bool, schema: Path | None, **given: Any) -> None:
    """Run one turn of the agent.

    What is piped in is attached to PROMPT, or is the prompt if PROMPT is -. When standard output
    is piped it gets the final answer alone, and the activity goes to standard error.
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
    log_requests: Path | None,
) -> "Outcome":
    import asyncio
    from functools import partial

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
    from babi_gateway.terminal.turn import show_turn

    role = Role(output_schema=load_schema(schema) if schema else None)
    load_backend(settings.backend)  # Outside the loop, where Ctrl-C need not wait for it.
    text, attached, piped = _input(printer, prompt, attachments)

    async def turn(requests: "Requests | None") -> "Outcome":
        async with Runner(settings) as runner:
            with tracing(runner.bus):
                async with piped.following(partial(runner.steer, session_id, "")):
                    outcome, _ = await show_turn(
                        runner,
                        text,
                        printer,
                        session_id=session_id,
                        role=role,
                        plan=plan,
                        attachments=attached,
                        on_model_call=requests,
                    )
            if isinstance(outcome, Done) and (await runner.store.load(session_id)).state.planning:
                command = f"babi run --session {session_id} --no-plan 'Go ahead.'"
                printer.log(warning(f"The session is in plan mode. To start work: {command}"))
        return outcome

    if log_requests is None:
        return asyncio.run(turn(None))
    from babi_gateway.terminal.calls import Requests, request_log

    with request_log(log_requests) as file:
        return asyncio.run(turn(Requests(file)))


def _input(
    printer: "Printer", prompt: str, given: tuple[str, ...]
) -> tuple[str, list["Attachable"], "PipedInput"]:
    """The prompt, its attachments, and standard input, on which more may come."""
    from babi_gateway.terminal.piped import PipedInput, is_piped
    from babi_gateway.terminal.stdin import read_prompt

    files = [name for name in given if name not in ("-", "/dev/stdin")]
    is_named = len(files) < len(given)
    if is_named and (prompt == "-" or sys.stdin is None):
        raise InputError("Standard input cannot be attached: it is the prompt, or it is closed.")
    piped = PipedInput(printer, is_wanted=is_named or (prompt != "-" and is_piped()))
    text = read_prompt(prompt) if prompt == "-" else prompt
    return text, [*files, *piped.wait(to_the_end=is_named)], piped
