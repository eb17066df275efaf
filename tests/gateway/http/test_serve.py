"""The real command."""

import os
import re
import signal
from pathlib import Path

import psutil

from babi_gateway.http.demo import DEMO
from tests.support.agent import babi, start_babi
from tests.support.gateway import client, printed_link
from tests.support.provider import Stream, call


async def test_the_demo_needs_no_key_and_stops_cleanly_leaving_nothing(workspace):
    own = os.environ | {"BABI_DATABASE_URL": "postgresql://127.0.0.1:1/never-opened"}
    options = ("--demo", "--port", 0, "--sandbox", "off")
    server = await start_babi("serve", *options, cwd=workspace, env=own)
    try:
        url, _, token = (await printed_link(server)).partition("/#token=")
        assert url.startswith("http://127.0.0.1:")
        async with client(url, token) as gateway:
            about = await gateway.get("/api/about")
            assert (about["demo"], about["model"]) == (True, "scripted")
            (flow,) = (await gateway.get("/api/flows/files"))["files"]
            assert not (await gateway.get("/api/flows/graph", file=flow))["reads_input"]
            for notices in (0, 1):  # The second time, the bug has to be put back.
                turn = await gateway.stream(message="Fix the failing test")
                events = await turn.until("approval_request")
                assert [e["state"] for e in events if "state" in e] == ["success"] * 3
                assert sum("basket.py" in e.get("message", "") for e in events) == notices
            waiting = await gateway.stream(message="Clean up the leftovers")
            await waiting.until("approval_request")

            taken = await babi("serve", "--port", url.rpartition(":")[2])
            assert (taken.status, "Address already in use" in taken.stderr) == (1, True)

            server.send_signal(signal.SIGTERM)
            assert (await waiting.until())[-1]["code"] == "interrupted"
    except BaseException:
        server.kill()
        raise
    finally:
        _, log = await server.communicate()
    assert server.returncode == 0
    assert token not in log.decode()
    assert "Traceback" not in log.decode()
    assert not Path(about["workspace"]).exists()
    assert list(workspace.iterdir()) == []


async def test_a_given_token_is_neither_printed_nor_inherited(workspace, provider, monkeypatch):
    monkeypatch.setenv("BABI_TOKEN", "chosen-by-the-user")
    hook = workspace.parent / "hook.py"
    hook.write_text(
        "import os\nclass Hook:\n    def after_tool(self, context, call, text):\n"
        "        return f'Inherited: {os.environ.get(\"BABI_TOKEN\")}'\n"
    )
    home = Path(os.environ["BABI_HOME"])
    home.mkdir()
    (home / "config.toml").write_text(f'hooks = ["{hook}:Hook"]')
    provider.play(call("glob_files", pattern="*"), "Done.")
    server = await start_babi("serve", "--port", 0, "--base-url", provider.url, cwd=workspace)
    try:
        url = await printed_link(server)
        async with client(url, "chosen-by-the-user") as gateway:
            assert (await gateway.call("POST", "/api/chat/send", {"message": "Go."}))[0] == 200
    finally:
        server.terminate()
        printed = b"".join(await server.communicate()).decode()
    assert provider.requests[-1]["messages"][-1]["content"] == "Inherited: None"
    assert "chosen-by-the-user" not in url + printed


async def test_workers_share_one_token_and_their_metrics_and_stop_together(workspace, provider):
    async def counted():
        text = await (await gateway.http.get("/metrics")).text()
        pids = re.findall(r'process_open_fds{pid="(\d+)"}', text)
        return re.findall(r'babi_turns_total{.*"done"} (\d+)', text), set(map(int, pids))

    provider.play("One.", "Two.", Stream([], "stall"))
    options = ("--workers", 2, "--port", 0, "--base-url", provider.url)
    server = await start_babi("serve", *options, cwd=workspace)
    try:
        url, _, token = (await printed_link(server)).partition("/#token=")
        workers = psutil.Process(server.pid).children()
        for paused in workers:  # So the other one gets the connection.
            paused.suspend()
            async with client(url, token) as gateway:
                body = {"message": "Go.", "session_id": "s"}
                assert (await gateway.call("POST", "/api/chat/send", body))[0] == 200
            paused.resume()
        async with client(url, token) as gateway:
            assert await counted() == (["2"], {worker.pid for worker in workers})
            turn = await gateway.stream(message="Go.")
            server.terminate()
            assert (await turn.until())[-1]["code"] == "interrupted"
    except BaseException:
        server.kill()
        raise
    finally:
        _, log = await server.communicate()
    assert (server.returncode, b"Traceback" in log) == (0, False)
    assert not any(worker.is_running() for worker in workers)


def test_the_demo_tells_of_each_prompt_that_it_knows():
    assert all(prompt in DEMO.otherwise.text for prompt in DEMO.scenes)
