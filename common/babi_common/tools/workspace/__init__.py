"""Tools that work on the workspace."""

from babi_common.agent.context import Context
from babi_common.tools.workspace.editing import edit_file, write_file
from babi_common.tools.workspace.reading import read_file
from babi_common.tools.workspace.searching import code_search, glob_files
from babi_common.tools.workspace.shell import shell_command

TOOLS = (read_file, write_file, edit_file, glob_files, code_search, shell_command)


async def equip(context: Context) -> str:
    context.add_tools(*TOOLS)
    return ""
