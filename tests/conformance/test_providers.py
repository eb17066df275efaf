"""Several providers in one session, what each demands of its history, and true counts."""

import json
import os
import re
from pathlib import Path

import pytest

from babi_common.events import Notice, Retry, Token, Usage
from babi_common.provider.protocols import CODECS
from babi_common.runner import Runner
from babi_common.settings import load_settings
from babi_common.tools.definition import tool
from tests.support.agent import Agent
from tests.support.events import block, message_end, message_start, sse
from tests.support.provider import Failure, Provider, Stream, call, chunk, reply


@tool(read_only=True)
async def look() -> str:
    return "Seen."


def step(body):
    if body["messages"][-1]["role"] == "tool":
        return "Done."
    made = call("look")
    made["id"] = f"functions.look:{made['id']}"  # As Kimi makes them.
    return reply("Looking.", made, reasoning=f"Thought of {body['model']}")


@pytest.fixture
async def named(provider, workspace, backend, monkeypatch):
    """An agent with a provider for each protocol, which has that name and a key of its own."""
    tables = ""
    for name in CODECS:
        monkeypatch.setenv(f"FOR_{name.upper()}", f"of-{name}-4f9a7c21")
        tables += f'[providers.my-{name}]\nbase_url = "{provider.root}/{name}/v1"\n'
        tables += f'protocol = "{name}"\nkey_variable = "FOR_{name.upper()}"\n'
    monkeypatch.setenv("OPENAI_API_KEY", "of-openai-4f9a7c21")
    home = Path(os.environ["BABI_HOME"])
    home.mkdir()
    (home / "config.toml").write_text(tables)
    settings = load_settings(workspace=workspace, backend=backend, model="m@my-chat", sandbox="off")
    async with Runner(settings, tools=[look]) as runner:
        yield Agent(runner)


def assert_own_keys(provider):
    for path, headers in zip(provider.paths, provider.headers, strict=True):
        assert set(re.findall(r"of-(\w+)-", str(headers))) == {path.split("/")[1]}


@pytest.mark.protocols("chat")
async def test_a_session_moves_through_every_protocol_and_back(named, provider):
    provider.play(step)
    for name in [*CODECS] * 2:
        events = await named.turn(session_id="s", settings={"model": f"{name}@my-{name}"})
        assert (events.outcome.text, events.of(Retry)) == ("Done.", [])
        assert set(re.findall(r"Thought of (\w+)", str(provider.bodies[-1]))) == {name}
    assert str(provider.requests[-1]).count("Thought of") == 2
    assert_own_keys(provider)


async def test_the_fallback_takes_over_in_mid_turn_at_another_provider(named, provider, protocol):
    provider.play(step, Failure(500), step)
    changes = {"fallback_model": f"spare@my-{protocol}", "max_retries": 0}
    changes |= {"protocol": "chat", "extra_body": {"top_k": 3}}
    done = (await named.turn(settings=changes)).outcome
    assert ("top_k" in provider.requests[-1]) == (protocol == "chat")
    assert (done.text, done.model) == ("Done.", "spare")
    assert provider.paths[-1].startswith(f"/{protocol}/v1/")
    assert_own_keys(provider)


@pytest.mark.protocols("chat")
async def test_a_named_agent_has_its_provider_and_no_key_is_shown(named, provider, workspace):
    (workspace / ".agents" / "agents").mkdir(parents=True)
    about = "---\ndescription: Helps.\nmodel: big@my-anthropic\n---\nHelp.\n"
    (workspace / ".agents" / "agents" / "helper.md").write_text(about)
    (workspace / "note.txt").write_text("of-responses-4f9a7c21")
    command = call("shell_command", command="cat note.txt; env | grep -c FOR_")
    provider.play(
        call("delegate", tasks=[{"agent": "helper", "task": "Help."}]), "Helped.", command, "Done."
    )
    events = await named.turn()
    assert [body["model"] for body in provider.requests] == ["m", "big", "m", "m"]
    assert "[key]0" in events.results[-1].output
    assert_own_keys(provider)


async def test_a_provider_that_demands_reasoning_gets_a_placeholder(agent, provider):
    def deepseek(body):
        if all(m.get("reasoning_content") for m in body["messages"] if m.get("tool_calls")):
            return step(body)
        return Failure(400, "The `reasoning_content` in the thinking mode must be passed back.")

    agent.runner.tools = [look]
    async with Provider() as other:
        other.play(step)
        await agent.turn(session_id="s", settings={"base_url": other.url})
    provider.play(deepseek)
    turns = [await agent.turn(session_id="s") for _ in range(2)]
    assert [(t.outcome.text, len(t.of(Retry))) for t in turns] == [("Done.", 1), ("Done.", 0)]


@pytest.mark.protocols("chat")
async def test_a_provider_that_demands_signatures_gets_a_placeholder(native_agent, provider):
    def gemini(body):
        is_signed = "skip_thought_signature_validator" in str(body["messages"][2])
        return (
            "Done." if is_signed else Failure(400, "Function call is missing a thought_signature")
        )

    provider.play(call("glob_files", pattern="*"), gemini)
    assert (await native_agent.turn()).outcome.text == "Done."


async def test_reasoning_that_its_provider_refuses_is_left_out(agent, provider):
    def with_another_key(body):
        is_stale = "Stale" in str(body)
        return (
            Failure(400, "The encrypted content could not be verified.") if is_stale else step(body)
        )

    agent.runner.tools = [look]
    provider.play(reply("One.", reasoning="Stale"), with_another_key)
    await agent.turn(session_id="s")
    events = await agent.turn(session_id="s")
    assert (events.outcome.text, len(events.of(Retry))) == ("Done.", 1)
    assert "Thought of" in str(provider.requests[-1])


@pytest.mark.protocols("anthropic")
async def test_thinking_that_is_bound_to_its_prefix_survives_plan_mode(agent, provider):
    def claude(body):
        binding = body["thinking"].get("block_binding")
        may_drop = binding and "thinking-binding" in provider.headers[-1]["anthropic-beta"]
        if body["tools"] == provider.requests[0]["tools"] or may_drop:
            return step(body)
        return Failure(400, "Invalid `signature`. The block is bound to a different conversation.")

    agent.runner.tools, changes = [look], {"model": "claude-opus-5-6", "temperature": 0.5}
    provider.play(claude)
    first = await agent.turn(session_id="s", settings=changes)
    events = await agent.turn(session_id="s", settings=changes, plan=True)
    assert (events.outcome.text, len(events.of(Retry))) == ("Done.", 1)
    assert "temperature" in first.of(Notice)[0].message


@pytest.mark.protocols("anthropic")
async def test_a_paused_reply_is_sent_back_and_continued(agent, provider):
    search = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}}
    query = {"type": "input_json_delta", "partial_json": '{"query": "x"}'}
    first = [*block(0, {"type": "text", "text": "Searching. "}), *block(1, search, query)]
    second = block(0, {"type": "text", "text": "Found."})
    provider.play(
        *(
            Stream([sse(message_start(input_tokens=7), *part, *message_end(end))], is_literal=True)
            for part, end in [(first, "pause_turn"), (second, "end_turn")]
        )
    )
    done = (await agent.turn()).outcome
    assert (done.text, done.steps, done.usage) == ("Searching. Found.", 1, Usage(14, 100))
    assert provider.bodies[1]["messages"][-1]["content"][1] == search | {"input": {"query": "x"}}


@pytest.mark.protocols("anthropic")
async def test_a_default_limit_above_the_models_is_lowered(native_agent, provider):
    refusal = Failure(400, "'max_tokens' is too large for this model's maximum context length")
    provider.play(lambda body: refusal if body["max_tokens"] > 5000 else "Done.")
    assert (await native_agent.turn()).outcome.text == "Done."
    assert [body["max_tokens"] for body in provider.bodies] == [32_000, 8192, 4096]


@pytest.mark.protocols("dashscope")
async def test_dashscopes_other_path_is_found(native_agent, provider):
    error = json.dumps({"code": "InvalidParameter", "message": "url error, please check url"})
    wrong = Stream([f"event:error\n:HTTP_STATUS/400\ndata:{error}\n\n".encode()], is_literal=True)
    provider.play(lambda _: "Done." if "multimodal" in provider.paths[-1] else wrong)
    assert [(await native_agent.turn()).outcome.text for _ in range(2)] == ["Done."] * 2
    assert len(provider.paths) == 3
    assert provider.bodies[-1]["input"]["messages"][1]["content"] == [{"text": "Go."}]


async def test_the_tokens_of_a_retried_and_of_a_cut_reply_count(agent, provider):
    usage = {"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 7}}
    empty, cut = ([chunk({}, "stop"), usage], [chunk({"content": "Half"}, "length"), usage])
    provider.play(Stream(empty), Stream(cut))
    error = (await agent.turn()).outcome
    assert (error.code, error.usage) == ("length", Usage(200, 14))


@pytest.mark.protocols("anthropic")
async def test_the_tokens_of_a_broken_and_of_an_interrupted_stream_count(agent, provider):
    begun = [sse(message_start(input_tokens=100)), 0.01]
    half = sse(*block(0, {"type": "text", "text": "Half"}))
    provider.play(Stream(begun, "cut", True), Stream([*begun, half], "stall", True))
    async for event in agent.runner.stream("Go.", session_id="s"):
        if isinstance(event, Token):
            agent.runner.interrupt("s")
    assert (event.code, event.usage) == ("interrupted", Usage(200, 2))
