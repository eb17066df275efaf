"""What happened in a session can be shown from the API alone, after a restart."""

import asyncio
import shutil
import threading
from contextlib import asynccontextmanager
from pathlib import Path

from babi_common import runner as runner_module
from babi_common.messages import Call, Message
from babi_common.runner import Runner
from babi_common.session.records import TurnRecord
from babi_common.settings import Rule
from tests.support.definitions import write
from tests.support.gateway import gateway_for
from tests.support.provider import Failure, Stream, call, chunk

FORMAT_1 = Path(__file__).parents[2] / "data" / "format-1"


@asynccontextmanager
async def started(settings):
    async with Runner(settings) as runner, gateway_for(runner) as gateway:
        yield gateway


def as_stored(events):
    """With each reply's tokens joined, and without the times that are not stored."""
    stored = []
    for event in events:
        own = event["event"] if event["type"] == "worker" else event
        own.pop("seconds", None)
        if (
            own["type"] == "token"
            and stored
            and (last := stored[-1].get("event", stored[-1]))["type"] == "token"
        ):
            last["text"] += own["text"]
        else:
            stored.append(event)
    return stored


async def test_stored_turns_have_the_events_that_were_streamed(settings, provider):
    write(settings.home / "agents/helper.md", "---\ndescription: Helps\n---\nHelp.")
    write(settings.home / "agents/broken.md", "")
    writes = [call("write_file", file_path=name, content="x") for name in "ab"]
    provider.play(
        Failure(503),
        writes,
        call("delegate", tasks=[{"agent": "helper", "task": "Look."}]),
        "It is there.",
        "All done.",
        Failure(400, "No such thing."),
    )
    async with started(settings.replace(permissions=(Rule("ask", "write_file"),))) as gateway:
        turn, first = await gateway.stream(message="Go.", session_id="s"), []
        for answer in ({"decision": "once"}, {"decision": "no", "reason": "One will do."}):
            first += await turn.until("approval_request")
            await gateway.call("POST", f"{turn.path}/approvals/{first[-1]['id']}", answer)
        first += await turn.until()
        second = await (await gateway.stream(message="More.", session_id="s")).until()
    assert {"notice", "retry", "approval_answer", "worker"} < {event["type"] for event in first}
    assert first[-1]["usage"]["input_tokens"] == 40

    async with started(settings) as gateway:
        turns = (await gateway.get(f"{turn.path}/turns"))["turns"]
        assert [as_stored(each["events"]) for each in turns] == [
            as_stored(first),
            as_stored(second),
        ]
        assert (await gateway.get(turn.path))["last_error"] == second[-1]
        page = await gateway.get(f"{turn.path}/turns", before=2, limit=1)
        assert ([each["number"] for each in page["turns"]], page["turn_count"]) == ([1], 2)


async def test_a_call_that_a_lost_turn_left_open_is_closed_by_the_next(
    gateway, native_agent, provider, workspace
):
    async with native_agent.runner.store.hold("s", workspace) as session:
        session.turns.append(TurnRecord(0, 1.0, "native", "m"))
        pay = Call("c", "shell_command", '{"command": "pay"}')
        session.messages += [Message("user", "Pay."), Message("assistant", calls=(pay,))]
    assert (await gateway.get("/api/sessions/s"))["last_error"]["code"] == "lost"
    provider.play("Unknown.")
    streamed = await (await gateway.stream("/api/sessions/s/retry")).until()
    lost, again = (await gateway.get("/api/sessions/s/turns"))["turns"]
    assert [e["type"] for e in lost["events"]] == ["turn_start", "step", "tool_call", "error"]
    assert as_stored(again["events"]) == as_stored(streamed)
    assert streamed[2]["state"] == "interrupted"


async def test_a_session_and_a_workflow_run_of_format_1_are_shown(settings):
    settings.home.mkdir()
    shutil.copy(FORMAT_1 / "sessions.db", settings.home)
    async with started(settings) as gateway:
        messages = (await gateway.get("/api/sessions/old"))["messages"]
        turns = (await gateway.get("/api/sessions/old/turns"))["turns"]
        run = await gateway.get("/api/flows/runs/old-run")
    prompts = [message["content"] for message in messages if message["role"] == "user"]
    assert [turn["events"][0]["prompt"] for turn in turns] == prompts
    assert turns[-1]["events"][-1]["text"] == messages[-1]["content"]
    assert [(step["name"], step["output"]) for step in run["steps"]] == [("first", "Uno.")]


async def test_plan_mode_and_an_edited_plan_outlast_a_restart(settings, provider):
    provider.play("Hello.", lambda _: call("submit_plan", steps=["Boil"]))
    async with started(settings) as gateway:
        await gateway.call("POST", "/api/chat/send", {"message": "Hi.", "session_id": "s"})
        assert (await gateway.call("PUT", "/api/sessions/t/plan", {"planning": True}))[0] == 404
        await gateway.call("PUT", "/api/sessions/s/plan", {"planning": True})
        turn = await gateway.stream(message="Plan.", session_id="s")
        request = (await turn.until("approval_request"))[-1]
        path = f"{turn.path}/approvals/{request['id']}"
        assert (await gateway.call("POST", path, {"decision": "once", "edited": "\n"}))[0] == 400
        await gateway.call("PUT", f"{path}/draft", {"edited": "1. Pour"})
        assert (await gateway.get(turn.path))["turn"]["approvals"] == [request]

    async with started(settings) as gateway:
        view = await gateway.get(turn.path)
        assert (view["planning"], view["drafts"]) == (True, {request["id"]: "1. Pour"})
        error = view["last_error"]
        assert (error["code"], error["message"]) == ("interrupted", "The server was shut down.")
        assert request in (await gateway.get(f"{turn.path}/turns"))["turns"][1]["events"]
        assert (await gateway.call("POST", path, {"decision": "once"}))[0] == 404
        again = (await (await gateway.stream(f"{turn.path}/retry")).until("approval_request"))[-1]
        assert (await gateway.get(turn.path))["drafts"][again["id"]] == "1. Pour"


async def test_a_bad_attachment_is_refused_and_begins_no_session(gateway):
    for data, cause in (("A", "attachments"), ("iVBORw0KGgo=", "a.png")):
        body = {"message": "Look.", "attachments": [{"name": "a.png", "data": data}]}
        status, error = await gateway.call("POST", "/api/chat/stream", body)
        assert (status, cause in error["message"]) == (400, True)
    assert (await gateway.get("/api/sessions"))["sessions"] == []


async def test_sessions_are_searched_and_paged(gateway, native_agent, workspace):
    for number in range(5):
        async with native_agent.runner.store.hold(f"s_{number}", workspace) as session:
            session.messages.append(Message("user", "Tea" if number else "Coffee"))
    pages = [await gateway.get("/api/sessions", search="tea", limit=3)]
    pages.append(await gateway.get("/api/sessions", search="tea", after=pages[0]["next"]))
    assert [s["id"] for page in pages for s in page["sessions"]] == ["s_4", "s_3", "s_2", "s_1"]
    assert pages[1]["next"] is None
    assert (await gateway.call("GET", "/api/sessions", params={"after": "nan_s"}))[0] == 400


async def test_a_programs_turn_shows_as_running_and_is_stopped_only_there(
    gateway, native_agent, provider
):
    provider.play(Stream([chunk({"content": "Half"})], "stall"))
    running = await native_agent.runner.start("Go.", session_id="s")
    await running.stored.wait()
    view = await gateway.get("/api/sessions/s")
    assert (view["running"], view["turn"], view["last_error"]) == (True, None, None)
    status, error = await gateway.call("POST", "/api/sessions/s/interrupt")
    assert (status, "Stop it there" in error["message"]) == (409, True)


async def test_work_is_stopped_while_its_framework_is_imported(gateway, workspace, monkeypatch):
    imported = threading.Event()
    monkeypatch.setattr(runner_module, "load_backend", lambda _: imported.wait(60) and object)
    (workspace / "flow.yaml").write_text("steps: {a: {prompt: Go.}}")
    bodies = {
        "/api/compare": {"message": "Go.", "backends": ["langgraph"]},
        "/api/chat/stream": {"message": "Go.", "backend": "langgraph"},
        "/api/flows/stream": {"file": "flow.yaml", "backend": "langgraph"},
    }
    try:
        async with asyncio.timeout(30):
            for path, body in bodies.items():
                job = await gateway.stream(path, **body)
                await gateway.call("POST", f"{job.path}/interrupt")
                assert (await job.until())[-1]["code"] == "interrupted"
    finally:
        imported.set()
