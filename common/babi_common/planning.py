"""Plans and todos."""

from babi_common.agent.context import Context


async def equip(context: Context) -> str:
    return ""


def mode_note(context: Context) -> str:
    """What the system prompt ends with in plan mode. Asked at each step."""
    return ""
