"""shell_command."""

import asyncio
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

import msgspec

from babi_common.agent.context import Arguments, Context, Resources, current_call
from babi_common.errors import DeniedError, ToolError
from babi_common.events import CommandOutput, Notice
from babi_common.features.files.versions import watching_files
from babi_common.sandbox import CommandResult, history, live, sandbox_problem
from babi_common.sandbox.access import Access, sharing_problem
from babi_common.sandbox.causes import causes
from babi_common.sandbox.command import run
from babi_common.sandbox.jobs import Job, Jobs
from babi_common.sandbox.mounts import Policy, home_secrets
from babi_common.sandbox.output import Output
from babi_common.sandbox.paths import within
from babi_common.sandbox.private import PrivateFolder
from babi_common.settings import Settings, named_home
from babi_common.text import printable, shortened
from babi_common.tools.definition import tool

DEFAULT_TIMEOUT = 120
MAX_TIMEOUT = 3600

_LOOKS_FOR_PROCESSES = re.compile(r"\b(p?kill(all)?|ps|pgrep|pidof|lsof|fuser|jobs)\b")


@dataclass
class _Shell:
    jobs: Jobs
    has_read_history: bool = False


class _Shells(dict[str, _Shell]):
    """By `Context.shell_id`."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(shell.jobs.aclose() for shell in self.values()))


async def end_commands(resources: Resources, session_id: str | None) -> bool:
    """False if there were none."""
    shells = await resources.get("shells", _Shells)
    ended = [shells.pop(key) for key in list(shells) if session_id in (None, key)]
    for shell in ended:
        await shell.jobs.aclose()
    return bool(ended)


async def running_jobs(context: Context) -> dict[asyncio.Task[int | None], Job]:
    """The session's background commands, each by a task that ends with it."""
    shell = (await context.resources.get("shells", _Shells)).get(context.shell_id)
    return {job.task: job for job in shell.jobs.running.values()} if shell else {}


async def setup(context: Context) -> str:
    context.add_tools(WATCHED_COMMAND)
    settings = context.settings
    _watch_secrets(settings, Access.of(settings))
    if context.parent is None and len(context.session.turns) <= 1:
        for name in ("sandbox_read", "sandbox_write"):
            for path in getattr(settings, name):
                is_secret = within(path, *home_secrets())
                problem = "it holds credentials" if is_secret else sharing_problem(path, settings)
                if problem:
                    context.emit(Notice(f"{path} in `{name}` is not used: {problem}."))
    return ""


def is_confined(settings: Settings) -> bool:
    return settings.sandbox == "auto" and not sandbox_problem(settings.workspace)


def _asks(context: Context, arguments: Arguments) -> str | None:
    if context.read_only:
        return None
    try:
        # Read as the tool will read them, to which "true" and 1 are true as well.
        network, background = (
            msgspec.convert(arguments.get(name) or False, bool, strict=False)
            for name in ("network", "background")
        )
    except msgspec.ValidationError:
        network = background = False
    lasts = " It keeps running in the background." if background else ""
    if context.settings.sandbox == "off":
        # In a script, the setting is the only consent that the user can give.
        reason = f"The command would run unconfined: the sandbox is off.{lasts}"
        return reason if context.can_ask else None
    if problem := sandbox_problem(context.workspace):
        return f"The command would run unconfined.{lasts} {problem}"
    return f"The command asks for the network.{lasts}" if network else None


@tool(subject="command", in_plan_mode=True, asks=_asks, source="model")
async def shell_command(
    context: Context,
    command: str,
    timeout: Annotated[float | None, f"Seconds, {DEFAULT_TIMEOUT} by default"] = None,
    network: Annotated[bool, "Ask the user for network access"] = False,
    background: Annotated[bool, "Keep it running, as a `job`"] = False,
) -> str:
    """Run a bash command in the workspace. Only changes to the workspace outlast it."""
    timeout = DEFAULT_TIMEOUT if timeout is None else min(timeout, MAX_TIMEOUT)
    if not timeout > 0:
        raise ToolError("timeout must be a positive number of seconds.")
    result, output = await execute(context, command, timeout, network, background)
    if result.timed_out:
        raise ToolError(f"The command timed out after {timeout:g} s and was ended.\n{output}")
    if result.exit_code:
        raise ToolError(f"The command failed with exit code {result.exit_code}.\n{output}")
    return output


async def execute(
    context: Context, command: str, timeout: float, network: bool, background: bool = False
) -> tuple[CommandResult, str]:
    """The result of a permitted command, and its output with notes on what the sandbox did."""
    settings, shell = context.settings, await _shell(context)
    policy = shell.jobs.joined(_policy(context, network=network, background=background))
    _watch_secrets(settings, policy.access)
    may_read_history = policy.confined and not settings.hermetic and history.READS.search(command)
    if may_read_history and not shell.has_read_history:
        await history.learn_old_secrets(policy, settings.redactor)
        shell.has_read_history = True

    started = time.time() - 0.02  # File times are coarse.
    job, result = await _run(context, shell.jobs, command, policy, timeout)
    notes = [
        *_job_notes(shell.jobs, job, command, policy, result),
        *causes(command, result, policy),
    ]
    if policy.confined and (places := shell.jobs.private.written_in_home(started)):
        notes.append(
            f"The command wrote in {printable(', '.join(f'~/{place}' for place in places[:5]))}. "
            "The sandbox's home folder is only for this session: the user will not have that."
        )
    output = "\n".join(filter(None, [result.output.rstrip("\n"), *(f"[{n}]" for n in notes)]))
    return result, output


WATCHED_COMMAND = watching_files(shell_command)


async def _run(
    context: Context, jobs: Jobs, command: str, policy: Policy, timeout: float
) -> tuple[int | None, CommandResult]:
    """With live output, which also becomes the call's result if the turn is interrupted."""
    output, redactor, call = Output(), context.settings.redactor, current_call.get(None)
    call_id = call.id if call else ""

    def show(text: str, line: str) -> None:
        context.emit(CommandOutput(call_id, text, line))

    # Python buffers output that goes to no terminal. A trial shows no live output.
    env = {"PYTHONUNBUFFERED": "1"} if policy.background or not context.settings.hermetic else {}
    following = asyncio.create_task(live.follow(output, redactor, show))
    try:
        if policy.background:
            return await jobs.start(command, policy, output, env)
        return None, await run(command, policy, output, timeout=timeout, env=env)
    except asyncio.CancelledError:
        if call:
            call.output_so_far = output.text()
        raise
    finally:
        following.cancel()
        await redactor.refresh(search=True)  # It may have made a file of secrets anywhere.


async def _shell(context: Context) -> _Shell:
    shells = await context.resources.get("shells", _Shells)
    if (key := context.shell_id) not in shells:
        settings = context.settings
        shells[key] = _Shell(Jobs(PrivateFolder(settings.home, key), settings.redactor.redact))
    return shells[key]


def _policy(context: Context, *, network: bool, background: bool) -> Policy:
    settings = context.settings
    if context.read_only:
        if network:
            raise DeniedError("In plan mode a command cannot use the network.")
        if background:
            raise DeniedError("In plan mode a command cannot run in the background.")
        if problem := sandbox_problem(context.workspace):
            raise DeniedError(f"In plan mode a command runs only in the sandbox. {problem}")
    return Policy(
        Access.of(settings),
        confined=context.read_only or is_confined(settings),
        read_only=context.read_only,
        network=network,
        background=background,
        readable=context.readable,
        hidden=[*_own_files(settings), *settings.sandbox_hide],
        variables=settings.sandbox_env,
    )


def _own_files(settings: Settings) -> list[Path]:
    """Babi's folder and config, also by the name that the next start will follow to them."""
    named = Path(named_home()).expanduser().absolute()
    return list({settings.home, settings.home / "config.toml", named})


def _watch_secrets(settings: Settings, access: Access) -> None:
    redactor = settings.redactor
    redactor.include([access.top, *(path.resolve() for path in (*access.read, *access.write))])
    if access.repository:
        redactor.include_git_folder(access.repository.common)
    for name in settings.sandbox_env:
        redactor.add(name, os.environ.get(name, ""))


def _job_notes(
    jobs: Jobs, job: int | None, command: str, policy: Policy, result: CommandResult
) -> Iterator[str]:
    if job is not None:
        reach = "Later commands"
        if policy.confined:
            reach += f" {'with' if policy.network else 'without'} network=true"
        alone = ", but the user cannot" if policy.confined and not policy.network else ""
        yield (
            f"Job {job} runs in the background until Babi exits. {reach} can reach it on "
            f"localhost{alone}. They can also run `job log {job}`, `job wait {job}` and "
            f"`job stop {job}`."
        )
    if result.ended:
        names = ", ".join(f"`{shortened(printable(name), 80)}`" for name in result.ended[:3])
        remedy = "" if policy.read_only else " To keep a process running, use background=true."
        yield f"Ended with the command, and no longer running: {names}.{remedy}"
    yield from jobs.news()
    if jobs.running and job is None and policy.confined and _LOOKS_FOR_PROCESSES.search(command):
        yield "Background jobs are not among a command's processes. Use `job` and `job stop N`."
