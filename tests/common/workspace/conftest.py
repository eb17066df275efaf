import pytest

from babi_common.settings import load_settings
from tests.support.workspace import Tools


@pytest.fixture
def settings(workspace):
    return load_settings(workspace=workspace)


@pytest.fixture
async def tools(settings):
    tools = Tools(settings)
    async with tools.opened:
        yield tools
