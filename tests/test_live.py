"""A tool-calling session with a real model. It costs a few thousand tokens, so it is opt-in:

pytest tests/test_live.py --live claude-haiku-5-5@anthropic --live qwen3.7-plus@dashscope

`--protocol` and `--backend` choose among those, as in the conformance suite.
"""

import secrets

import pytest

from babi_common import Runner, load_settings, tool
from babi_common.events import Done
from babi_common.session.store import open_store
from tests.support.agent import Events

TRIES = 3
"""A small model does not always call the tool."""


def pytest_generate_tests(metafunc):
    option = metafunc.config.getoption
    metafunc.parametrize("model", option("live"))
    metafunc.parametrize("protocol", option("protocol") or [None])


@pytest.fixture
def isolated():
    """This test alone keeps the user's keys and config.toml, and may leave the machine."""


async def short_prompt(context):
    return "Use the tools to answer. Be brief."


async def test_a_real_model_calls_a_tool_and_remembers(model, protocol, backend, tmp_path):
    code = str(1000 + secrets.randbelow(9000))

    @tool(read_only=True)
    async def get_door_code(room: str) -> str:
        """Get the door code of a room."""
        return f"The code is {code}."

    @tool(read_only=True)
    async def get_weather(city: str) -> str:
        """Get the weather in a city."""
        return "Rain."

    given = {"model": model, "protocol": protocol, "backend": backend, "workspace": tmp_path}
    settings = load_settings(**given, max_steps=4).without_extensions()
    store = open_store(settings.replace(home=tmp_path / "home"))
    tools = [get_door_code, get_weather]
    async with Runner(settings, tools=tools, features=[short_prompt], store=store) as runner:

        async def turn(prompt, session_id):
            events = Events([event async for event in runner.stream(prompt, session_id=session_id)])
            print(session_id, [result.name for result in events.results], events.outcome)
            return events

        for attempt in range(TRIES):
            events = await turn("Call get_door_code for the room 'lab'.", f"s{attempt}")
            if events.results:
                break
        assert isinstance(events.outcome, Done), events.outcome.message
        assert code in events.outcome.text
        assert min(events.outcome.usage.input_tokens, events.outcome.usage.output_tokens) > 0
        again = (await turn("Say that code again.", f"s{attempt}")).outcome
        assert isinstance(again, Done), again.message
