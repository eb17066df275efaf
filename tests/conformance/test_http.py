"""Turns over HTTP: Babi's own routes and OpenAI's protocol."""

import asyncio

import openai
import pytest

from babi_common.settings import Rule
from babi_gateway.http.server import serving
from babi_gateway.http.service import Options
from tests.support.gateway import TOKEN, client, gateway_for, text_of
from tests.support.provider import Failure, Stream, call, chunk, reply

STALL = Stream([chunk({"content": "Half"})], "stall")
HI = [{"role": "user", "content": "Hi."}]


@pytest.fixture
def settings(settings):
    return settings.replace(permissions=(Rule("ask", "write_file"),))


@pytest.fixture
async def gateway(agent):
    async with gateway_for(agent.runner) as gateway:
        yield gateway


async def test_a_turn_streams_and_the_session_goes_on_with_another_backend(
    gateway, provider, workspace, backend
):
    (workspace / "a.txt").write_text("tea")
    provider.play(call("read_file", file_path="a.txt"), "It says 茶\nand no more.", "Again.")
    events = await (await gateway.stream(message="Read it.", backend=backend)).until()
    kinds = [event["type"] for event in events if event["type"] != "token"]
    assert kinds == ["turn_start", "step", "tool_call", "tool_result", "step", "done"]
    assert text_of(events) == events[-1]["text"] == "It says 茶\nand no more."

    session_id = events[-1]["session_id"]
    body = {"message": "More.", "session_id": session_id, "backend": "native"}
    status, done = await gateway.call("POST", "/api/chat/send", body)
    assert (status, done["text"], done["session_id"]) == (200, "Again.", session_id)
    messages = (await gateway.get(f"/api/sessions/{session_id}"))["messages"]
    assert [m["backend"] for m in messages if "backend" in m] == [backend, backend, "native"]


async def test_a_turn_outlives_its_connection_and_is_picked_up_by_event_id(gateway, provider):
    go_on = asyncio.Event()
    provider.play(Stream([chunk({"content": "one"}), go_on, chunk({"content": " two"}, "stop")]))
    first = await gateway.stream(message="Go.")
    before = await first.until("token")
    first.response.close()
    second = await gateway.follow(first.path, first.last_id)
    go_on.set()
    after = await second.until()
    assert (text_of(before), text_of(after), after[-1]["type"]) == ("one", " two", "done")

    # Some clients reconnect by sending the request again. That must not run the turn twice.
    again = await gateway.stream(message="Go.", headers={"Last-Event-ID": first.last_id})
    assert await again.until() == after
    assert len(provider.requests) == 1
    assert (await gateway.follow(first.path, second.last_id)).response.status == 204


async def test_a_busy_session_refuses_a_second_turn_until_it_is_interrupted(gateway, provider):
    provider.play(STALL, "Back.")
    turn = await gateway.stream(message="Go.", session_id="会话")
    await turn.until("token")
    again = {"message": "Again.", "session_id": "会话"}
    assert (await gateway.call("POST", "/api/chat/send", again))[0] == 409
    assert (await gateway.call("DELETE", turn.path))[0] == 409
    assert await gateway.call("POST", f"{turn.path}/interrupt") == (200, {"interrupted": True})
    assert (await gateway.call("POST", "/api/chat/send", again))[1]["text"] == "Back."
    assert [event["code"] for event in await turn.until()] == ["interrupted"]
    assert (await gateway.get(turn.path))["messages"][1]["state"] == "interrupted"
    stopped = (await gateway.get(f"{turn.path}/turns"))["turns"][0]
    assert [event["type"] for event in stopped["events"]] == ["turn_start", "token", "error"]


async def test_an_approval_waits_for_a_client(gateway, provider, workspace):
    writes = [call("write_file", file_path=name, content="x") for name in ("yes", "no")]
    provider.play(writes, "Done.")
    turn = await gateway.stream(message="Write.")
    for answer in ({"decision": "once"}, {"decision": "no", "reason": "Not that one."}):
        request = (await turn.until("approval_request"))[-1]
        assert (await gateway.get(turn.path))["turn"]["approvals"] == [request]
        path = f"{turn.path}/approvals/{request['id']}"
        assert (await gateway.call("POST", path, answer))[0] == 200
        assert (await gateway.call("POST", path, answer))[0] == 404
    assert "Not that one." in (await turn.until("tool_result"))[-1]["output"]
    assert [path.name for path in workspace.iterdir()] == ["yes"]


async def test_send_has_nobody_to_ask(gateway, provider, workspace):
    provider.play(call("write_file", file_path="a", content="x"), "I could not.")
    assert (await gateway.call("POST", "/api/chat/send", {"message": "Write."}))[0] == 200
    assert not (workspace / "a").exists()


async def test_shutdown_ends_each_stream_with_its_last_event(agent, provider):
    provider.play(STALL)
    server = serving(agent.runner, Options(token=TOKEN))
    async with client(await server.__aenter__()) as gateway:
        turn = await gateway.stream(message="Go.")
        await turn.until("token")
        await server.__aexit__(None, None, None)
        assert [event["code"] for event in await turn.until()] == ["interrupted"]


async def test_a_workflow_streams_asks_stops_and_resumes(gateway, provider, workspace):
    (workspace / "flow.yaml").write_text(
        "steps:\n"
        "  first: {prompt: 'Begin {{ input }}'}\n"
        "  second: {needs: [first], approval: true, prompt: 'Finish {{ first }}'}\n"
    )
    provider.play("one", "two")
    run = await gateway.stream("/api/flows/stream", file="flow.yaml", input="now", run_id="r")
    await run.until("approval_request")
    await gateway.call("POST", f"{run.path}/interrupt")
    assert (await run.until())[-1]["code"] == "interrupted"

    run = await gateway.stream("/api/flows/stream", file="flow.yaml", run_id="r")
    request = (await run.until("approval_request"))[-1]
    run.response.close()
    await gateway.call("POST", f"{run.path}/approvals/{request['id']}", {"decision": "once"})
    assert (await (await gateway.follow(run.path, run.last_id)).until())[-1]["text"] == "two"
    assert [r["messages"][-1]["content"] for r in provider.requests] == ["Begin now", "Finish one"]


async def test_openais_client_sends_its_history_and_nothing_is_kept(
    gateway, agent, provider, backend
):
    provider.play("Blue.")
    history = [
        {"role": "user", "content": [{"type": "text", "text": "My colour is blue."}]},
        {"role": "assistant", "content": "Noted."},
        {"role": "user", "content": "Which?"},
    ]
    async with gateway.openai() as api:
        assert backend in [model.id async for model in api.models.list()]
        completion = await api.chat.completions.create(
            model=backend,
            messages=[{"role": "system", "content": "Be brief."}, *history],
            temperature=0,
            tools=[{"type": "function", "function": {"name": "the_clients_own"}}],
        )
    assert "the_clients_own" not in str(provider.requests)
    assert (completion.choices[0].message.content, completion.usage.total_tokens) == ("Blue.", 15)
    system, *rest = provider.requests[0]["messages"]
    assert "Be brief." in system["content"]
    assert [m["content"] for m in rest] == ["My colour is blue.", "Noted.", "Which?"]
    assert provider.requests[0]["temperature"] == 0
    assert await agent.runner.store.database.read("SELECT * FROM sessions") == []


async def test_openais_stream_holds_the_answer_and_no_withdrawn_text(gateway, provider, backend):
    provider.play(
        reply("Let me look.", call("glob_files", pattern="*")),
        Stream([chunk({"content": "Withdrawn"})], "cut"),
        "The answer.",
    )
    async with (
        gateway.openai() as api,
        api.chat.completions.stream(
            model=backend, messages=HI, stream_options={"include_usage": True}
        ) as stream,
    ):
        completion = await stream.get_final_completion()
    (choice,) = completion.choices
    assert (choice.message.content, choice.finish_reason) == ("The answer.", "stop")
    assert completion.usage.total_tokens == 30


@pytest.mark.parametrize("stream", [False, True])
async def test_a_failed_turn_raises_in_openais_client_and_is_not_run_again(
    gateway, provider, backend, stream
):
    provider.play(Stream([chunk({"content": "Half"})], "cut"), Failure(400, "No such thing."))
    shown = []

    async def ask(api):
        answer = await api.chat.completions.create(model=backend, messages=HI, stream=stream)
        async for part in answer:
            shown.append(part.choices[0].delta.content or "")

    async with gateway.openai() as api:
        with pytest.raises(openai.APIError, match="No such thing"):
            await ask(api)
    assert ("".join(shown), len(provider.requests)) == ("", 2)


@pytest.mark.parametrize("stream", [False, True])
async def test_hanging_up_on_openais_protocol_stops_the_turn(
    gateway, agent, provider, backend, stream
):
    provider.play(STALL)
    events = asyncio.Queue()

    async def ask():
        body = {"model": backend, "messages": HI, "stream": stream}
        async with gateway.http.post("/v1/chat/completions", json=body) as response:
            await response.read()

    with agent.runner.bus.listen(lambda _, event: events.put_nowait(event)):
        asking = asyncio.create_task(ask())
        async with asyncio.timeout(60):
            await events.get()
            assert (await events.get()).text == "Half"
            asking.cancel()
            assert (await events.get()).code == "interrupted"
