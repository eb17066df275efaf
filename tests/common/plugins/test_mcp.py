import asyncio
import json
import re
import socket
import sys
from contextlib import suppress

import psutil
import pytest
import uvicorn
from hypothesis import given
from hypothesis import strategies as st

from babi_common.events import Notice
from babi_common.features.mcp import check_servers, expanded, server
from babi_common.runner import Runner
from babi_common.settings import McpServer, Rule
from tests.support import mcp_stdio
from tests.support.agent import Agent, start_babi
from tests.support.provider import Stream, call
from tests.support.web import Caller, Site, answer
from tests.support.workspace import lay_out

ALLOWED = {"permissions": (Rule("allow", "mcp__*"),)}


def kit(*arguments, **options):
    return McpServer(command=sys.executable, args=("-S", mcp_stdio.__file__, *arguments), **options)


@pytest.fixture
def use(native_agent, provider):
    return Caller(native_agent, provider, ALLOWED | {"mcp_servers": {"kit": kit()}})


async def about(use):
    return json.loads((await use("mcp__kit__about")).output)


async def ended(pids):
    async with asyncio.timeout(30):
        for pid in pids:
            with suppress(psutil.NoSuchProcess):
                while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                    await asyncio.sleep(0.02)
    return True


def notices(events):
    return [notice.message for notice in events.of(Notice) if "MCP" in notice.message]


async def test_results_of_each_kind(use, provider, capfd):
    result = await use("mcp__kit__fail")
    assert (result.state, result.output) == ("error", "Error: no such city")
    shown, damaged, structured = (await use("mcp__kit__mixed")).output.splitlines()
    assert ("1x1" in shown, "Not shown" in damaged, structured) == (True, True, '{"width":1}')
    assert str(provider.requests[-1]).count("data:image/png") == 1
    assert (await use(server.tool_name("kit", "odd.name"), text="a")).output == "odd.name: a"
    assert "Echo with care." in provider.requests[-1]["messages"][0]["content"]
    assert "$ref" not in json.dumps(provider.requests[-1]["tools"])
    assert capfd.readouterr().err == ""


async def test_plan_mode_does_not_take_a_servers_word(use):
    assert (await use("mcp__kit__echo", turn={"plan": True})).state == "denied"


async def test_a_server_gets_only_what_its_settings_name(use, settings, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "not for this server")
    monkeypatch.setenv("KIT_KEY", "k$1")
    use.settings["mcp_servers"] = {"kit": kit("${workspace}", "a b;$x", env={"K": "${KIT_KEY}"})}
    found = await about(use)
    assert (found["env"]["K"], "GITHUB_TOKEN" in found["env"]) == ("k$1", False)
    assert found["argv"] == [str(settings.workspace), "a b;$x"]
    assert found["cwd"] == str(settings.home / "mcp/kit")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (".", "{workspace}"),
        ("--root=./", "--root={workspace}"),
        ("./docs", "{workspace}/docs"),
        ("..", "{workspace.parent}"),
        ("mine.py", "{home}/mine.py"),
        ("./mine.py", "{home}/mine.py"),
        *[(same, same) for same in ("./theirs.py", "docs", "config.toml", "./logs", "", "-y")],
    ],
)
def test_a_relative_path_never_means_babis_own_files(settings, workspace, written, meant):
    lay_out(settings.home, dict.fromkeys(["mine.py", "config.toml", "logs/a"], ""))
    lay_out(workspace, dict.fromkeys(["mine.py", "theirs.py", "docs/a"], ""))
    given = McpServer(command="bin/serve", args=(written,), env={"ROOT": written})
    used = expanded(settings.replace(mcp_servers={"kit": given}), "kit")
    meant = meant.format(workspace=workspace, home=settings.home)
    assert (used.args, used.env) == ((meant,), {"ROOT": meant})
    assert used.command == f"{settings.home}/bin/serve"


async def test_a_relative_path_with_two_meanings_is_refused(settings):
    lay_out(settings.home, {"pyproject.toml": ""})
    servers = {"dot": kit("."), "up": kit("../../config.toml")}
    for problem in (await check_servers(settings.replace(mcp_servers=servers))).values():
        assert "an absolute path" in problem


async def test_a_server_is_kept_between_turns_and_restarted_after_a_crash(use):
    first = await about(use)
    assert await about(use) == first
    result = await use("mcp__kit__crash")
    assert "out of cheese" in result.output
    assert "may have taken effect" in result.output
    assert (await about(use))["pids"] != first["pids"]


async def test_a_server_that_died_while_idle_is_restarted(use, monkeypatch):
    pids = (await about(use))["pids"]
    psutil.Process(pids[0]).kill()
    await ended(pids)
    monkeypatch.setattr(server, "RECHECK_SECONDS", 0)
    assert (await about(use))["pids"] != pids


async def test_new_tools_appear(use):
    await use("mcp__kit__grow")
    assert (await use("mcp__kit__grown")).state == "success"


async def test_a_call_that_hangs_times_out(use, native_agent):
    await about(use)
    (running,) = (
        s for s in native_agent.runner._resources._by_key.values() if isinstance(s, server.Server)
    )
    running._timeout = 0.05  # In the settings, so short a limit would also cut the start short.
    assert "no answer in 0.05 s" in (await use("mcp__kit__hang")).output


async def test_servers_that_fail_are_named_and_the_turn_goes_on(use):
    async with Site() as site:
        use.settings["mcp_servers"] |= {
            "missing": McpServer(command="no-such-program"),
            "mute": kit("mute", timeout=0.2),
            "unset": kit("${NOT_SET_ANYWHERE}"),
            "locked": McpServer(url=site.serve("/mcp", answer(status=401))),
        }
        assert (await use("mcp__kit__echo")).state == "success"
    missing, mute, unset, locked = (
        next(text for text in notices(use.events) if f"server {name}." in text)
        for name in ("missing", "mute", "unset", "locked")
    )
    assert re.search("no-such-program.*not found", missing)
    assert "did not answer in 0.2 s" in mute
    assert "${NOT_SET_ANYWHERE}, which is not set" in unset
    assert "HTTP 401. Check its `headers`" in locked


async def test_a_turn_does_not_wait_long_for_a_slow_server(use, monkeypatch):
    monkeypatch.setattr(server, "START_WAIT_SECONDS", 0.05)
    await use("mcp__kit__echo", settings={"mcp_servers": {"kit": kit("mute")}})
    assert notices(use.events) == ["Continuing without the MCP server kit. It is still starting."]


async def test_check_servers(settings):
    servers = {"kit": kit(), "typo": McpServer(url="localhost:1"), "blank": McpServer(command="")}
    assert await check_servers(settings.replace(mcp_servers=servers)) == {
        "kit": "8 tools",
        "typo": "Its `url` must start with http:// or https://.",
        "blank": "Its `command` is empty.",
    }


async def test_no_process_outlives_the_runner(settings, provider, monkeypatch):
    monkeypatch.setattr("mcp.client.stdio.PROCESS_TERMINATION_TIMEOUT", 0.05)
    monkeypatch.setattr("mcp.client.stdio.FORCE_KILL_TIMEOUT", 0.05)
    async with Runner(settings) as runner:
        use = Caller(Agent(runner), provider, ALLOWED | {"mcp_servers": {"kit": kit("stubborn")}})
        pids = (await about(use))["pids"]
    assert await ended(pids)


async def test_no_process_outlives_a_killed_babi(settings, provider):
    stubborn = kit("stubborn")
    settings.home.mkdir(exist_ok=True)
    (settings.home / "config.toml").write_text(
        f"[mcp_servers.kit]\ncommand = {json.dumps(stubborn.command)}\n"
        f"args = {json.dumps(stubborn.args)}\n"
    )
    reported = asyncio.get_running_loop().create_future()

    def stall(body):
        reported.set_result(json.loads(body["messages"][-1]["content"]))
        return Stream([], then="stall")

    provider.play(call("mcp__kit__about"), stall)
    options = ("--base-url", provider.url, "--allow", "mcp__*")
    process = await start_babi("run", "Go.", *options, cwd=settings.workspace)
    try:
        pids = (await asyncio.wait_for(reported, 120))["pids"]
    finally:
        process.kill()
        await process.communicate()
    assert await ended(pids)


async def test_the_sdks_own_server_over_http(use, monkeypatch):
    from mcp.server.mcpserver import MCPServer

    remote, keys = MCPServer("remote"), set()

    @remote.tool()
    def add(a: int, b: int) -> int:
        return a + b

    inner = remote.streamable_http_app()

    async def app(scope, receive, send):
        keys.update(value for name, value in scope.get("headers", ()) if name == b"authorization")
        await inner(scope, receive, send)

    monkeypatch.setenv("REMOTE_KEY", "abc")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        http = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        serving = asyncio.create_task(http.serve([listener]))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        headers = {"Authorization": "Bearer ${REMOTE_KEY}"}
        use.settings["mcp_servers"] = {"remote": McpServer(url=url, headers=headers)}
        try:
            assert (await use("mcp__remote__add", a=2, b=3)).output == "5"
        finally:
            http.should_exit = True
            await serving
    assert keys == {b"Bearer abc"}
    assert "was lost" in (await use("mcp__remote__add", a=2, b=3)).output
    await use("mcp__remote__add", a=2, b=3)
    assert len(notices(use.events)) == 1


@given(st.text(), st.text(), st.text())
def test_tool_names_are_valid_and_distinct(name, one, other):
    assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", server.tool_name(name, one))
    assert (server.tool_name(name, one) == server.tool_name(name, other)) is (one == other)
