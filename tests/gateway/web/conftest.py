import pytest

from tests.support.browser import open_page
from tests.support.gateway import TOKEN, gateway_for


@pytest.fixture
async def gateway(native_agent):
    async with gateway_for(native_agent.runner) as gateway:
        yield gateway


@pytest.fixture
async def page(gateway):
    async with open_page(f"{gateway.url}/#token={TOKEN}") as page:
        yield page
