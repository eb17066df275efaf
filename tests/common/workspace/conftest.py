import pytest

from babi_common.settings import load_settings
from tests.support.workspace import Tools


@pytest.fixture
def settings(workspace):
    return load_settings(workspace=workspace)


@pytest.fixture
def tools(settings):
    return Tools(settings)
