"""`babi memory`: show, edit and clear what the agent remembers of a workspace."""

import sys

import click

from babi_common.text import printable
from babi_gateway.cli.options import workspace_option, workspace_settings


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
    from babi_common.features.memory import read_memory

    settings = workspace_settings(workspace)
    if text := read_memory(settings).strip():
        click.echo(printable(text))
    else:
        click.echo(printable(f"Nothing is remembered of {settings.workspace}."), err=True)


@memory.command()
@workspace_option
def path(workspace: str | None) -> None:
    """Print where the memory is kept."""
    from babi_common.features.memory import memory_path

    click.echo(printable(str(memory_path(workspace_settings(workspace)))))


@memory.command()
@workspace_option
def edit(workspace: str | None) -> None:
    """Open the memory in your editor."""
    from babi_common.features.memory import memory_path, read_memory, write_memory

    settings = workspace_settings(workspace)
    if not memory_path(settings).exists():
        write_memory(settings, "")
    click.edit(filename=str(memory_path(settings)))
    read_memory(settings)  # Says so at once if the editor saved what cannot be read.


@memory.command()
@workspace_option
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
def clear(workspace: str | None, yes: bool) -> None:
    """Forget everything about this workspace."""
    from babi_common.features.memory import clear_memory

    settings = workspace_settings(workspace)
    if not yes and sys.stdin.isatty():
        click.confirm(printable(f"Clear the memory of {settings.workspace}?"), abort=True)
    clear_memory(settings)
    click.echo("The memory is cleared.")
