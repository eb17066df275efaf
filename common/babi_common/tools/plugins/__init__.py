"""The user's own tools: Python functions and MCP servers."""

from babi_common.agent.context import Context
from babi_common.tools.plugins import mcp, python


async def equip(context: Context) -> str:
    python.equip(context)
    return await mcp.equip(context) if context.settings.mcp_servers else ""
