"""The real command."""

import signal
from pathlib import Path

from babi_gateway.http.demo import DEMO
from tests.support.agent import babi, start_babi
from tests.support.gateway import client, printed_link


async def test_the_demo_needs_no_key_and_stops_cleanly_leaving_nothing(workspace):
    server = await start_babi("serve", "--demo", "--port", 0, "--sandbox", "off", cwd=workspace)
    try:
        url, _, token = (await printed_link(server)).partition("/#token=")
        assert url.startswith("http://127.0.0.1:")
        async with client(url, token) as gateway:
            about = await gateway.get("/api/about")
            assert (about["demo"], about["model"]) == (True, "scripted")
            turn = await gateway.stream(message=about["suggestions"][0])
            results = []
            while (event := (await turn.until("tool_result"))[-1])["name"] != "edit_file":
                results.append(event["state"])
            assert {*results, event["state"]} == {"success"}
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


def test_the_demo_tells_of_each_prompt_that_it_knows():
    assert all(prompt in DEMO.otherwise.text for prompt in DEMO.scenes)
