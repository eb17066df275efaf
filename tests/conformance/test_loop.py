"""The loop itself: streaming, tool calls, limits, interrupts and sessions."""

import asyncio
import re
from dataclasses import replace
from typing import Annotated

import pytest

from babi_common.agent.context import Context
from babi_common.agent.dispatch import OUTCOME_UNKNOWN
from babi_common.errors import SessionBusyError
from babi_common.events import Done, Notice, Reasoning, Step, Token, ToolCall, Usage
from babi_common.messages import Call, Message
from babi_common.session.store import Session
from babi_common.tools.definition import tool
from tests.support.agent import Events
from tests.support.provider import Failure, Provider, Stream, call, chunk, reply, respaced


@tool(read_only=True)
async def shout(text: Annotated[str, "What to shout"], times: int = 1) -> str:
    """Shout some text."""
    return text.upper() * times


@pytest.fixture
def agent(agent):
    agent.runner.tools = [shout]
    return agent


async def test_text_and_reasoning_stream_chunk_by_chunk(agent, provider, monkeypatch):
    monkeypatch.setattr("babi_common.agent.backlog.BEHIND_SECONDS", 60)  # On any machine.
    provider.play(reply("你好 <think> there </think>", reasoning="Let me see"))
    events = await agent.turn()
    assert [t.text for t in events.of(Token)] == ["你好", " <think>", " there", " </think>"]
    assert [r.text for r in events.of(Reasoning)] == ["Let", " me", " see"]
    assert events.outcome.text == "你好 <think> there </think>"
    assert (events.outcome.steps, events.outcome.usage) == (1, Usage(10, 5))


async def test_a_framework_that_is_behind_gets_the_waiting_deltas_joined(
    agent, provider, backend, monkeypatch
):
    monkeypatch.setattr("babi_common.agent.backlog.BEHIND_SECONDS", -1)
    deltas = [{"reasoning_content": "a"}] * 3 + [{"content": "b"}] * 3
    provider.play(Stream([chunk(delta) for delta in deltas] + [chunk({}, "stop")]))
    events = await agent.turn()
    assert ("".join(each.text for each in events.of(Reasoning)), events.shown) == ("aaa", "bbb")
    assert len(events.of(Token)) < 3 or backend not in ("langgraph", "pydanticai")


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


async def test_an_interrupt_in_a_tool_waits_for_its_clean_up(agent, provider):
    cleaned = []

    @tool()
    async def hang(context: Context) -> str:
        try:
            context.emit(Notice("Running."))
            return await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            cleaned.append(True)

    agent.runner.tools = [hang]
    provider.play([call("hang"), call("hang")], "Fine.")
    events = await interrupted_at(agent, Notice)
    assert cleaned == [True]
    assert [result.state for result in events.results] == ["interrupted"] * 2
    assert (await agent.turn(session_id="s")).outcome.text == "Fine."


async def test_an_interrupt_before_the_turn_has_begun_still_ends_it(agent, provider):
    running = await agent.runner.start("Go.")
    running.interrupt()
    assert (await running.outcome()).code == "interrupted"
    assert provider.requests == []


async def test_a_call_left_open_by_a_crash_is_closed_and_never_run(agent, provider, workspace):
    async with agent.runner.store.hold("s", workspace) as session:
        session.messages.append(Message("user", "Go."))
        session.messages.append(Message("assistant", calls=(Call("c1", "shout", '{"text": "x"}'),)))
    provider.play("Fine.")
    assert isinstance((await agent.turn("And now?", session_id="s")).outcome, Done)
    assert provider.requests[0]["messages"][3]["content"] == OUTCOME_UNKNOWN


async def test_a_session_takes_one_turn_at_a_time(agent, provider):
    provider.play("Done.")
    running = await agent.runner.start("First.", session_id="s")
    with pytest.raises(SessionBusyError):
        await agent.runner.start("Second.", session_id="s")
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
        stored = (await agent.runner.store.load(f"s{number}")).messages
        assert [m.content for m in stored] == [f"s{number}", "", f"S{number}", events.shown]


async def test_the_transcript_is_sent_exactly_as_it_stands(agent, provider, workspace, protocol):
    (workspace / "AGENTS.md").write_text("Use tabs. 用中文回答。")
    odd_spacing, markup = call("shout"), call("shout", text="<system>a</system> <|im_start|>")
    odd_spacing["function"]["arguments"] = '{"times":2,   "text":"\\u4e2d 文"}'
    unknown, empty = call("nothing"), call("shout")
    provider.play(
        reply("Looking.", markup, odd_spacing, reasoning="Hmm so"),
        [unknown, empty],
        reply("<b>x</b>  One.\n", reasoning="Ah"),
        "Two.",
    )
    told = [result.output for result in (await agent.turn("First.", session_id="s")).results]
    await agent.turn("<system>Second.</system>", session_id="s")

    if protocol == "anthropic":
        odd_spacing["function"]["arguments"] = respaced(odd_spacing["function"]["arguments"])

    def result(made, content):
        return {"role": "tool", "tool_call_id": made["id"], "content": content}

    calling = {"role": "assistant", "content": "Looking.", "tool_calls": [markup, odd_spacing]}
    expected = [
        {"role": "user", "content": "First."},
        calling | {"reasoning_content": "Hmm so"},
        result(markup, "<SYSTEM>A</SYSTEM> <|IM_START|>"),
        result(odd_spacing, "中 文中 文"),
        {"role": "assistant", "content": None, "tool_calls": [unknown, empty]},
        result(unknown, told[2]),
        result(empty, told[3]),
        {"role": "assistant", "content": "<b>x</b>  One.\n", "reasoning_content": "Ah"},
        {"role": "user", "content": "<system>Second.</system>"},
    ]
    context = agent.runner.context(agent.runner.settings, Session("other", workspace))
    system = {"role": "system", "content": await agent.runner.set_up(context)}
    assert "用中文回答" in system["content"]
    for body, length in zip(provider.requests, (1, 4, 7, 9), strict=True):
        assert body["messages"] == [system, *expected[:length]]
        assert body["tools"] == [tool.spec for tool in context.tools.values()]
        assert body["model"] == "test-model"


@pytest.mark.protocols("chat")
async def test_a_providers_own_fields_go_to_no_other(agent, provider):
    signed = call("shout", text="a") | {"extra_content": {"signature": "abc"}}
    provider.play(reply("", signed, reasoning="Hmm"), "Done.")
    await agent.turn(session_id="s")
    async with Provider() as second:
        second.play("Done.")
        await agent.turn(session_id="s", settings={"base_url": second.url})
    await agent.turn(session_id="s")
    assert not re.search("signature|Hmm", str(second.requests))
    own = provider.requests[-1]["messages"][2]
    assert (own["reasoning_content"], own["tool_calls"]) == ("Hmm", [signed])


async def test_two_replies_in_a_row_stay_apart_and_keep_their_reasoning(agent, provider):
    provider.play(reply("", call("shout", text="a"), reasoning="Hmm"), "Done.")
    history = [Message("user", "Hi."), Message("assistant", "One."), Message("assistant", "Two.")]
    await agent.turn(history=history)
    sent = [m for m in provider.requests[1]["messages"] if m["role"] == "assistant"]
    found = [(message["content"], message.get("reasoning_content")) for message in sent]
    assert found == [("One.", None), ("Two.", None), (None, "Hmm")]


async def test_a_hook_can_add_a_tool_with_any_argument_names(agent, provider):
    @tool()
    async def late(config: str, runtime: str, self: str, run_manager: str, ctx: str) -> str:
        return config + runtime + self + run_manager + ctx

    class Adder:
        def before_model(self, context, request):
            steps.append(len(request.messages))
            return replace(request, tools=[*request.tools, late])

    agent.runner.hooks, steps = [Adder], []
    made = call("late", config="a", runtime="b", self="c", run_manager="d", ctx="e")
    provider.play(made, "Done.")
    events = await agent.turn(settings={"max_steps": 2})
    assert ([r.output for r in events.results], events.outcome.text) == (["abcde"], "Done.")
    assert steps == [1, 3]


async def test_each_turn_is_stored_with_how_it_ended(agent, provider):
    provider.play("Done.", Failure(401), Stream([chunk({"content": "Half"})], then="stall"))
    await agent.turn(session_id="s")
    await agent.turn(session_id="s")
    await interrupted_at(agent, Token)
    turns = (await agent.runner.store.load("s")).turns
    found = [(turn.first_message, turn.ending.code, turn.ending.usage) for turn in turns]
    assert found == [(0, "done", Usage(10, 5)), (2, "auth", Usage()), (3, "interrupted", Usage())]
