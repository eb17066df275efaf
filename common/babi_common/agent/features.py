"""Gathers what an agent can do. Each feature adds its tools and gives its part of the prompt."""

from babi_common import delegation, memory, planning, skills
from babi_common.agent import structured
from babi_common.agent.context import Context
from babi_common.agent.prompt import system_prompt
from babi_common.tools import plugins, web, workspace

FEATURES = (workspace, web, skills, memory, planning, plugins, delegation, structured)


async def equip(context: Context) -> str:
    """Fill in `context.tools` for a turn, and return its system prompt."""
    prompt = system_prompt(context, [await feature.equip(context) for feature in FEATURES])
    await context.settings.redactor.refresh()
    return context.settings.redactor.blank(prompt)
