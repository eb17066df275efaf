"""A workspace's secrets reach neither the provider nor the stored session, and are not lost."""

import json

import pytest

from babi_common import redaction, tool
from babi_common.agent.context import ToolOutput
from tests.support.provider import call
from tests.support.workspace import lay_out

SECRET = "sk_live_4eC39HqLyjWDarjtT1zdp7dc"
ENV = f"STRIPE_KEY={SECRET}\nPORT=1\n"
UNCONFINED = {"sandbox": "off"}


async def test_no_secret_is_sent_shown_or_stored(agent, provider, workspace):
    @tool()
    async def report() -> ToolOutput:
        return ToolOutput(SECRET, {"rows": [{"value": SECRET}]})

    agent.runner.tools = [report]
    lay_out(workspace, {"api/.env": ENV, "AGENTS.md": SECRET, "log": f"{'x' * 280}{SECRET}"})
    calls = [
        call("read_file", file_path="api/.env"),
        call("code_search", pattern="sk_"),
        call("edit_file", file_path="api/.env", old_text="PORT=1", new_text="PORT=2"),
        call("report"),
    ]
    provider.play(calls, "Done.")
    events = await agent.turn(session_id="s")
    results = {result.name: result for result in events.results}
    assert results["read_file"].output == "1\tSTRIPE_KEY=[key]\n2\tPORT=1"
    assert " STRIPE_KEY=[key]\n-PORT=1" in results["edit_file"].display["diff"]
    stored = (await agent.runner.store.load("s")).messages
    assert SECRET[:14] not in f"{json.dumps(provider.requests)}{events}{stored}"


@pytest.mark.parametrize(
    "reading",
    [
        call("read_file", file_path="new/.env"),
        call("code_search", pattern="STRIPE"),
        call("shell_command", command="cut -d= -f2 new/.env"),
        call("write_file", file_path="new/.env", content="PORT=2"),
    ],
)
async def test_a_new_file_counts_at_once_in_a_large_workspace(
    native_agent, provider, workspace, monkeypatch, reading
):
    monkeypatch.setattr(redaction, "_FREE_ENTRIES", 0)
    monkeypatch.setattr(redaction, "_WAIT_PER_ENTRY", 1000)

    class User:
        def before_tool(self, *_):
            lay_out(workspace, {"new/.env": ENV})

    native_agent.runner.hooks = [User()]
    provider.play(reading, "Done.")
    (result,) = (await native_agent.turn(settings=UNCONFINED)).results
    assert ("[key]" in str(result), SECRET in str(result)) == (True, False)


async def test_a_file_that_is_moved_away_stays_blanked(native_agent, provider, workspace):
    lay_out(workspace, {".env": ENV})
    provider.play(call("shell_command", command="mv .env old; cat old"), "Done.")
    (result,) = (await native_agent.turn(settings=UNCONFINED)).results
    assert result.output == "STRIPE_KEY=[key]\nPORT=1"


async def test_the_blank_is_never_written_back(native_agent, provider, workspace):
    files = {".env": ENV, "pay.py": f'stripe.api_key = "{SECRET}"\n'}
    lay_out(workspace, files)
    writes = [
        call("write_file", file_path=".env", content="STRIPE_KEY=[key]\nPORT=2\n"),
        call("write_file", file_path=".env.new", content='STRIPE_KEY="[key]"\n'),
        call("edit_file", file_path=".env", old_text="PORT=1", new_text="STRIPE_KEY=[key]"),
        call("shell_command", command="cat >.env <<EOF\nSTRIPE_KEY=[key]\nEOF"),
        call("shell_command", command="echo \"stripe.api_key = '[key]'\" >pay.py"),
    ]
    code = call("write_file", file_path="a.js", content="const [key] = f(a[key], {[key]: 1})")
    provider.play(call("read_file", file_path="pay.py"), writes, code, "Done.")
    _, *refused, written = (await native_agent.turn(settings=UNCONFINED)).results
    assert ["would lose" in result.output for result in refused] == [True] * len(writes)
    assert written.state == "success"
    assert {name: (workspace / name).read_text() for name in files} == files
