"""`babi undo`: take back a turn's changes to files."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from babi_common.errors import InputError
from babi_gateway.cli import FAILED
from babi_gateway.cli.sessions import full_id
from babi_gateway.cli.store import complete_session

if TYPE_CHECKING:
    from babi_common.runner import Runner
    from babi_common.undo import TurnDiff, Undone


@click.command()
@click.option(
    "--session",
    metavar="ID",
    shell_complete=complete_session,
    help="A session or a workflow run. Default: this workspace's last.",
)
@click.option("--turn", type=click.IntRange(1), metavar="N", help="This turn, not the last one.")
@click.option("--force", is_flag=True, help="Also replace what others have changed since.")
@click.option("--redo", is_flag=True, help="Take back the last undo.")
@click.option("--diff", is_flag=True, help="Show the turn's changes, and change nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.option(
    "--workspace", type=click.Path(file_okay=False, path_type=Path), help="Default: here."
)
def undo(
    session: str | None,
    turn: int | None,
    force: bool,
    redo: bool,
    diff: bool,
    as_json: bool,
    workspace: Path | None,
) -> None:
    """Take back the last turn's changes to files.

    Each further `babi undo` goes back one more turn. What you have changed since is kept.
    """
    import asyncio

    import msgspec

    from babi_common import undo as history
    from babi_common.runner import Runner
    from babi_common.settings import load_settings
    from babi_gateway.terminal.changes import show_diff, show_undone
    from babi_gateway.terminal.printer import print_json

    if redo and (turn or force or diff):
        raise InputError("--redo does not go with --turn, --force or --diff.")

    async def run() -> "Undone | TurnDiff":
        async with Runner(load_settings(workspace=workspace)) as runner:
            owner = await _owner(runner, session)
            if redo:
                return await history.redo(runner, owner)
            try:
                if diff:
                    return await history.turn_diff(runner, owner, turn)
                return await history.undo(runner, owner, turn=turn, force=force)
            except history.NothingToUndoError as error:
                if not (session or turn) and (other := await history.last_to_undo(runner)):
                    error.message += f" An earlier one has some: `babi undo --session {other}`."
                raise

    result = asyncio.run(run())
    if as_json:
        print_json(msgspec.json.encode(result))
    elif isinstance(result, history.TurnDiff):
        show_diff(result)
    else:
        named = f" --session {shlex.quote(result.session_id)}" if session else ""
        show_undone(result, "" if redo else f"babi undo --redo{named}")
    if isinstance(result, history.Undone) and result.failed:
        sys.exit(FAILED)


async def _owner(runner: "Runner", given: str | None) -> str:
    from babi_common.features.undo.archive import archives_of
    from babi_common.undo import last_session

    if given is None:
        return await last_session(runner)
    if archives_of(runner.settings.home, given) or await runner.store.find_flow_run(given):
        return given
    return await full_id(runner.store, given)
