"""Runs one shell command, confined by bubblewrap or not, and leaves no process behind."""

import asyncio
import contextlib
import json
import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from babi_common.errors import ToolError
from babi_common.sandbox import git, repositories
from babi_common.sandbox.access import Access
from babi_common.sandbox.bubblewrap import sandbox_problem
from babi_common.sandbox.environment import environment, find_program
from babi_common.sandbox.mounts import JOBS, Policy, View
from babi_common.sandbox.output import TAIL_BYTES, Output
from babi_common.sandbox.process import PYTHON, WRAPPER, Process, supervised
from babi_common.sandbox.protection import Protection, protect
from babi_common.sandbox.toolchains import moved_caches
from babi_common.text import printable

MAX_COMMAND_BYTES = 120_000
"""Linux takes 128 KiB in one argument."""


@dataclass
class CommandResult:
    exit_code: int | None
    """None after a timeout. Death by a signal is 128 plus its number, as in a shell."""
    output: str
    """Standard output and error, interleaved. The middle of a long one is cut."""
    timed_out: bool = False
    ended: list[str] = field(default_factory=list)
    """The processes that the command left running, and that were ended for that."""
    view: View | None = None
    """What it saw, if it was confined."""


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
    """Run `command` in the workspace alone, outside any session.

    `env` adds variables. `read_only`, `network`, `readable` and `hidden` shape the sandbox, so
    they do nothing unless `confined`. Raises `ToolError` if the command cannot be started.
    """
    access = Access(workspace.resolve())
    policy = Policy(access, confined, read_only, network, readable=readable, hidden=hidden)
    return await run(command, policy, Output(tail_bytes), timeout=timeout, stdin=stdin, env=env)


async def run(
    command: str,
    policy: Policy,
    output: Output,
    *,
    timeout: float,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
) -> CommandResult:
    """Every process that the command starts has ended on return."""
    async with started(command, policy, output.add, stdin=stdin, env=env) as (process, view):
        result = CommandResult(None, "", view=view)
        try:
            async with asyncio.timeout(timeout):
                result.exit_code = await process.status()
            result.ended = await process.end_leftovers()
        except TimeoutError:
            result.timed_out = True
    result.output = output.text()
    return result


@contextlib.asynccontextmanager
async def started(
    command: str,
    policy: Policy,
    on_output: Callable[[bytes], None],
    *,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
) -> AsyncIterator[tuple[Process, View | None]]:
    if "\0" in command:
        raise ToolError("The command holds a NUL character.")
    if len(command.encode()) > MAX_COMMAND_BYTES:
        raise ToolError(f"The command is over {MAX_COMMAND_BYTES:,} bytes. Put it in a file.")
    workspace = policy.access.workspace
    words = [find_program("bash", workspace) or "/bin/sh", "-c", command]
    variables = environment(
        confined=policy.confined, network=policy.network, chosen=policy.variables
    ) | dict(env or {})
    view, protection = None, Protection()
    if policy.confined:
        sandbox, view, protection = await asyncio.to_thread(_sandbox, policy, variables["PATH"])
        words = [*sandbox, *words]
        variables = moved_caches(policy.access.levels()[:-1]) | variables
    if policy.private and os.path.isdir(policy.private.jobs):
        jobs = JOBS if policy.confined else policy.private.jobs
        variables["PATH"] = f"{jobs}{os.pathsep}{variables['PATH']}"
    roots, before = protection.roots, protection.before
    try:
        async with supervised(
            words,
            on_output,
            cwd=workspace,
            env=variables,
            stdin=stdin,
            namespaces=policy.namespaces,
            if_orphaned=roots and [*PYTHON, repositories.__file__, json.dumps(before), *roots],
        ) as process:
            yield process, view
    finally:
        if roots and (undone := await asyncio.to_thread(repositories.sweep, roots, before)):
            note = (
                "\n[These would take effect outside the sandbox, so what the command put there was "
                f"set aside as *{repositories.SET_ASIDE}: {printable(', '.join(undone[:20]))}]"
            )
            on_output(note.encode())


def _sandbox(policy: Policy, search_path: str) -> tuple[list[str], View, Protection]:
    """The words that go before the shell's."""
    workspace, protection = policy.access.workspace, Protection()
    if problem := sandbox_problem(workspace):
        raise ToolError(problem)
    try:
        if policy.private:
            policy.private.prepare()
        if not policy.read_only:
            protection = protect(policy.access, policy.hidden, seal=policy.background)
        view = View(policy, protection, search_path)
    except OSError as error:
        raise ToolError(f"The sandbox could not be made: {error}") from None
    words = [find_program("bwrap", workspace) or "", *view.arguments()]
    return [*words, "/bin/sh", "-c", WRAPPER, git.carried_config(workspace)], view, protection
