"""Tools that work on the workspace."""

from babi_common.agent.context import Context


async def equip(context: Context) -> str:
    return ""
