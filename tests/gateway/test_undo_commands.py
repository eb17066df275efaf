"""Undo from the command line, in a chat and over HTTP."""

import asyncio
import json

from click.testing import CliRunner

from babi_gateway.cli import main
from tests.support.agent import babi
from tests.support.gateway import gateway_for
from tests.support.provider import Stream, call, chunk


def write(name):
    return call("write_file", file_path=name, content="\x1b[2Jnew\n")


async def test_in_a_chat(provider, workspace):
    provider.play(write("a"), "Done.")
    options = ("--base-url", provider.url, "--model", "m")
    typed = b"/undo\nGo.\n/diff\n/diff x\n/undo\n/undo\n/redo\n"
    finished = await babi("chat", *options, stdin=typed, cwd=workspace)
    assert "Turn 1: Go.\na (added)\n@@ -0,0 +1 @@\n+\\x1b[2Jnew\n" in finished.stdout
    assert "Undid turn 1: Go.\nRemoved: a\n`/redo` takes this back.\nRedid" in finished.stdout
    for refusal in ("no turns yet", "takes a turn's number", "no more changes"):
        assert refusal in finished.stderr
    assert (workspace / "a").exists()


async def test_the_command(native_agent, provider, workspace, monkeypatch):
    async def command(*arguments):
        return await asyncio.to_thread(CliRunner().invoke, main, arguments, catch_exceptions=False)

    monkeypatch.chdir(workspace)
    assert "No session has changed files" in (await command("undo")).stderr
    provider.play(write("a"), "Done.")
    await native_agent.turn(session_id="first")
    await native_agent.turn(session_id="second")
    refused = await command("undo")
    assert (refused.exit_code, "`babi undo --session first`" in refused.stderr) == (1, True)
    assert (await command("undo", "--session", "third")).exit_code == 2

    (workspace / "a").write_text("The user's.")
    assert "--turn 1 --force`" in (await command("undo", "--session", "fir")).stdout
    forced = await command("undo", "--session", "first", "--turn", "1", "--force", "--json")
    assert json.loads(forced.stdout)["removed"] == ["a"]
    await command("undo", "--redo")
    assert (workspace / "a").read_text() == "The user's."

    await command("sessions", "delete", "first")
    assert not list(native_agent.runner.settings.home.glob("undo/*/owner-*"))


def test_in_a_folder_that_was_deleted(workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    workspace.rmdir()
    assert "current folder was deleted" in CliRunner().invoke(main, ["undo"]).stderr


async def test_over_http(native_agent, provider, workspace):
    provider.play(write("a"), "Done.", write("b"), Stream([chunk({"content": "Hm"})], then="stall"))
    path = "/api/sessions/s"
    async with gateway_for(native_agent.runner) as gateway:
        assert (await gateway.call("POST", f"{path}/undo"))[0] == 404
        await native_agent.turn(session_id="s")
        await (await gateway.stream(message="Two.", session_id="s")).until("token")
        status, refusal = await gateway.call("POST", f"{path}/undo")
        assert (status, refusal["code"]) == (409, "session_busy")
        await gateway.call("POST", f"{path}/interrupt")

        (file,) = (await gateway.get(f"{path}/diff", turn=1))["files"]
        assert (file["path"], file["change"]) == ("a", "added")
        clicks = [await gateway.call("POST", f"{path}/undo", {"turn": 2}) for _ in range(2)]
        assert (clicks[0][1]["removed"], clicks[1][1]["code"]) == (["b"], "nothing_to_undo")
        assert (await gateway.get(f"{path}/diff", turn=2))["undone"]
        assert (await gateway.get(path))["messages"][-1]["from_babi"]
        changed = (await gateway.get(f"{path}/changes"))["turns"]
        assert [(turn["turn"], turn["can_redo"]) for turn in changed] == [(1, False), (2, True)]
        assert (await gateway.call("POST", f"{path}/redo", {"turn": 1}))[0] == 409
        assert (await gateway.call("POST", f"{path}/redo"))[1]["restored"] == ["b"]
        assert (await gateway.call("POST", f"{path}/undo"))[1]["turn"] == 2

        await gateway.call("DELETE", path)
        assert not list(native_agent.runner.settings.home.glob("undo/*/owner-*"))
