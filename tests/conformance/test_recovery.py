"""Retries, the fallback model, and sessions that outgrow the context."""

import asyncio
import json
from itertools import pairwise

import pytest

from babi_common.events import Retry, Step
from babi_common.settings import Keys
from babi_common.tools.definition import tool
from tests.support.provider import Failure, Stream, call, chunk


@tool(read_only=True)
async def pad(size: int) -> str:
    return "x" * size


@pytest.fixture
def agent(agent):
    agent.runner.tools = [pad]
    return agent


def models(provider):
    return [body["model"] for body in provider.requests]


async def test_retries_are_not_multiplied_and_end_in_a_clear_error(agent, provider):
    provider.play(Failure(503, "Down for repairs"))
    events = await agent.turn(settings={"max_retries": 2})
    assert len(provider.requests) == 3
    assert len(events.of(Retry)) == 2
    assert "3 tries" in events.outcome.message
    assert "Down for repairs" in events.outcome.message


async def test_each_step_has_its_own_retries(agent, provider):
    provider.play(Failure(500), call("pad", size=1), Failure(500), "Done.")
    assert (await agent.turn(settings={"max_retries": 1})).outcome.text == "Done."


async def test_retry_after_is_obeyed_unless_it_is_endless(agent, provider):
    provider.play(*(Failure(429, headers={"Retry-After": wait}) for wait in ("0.05", "86400")))
    events = await agent.turn()
    assert [retry.wait_seconds for retry in events.of(Retry)] == [0.05]
    assert events.outcome.code == "rate_limit"
    assert "86400 s" in events.outcome.message


async def test_a_bad_key_fails_at_once_without_showing_the_key(agent, provider, monkeypatch):
    provider.play(Failure(401, "Incorrect API key provided: sk-very-secret"))
    changes = {"keys": Keys(openai="sk-very-secret", dashscope="other"), "fallback_model": "spare"}
    error = (await agent.turn(settings=changes)).outcome
    assert [headers["Authorization"] for headers in provider.headers] == ["Bearer sk-very-secret"]
    assert error.code == "auth"
    assert "OPENAI_API_KEY" in error.message
    assert "very-secret" not in error.message


async def test_model_settings_are_passed_through(agent, provider):
    provider.play("Done.")
    changes = {"temperature": 0.0, "max_tokens": 7, "extra_body": {"top_k": 3}}
    await agent.turn(settings=changes)
    sent = provider.requests[0]
    assert (sent["temperature"], sent["max_tokens"], sent["top_k"]) == (0, 7, 3)
    assert "Authorization" not in provider.headers[0]


async def test_the_fallback_answers_while_the_primary_is_down_and_probed(agent, provider):
    changes, primary_is_up = {"fallback_model": "spare", "max_retries": 1}, False

    def answer(body):
        if body["model"] == "test-model" and not primary_is_up:
            return Failure(500)
        return "Done." if body["messages"][-1]["role"] == "tool" else call("pad", size=1)

    provider.play(answer)
    events = await agent.turn(settings=changes)
    assert models(provider) == ["test-model", "test-model", "spare", "spare"]
    assert [step.model for step in events.of(Step)] == ["spare", "spare"]
    assert events.outcome.model == "spare"

    breaker = agent.runner.breaker
    for primary_is_up, expected in [
        (False, ["test-model", "spare", "spare"]),
        (True, ["test-model", "test-model"]),
    ]:
        breaker.next_probe = dict.fromkeys(breaker.next_probe, 0.0)
        provider.requests.clear()
        events = await agent.turn(settings=changes)
        assert models(provider) == expected
        assert (events.outcome.model == "test-model") == primary_is_up


async def test_keep_alives_alone_do_not_hold_a_turn_for_ever(agent, provider):
    provider.play(Stream([b": ping\n\n", chunk({"content": ""}), 0.01] * 20_000), "Done.")
    events = await agent.turn(settings={"idle_timeout": 0.1, "max_retries": 20})
    assert events.outcome.text == "Done."
    assert events.of(Retry)


async def test_a_failed_turn_does_not_spoil_a_session_where_roles_must_alternate(agent, provider):
    def strict_template(body):
        roles = [message["role"] for message in body["messages"]]
        if {("user", "user"), ("tool", "user")} & set(pairwise(roles)):
            return Failure(500, "Conversation roles must alternate user/assistant/user/assistant")
        return "Done."

    provider.play(Failure(400), call("pad", size=1), Failure(400), strict_template)
    outcomes = [(await agent.turn(session_id="s")).outcome for _ in range(3)]
    assert outcomes[-1].text == "Done."


def is_summary_request(body):
    return "tools" not in body


def size(body):
    return len(json.dumps(body["messages"][1:]))


async def fill(agent, provider, turns, **changes):
    """Turns of about 1,000 tokens each. Returns the requests that were not for summaries."""

    def answer(body):
        if is_summary_request(body):
            return "GIST"
        return "Done." if body["messages"][-1]["role"] == "tool" else call("pad", size=3000)

    provider.play(answer)
    for number in range(turns):
        outcome = (await agent.turn(f"Task {number}.", session_id="s", settings=changes)).outcome
        assert outcome.text == "Done."
    return [body for body in provider.requests if not is_summary_request(body)]


@pytest.mark.parametrize("strategy", ["summary", "window", "full"])
async def test_the_window_moves_rarely_and_the_transcript_stays_whole(agent, provider, strategy):
    sent = await fill(agent, provider, 16, history=strategy, context_tokens=12_000)
    assert len((await agent.runner.store.load("s")).messages) == 16 * 4
    histories = [body["messages"] for body in sent]
    moves = sum(new[: len(old)] != old for old, new in pairwise(histories))
    if strategy == "full":
        assert moves == 0
        return
    assert 1 <= moves <= 3
    assert max(map(size, sent)) < 12_000 * 3.5
    assert "left out" in histories[-1][1]["content"]
    assert ("GIST" in histories[-1][1]["content"]) == (strategy == "summary")
    summarised = "".join(str(body) for body in provider.requests if is_summary_request(body))
    assert ("Task 0." in summarised) == (strategy == "summary")


async def test_a_long_turn_keeps_its_request_in_the_window(agent, provider):
    provider.play(*[call("pad", size=6000) for _ in range(12)], "Done.")
    changes = {"history": "window", "context_tokens": 12_000}
    assert (await agent.turn("The request.", settings=changes)).outcome.text == "Done."
    last = provider.requests[-1]["messages"]
    assert len(last) < 20
    assert last[2] == {"role": "user", "content": "The request."}


@pytest.mark.parametrize("result_size", [10, 50_000])
async def test_an_overflow_compacts_and_tries_again(agent, provider, result_size):
    await fill(agent, provider, 8)

    def small_model(body):
        if size(body) > 9000:
            return Failure(400, "Range of input length should be [1, 3000]")
        if is_summary_request(body):
            return "GIST"
        return "Fits." if body["messages"][-1]["role"] == "tool" else call("pad", size=result_size)

    provider.play(small_model)
    events = await agent.turn("The request.", session_id="s")
    assert events.outcome.text == "Fits."
    assert len(events.results) == 1
    assert "GIST" in str(provider.requests[-1])
    assert "The request." in str(provider.requests[-1])
    assert len((await agent.runner.store.load("s")).messages[-2].content) == result_size


async def test_a_cut_answer_is_tried_once_more_with_less_history(agent, provider):
    await fill(agent, provider, 3)
    cut = Stream([chunk({"content": "Half"}, "length")])
    provider.play(lambda body: "GIST" if is_summary_request(body) else cut)
    events = await agent.turn(session_id="s")
    assert (events.outcome.code, len(events.of(Retry))) == ("length", 1)
    assert (await agent.runner.store.load("s")).messages[-1].role == "user"


async def test_a_cut_answer_does_not_shrink_the_rest_of_the_turn(agent, provider):
    await fill(agent, provider, 1)
    cut = Stream([chunk({"content": "Half"}, "length")])
    provider.play(cut, "GIST", call("pad", size=20_000), "Done.")
    assert (await agent.turn(session_id="s")).outcome.text == "Done."
    assert len(provider.requests[-1]["messages"][-1]["content"]) == 20_000


async def test_a_summary_must_hold_text_but_may_be_cut(agent, provider):
    await fill(agent, provider, 2)
    cut = Stream([chunk({"content": "GIST"}, "length")])
    provider.play(
        Failure(413), call("pad", size=1), lambda body: cut if is_summary_request(body) else "Done."
    )
    events = await agent.turn(session_id="s")
    assert events.outcome.text == "Done."
    assert "no summary" in events.of(Retry)[1].reason
    assert "GIST" in str(provider.requests[-1])


async def test_a_cancellation_inside_a_tool_is_that_tools_failure(agent, provider):
    @tool()
    async def gives_up() -> str:
        raise asyncio.CancelledError

    agent.runner.tools = [gives_up, pad]
    provider.play([call("gives_up"), call("pad", size=1)], "Done.")
    events = await agent.turn()
    assert [result.state for result in events.results] == ["error", "success"]
    assert events.outcome.text == "Done."
