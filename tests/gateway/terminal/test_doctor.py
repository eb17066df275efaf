import json

from babi_common.text import count
from tests.support.provider import Failure, Stream

KEY = "sk-not-a-real-key"


async def examine(command, *options):
    result = await command("doctor", "--json", "--sandbox", "off", *options)
    findings = {row["subject"]: (row["status"], row["detail"]) for row in json.loads(result.stdout)}
    return result.exit_code, findings


async def test_a_working_setup_passes_and_sends_nothing_of_the_workspace(
    command, provider, workspace
):
    (workspace / "AGENTS.md").write_text("Company secret")
    provider.play("OK")
    status, findings = await examine(command)
    assert (status, findings["model"][0], findings["backend langgraph"][0]) == (0, "ok", "ok")
    assert "GITHUB_TOKEN" in findings["github_api_request"][1]
    assert findings["sessions"][1].startswith("0 sessions")
    (request,) = provider.requests
    assert "Company secret" not in json.dumps(request)


async def test_a_bad_key_fails_and_is_not_printed(command, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    provider.play(Failure(401, f"Incorrect API key: {KEY}"))
    result = await command("doctor", "--sandbox", "off")
    assert result.exit_code == 1
    assert "fail  model" in result.stdout
    assert KEY not in result.output


async def test_a_silent_model_fails(command, provider):
    provider.play(Stream([], then="stall"))
    status, findings = await examine(command, "--idle-timeout", 0.1)
    assert (status, findings["model"][0]) == (1, "fail")


async def test_offline_contacts_nothing(command, provider):
    status, findings = await examine(command, "--offline")
    assert (status, findings["model"][0], provider.requests) == (0, "note", [])


async def test_each_fault_is_named(command, settings, monkeypatch):
    monkeypatch.delenv("BABI_BASE_URL")
    settings.home.mkdir()
    (settings.home / "sessions.db").write_text("not a database " * 20)
    (settings.home / "config.toml").write_text(
        'tools = ["missing:tool"]\n[mcp_servers.files]\ncommand = "/no/such/server"'
    )
    status, findings = await examine(command, "--backend", "missing")
    failed = {subject for subject, (state, _) in findings.items() if state == "fail"}
    assert status == 1
    assert failed == {"provider", "sessions", "tools", "mcp files", "backend missing"}


async def test_a_server_with_a_thousand_tools_works(command, provider, settings, monkeypatch):
    async def check_servers(_):
        return {"large": count(1000, "tool")}

    monkeypatch.setattr("babi_gateway.doctor.check_servers", check_servers)
    settings.home.mkdir()
    (settings.home / "config.toml").write_text('[mcp_servers.large]\ncommand = "server"')
    provider.play("OK")
    _, findings = await examine(command)
    assert findings["mcp large"] == ("ok", "1,000 tools")
