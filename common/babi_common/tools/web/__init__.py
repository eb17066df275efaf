"""Tools that reach outside services."""

from babi_common.agent.context import Context


async def equip(context: Context) -> str:
    return ""
