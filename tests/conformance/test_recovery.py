"""Retries, the fallback model, and sessions that outgrow the context."""

import asyncio
import json
from itertools import pairwise

import pytest

from babi_common.events import Notice, Reasoning, Retry, Step
from babi_common.provider import retries
from babi_common.settings import Keys
from babi_common.tools.definition import tool
from tests.support.agent import Events
from tests.support.provider import Failure, Stream, call, chunk, reply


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


@pytest.mark.parametrize(
    ("sent", "advice"),
    [
        (Stream([b"<html>App</html>"], is_literal=True, content_type="text/html"), "--base-url"),
        (Failure(400, "The maximum context length is 32768. You requested 34000."), "--max-tokens"),
    ],
)
async def test_an_error_names_the_setting_to_change(native_agent, provider, sent, advice):
    provider.play(sent)
    events = await native_agent.turn(settings={"max_retries": 0, "max_tokens": 32_000})
    assert advice in events.outcome.message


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


def cut_answer(read, written):
    return with_usage(Stream([chunk({"content": "Half"}, "length")]), read, written)


def with_usage(stream, read, written=5, **more):
    usage = {"prompt_tokens": read, "completion_tokens": written, **more}
    items = [item for item in stream.items if isinstance(item, dict) and "usage" not in item]
    return Stream([*items, {"choices": [], "usage": usage}, b"data: [DONE]\n\n"])


@pytest.mark.parametrize("counts", [(0, 0), (5000, 4096), (4096, 4096)])
async def test_an_answer_cut_by_the_output_limit_compacts_nothing(native_agent, provider, counts):
    provider.play("Done.", cut_answer(*counts))
    outcomes = [(await native_agent.turn(session_id="s")).outcome for _ in range(2)]
    assert (outcomes[1].code, len(provider.requests)) == ("length", 2)
    assert (await native_agent.runner.store.load("s")).state.window.start == 0


async def test_an_answer_cut_by_a_full_context_is_tried_once_more(agent, provider):
    await fill(agent, provider, 3)
    provider.play(lambda body: "GIST" if is_summary_request(body) else cut_answer(8000, 192))
    events = await agent.turn(session_id="s")
    assert (events.outcome.code, len(events.of(Retry))) == ("length", 1)
    assert (await agent.runner.store.load("s")).messages[-1].is_unfinished


async def test_a_cut_answer_does_not_shrink_the_rest_of_the_turn(agent, provider):
    await fill(agent, provider, 1)
    provider.play(cut_answer(8000, 192), "GIST", call("pad", size=20_000), "Done.")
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


@pytest.mark.parametrize(
    "failure",
    [
        Failure(400),
        Failure(500),
        reply(reasoning="Hmm"),
        reply("<think>Hmm</think>"),
        Stream([chunk({"reasoning_content": "Hmm"}, "length")]),
    ],
)
async def test_a_failed_summary_ends_no_turn_and_loses_nothing(native_agent, provider, failure):
    agent, small = native_agent, {"context_tokens": 5000}
    agent.runner.tools = [pad]
    await fill(agent, provider, 4)
    provider.play(lambda body: failure if is_summary_request(body) else "Done.")
    events = await agent.turn(session_id="s", settings=small)
    assert events.outcome.text == "Done."
    assert "summary failed" in events.of(Notice)[-1].message
    assert "Task 0." in provider.requests[-1]["messages"][1]["content"]

    provider.requests.clear()
    provider.play(lambda body: "GIST" if is_summary_request(body) else "Done.")
    await agent.turn(session_id="s", settings=small)
    assert "Task 0." in str(provider.requests[0])
    assert "GIST" in str(provider.requests[-1])


PROSE = "The quick brown fox jumps over the lazy dog. "


def tokens_in(*parts):
    return len(json.dumps(parts)) // 4


def small_server(count):
    """It reads three files in a turn. `count` gives its count of a request."""
    steps = iter([*(call("read_file", file_path=name) for name in "abc"), "Done."])

    def answer(body):
        read = count(body["messages"], body.get("tools"))
        if is_summary_request(body):
            return with_usage(reply("GIST"), read)
        step = next(steps) if read > 0.9 * tokens_in(body["messages"], body["tools"]) else "Lost."
        return with_usage(reply(step) if isinstance(step, str) else reply("", step), read)

    return answer


def cutting(messages, tools):
    return min(tokens_in(messages, tools), 8192)


def halving(messages, tools):
    return read if (read := tokens_in(messages, tools)) <= 8192 else 4098


def dropping_old_messages(messages, tools):
    while len(messages) > 2 and tokens_in(messages, tools) > 8192:
        messages = [messages[0], *messages[2:]]
    return cutting(messages, tools)


@pytest.mark.parametrize(
    ("count", "protocol"),
    [(cutting, "chat"), (halving, "responses"), (dropping_old_messages, "anthropic")],
)
async def test_dropped_context_is_noticed_once(agent, provider, workspace, count, protocol):
    agent.runner.settings = agent.runner.settings.replace(protocol=protocol)
    for name in "abc":
        (workspace / name).write_text(PROSE * 320)
    for expected_notices in (1, 0):
        provider.play(small_server(count))
        events = await agent.turn()
        assert events.outcome.text == "Done."
        told = [n.message for n in events.of(Notice) if "OLLAMA_CONTEXT_LENGTH" in n.message]
        assert len(told) == len(events.of(Retry)) == expected_notices
        assert all("8,192" in message for message in told)


async def test_a_prompt_that_the_server_cuts_gets_no_answer(native_agent, provider):
    provider.play(small_server(cutting))
    error = (await native_agent.turn(PROSE * 1200)).outcome
    assert error.code == "context_overflow"
    assert "OLLAMA_CONTEXT_LENGTH" in error.message


@pytest.mark.parametrize(
    ("text", "read", "more", "requests"),
    [
        (PROSE * 1200, 30, {}, 1),
        (PROSE * 1200, 2000, {"prompt_tokens_details": {"cached_tokens": 13_000}}, 1),
        (" " * 50_000 + "=" * 50_000, 4500, {}, 1),
        ("这是一个很长的中文句子。" * 2000, 14_000, {}, 1),
        (PROSE * 1200, 3000, {}, 2),
    ],
    ids=["cache", "reported cache", "runs", "Chinese", "partial cache"],
)
async def test_a_low_count_is_no_alarm(native_agent, provider, text, read, more, requests):
    def answer(body):
        if is_summary_request(body):
            return with_usage(reply("OK"), tokens_in(body["messages"]))
        return with_usage(reply("Done."), read, **more)

    provider.play(answer)
    for _ in range(2):
        events = await native_agent.turn(text)
        assert (events.outcome.text, events.of(Notice | Retry)) == ("Done.", [])
    assert len(provider.requests) == requests + 1


async def test_a_limit_per_minute_is_waited_out(native_agent, provider):
    provider.play(Failure(429, "Requests rate limit exceeded", "Throttling.RateQuota"))
    events = await native_agent.turn(settings={"max_retries": 5})
    speed_up = 0.25 / retries.FIRST_WAIT_SECONDS
    assert 100 < sum(retry.wait_seconds for retry in events.of(Retry)) * speed_up < 150


async def test_a_weekly_quota_is_not_retried_but_has_a_fallback(native_agent, provider):
    used_up = Failure(429, "week allocated quota exceeded")
    provider.play(lambda body: used_up if body["model"] == "test-model" else "Done.")
    assert (await native_agent.turn()).outcome.code == "billing"
    assert (await native_agent.turn(settings={"fallback_model": "spare"})).outcome.text == "Done."
    assert models(provider) == ["test-model", "test-model", "spare"]


async def test_a_call_that_comes_in_one_piece_gets_more_time(native_agent, provider):
    provider.play(Stream([0.25, *reply("Done.").items]))
    error = (await native_agent.turn(settings={"idle_timeout": 0.1, "max_retries": 0})).outcome
    assert "--idle-timeout" in error.message
    assert (await native_agent.turn(settings={"idle_timeout": 0.1})).outcome.text == "Done."


@pytest.mark.parametrize(
    "failure",
    [
        Failure(400, "Failed to call a function: rate limit", "tool_use_failed"),
        Failure(500, "error parsing tool call: raw='{'"),
        Stream([chunk({}, "MALFORMED_FUNCTION_CALL")]),
    ],
)
async def test_the_model_is_told_of_a_call_that_the_server_cannot_read(agent, provider, failure):
    provider.play(failure, call("pad", size=1), "Done.")
    assert (await agent.turn()).outcome.text == "Done."
    told = ["Nothing was run" in str(body["messages"]) for body in provider.requests]
    assert told == [False, True, False]


@pytest.mark.protocols("chat")
@pytest.mark.parametrize(
    ("name", "refusal", "changes"),
    [
        ("stream_options", "{'type': 'extra_forbidden', 'loc': ['body', 'stream_options']}", {}),
        ("reasoning_content", "property 'reasoning_content' is unsupported", {}),
        ("enable_thinking", "Unrecognized request argument: enable_thinking", {"thinking": True}),
        ("temperature", "Unsupported value: 'temperature' does not support 0", {"temperature": 0}),
        (
            "max_tokens",
            "'max_tokens' is not supported. Use 'max_completion_tokens'.",
            {"max_tokens": 9},
        ),
    ],
)
async def test_a_refused_field_is_learned_once(native_agent, provider, name, refusal, changes):
    def answer(body):
        if f'"{name}":' in json.dumps(body):
            return Failure(422, refusal)
        is_done = body["messages"][-1]["role"] == "tool"
        return "Done." if is_done else reply("", call("glob_files", pattern="*"), reasoning="Hm")

    provider.play(answer)
    turns = [await native_agent.turn(settings=changes) for _ in range(2)]
    assert [events.outcome.text for events in turns] == ["Done."] * 2
    assert [name in retry.reason for events in turns for retry in events.of(Retry)] == [True]
    assert provider.requests[-1].get("max_completion_tokens") == changes.get("max_tokens")


@pytest.mark.parametrize("changes", [{"reasoning_effort": "x"}, {"extra_body": {"store": True}}])
async def test_a_bad_value_or_the_users_own_field_is_not_dropped(native_agent, provider, changes):
    provider.play(Failure(400, "Unsupported value: 'reasoning_effort'. Unknown field: 'store'."))
    assert (await native_agent.turn(settings=changes)).outcome.code == "provider"
    assert len(provider.requests) == 1


async def test_call_ids_are_sent_in_the_form_that_the_provider_wants(agent, provider):
    def mistral(body):
        ids = [m["tool_call_id"] for m in body["messages"] if m["role"] == "tool"]
        if not all(len(call_id) == 9 and call_id.isalnum() for call_id in ids):
            return Failure(400, "Tool call id was x but must be a-z, A-Z, 0-9, with a length of 9.")
        return "Done." if len(ids) == 3 else call("pad", size=1)

    provider.play(mistral)
    events = await agent.turn()
    assert (events.outcome.text, len(events.of(Retry))) == ("Done.", 1)


@pytest.mark.parametrize("opening", ["<thi nk>", ""])
async def test_reasoning_in_tags_is_not_the_answer(agent, provider, opening):
    pieces = [*opening.split(), "Oslo?", " No.</th", "ink>\n\n", "Ber", "gen"]
    provider.play(Stream([*(chunk({"content": piece}) for piece in pieces), chunk({}, "stop")]))
    for must_take_back in (not opening, False):
        events = await agent.turn(session_id="s")
        assert len(events.of(Retry)) == must_take_back
        standing = Events(events[events.index(events.of(Retry)[0]) :]) if must_take_back else events
        assert standing.shown == events.outcome.text == "Bergen"
        assert "".join(delta.text for delta in standing.of(Reasoning)) == "Oslo? No."
        assert (await agent.runner.store.load("s")).messages[-1].reasoning == "Oslo? No."
    assert "Oslo" not in str(provider.requests[-1])


async def test_a_call_written_as_text_runs_only_when_it_stands_alone(agent, provider):
    written = "<tool_call><function=pad><parameter=size>2</parameter></function></tool_call>"
    provider.play(f"I will pad.\n{written}", written, f"I ran:\n```\n{written}\n```")
    events = await agent.turn()
    assert [result.output for result in events.results] == ["xx"]
    assert events.outcome.text.startswith("I ran:")

    provider.play(f"I will pad.\n{written}")
    events = await agent.turn(settings={"max_retries": 1})
    assert (events.outcome.code, events.results) == ("malformed_call", [])


async def test_a_cancellation_inside_a_tool_is_that_tools_failure(agent, provider):
    @tool()
    async def gives_up() -> str:
        raise asyncio.CancelledError

    agent.runner.tools = [gives_up, pad]
    provider.play([call("gives_up"), call("pad", size=1)], "Done.")
    events = await agent.turn()
    assert [result.state for result in events.results] == ["error", "success"]
    assert events.outcome.text == "Done."
