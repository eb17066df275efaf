"""Runs a step's command as a call of `shell_command`.

So the sandbox, the permission rules, hooks, undo and the blanking of secrets all apply to it.
"""

import json
from dataclasses import dataclass, replace

from babi_common.agent.context import Arguments, Context, ToolOutput
from babi_common.agent.dispatch import Dispatcher, close_open_calls
from babi_common.agent.hooks import Hooks
from babi_common.errors import BabiError, ToolError
from babi_common.features import shell, undo
from babi_common.messages import Call, Message
from babi_common.runner import Runner
from babi_common.sandbox import CommandResult
from babi_common.session.store import new_id


@dataclass(frozen=True)
class Ran:
    exit_code: int
    output: str

    @property
    def failure(self) -> str:
        return f"The command failed with exit code {self.exit_code}.\n{self.output}".rstrip()


async def run_command(
    runner: Runner, context: Context, command: str, timeout: float | None, network: bool
) -> Ran:
    """Raises if the command was denied, could not start or ran out of time."""
    if shell.setup not in runner.features:
        raise BabiError("This program has turned commands off.", code="denied")
    for feature in (shell.setup, undo.setup):
        if feature in runner.features:
            await feature(context)
    seconds, results = timeout or shell.MAX_TIMEOUT, list[CommandResult]()

    async def run(context: Context, arguments: Arguments) -> ToolOutput:
        is_online = bool(arguments.get("network"))
        result, explained = await shell.execute(context, arguments["command"], seconds, is_online)
        if result.timed_out:
            raise ToolError(f"It timed out after {seconds:g} s.\n{explained}".rstrip())
        results.append(result)
        if result.exit_code:
            return ToolOutput(explained, state="error")
        return ToolOutput(result.output.rstrip("\n"))  # Later steps read it, so it gets no notes.

    tool = replace(shell.shell_command, run=run)
    arguments = {"command": command} | ({"network": True} if network else {})
    call = Call(f"run_{new_id()}", tool.name, json.dumps(arguments))
    context.session.messages.append(Message("assistant", calls=(call,)))
    dispatcher = Dispatcher(context, Hooks(context, runner.hooks))
    dispatcher.accept((call,), {tool.name: tool})
    try:
        answer = await dispatcher.run(call.id)
    finally:
        close_open_calls(context)
    if answer.state == "denied" or not results:
        code = "denied" if answer.state == "denied" else "command"
        raise BabiError(answer.content.removeprefix("Error: "), code=code)
    is_empty = answer.content == "(no output)" and answer.content not in results[0].output
    return Ran(results[0].exit_code or 0, "" if is_empty else answer.content)
