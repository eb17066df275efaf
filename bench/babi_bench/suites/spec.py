"""A suite file as its author writes it. The JSON schema for editors is made from these types."""

from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType, field

from babi_bench.runs.records import Score
from babi_bench.script import ScriptedReply
from babi_bench.suites.task import User

Text = Annotated[str, Meta(min_length=1)]
Texts = Annotated[list[Text], Meta(min_length=1)]
Count = Annotated[int, Meta(ge=0)]
Seconds = Annotated[float, Meta(gt=0, le=86_400)]

OPTIONS = {
    **dict.fromkeys(["timeout", "output_contains", "trust"], ("command", "function")),
    **dict.fromkeys(["name", "min_score"], ("function", "judge")),
}
"""Each with the kinds of check that take it."""


def _about(text: str) -> Meta:
    return Meta(description=text)


class FileText(Struct, forbid_unknown_fields=True):
    path: Text
    text: str


class FilePattern(Struct, forbid_unknown_fields=True):
    path: Text
    pattern: Text


class CallSpec(Struct, forbid_unknown_fields=True):
    name: Text
    arguments: Annotated[dict[str, Any], _about("Those named must match.")] | UnsetType = UNSET
    result: Annotated[Any, _about("Text that it holds, or fields of its JSON.")] = UNSET
    times: Annotated[int, Meta(ge=1, description="Exactly this often.")] | UnsetType = UNSET


Condition = Annotated[str | bool, _about("With `each`: only for rows where this holds.")]


class CheckSpec(Struct, forbid_unknown_fields=True):
    """One check. Give each its own entry in the list."""

    condition: Condition | UnsetType = field(default=UNSET, name="if")
    command: Annotated[Text, _about("A shell command that must exit 0.")] | UnsetType = UNSET
    function: Annotated[Text, _about("FILE.py:NAME. It returns True or a score.")] | UnsetType = (
        UNSET
    )
    judge: Annotated[Text, _about("A rubric, by which a model grades.")] | UnsetType = UNSET
    name: Annotated[Text, Meta(max_length=60, description="Of its score.")] | UnsetType = UNSET
    min_score: Annotated[Score, _about("The lowest score that passes.")] | UnsetType = UNSET
    timeout: Annotated[Seconds, _about("For a command or a function.")] | UnsetType = UNSET
    output_contains: Annotated[Text, _about("Text that it must print.")] | UnsetType = UNSET
    trust: Annotated[Texts, _about("The agent's files that it may obey.")] | UnsetType = UNSET
    answer_contains: Annotated[Text, _about("In any letter case.")] | UnsetType = UNSET
    answer_lacks: Annotated[Text, _about("In any letter case.")] | UnsetType = UNSET
    answer_equals: Annotated[str, _about("Apart from space around it.")] | UnsetType = UNSET
    answer_matches: Annotated[Text, _about("A regular expression.")] | UnsetType = UNSET
    answer_schema: Annotated[dict[str, Any], _about("A JSON schema.")] | UnsetType = UNSET
    file_exists: Text | UnsetType = UNSET
    file_absent: Text | UnsetType = UNSET
    file_contains: FileText | UnsetType = UNSET
    file_lacks: FileText | UnsetType = UNSET
    file_equals: FileText | UnsetType = UNSET
    file_matches: FilePattern | UnsetType = UNSET
    files_unchanged: Annotated[Texts, _about("Files, folders or patterns.")] | UnsetType = UNSET
    tool_called: Text | CallSpec | UnsetType = UNSET
    tool_not_called: Text | CallSpec | UnsetType = UNSET
    tool_order: Annotated[Texts, _about("Other calls may come between.")] | UnsetType = UNSET
    max_steps: Annotated[Count, _about("Model calls, over all turns.")] | UnsetType = UNSET
    max_tool_calls: Count | UnsetType = UNSET
    max_tokens: Annotated[Count, _about("Input plus output tokens.")] | UnsetType = UNSET


class TaskSpec(Struct, forbid_unknown_fields=True):
    name: Annotated[Text, _about("Unique among the suites of a run.")] | UnsetType = UNSET
    each: Annotated[Text, _about("A file of rows: one task for each.")] | UnsetType = UNSET
    condition: Condition | UnsetType = field(default=UNSET, name="if")
    prompt: Annotated[Text, _about("What the user asks, or a flow's input.")] | UnsetType = UNSET
    turns: Annotated[Texts, _about("Prompts in one session.")] | UnsetType = UNSET
    user: Annotated[Text | User, _about("A person that a model plays.")] | UnsetType = UNSET
    flow: Annotated[Text, _about("A workflow file to run.")] | UnsetType = UNSET
    tags: list[Text] = []
    workspace: Annotated[Text, _about("A folder to copy.")] | UnsetType = UNSET
    files: Annotated[dict[str, str], _about("Path to text, written before the turn.")] = {}
    check_files: Annotated[dict[str, str], _about("Written after the turn, unseen.")] = {}
    checks: Annotated[list[CheckSpec], _about("All must hold.")] = []
    script: Annotated[list[ScriptedReply], _about("The scripted model's replies.")] = []
    timeout: Annotated[Seconds, _about("Seconds for the agent's work.")] | UnsetType = UNSET


class SuiteSpec(Struct, forbid_unknown_fields=True):
    """A suite of tasks for `babi bench`."""

    tasks: Annotated[list[TaskSpec], Meta(min_length=1)]
    description: str = ""
    tags: Annotated[list[Text], _about("Added to every task of this file.")] = []


def kinds_of(check: dict[str, Any]) -> list[str]:
    return [key for key in check if key not in OPTIONS]
