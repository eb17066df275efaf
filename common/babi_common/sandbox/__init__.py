"""Runs shell commands, confined by bubblewrap or not, and never leaves a process behind."""

import asyncio
import functools
import json
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from babi_common.errors import ToolError
from babi_common.sandbox import git, mounts, repositories
from babi_common.sandbox.environment import environment, find_program
from babi_common.sandbox.process import PYTHON, TAIL_BYTES, CommandResult, run_process
from babi_common.sandbox.protection import Protection, protect
from babi_common.text import printable

__all__ = ["CommandResult", "run_command", "sandbox_problem"]

MAX_COMMAND_BYTES = 120_000
"""Linux takes 128 KiB in one argument."""

# The user's own Git config is hidden, so a private file replaces it.
_WITH_CONFIG = 'export GIT_CONFIG_GLOBAL=/dev/shm/git; printf %s "$0" >/dev/shm/git; exec "$@"'
_REMEDIES = (
    "Install bubblewrap (Linux: `apt install bubblewrap`) and let it make user namespaces, "
    "or pass `--sandbox off` to run commands unconfined."
)


def sandbox_problem(workspace: Path | None = None) -> str | None:
    """Why there is no working sandbox, with the remedies, or None if there is one."""
    bwrap = find_program("bwrap", workspace or Path.cwd())
    cause = _probe(bwrap) if bwrap else "bubblewrap is not installed"
    return cause and f"There is no sandbox: {cause}. {_REMEDIES}"


@functools.cache
def _probe(bwrap: str) -> str | None:
    command = [bwrap, *mounts.ISOLATION, *mounts.system(), "/bin/sh", "-c", ":"]
    try:
        probe = subprocess.run(command, input=b"", capture_output=True, timeout=30, env={})
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"bubblewrap does not start ({error})"
    said = probe.stderr.decode(errors="replace").strip()
    return f"bubblewrap does not work here ({said})" if probe.returncode else None


async def run_command(
    command: str,
    *,
    workspace: Path,
    timeout: float,
    confined: bool,
    read_only: bool = False,
    network: bool = False,
    readable: Sequence[Path] = (),
    hidden: Sequence[Path] = (),
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    tail_bytes: int = TAIL_BYTES,
) -> CommandResult:
    """Run `command` in the workspace. Every process that it starts has ended on return.

    `env` adds variables. `read_only`, `network`, `readable` and `hidden` shape the sandbox, so
    they do nothing unless `confined`. Raises `ToolError` if the command cannot be started.
    """
    if "\0" in command:
        raise ToolError("The command holds a NUL character.")
    if len(command.encode()) > MAX_COMMAND_BYTES:
        raise ToolError(f"The command is over {MAX_COMMAND_BYTES:,} bytes. Put it in a file.")
    workspace = workspace.resolve()
    shell = [find_program("bash", workspace) or "/bin/sh", "-c", command]
    variables = environment(confined=confined, network=network) | dict(env or {})
    run = functools.partial(
        run_process, cwd=workspace, timeout=timeout, stdin=stdin, tail_bytes=tail_bytes
    )
    if not confined:
        return await run(shell, env=variables)

    def prepare() -> tuple[list[str], Protection]:
        if problem := sandbox_problem(workspace):
            raise ToolError(problem)
        protection = Protection() if read_only else protect(workspace, hidden)
        shown = [*readable, *git.needed_outside(workspace)]
        view = mounts.View(workspace, read_only, network, shown, hidden, protection)
        words = [find_program("bwrap", workspace) or "", *view.arguments(variables["PATH"])]
        if config := git.carried_config(workspace):
            words += ["/bin/sh", "-c", _WITH_CONFIG, config]
        return [*words, *shell], protection

    words, protection = await asyncio.to_thread(prepare)
    if read_only:
        return await run(words, env=variables)
    sweep = [*PYTHON, repositories.__file__, str(workspace), json.dumps(protection.before)]
    try:
        result = await run(words, env=variables, if_orphaned=sweep)
    finally:
        undone = await asyncio.to_thread(repositories.sweep, str(workspace), protection.before)
    if undone:
        result.output += (
            "\n[These would take effect outside the sandbox, so what the command put there was "
            f"set aside as *{repositories.SET_ASIDE}: {printable(', '.join(undone[:20]))}]"
        )
    return result
