"""Babi's tools in each framework's own decorators. The probes test the agents' other features."""

import json
import subprocess
import sys

import pytest

from babi_bench.contestants.naming import stock_names
from babi_bench.contestants.sources import framework_dependencies
from babi_bench.contestants.stock import StockSession
from babi_bench.model.scripted import ScriptedModel
from babi_bench.model.server import Meter, ModelServer
from babi_bench.script import ScriptedCall, ScriptedReply
from babi_common.agent.context import Tool
from babi_common.events import Done, Usage
from babi_common.runner import Runner
from babi_common.settings import Rule
from babi_common.stock import StockAnswer
from tests.support.runs import contestant


async def play(settings, stock, *calls, tools=()):
    """Makes the calls one at a time. Returns the outcome, and the results that the model read."""
    script = [ScriptedReply(tool_calls=(ScriptedCall(*call),)) for call in calls]
    server, meter = ModelServer(), Meter(ScriptedModel([*script, ScriptedReply("Done.")]), "?", "m")
    async with (
        server.running(),
        server.route(meter) as url,
        Runner(settings, tools=tools) as runner,
    ):
        session = StockSession(runner, settings.replace(base_url=url), stock, "s")
        outcome = await session.run("Go.")
        await session.close()
    return outcome, [m.content for m in meter.calls[-1].request.messages if m.role == "tool"]


@pytest.mark.parametrize("stock", stock_names())
async def test_tools_keep_the_users_rules_and_report_expected_failures(settings, workspace, stock):
    async def echo(_, arguments):
        return json.dumps(arguments)

    odd = {"from": {"type": "string"}, "max-age": {"type": "integer"}, "any": True}
    odd_tool = Tool("odd", "Has names that Python cannot have.", {"properties": odd}, echo)
    (workspace / ".env").write_text("SHOP_KEY=sk-0123456789abcdef0123\n")
    outcome, (missing, denied, secret, nested, echoed) = await play(
        settings.replace(permissions=(Rule("deny", "write_file"),), sandbox="off"),
        stock,
        ("read_file", {"file_path": "missing.txt"}),
        ("write_file", {"file_path": "a.txt", "content": "a"}),
        ("read_file", {"file_path": ".env"}),
        ("todo_write", {"todos": [{"content": "Read.", "status": "completed"}]}),
        ("odd", {"arg_from": "a", "arg_max_age": 2}),
        tools=[odd_tool],
    )
    assert outcome.text == "Done."
    assert "missing.txt" in missing
    assert "deny" in denied
    assert not (workspace / "a.txt").exists()
    assert "0123456789abcdef" not in secret
    assert nested == "1 of 1 done."
    assert json.loads(echoed) == {"from": "a", "max-age": 2}


class OnlyAsk:
    def __init__(self, setup):
        self.tool = next(tool for tool in setup.tools if tool.name == "read_file")

    async def ask(self, prompt):
        assert "file_path" in self.tool.parameters["required"]
        return StockAnswer(await self.tool.call(file_path="a.txt"), 1, Usage())


async def test_a_class_needs_only_ask(native_agent, workspace):
    (workspace / "a.txt").write_text("alpha")
    runner = native_agent.runner
    session = StockSession(runner, runner.settings, f"{__file__}:OnlyAsk", "s")
    outcome = await session.run("Go.")
    await session.close()
    assert isinstance(outcome, Done)
    assert "alpha" in outcome.text


def test_a_stock_agent_does_not_import_its_backend():
    code = (
        "import sys, babi_langgraph.stock, babi_pydanticai.stock;"
        "assert not [m for m in sys.modules if m.startswith('babi') and 'backend' in m]"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_run_records_packages_that_its_warm_up_does_not_import():
    stock = contestant("langgraph:stock", backend="langgraph")
    assert {"langgraph-checkpoint-sqlite", "aiosqlite"} <= {*framework_dependencies(stock)}
