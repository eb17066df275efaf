"""`babi memory`: show, edit and clear what the agent remembers of a workspace."""

import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

from babi_common.errors import BabiError, InputError
from babi_common.text import printable
from babi_gateway.cli.options import workspace_option, workspace_settings
from babi_gateway.cli.store import with_store

if TYPE_CHECKING:
    from babi_common.session.memory import Memories
    from babi_common.settings import Settings

T = TypeVar("T")


@click.group(invoke_without_command=True)
@workspace_option
@click.pass_context
def memory(ctx: click.Context, workspace: str | None) -> None:
    """Show, edit or clear what the agent remembers of this workspace."""
    if ctx.invoked_subcommand is None:
        ctx.invoke(show, workspace=workspace)


@memory.command()
@workspace_option
def show(workspace: str | None) -> None:
    """Print the memory."""
    settings = workspace_settings(workspace)
    if text := _with_memory(lambda memory: memory.read(settings), settings).strip():
        click.echo(printable(text))
    else:
        click.echo(printable(f"Nothing is remembered of {settings.workspace}."), err=True)


@memory.command()
@workspace_option
def path(workspace: str | None) -> None:
    """Print where the memory is kept."""
    from babi_common.session.memory import memory_path

    if (settings := workspace_settings(workspace)).database_url:
        raise InputError("With `database_url` set, the memory is in no file. Use `memory edit`.")
    click.echo(printable(str(memory_path(settings))))


@memory.command()
@workspace_option
def edit(workspace: str | None) -> None:
    """Open the memory in your editor. Notes that the agent saves meanwhile are kept."""
    import tempfile

    from babi_common.session.memory import MAX_MEMORY, memory_path
    from babi_common.userfiles import read_text

    settings = workspace_settings(workspace)
    try:
        base = _with_memory(lambda memory: memory.read(settings), settings)
    except InputError:
        if settings.database_url:
            raise
        click.edit(filename=str(memory_path(settings)))  # No agent changes an unreadable file.
        read_text(memory_path(settings), MAX_MEMORY)
        return
    with tempfile.NamedTemporaryFile(prefix="MEMORY-", suffix=".md", delete=False) as file:
        file.write(base.encode())
    try:
        click.edit(filename=file.name)
        edited = read_text(Path(file.name), MAX_MEMORY)
        saved = _with_memory(lambda memory: memory.save_edit(settings, base, edited), settings)
    except BabiError as error:
        error.message += f" Your text is in {file.name}."
        raise
    Path(file.name).unlink()
    if saved != edited:
        click.echo("The memory changed while you edited it. Both changes are kept.", err=True)


@memory.command()
@workspace_option
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
def clear(workspace: str | None, yes: bool) -> None:
    """Forget everything about this workspace."""
    settings = workspace_settings(workspace)
    if not yes and sys.stdin.isatty():
        click.confirm(printable(f"Clear the memory of {settings.workspace}?"), abort=True)
    _with_memory(lambda memory: memory.replace(settings, ""), settings)
    click.echo("The memory is cleared.")


def _with_memory(work: "Callable[[Memories], Awaitable[T]]", settings: "Settings") -> T:
    """Memory in files needs no database to be opened."""
    import asyncio

    from babi_common.session.memory import MemoryFiles

    async def in_files() -> T:
        return await work(MemoryFiles())

    if settings.database_url:
        return with_store(lambda store: work(store.memory), settings)
    return asyncio.run(in_files())
