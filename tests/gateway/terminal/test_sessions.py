import json
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

from babi_common.flows.loading import load_flow
from babi_common.flows.running import run_flow
from tests.support.provider import Stream, call, chunk, reply

ANSWER = "```\n<img src=x>\n```\n![a](http://other.example) \x1b[2J\x9b"


@pytest.fixture(autouse=True)
async def stored(native_agent, provider, tmp_path):
    provider.play(reply("Writing.", call("write_file", file_path="a.txt", content="new\n")), ANSWER)
    await native_agent.turn("写 \x1b[1m it", session_id="abc1")
    (tmp_path / "other").mkdir()
    await native_agent.turn("Later", session_id="abd2", settings={"workspace": tmp_path / "other"})


async def ids(command, *options):
    return [row["id"] for row in json.loads((await command("sessions", *options, "--json")).stdout)]


async def test_list(command):
    assert await ids(command) == ["abd2", "abc1"]
    assert await ids(command, "list", "--limit", 1) == ["abd2"]
    assert await ids(command, "--workspace", ".") == ["abc1"]
    assert await ids(command, "--workspace", ".", "list") == ["abc1"]
    assert (await command("sessions")).stdout.splitlines()[2].endswith("写 \\x1b[1m it")


async def test_show(command):
    shown = (await command("sessions", "show", "abc")).stdout
    for text in ("> 写", "Writing.", "✓ write_file a.txt", "+new", "\\x1b[2J\\x9b"):
        assert text in shown
    last = (await command("sessions", "show", "abc", "--last", 1)).stdout
    assert last.startswith("… 3 earlier messages")
    ambiguous = await command("sessions", "show", "ab")
    assert (ambiguous.exit_code, "abd2, abc1" in ambiguous.stderr) == (2, True)


async def test_export(command, tmp_path):
    exported = json.loads((await command("sessions", "export", "abc1")).stdout)
    assert (exported["version"], exported["messages"][-1]["content"]) == (1, ANSWER)
    await command("sessions", "export", "abc1", "-o", tmp_path / "out.MD")
    page = MarkdownIt().render((tmp_path / "out.MD").read_text())
    assert ("<h2>Assistant</h2>" in page, "<img" in page) == (True, False)


async def test_an_interrupted_reply_is_marked(command, native_agent, provider):
    provider.play(Stream([chunk({"content": "Half"})], then="cut"))
    await native_agent.turn(session_id="cut", settings={"max_retries": 0})
    shown = (await command("sessions", "show", "cut")).stdout
    assert shown.endswith("Half\n■ This reply was interrupted.\n")
    export = "sessions", "export", "cut"
    assert json.loads((await command(*export)).stdout)["messages"][-1]["state"] == "interrupted"
    assert "## Assistant (interrupted)" in (await command(*export, "--format", "md")).stdout


async def test_delete_takes_whole_ids_and_all_or_none(command):
    assert (await command("sessions", "delete", "abc1", "abd")).exit_code == 2
    assert await ids(command) == ["abd2", "abc1"]
    assert (await command("sessions", "delete", "abc1", "abc1")).exit_code == 0
    assert await ids(command) == ["abd2"]


@pytest.mark.parametrize("arguments", [["--help"], ["sessions", "show", "abc1"]])
def test_no_sdk_is_imported(arguments):
    line = [sys.executable, "-X", "importtime", "-m", "babi_gateway", *arguments]
    imports = subprocess.run(line, capture_output=True, text=True, check=True).stderr
    packages = {row.rpartition("|")[2].strip().partition(".")[0] for row in imports.splitlines()}
    assert "click" in packages
    assert not packages & {"openai", "dashscope", "langgraph", "pydantic", "aiohttp", "rich"}


async def test_workflow_runs_are_listed_and_deleted(command, native_agent, workspace):
    (workspace / "f.yaml").write_text("steps: {a: {prompt: Go.}}")
    await run_flow(native_agent.runner, load_flow(workspace / "f.yaml"), "\x1b[1m", run_id="r1")
    row = (await command("flow", "--list")).stdout.splitlines()[1].split()
    assert (row[0], row[3], row[-1]) == ("r1", "done", "\\x1b[1m")
    assert (await command("flow", "--delete", "r1")).stdout == "Deleted r1.\n"
    assert json.loads((await command("flow", "--list", "--json")).stdout) == []
