"""Skills in three levels: a line in the prompt, the body on use_skill, bundled files on demand."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Annotated

from babi_common.agent.context import Context
from babi_common.errors import NotFoundError, ToolError
from babi_common.events import Notice
from babi_common.features.files.paths import shown
from babi_common.features.skills.catalog import Skill, load_skills
from babi_common.features.skills.commands import CommandTool, command_tool
from babi_common.features.skills.documents import MAX_DESCRIPTION
from babi_common.features.skills.folders import Catalog, Named
from babi_common.session.history import BYTES_PER_TOKEN
from babi_common.text import shortened
from babi_common.tools.definition import tool

CONTEXT_SHARE = 4
"""The prompt's list takes at most a quarter of the context."""
MAX_RESULT = 50_000
MAX_FILES_LISTED = 50
NOT_LISTED = (".", "__pycache__", "node_modules")
DESCRIPTION_LENGTHS = (MAX_DESCRIPTION, 500, 250, 150, 80)


async def setup(context: Context) -> str:
    context.add_tools(list_skills, use_skill)
    catalog = _catalog(context)
    if context.parent is None:
        for problem in catalog.problems:
            context.emit(Notice(f"A skill has a problem. {problem}"))
    if not context.offers(use_skill):
        return ""
    for skill in catalog.items:
        if skill.name in context.session.state.skills:
            _activate(context, skill)
    if not (skills := [skill for skill in catalog.items if skill.advertised]):
        return ""
    return (
        "# Skills\n\nWhen a task fits a skill, call use_skill first and follow what it says.\n"
        + prompt_listing(context, skills)
    )


@tool(read_only=True, source="files")
async def list_skills(context: Context, query: Annotated[str, "Words to look for"] = "") -> str:
    """List or search the skills."""
    words = query.casefold().split()
    skills = [
        skill
        for skill in _catalog(context).items
        if skill.advertised
        and all(word in f"{skill.name} {skill.description}".casefold() for word in words)
    ]
    if not skills:
        return "No skill has all those words." if words else "There are no skills."
    return _listing(skills, MAX_RESULT)


@tool(read_only=True, source="files")
async def use_skill(context: Context, skill_name: str) -> str:
    """Load a skill's instructions and tools."""
    try:
        skill = _catalog(context).find(skill_name)
    except NotFoundError as error:
        raise ToolError(f"{error.message} list_skills gives the names.") from None
    if skill.name not in context.session.state.skills:
        context.session.state.skills.append(skill.name)
    return _instructions(context, skill)


def skills_in_use(context: Context) -> dict[str, str]:
    """What `use_skill` gives for each, by name."""
    names = context.session.state.skills
    skills = _catalog(context).items if names and context.offers(use_skill) else ()
    return {skill.name: _instructions(context, skill) for skill in skills if skill.name in names}


def _instructions(context: Context, skill: Skill) -> str:
    added = _activate(context, skill)
    folder = shown(context.settings, skill.path.parent.resolve())
    parts = [skill.body[:MAX_RESULT] or skill.description]
    if len(skill.body) > MAX_RESULT:
        parts.append(f"[Cut here. Read {folder}/{skill.path.name} for the rest.]")
    if skill.bundled and (files := list(islice(_bundled_files(skill), MAX_FILES_LISTED + 1))):
        if len(files) > MAX_FILES_LISTED:
            files[-1] = "and more"
        parts.append(f"This skill's files, to read or run, are in {folder}: {', '.join(files)}")
    if added:
        parts.append(f"You now have these tools: {', '.join(added)}")
    if missing := [command.name for command in skill.commands if command.name not in added]:
        parts.append(f"These tools of the skill are not available: {', '.join(missing)}")
    return "\n\n".join(parts)


def _catalog(context: Context) -> Catalog[Skill]:
    """The skills that this agent, and each one above it, may use."""
    catalog = load_skills(context.settings)
    agent: Context | None = context
    while agent:
        if agent.role.skills is not None:
            allowed = {name.casefold() for name in agent.role.skills}
            catalog.items = [skill for skill in catalog.items if skill.name.casefold() in allowed]
        agent = agent.parent
    return catalog


def prompt_listing(context: Context, items: Sequence[Named]) -> str:
    return _listing(items, context.settings.context_tokens * BYTES_PER_TOKEN // CONTEXT_SHARE)


def _listing(items: Sequence[Named], room: int) -> str:
    """Full descriptions if they fit in `room` bytes, else shorter ones, else names alone."""
    for length in DESCRIPTION_LENGTHS:
        text = "\n".join(f"- {i.name}: {shortened(i.description, length)}" for i in items)
        if len(text.encode()) <= room:
            return text
    names = ", ".join(item.name for item in items).encode()[:room].decode(errors="ignore")
    return f"There are {len(items)}, too many to describe here: {names}"


def _activate(context: Context, skill: Skill) -> list[str]:
    """Open the skill's folder and add its tools. Gives the names of those now on offer."""
    folder = skill.path.parent.resolve()
    if not skill.confined and folder not in context.readable:
        context.readable.append(folder)
    shell = context.tools.get("shell_command")
    if shell is None or not context.offers(shell):
        return []
    added = []
    for command in skill.commands:
        # A skill never takes the place of another tool.
        held = context.tools.setdefault(command.name, command_tool(command, folder))
        if isinstance(held, CommandTool) and held.command == command and context.offers(held):
            added.append(command.name)
    return added


def _bundled_files(skill: Skill) -> Iterator[str]:
    for directory, folders, files in os.walk(skill.path.parent):
        folders[:] = sorted(name for name in folders if not name.startswith(NOT_LISTED))
        for name in sorted(files):
            path = Path(directory, name)
            if path != skill.path and not name.startswith(NOT_LISTED):
                yield str(path.relative_to(skill.path.parent))
