import pytest

from tests.support.gateway import gateway_for


@pytest.fixture
async def gateway(native_agent):
    async with gateway_for(native_agent.runner) as gateway:
        yield gateway
