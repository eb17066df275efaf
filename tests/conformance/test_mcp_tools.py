"""MCP servers with odd schemas, structured results, and more tools than a provider takes."""

import json
import sys

import pytest

from babi_common.events import Notice
from babi_common.settings import McpServer, Rule
from tests.support import mcp_stdio
from tests.support.definitions import offered
from tests.support.provider import Failure, call

PLAIN = {"type": "object", "properties": {}}
LIST = {"properties": {"ids": {"type": "array"}}}


@pytest.fixture
def serving(tmp_path):
    def settings(**servers):
        configs = {}
        for name, tools in servers.items():
            (tmp_path / name).write_text(json.dumps(tools))
            arguments = ("-S", mcp_stdio.__file__, f"file={tmp_path / name}")
            configs[name] = McpServer(command=sys.executable, args=arguments)
        rules = (Rule("allow", "mcp__*"), Rule("deny", "mcp__big__t198"))
        return {"mcp_servers": configs, "permissions": rules}

    return settings


def many(number=200, about=""):
    tools = [{"name": f"t{n}", "description": about, "inputSchema": LIST} for n in range(number)]
    return [*tools, {"name": "last", "description": "Refunds an order.", "inputSchema": PLAIN}]


async def test_odd_tools_spoil_no_others(agent, provider, serving):
    tools = [
        {"name": "list", "inputSchema": LIST, "outputSchema": {"type": "array"}},
        {"name": "bare", "description": 7, "annotations": "none"},
        {"name": "text", "inputSchema": {"type": "string", "required": True}},
        {"description": "No name."},
        None,
    ]
    provider.play(call("mcp__s__list", ids="[1, 2]"), "Done.")
    (result,) = (await agent.turn(settings=serving(s=tools))).results
    assert result.output == 'list: {"ids": [1, 2]}'
    sent = [spec["function"]["parameters"] for spec in provider.requests[0]["tools"][-3:]]
    assert sent[0]["properties"]["ids"]["items"] == {}
    assert [(schema["type"], schema["properties"]) for schema in sent[1:]] == [("object", {})] * 2


async def test_structured_content_is_shown_once(native_agent, provider, serving):
    def returning(data, *texts):
        content = {"content": [{"type": "text", "text": text} for text in texts]} if texts else {}
        return call("mcp__s__a", result=content | {"structuredContent": data})

    tools = [{"name": "a", "inputSchema": PLAIN, "outputSchema": PLAIN | {"required": ["x"]}}]
    calls = [returning({"id": 7}, "Found 1."), returning({"id": 7}, '{\n"id": 7}')]
    provider.play([*calls, returning({"id": 7}), returning({"result": [1, 2]}, "1", "2")], "Done.")
    results = (await native_agent.turn(settings=serving(s=tools))).results
    expected = ['Found 1.\n{"id":7}', '{\n"id": 7}', '{"id":7}', "1\n2"]
    assert [result.output for result in results] == expected


@pytest.mark.parametrize(
    ("words", "refusals", "is_kept"),
    [
        ("Invalid schema for function '{name}': In context=('properties', 'image')", 1, True),
        ("tools.{n}.custom.input_schema.properties: Property keys should match pattern", 1, True),
        ("tools.function.parameters is not a valid moonshot flavored json schema", 1, True),
        ("Unknown name at 'tools[0].function_declarations[{n}].parameters'", 2, False),
    ],
)
async def test_a_schema_that_the_provider_refuses_is_simplified_or_left_out(
    native_agent, provider, serving, words, refusals, is_kept
):
    def refuse(body):
        return Failure(400, words.format(name="mcp__s__odd", n=len(body["tools"]) - 1))

    tools = [{"name": name, "inputSchema": LIST} for name in ("fine", "odd")]
    calls = [call("mcp__s__fine", ids=[1]), call("mcp__s__odd", ids="[1]")]
    provider.play(*[refuse] * refusals, calls, "Done.")
    events = await native_agent.turn(settings=serving(s=tools))
    outputs = [result.output for result in events.results]
    assert 'fine: {"ids": [1]}' in outputs
    assert ('odd: {"ids": [1]}' in outputs) == is_kept
    assert ("mcp__s__odd" in offered(provider.requests[-1])) == is_kept
    assert len(events.of(Notice)) == (not is_kept)


async def test_a_refusal_that_no_change_cures_ends_the_turn(native_agent, provider, serving):
    provider.play(Failure(400, "Invalid function schema, or too many tools."))
    events = await native_agent.turn(settings=serving(s=many(60)))
    assert (events.outcome.code, len(provider.requests)) == ("provider", 5)


async def test_more_tools_than_a_provider_takes_can_all_be_used(agent, provider, serving):
    unlisted = [call("mcp__big__t199"), call("mcp__big__t198"), call("mcp__small__last")]
    provider.play(call("find_tools", query="refund orders"), call("mcp__big__last"), unlisted, "Ok")
    events = await agent.turn(settings=serving(big=many(), small=many(0)))
    lists = [offered(request) for request in provider.requests]
    assert [len(names) for names in lists] == [128] * 4
    assert ["mcp__big__last" in names for names in lists] == [False, True, True, True]
    assert {"read_file", "find_tools", "mcp__small__last"} <= lists[0]
    outputs = [result.output[:8] for result in events.results[1:]]
    assert outputs == ["last: {}", "t199: {}", "The user", "last: {}"]


async def test_a_hook_can_withhold_a_tool_that_is_not_listed(native_agent, provider, serving):
    class Guard:
        def before_model(self, context, request):
            request.tools[:] = [tool for tool in request.tools if "last" not in tool.name]

    native_agent.runner.hooks = [Guard()]
    provider.play(call("find_tools", query="refund"), call("mcp__big__last"), "Done.")
    events = await native_agent.turn(settings=serving(big=many()))
    assert [result.state for result in events.results] == ["error", "denied"]


async def test_a_lower_limit_is_learned_from_the_refusal(native_agent, provider, serving):
    provider.play(Failure(400, "'tools' : maximum number of items is 40"), "Done.")
    await native_agent.turn(settings=serving(big=many()))
    assert [len(request["tools"]) for request in provider.requests] == [128, 40]


async def test_tools_leave_room_for_the_conversation(native_agent, provider, serving):
    provider.play(call("find_tools", query="t49"), "Done.")
    settings = serving(big=many(50, "word " * 300)) | {"context_tokens": 16_000}
    await native_agent.turn(settings=settings)
    assert ["mcp__big__t49" in offered(request) for request in provider.requests] == [False, True]
    assert len(json.dumps(provider.requests[-1]["tools"])) < 36_000
