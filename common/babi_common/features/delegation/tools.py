"""The `delegate` tool: workers run in parallel, each in a session of its own."""

import asyncio
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from babi_common.agent.context import Arguments, Context, Tool, ToolOutput
from babi_common.errors import BabiError, NotFoundError, ToolError, did_you_mean
from babi_common.events import Done, Error, Event, Notice, Outcome, WorkerEvent
from babi_common.features.delegation.agents import load_agents
from babi_common.features.files.versions import TEAM_WRITES
from babi_common.features.plans import submit_plan
from babi_common.features.skills import load_skills
from babi_common.features.skills.folders import Catalog
from babi_common.features.skills.tools import prompt_listing
from babi_common.settings import Role
from babi_common.tools.definition import tool

EXCLUSIVE = ("write_file", "edit_file", "shell_command")
MAX_TASKS = 32
MAX_AT_ONCE = 8
MAX_WORKERS = 128
MAX_ANSWERS = 54_000
"""In characters, shared out, so that a long answer cannot push another out of the result."""

WORKER = (
    "# Your task\n\nAnother agent handed you this task and sees only your final answer, so put "
    "all that it needs there. Other workers may be changing the workspace too."
)


@dataclass
class Team:
    """The workers, at any depth, that one call of the top agent starts.

    Their changes run one at a time, and the file tools keep each from overwriting another's.
    """

    size: int = 0
    writing: asyncio.Lock = field(default_factory=asyncio.Lock)
    written: set[Path] = field(default_factory=set)

    def coordinate(self, context: Context) -> None:
        context.state[TEAM_WRITES] = self.written
        if not context.read_only:
            tools = [context.tools[name] for name in EXCLUSIVE if name in context.tools]
            context.add_tools(*map(self._exclusive, tools))

    def _exclusive(self, tool: Tool) -> Tool:
        async def run(context: Context, arguments: Arguments) -> str | ToolOutput:
            async with self.writing:
                return await tool.run(context, arguments)

        return replace(tool, run=run)


class Task(Struct, forbid_unknown_fields=True):
    agent: str
    task: Annotated[str, Meta(description="Complete in itself: the agent sees nothing else")]


async def setup(context: Context) -> str:
    if context.role.tools or context.role.skills:
        _warn_of_unknown_names(context)
    sections = []
    if context.parent:
        team = context.state["team"] = context.parent.state["team"]
        team.coordinate(context)
        sections.append(WORKER)
    if context.depth < context.settings.max_delegation_depth and context.offers(delegate):
        available = _available(context)
        if context.parent is None:
            for problem in available.problems:
                context.emit(Notice(f"A named agent is skipped. {problem}"))
        if available.items:
            context.add_tools(delegate)
            listing = prompt_listing(context, available.items)
            sections.append(f"# Agents\n\nYou can delegate to:\n{listing}")
    return "\n\n".join(sections)


@tool(in_plan_mode=True, source="model")
async def delegate(
    context: Context, tasks: Annotated[list[Task], Meta(min_length=1, max_length=MAX_TASKS)]
) -> str:
    """Hand tasks to named agents and get their answers. One call's tasks run in parallel."""
    available = _available(context)
    try:
        agents = [available.find(task.agent) for task in tasks]
    except NotFoundError as error:
        names = ", ".join(agent.name for agent in available.items)
        raise ToolError(f"Nothing was run. {error.message} The agents are: {names}.") from None
    if context.parent is None:  # Calls of `delegate` never overlap, so each has its own.
        context.state["team"] = Team()
    team = context.state["team"]
    if team.size + len(tasks) > MAX_WORKERS:
        raise ToolError(f"The limit of {MAX_WORKERS} workers is reached. Do the work yourself.")
    team.size += len(tasks)

    slots = asyncio.Semaphore(MAX_AT_ONCE)
    async with asyncio.TaskGroup() as group:
        runs = [
            group.create_task(_work(context, agent, task.task, slots))
            for agent, task in zip(agents, tasks, strict=True)
        ]
    outcomes = [run.result() for run in runs]
    report = _report(agents, outcomes)
    if not any(isinstance(outcome, Done) for outcome in outcomes):
        raise ToolError(f"Every task failed.\n\n{report}")
    return report


def _available(context: Context) -> Catalog[Role]:
    if context.role.workers is not None:
        return Catalog("agent", list(context.role.workers), [])
    return load_agents(context.settings)


async def _work(context: Context, role: Role, task: str, slots: asyncio.Semaphore) -> Outcome:
    def forward(session_id: str, event: Event) -> None:
        context.emit(WorkerEvent(role.name, session_id, event))

    async with slots:
        try:
            return await context.run_worker(
                context, task, replace(role, workers=context.role.workers), forward
            )
        except BabiError as error:
            return Error(error.code, error.message)


def _warn_of_unknown_names(context: Context) -> None:
    """A misspelt name would otherwise leave an agent without a tool, and nothing would say why."""
    role = context.role
    skills = load_skills(context.settings).items
    tools = [*context.tools, *(t.name for t in (*context.given_tools, delegate, submit_plan))]
    tools += [command.name for skill in skills for command in skill.commands]
    for kind, wanted, known in (
        ("tool", role.tools or (), tools),
        ("skill", map(str.casefold, role.skills or ()), [s.name.casefold() for s in skills]),
    ):
        for name in sorted(set(wanted).difference(known)):
            problem = f"The {kind} `{name}` is not available to {role.name or 'this agent'}."
            reason = context.unavailable.get(name) or did_you_mean(name, known).strip()
            context.emit(Notice(f"{problem} {reason}".strip()))


def _report(agents: list[Role], outcomes: list[Outcome]) -> str:
    texts = [o.text if isinstance(o, Done) else f"Failed ({o.code}): {o.message}" for o in outcomes]
    room = MAX_ANSWERS
    for done, index in enumerate(sorted(range(len(texts)), key=lambda i: len(texts[i]))):
        share = room // (len(texts) - done)
        room -= min(share, len(texts[index]))
        if (excess := len(texts[index]) - share) > 0:
            texts[index] = f"{texts[index][:share]}\n[Cut: {excess:,} more characters.]"
    return "\n\n".join(
        f"## Task {number}: {agent.name}\n{text}"
        for number, (agent, text) in enumerate(zip(agents, texts, strict=True), 1)
    )
