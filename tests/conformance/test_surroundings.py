"""What the model is told of where it works: instruction files, its folder, the date."""

import json
import tomllib
from pathlib import Path

import pytest

from babi_common.events import Notice
from babi_common.features import prompt
from babi_common.features.instructions import loaded_instructions
from babi_common.settings import McpServer, load_settings
from tests.support.definitions import define, system_prompt
from tests.support.provider import call
from tests.support.workspace import lay_out

SECRET = "sk_live_4eC39HqLyjWDarjtT1zdp7dc"


@pytest.fixture
def in_subfolder(workspace):
    """Changes to the settings. The repository's top is `workspace`."""
    lay_out(workspace, {".git/HEAD": "", "apps/web/a.py": ""})
    return {"workspace": workspace / "apps/web"}


async def test_instructions_come_from_the_user_and_from_the_top_down(
    native_agent, provider, workspace, in_subfolder
):
    lay_out(Path.home(), {".claude/CLAUDE.md": "<user> @more.md", ".claude/more.md": "<import>"})
    files = {
        "../AGENTS.md": "<above>",
        "AGENTS.md": f"\ufeff<top>\r\n{SECRET}",
        "CLAUDE.md": "<second>",
        ".env": f"KEY={SECRET}",
        "apps/CLAUDE.md": "<middle> @../../AGENTS.md `@b.md` me@b.md",
        "apps/b.md": "<quoted>",
        "apps/web/.claude/CLAUDE.md": "<here>",
    }
    lay_out(workspace, files)
    define(workspace / ".claude/skills/deploy/SKILL.md", description="<skill>")
    define(Path.home() / ".claude/agents/group/critic.md", description="<agent>")
    provider.play("Done.")
    await native_agent.turn(settings=in_subfolder)
    await native_agent.turn(settings=in_subfolder | {"hermetic": True, "user_skills": False})
    full, hermetic = map(system_prompt, provider.requests)
    marks = [[part.split(">")[0] for part in text.split("<")[1:]] for text in (full, hermetic)]
    assert marks == [["user", "import", "top", "middle", "here", "skill", "agent"], ["here"]]
    assert "<top>\n[key]" in full
    assert [str(workspace) in full, prompt.today() in full] == [True, True]
    assert [str(workspace) in hermetic, prompt.today() in hermetic] == [False, False]


async def test_a_folders_instructions_come_once_when_it_is_touched(
    agent, provider, workspace, in_subfolder
):
    folders = ["a", "a/deep", "b", "c d", "e", "../api", "node_modules/x", "untouched"]
    files = {f"{folder}/AGENTS.md": f"<{folder}>" for folder in folders}
    lay_out(in_subfolder["workspace"], files | {"a/deep/f": "", "../api/f": ""})
    calls = [
        call("read_file", file_path="a/deep/f"),
        call("write_file", file_path="b/new/f", content=""),
        call("shell_command", command="cd 'c d' && ls ../node_modules/x"),
        call("code_search", pattern="nothing", path="e"),
        call("read_file", file_path="../api/f"),
    ]
    provider.play(*calls, "Done.", call("glob_files", pattern="a/*.py"), "Done.")
    options = {"session_id": "s", "settings": in_subfolder | {"sandbox": "off"}}
    results = [*(await agent.turn(**options)).results, *(await agent.turn(**options)).results]
    found = [[f for f in folders if f"<{f}>" in result.output] for result in results]
    assert found == [["a", "a/deep"], ["b"], ["c d"], ["e"], ["../api"], []]
    session = await agent.runner.store.load("s")
    context = agent.runner.context(agent.runner.settings.replace(**in_subfolder), session)
    assert len(loaded_instructions(context)) == 6


async def test_each_request_extends_the_last_across_midnight_and_backends(
    agent, provider, monkeypatch
):
    provider.play("Done.")
    for day, backend in [("2027-01-02", "native"), ("2027-01-03", None), ("2027-01-03", "native")]:
        monkeypatch.setattr(prompt, "today", lambda day=day: day)
        await agent.turn(session_id="s", settings={"backend": backend})
    first, second, third = ([m["content"] for m in r["messages"]] for r in provider.requests)
    assert "Date: 2027-01-02" in first[0]
    assert second == [*first, "Done.", "[The date is now 2027-01-03.]", "Go."]
    assert third == [*second, "Done.", "Go."]


async def test_an_mcp_json_is_named_once_with_the_config_to_adopt_it(
    native_agent, provider, workspace, in_subfolder
):
    server = {"command": "node", "args": ["db.js"], "env": {"DB_TOKEN": SECRET, "MODE": "ro"}}
    lay_out(workspace, {".mcp.json": json.dumps({"mcpServers": {"my db": server}}), "db.js": ""})
    provider.play("Done.")
    (notice,) = (await native_agent.turn(session_id="s", settings=in_subfolder)).of(Notice)
    assert (await native_agent.turn(session_id="s", settings=in_subfolder)).of(Notice) == []
    said, config = notice.message.split("\n", 1)
    assert said.startswith("../../.mcp.json is not used")
    env = {"DB_TOKEN": "${DB_TOKEN}", "MODE": "ro"}
    assert load_settings(**tomllib.loads(config)).mcp_servers == {
        "my db": McpServer("node", (f"{workspace}/db.js",), env)
    }
