"""Tools that read, search and change the files of the workspace."""

from babi_common.agent.context import Context
from babi_common.features.files.editing import edit_file, write_file
from babi_common.features.files.reading import read_file
from babi_common.features.files.searching import code_search, glob_files

TOOLS = (read_file, write_file, edit_file, glob_files, code_search)


async def setup(context: Context) -> str:
    context.add_tools(*TOOLS)
    return ""
