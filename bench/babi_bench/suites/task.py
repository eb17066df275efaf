"""A task, whichever form of suite it came from, and what its checks get to see."""

from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType

from babi_bench.quirk import Quirk
from babi_bench.runs.records import ToolUse
from babi_bench.script import ScriptedCall, ScriptedReply
from babi_common.errors import BabiError
from babi_common.events import Usage

MAX_NAME = 200
PLAIN_ANSWER = (ScriptedReply(text="This is the scripted model. Use --model for a real answer."),)


class User(Struct, frozen=True, forbid_unknown_fields=True):
    """A person that a model plays."""

    role: Annotated[str, Meta(pattern=r"\S", description="Who they are, and what they want.")]
    max_turns: Annotated[int, Meta(ge=1, le=100, description="With the task's own prompts.")] = 6
    script: Annotated[tuple[str, ...], Meta(description="Played if no model is named.")] = ()


class Task(Struct, frozen=True, kw_only=True):
    """Plain data, so that it can be sent to a worker and hashed."""

    name: str
    prompts: tuple[str, ...]
    """The turns of one session. For a workflow, its one input."""
    flow: str | None = None
    """The path of a workflow to run instead of plain turns."""
    tags: tuple[str, ...] = ()
    files: dict[str, str] = {}
    workspace: str | None = None
    """The path of a folder to copy."""
    check_files: dict[str, str] = {}
    checks: tuple[dict[str, Any], ...] = ()
    script: tuple[ScriptedReply, ...] = ()
    timeout: float | None = None
    quirk: Quirk | None = None
    """Set for a task of the fault suite, in place of a script and checks."""
    probe: str | UnsetType = UNSET
    """Set for a task of the behaviour suite, which has nothing else but its name and tags."""
    replays: "tuple[Task, ...] | UnsetType" = UNSET
    """Set for a fault that is put into a recording: the tasks that are played again with it."""
    sources: tuple[str, ...] | UnsetType = UNSET
    """The paths that hold its checks and solution, which the sandbox must hide."""
    row: dict[str, Any] | UnsetType = UNSET
    """The data that it was made from."""
    user: User | UnsetType = UNSET
    """Continues the conversation after `prompts`, which may then be empty."""

    @property
    def max_turns(self) -> int:
        return self.user.max_turns if self.user else len(self.prompts)


class NotMeasuredError(BabiError):
    """This run lacks what a check needs. Its other checks still count."""


class Evidence(Struct, frozen=True, kw_only=True):
    answer: str
    tools: list[ToolUse]
    model_calls: int
    usage: Usage
    known_tools: list[str] | None = None
    """The names of the tools that the agent has, if they are known."""
    parameters: dict[str, list[str]] = {}
    """Of the tools that the agent offered to the model."""
    prompts: list[str] = []
    answers: list[str] = []


def is_name(text: str) -> bool:
    return text.isprintable() and bool(text.strip()) and len(text) <= MAX_NAME


def writing_script(solution: dict[str, str]) -> tuple[ScriptedReply, ...]:
    """A script that reads each stub, writes the solution over it and says so."""
    reads = [ScriptedCall("read_file", {"file_path": path}) for path in solution]
    writes = [
        ScriptedCall("write_file", {"file_path": path, "content": text})
        for path, text in solution.items()
    ]
    if not solution:
        return (ScriptedReply(text="I have no solution to play."),)
    return (
        ScriptedReply(tool_calls=tuple(reads)),
        ScriptedReply(tool_calls=tuple(writes)),
        ScriptedReply(text=f"I completed {', '.join(solution)}."),
    )
