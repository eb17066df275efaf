"""The tools that a skill brings. Each is a shell_command call, with its arguments as data."""

import keyword
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from babi_common.agent.context import Arguments, Context, Tool, ToolOutput, current_call
from babi_common.agent.permissions import authorize
from babi_common.errors import did_you_mean
from babi_common.features.skills.documents import Document
from babi_common.tools.parameters import REQUIRED, Parameters

MAX_COMMANDS = 64
FOLDER = "skill_dir"

_PLACEHOLDER = re.compile(r"(?<!\$)\{([^\W\d]\w*)\}")
_SHELL_OPERATOR = re.compile(r"[|&;]+|\d?[<>].*")
_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "array": list[str]}


class Parameter(Struct, frozen=True, forbid_unknown_fields=True):
    description: str = ""
    type: Literal["string", "integer", "number", "boolean", "array"] = "string"
    required: bool = True


class Command(Struct, frozen=True, forbid_unknown_fields=True):
    name: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_-]{1,64}\Z")]
    description: str
    command: str
    parameters: dict[str, str | Parameter] = {}
    timeout: Annotated[float, Meta(gt=0)] | None = None
    network: bool = False

    def __post_init__(self) -> None:
        if not (words := shlex.split(self.command)):
            raise ValueError("the command is empty")
        as_typed = shlex.split(self.command, posix=False)
        if any(_SHELL_OPERATOR.fullmatch(word) for word in as_typed):
            raise ValueError("a command is one program: put pipes and redirections in a script")
        used = set(_PLACEHOLDER.findall(" ".join(words))) - {FOLDER}
        for name in sorted(used - self.parameters.keys()):
            hint = did_you_mean(name, [*self.parameters, FOLDER])
            raise ValueError(f"{{{name}}} is not a parameter.{hint}")
        for name, parameter in self.declared().items():
            if name not in used or keyword.iskeyword(name) or not name.isidentifier():
                raise ValueError(f"the parameter `{name}` is unused, or its name is reserved")
            if parameter.type == "array" and any(
                f"{{{name}}}" in word and word != f"{{{name}}}" for word in words
            ):
                raise ValueError(f"the array {{{name}}} must stand as a word of its own")

    def declared(self) -> dict[str, Parameter]:
        return {n: Parameter(p) if isinstance(p, str) else p for n, p in self.parameters.items()}

    def line(self, folder: Path, arguments: Arguments) -> str:
        """The command, quoted for the shell. A word whose parameter is not given is left out."""
        values = arguments | {FOLDER: folder}
        words = []
        for word in shlex.split(self.command):
            used = [values.get(name) for name in _PLACEHOLDER.findall(word)]
            if used and isinstance(used[0], list):
                words += used[0]
            elif None not in used:
                words.append(_PLACEHOLDER.sub(lambda found: _as_word(values[found[1]]), word))
        return shlex.join(words)


def declared_commands(document: Document) -> tuple[Command, ...]:
    # Other agents' skills use this key for a list of names, which means nothing here.
    if "tools" not in document.fields or not re.search(
        r"\b(?:command|description)\b\W?:", document.fields["tools"].source
    ):
        return ()
    commands = document.yaml("tools").convert(tuple[Command, ...], "tools")
    if len(commands) > MAX_COMMANDS:
        raise document.error("tools", f"more than the limit of {MAX_COMMANDS}")
    return commands


@dataclass(frozen=True, eq=False)
class CommandTool(Tool):
    command: Command = field(kw_only=True)


def command_tool(command: Command, folder: Path) -> CommandTool:
    parameters = Parameters(
        (name, Annotated[_TYPES[p.type], p.description], REQUIRED if p.required else None)
        for name, p in command.declared().items()
    )

    async def run(context: Context, given: Arguments) -> str | ToolOutput:
        shell = context.tools["shell_command"]
        arguments: Arguments = {"command": command.line(folder, parameters.validated(given))}
        if command.timeout:
            arguments["timeout"] = command.timeout
        if command.network:
            arguments["network"] = True
        call = current_call.get()
        call.has_started = False
        await authorize(context, shell, arguments)
        call.has_started = True
        return await shell.run(context, arguments)

    about = command.name, command.description, parameters.schema
    return CommandTool(*about, run, in_plan_mode=True, source="model", command=command)


def _as_word(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
