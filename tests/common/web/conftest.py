import pytest

from tests.support.web import Caller, Site


@pytest.fixture
async def other_site():
    async with Site() as server:
        yield server


@pytest.fixture
def use(native_agent, provider, site):
    return Caller(native_agent, provider, site.settings)
