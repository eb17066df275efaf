"""shell_command."""

import os
import re
from pathlib import Path
from typing import Annotated

import msgspec

from babi_common.agent.context import Arguments, Context
from babi_common.errors import DeniedError, ToolError
from babi_common.features.files.versions import watching_files
from babi_common.sandbox import run_command, sandbox_problem
from babi_common.sandbox.paths import work_tree
from babi_common.settings import Settings
from babi_common.tools.definition import tool

DEFAULT_TIMEOUT = 120
MAX_TIMEOUT = 3600


def _asks(context: Context, arguments: Arguments) -> str | None:
    if context.read_only:
        return None
    if context.settings.sandbox == "off":
        # In a script, the setting is the only consent that the user can give.
        return "The command would run unconfined: the sandbox is off." if context.can_ask else None
    if problem := sandbox_problem(context.workspace):
        return f"The command would run unconfined. {problem}"
    try:
        # Read as the tool will read it, to which "true" and 1 are true as well.
        network = msgspec.convert(arguments.get("network"), bool, strict=False)
    except msgspec.ValidationError:
        return None
    return "The command asks for the network." if network else None


@tool(subject="command", in_plan_mode=True, asks=_asks, source="model")
async def shell_command(
    context: Context,
    command: str,
    timeout: Annotated[float | None, f"Seconds, {DEFAULT_TIMEOUT} by default"] = None,
    network: Annotated[bool, "Ask the user for network access"] = False,
) -> str:
    """Run a bash command in the workspace. Only changes to the workspace outlast it."""
    timeout = DEFAULT_TIMEOUT if timeout is None else min(timeout, MAX_TIMEOUT)
    if not timeout > 0:
        raise ToolError("timeout must be a positive number of seconds.")
    settings = context.settings
    if context.read_only:
        if network:
            raise DeniedError("In plan mode a command cannot use the network.")
        if problem := sandbox_problem(context.workspace):
            raise DeniedError(f"In plan mode a command runs only in the sandbox. {problem}")
    confined = context.read_only or (
        settings.sandbox == "auto" and not sandbox_problem(context.workspace)
    )
    result = await run_command(
        command,
        workspace=context.workspace,
        timeout=timeout,
        confined=confined,
        read_only=context.read_only,
        network=network,
        readable=context.readable,
        hidden=[*_own_files(settings), *settings.sandbox_hide],
    )
    await settings.redactor.refresh(search=True)  # It may have made a file of secrets anywhere.
    output = result.output.rstrip("\n")
    if confined and re.search(r"\bgit\s", command):
        output += _hidden_repository_note(context.workspace)
    if result.timed_out:
        raise ToolError(f"The command timed out after {timeout:g} s and was ended.\n{output}")
    if result.exit_code:
        raise ToolError(f"The command failed with exit code {result.exit_code}.\n{output}")
    return output


WATCHED_COMMAND = watching_files(shell_command)


def _hidden_repository_note(workspace: Path) -> str:
    """Told only that there is no repository, a model would start a second one."""
    if work_tree(workspace) in (None, workspace, Path.home()):
        return ""
    return (
        "\n[The workspace is a subfolder of a Git repository, and the sandbox hides the rest of "
        "it. Do not run git init. To use Git, the user can start Babi at the repository's top.]"
    )


def _own_files(settings: Settings) -> list[Path]:
    """Babi's folder and config, also by the name that the next start will follow to them."""
    named = Path(os.environ.get("BABI_HOME") or "~/.babi").expanduser().absolute()
    return list({settings.home, settings.home / "config.toml", named})


async def setup(context: Context) -> str:
    context.add_tools(WATCHED_COMMAND)
    return ""
