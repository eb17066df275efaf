"""`babi sessions`: list, show, export and delete stored sessions."""

import re
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from babi_common.errors import InputError, NotFoundError
from babi_gateway.cli.options import FILE
from babi_gateway.cli.store import complete_session, with_store

if TYPE_CHECKING:
    from babi_common.session.records import SessionInfo
    from babi_common.session.store import Session, Store


async def full_id(store: "Store", given: str) -> str:
    """A session's id, from the id itself or from a start that no other has."""
    try:
        return (await store.info(given)).id
    except NotFoundError:
        found = [info.id for info in await store.sessions() if given and info.id.startswith(given)]
        if not found:
            raise
    if len(found) > 1:
        raise InputError(f"{len(found)} sessions start with {given!r}: {', '.join(found[:5])}.")
    return found[0]


def _load(given: str) -> tuple["SessionInfo", "Session"]:
    async def load(store: "Store") -> tuple["SessionInfo", "Session"]:
        session_id = await full_id(store, given)
        return await store.info(session_id), await store.load(session_id)

    return with_store(load)


def _listing_options(command: Any) -> Any:
    count = click.IntRange(1, 10**9)
    folder = click.Path(file_okay=False, resolve_path=True, path_type=Path)
    click.option("--json", "as_json", is_flag=True, help="Print them as JSON.")(command)
    click.option("--limit", type=count, metavar="N", help="The latest N.")(command)
    return click.option("--workspace", type=folder, help="Only this folder's sessions.")(command)


@click.group(invoke_without_command=True)
@_listing_options
@click.pass_context
def sessions(context: click.Context, /, **options: Any) -> None:
    """List, show, export and delete sessions.

    An ID may be cut short, to any start that is unique.
    """
    context.default_map = {"list": options}  # They may come before the subcommand.
    if context.invoked_subcommand is None:
        context.invoke(list_, **options)


@sessions.command("list")
@_listing_options
def list_(workspace: Path | None, limit: int | None, as_json: bool) -> None:
    """List sessions, the latest first."""
    import msgspec

    from babi_common.tables import draw_table
    from babi_gateway.terminal.activity import one_line
    from babi_gateway.terminal.printer import print_json
    from babi_gateway.terminal.screen import echo

    found = with_store(lambda store: store.sessions(workspace, limit or 0))
    if as_json:
        print_json(msgspec.json.encode(found))
        return
    if not found:
        echo("There are no sessions yet. `babi chat` or `babi run` starts one.", err=True)
        return
    home = re.compile(f"^{re.escape(str(Path.home()))}(?=/|$)")
    rows = [
        (
            info.id,
            time.strftime("%Y-%m-%d %H:%M", time.localtime(info.updated)),
            str(info.message_count),
            one_line(home.sub("~", info.workspace)),
            one_line(info.title, 50),
        )
        for info in found
    ]
    echo(draw_table(["ID", "UPDATED", "MESSAGES", "WORKSPACE", "TITLE"], rows, numeric=[2]))


@sessions.command()
@click.argument("session_id", metavar="ID", shell_complete=complete_session)
@click.option("--last", type=click.IntRange(1), metavar="N", help="Only the last N messages.")
@click.option("-v", "--verbose", is_flag=True, help="Show reasoning and all tool output.")
def show(session_id: str, last: int | None, verbose: bool) -> None:
    """Show a session's conversation."""
    from babi_gateway.terminal.transcript import show_session

    show_session(_load(session_id)[1], last=last, verbose=verbose)


@sessions.command()
@click.argument("session_id", metavar="ID", shell_complete=complete_session)
@click.option(
    "--format",
    "form",
    type=click.Choice(["json", "md"], case_sensitive=False),
    help="Default: md for a FILE that ends in .md, and otherwise json.",
)
@click.option("-o", "--output", type=FILE)
def export(session_id: str, form: str | None, output: Path | None) -> None:
    """Write a complete session as JSON or Markdown."""
    from babi_gateway.terminal.transcript import to_json, to_markdown

    info, session = _load(session_id)
    as_markdown = form == "md" if form else output and output.suffix.lower() == ".md"
    data = (to_markdown if as_markdown else to_json)(info, session).encode() + b"\n"
    if output:
        output.write_bytes(data)
    else:
        click.echo(data, nl=False)


@sessions.command()
@click.argument(
    "session_ids", metavar="ID...", nargs=-1, required=True, shell_complete=complete_session
)
def delete(session_ids: tuple[str, ...]) -> None:
    """Delete sessions permanently. Each ID must be complete."""
    from babi_common.features.leftovers import forget
    from babi_common.settings import load_settings

    async def delete_all(store: "Store") -> None:
        # All are looked up first, so that a mistake in one deletes none.
        for info in [await store.info(given) for given in dict.fromkeys(session_ids)]:
            await store.delete(info.id)
            click.echo(f"Deleted {info.id}.")
            forget(load_settings().home, info.id)

    with_store(delete_all)
