"""`--workspace` for a group of commands that run no agent: before or after the subcommand."""

from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from babi_common.settings import Settings

workspace_option = click.option(
    "--workspace", type=click.Path(file_okay=False), help="Default: the current folder."
)


def workspace_settings(workspace: str | None) -> "Settings":
    from babi_common.settings import load_settings

    group = click.get_current_context().parent
    return load_settings(workspace=workspace or (group.params.get("workspace") if group else None))
