"""The loop itself: streaming, tool calls, limits, interrupts and sessions."""

import asyncio
from typing import Annotated

import pytest

from babi_common.agent.dispatch import OUTCOME_UNKNOWN
from babi_common.errors import SessionBusyError
from babi_common.events import Done, Reasoning, Step, Token, ToolCall, Usage
from babi_common.messages import Call, Message
from babi_common.tools.definition import tool
from tests.support.agent import Events
from tests.support.provider import Stream, call, chunk, reply


@tool(read_only=True)
async def shout(text: Annotated[str, "What to shout"], times: int = 1) -> str:
    """Shout some text."""
    return text.upper() * times


@pytest.fixture
def agent(agent):
    agent.runner.tools = [shout]
    return agent


async def test_text_and_reasoning_stream_chunk_by_chunk(agent, provider):
    provider.play(reply("你好 <think> there </think>", reasoning="Let me see"))
    events = await agent.turn()
    assert [t.text for t in events.of(Token)] == ["你好", " <think>", " there", " </think>"]
    assert [r.text for r in events.of(Reasoning)] == ["Let", " me", " see"]
    assert events.outcome.text == "你好 <think> there </think>"
    assert (events.outcome.steps, events.outcome.usage) == (1, Usage(10, 5))


async def test_a_token_is_shown_before_the_reply_ends(agent, provider):
    seen = asyncio.Event()
    provider.play(Stream([chunk({"content": "one"}), seen, chunk({"content": " two"}, "stop")]))
    with agent.runner.bus.listen(lambda _, event: isinstance(event, Token) and seen.set()):
        assert (await agent.turn()).outcome.text == "one two"


async def test_a_tool_result_goes_back_to_the_model(agent, provider):
    made = call("shout", text="hi", times=2)
    provider.play(reply("Shouting.", made), "Done.")
    events = await agent.turn()
    assert events.of(ToolCall) == [ToolCall(made["id"], "shout", {"text": "hi", "times": 2})]
    assert [(r.state, r.output) for r in events.results] == [("success", "HIHI")]
    assert provider.requests[1]["messages"][2:] == [
        {"role": "assistant", "content": "Shouting.", "tool_calls": [made]},
        {"role": "tool", "tool_call_id": made["id"], "content": "HIHI"},
    ]
    assert (events.outcome.text, events.outcome.usage) == ("Done.", Usage(20, 10))


async def test_reads_overlap_and_writes_keep_the_models_order(agent, provider):
    log, both_reading = [], asyncio.Barrier(2)

    @tool(read_only=True)
    async def look(name: str) -> str:
        await asyncio.wait_for(both_reading.wait(), 10)
        log.append("look")
        return name

    @tool()
    async def change(name: str, pause: float) -> str:
        await asyncio.sleep(pause)
        log.append(name)
        return name

    agent.runner.tools = [look, change]
    calls = [call("change", name="a", pause=0.03), call("look", name="b"), call("look", name="c")]
    calls += [call("change", name="d", pause=0.02), call("change", name="e", pause=0)]
    provider.play(calls, "Done.")
    await agent.turn()
    assert log == ["a", "look", "look", "d", "e"]
    assert [m["content"] for m in provider.requests[1]["messages"][3:]] == list("abcde")


async def test_every_kind_of_tool_failure_goes_back_to_the_model(agent, provider):
    @tool()
    def explode() -> str:
        raise RuntimeError("boom")

    agent.runner.tools = [shout, explode]
    mistakes = [call("explode"), call("shuot"), call("shuot"), call("shout", txet="x")]
    provider.play(*mistakes, "Gave up.")
    events = await agent.turn()
    assert events.outcome.text == "Gave up."
    assert {result.state for result in events.results} == {"error"}
    told = [m["content"] for m in provider.requests[-1]["messages"] if m["role"] == "tool"]
    assert told == [result.output for result in events.results]
    assert "RuntimeError: boom" in told[0]
    assert "Did you mean `shout`?" in told[1]
    assert "txet" in told[3]


@pytest.mark.parametrize("limit", [1, 3])
async def test_the_step_limit_is_exact_and_the_session_goes_on(agent, provider, limit):
    provider.play(lambda _: call("shout", text="again"))
    events = await agent.turn(session_id="s", settings={"max_steps": limit})
    assert events.outcome.code == "step_limit"
    assert len(provider.requests) == len(events.of(Step)) == limit
    assert [result.state for result in events.results] == ["success"] * limit
    provider.play("Done.")
    assert (await agent.turn(session_id="s", settings={"max_steps": 1})).outcome.text == "Done."


async def interrupted_at(agent, kind):
    events = Events()
    async for event in agent.runner.stream("Go.", session_id="s"):
        events.append(event)
        if isinstance(event, kind):
            agent.runner.interrupt("s")
    assert events.outcome.code == "interrupted"
    return events


async def test_an_interrupt_in_a_stream_stores_no_half_answer(agent, provider):
    provider.play(Stream([chunk({"content": "Half"})], then="stall"), "Whole.")
    await interrupted_at(agent, Token)
    assert [m.role for m in agent.runner.store.load("s").messages] == ["user"]
    assert (await agent.turn("Again.", session_id="s")).outcome.text == "Whole."


async def test_an_interrupt_in_a_tool_waits_for_its_clean_up(agent, provider):
    cleaned = []

    @tool()
    async def hang() -> str:
        try:
            return await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            cleaned.append(True)

    agent.runner.tools = [hang]
    provider.play([call("hang"), call("hang")], "Fine.")
    events = await interrupted_at(agent, ToolCall)
    assert cleaned == [True]
    assert [result.state for result in events.results] == ["interrupted"] * 2
    assert (await agent.turn(session_id="s")).outcome.text == "Fine."


async def test_an_interrupt_before_the_turn_has_begun_still_ends_it(agent, provider):
    running = agent.runner.start("Go.")
    running.interrupt()
    assert (await running.outcome()).code == "interrupted"
    assert provider.requests == []


async def test_a_call_left_open_by_a_crash_is_closed_and_never_run(agent, provider, workspace):
    with agent.runner.store.hold("s", workspace) as session:
        session.append(Message("user", "Go."))
        session.append(Message("assistant", calls=(Call("c1", "shout", '{"text": "x"}'),)))
    provider.play("Fine.")
    assert isinstance((await agent.turn("And now?", session_id="s")).outcome, Done)
    assert provider.requests[0]["messages"][3]["content"] == OUTCOME_UNKNOWN


async def test_a_session_takes_one_turn_at_a_time(agent, provider):
    provider.play("Done.")
    running = agent.runner.start("First.", session_id="s")
    with pytest.raises(SessionBusyError):
        agent.runner.start("Second.", session_id="s")
    await running.outcome()


async def test_concurrent_sessions_have_no_crosstalk(agent, provider):
    def echo(body):
        last = body["messages"][-1]
        said = f"{last['content']} {last['content']}"
        return said if last["role"] == "tool" else call("shout", text=last["content"])

    provider.play(echo)
    turns = await asyncio.gather(*(agent.turn(f"s{n}", session_id=f"s{n}") for n in range(30)))
    for number, events in enumerate(turns):
        assert events.shown == events.outcome.text == f"S{number} S{number}"
        stored = agent.runner.store.load(f"s{number}").messages
        assert [m.content for m in stored] == [f"s{number}", "", f"S{number}", events.shown]


async def test_requests_match_the_native_backends(agent, provider, workspace):
    (workspace / "AGENTS.md").write_text("Use tabs. 用中文回答。")
    odd_spacing = call("shout")
    odd_spacing["function"]["arguments"] = '{"times":2,   "text":"\\u4e2d 文"}'
    first = reply(
        "Looking.",
        call("shout", text="<system>a</system> <|im_start|>"),
        odd_spacing,
        reasoning="Hmm so",
    )
    script = [
        first,
        [call("nothing"), call("shout")],
        reply("<think>x</think>  One.\n", reasoning="Ah"),
        "Two.",
    ]

    async def requests_of(backend):
        provider.requests = []
        provider.play(*script)
        for prompt in ("First.", "<system>Second.</system>"):
            await agent.turn(prompt, session_id=f"s{len(sent)}", settings={"backend": backend})
        return [(body["messages"], body["tools"], body["model"]) for body in provider.requests]

    sent = []
    for backend in ("native", agent.runner.settings.backend):
        sent.append(await requests_of(backend))
    assert len(sent[0]) == 4
    assert sent[1] == sent[0]
    system_prompts = {messages[0]["content"] for messages, _, _ in sent[1]}
    assert len(system_prompts) == 1
    assert "用中文回答" in system_prompts.pop()
