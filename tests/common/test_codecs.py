"""The codecs of Responses, Messages and DashScope, against literal events and by properties."""

import json
from contextlib import suppress
from dataclasses import replace

import msgspec
import pytest
from anthropic.types import MessageCreateParams, RawMessageStreamEvent
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types.responses import ResponseCreateParams, ResponseStreamEvent
from pydantic import TypeAdapter

from babi_common.events import Token, Usage
from babi_common.messages import INVALID_ARGUMENTS, Call, Image, Message
from babi_common.provider import chat
from babi_common.provider.client import unsent_settings
from babi_common.provider.codec import Reply, Request
from babi_common.provider.endpoint import Endpoint
from babi_common.provider.failures import ProviderError, TransientError, classify
from babi_common.provider.protocols import CODECS
from babi_common.settings import Settings
from tests.support.events import (
    DASHSCOPE_STREAM,
    MESSAGES_EVENTS,
    REASONING_ITEM,
    RESPONSE,
    RESPONSES_EVENTS,
    block,
    message_end,
    sse,
)
from tests.support.provider import streamed

TOOL = {"type": "function", "function": {"name": "w", "description": "", "parameters": {}}}
IMAGE = Image("image/png", "aGk=")
MARK = {"cache_control": {"type": "ephemeral"}}
OWN = {"responses": "openai", "anthropic": "anthropic", "dashscope": "dashscope"}
every_protocol = pytest.mark.parametrize("protocol", CODECS)
quickly = settings(max_examples=30)


def endpoint(protocol, model="m", provider=None):
    return Endpoint(provider or OWN.get(protocol, "compatible"), "http://h/v1", model, "", protocol)


def read(protocol, *pieces):
    reader = CODECS[protocol].Reader(lambda error: classify(None, error, endpoint(protocol)))
    deltas = [delta for piece in [*filter(None, pieces), b""] for delta in reader.feed(piece)]
    reply = reader.result()
    assert "".join(delta.text for delta in deltas if isinstance(delta, Token)) == reply.text
    return reply


def write(protocol, messages=(), model="m", options=None, provider=None, **changes):
    request = Request([*messages] or [Message("user", "Hi.")], [TOOL], options or {})
    return CODECS[protocol].write_request(
        request, endpoint(protocol, model, provider), Settings(**changes)
    )


def continued(reply, **changes):
    fields = {"content": reply.text, "calls": reply.calls, "echo": reply.echo} | changes
    said = Message("assistant", reasoning=reply.reasoning, model="m", **fields)
    return [
        Message("user", "Hi."),
        said,
        *(Message("tool", "ok", call_id=c.id) for c in said.calls),
    ]


def test_the_literal_events_have_the_sdks_types():
    TypeAdapter(list[ResponseStreamEvent]).validate_python(RESPONSES_EVENTS)
    known = [event for event in MESSAGES_EVENTS if event["type"] != "ping"]
    TypeAdapter(list[RawMessageStreamEvent]).validate_python(known)


@pytest.mark.parametrize(
    ("protocol", "body"),
    [
        ("responses", sse(*RESPONSES_EVENTS)),
        ("responses", sse(*(e for e in RESPONSES_EVENTS if "delta" not in e))),
        ("responses", sse(RESPONSES_EVENTS[-1])),
        ("responses", json.dumps(RESPONSE, indent=2).encode()),
        ("responses", sse(*(event | {"output_index": 0} for event in RESPONSES_EVENTS))),
        ("responses", sse(*(e | {"item_id": str(n)} for n, e in enumerate(RESPONSES_EVENTS)))),
        ("anthropic", sse(*MESSAGES_EVENTS)),
        ("dashscope", DASHSCOPE_STREAM),
    ],
    ids=[
        *("responses", "no deltas", "only the last event", "not streamed", "one index"),
        *("changing ids", "anthropic", "dashscope"),
    ],
)
def test_a_literal_stream(protocol, body):
    calls = Call("c1", "w", '{"city": "Oslo"}'), Call("c2", "w", "{}")
    expected = Reply(
        "Let me look.", "Two cities.", calls, "tool_calls", Usage(1000, 50, 700, 20, 200)
    )
    assert replace(read(protocol, body), echo=None) == expected


def test_responses_gets_its_items_back_in_order_with_their_ids():
    reply = read("responses", sse(*RESPONSES_EVENTS))
    items = write("responses", continued(reply))["input"]
    assert items[1:3] == [REASONING_ITEM, RESPONSE["output"][1]]
    assert [(item.get("id"), item["call_id"]) for item in items[3:]] == [
        *(("fc_1", "c1"), ("fc_2", "c2"), (None, "c1"), (None, "c2"))
    ]
    changed = write("responses", continued(reply, content="Changed by a hook."))["input"]
    assert changed[2]["content"][0]["text"] == "Changed by a hook."
    fewer = write("responses", continued(reply, calls=reply.calls[:1]))["input"]
    assert not any("id" in item for item in fewer)


def test_reasoning_that_cannot_go_back_takes_the_other_ids_with_it():
    bare = {"type": "reasoning", "id": "rs_1", "summary": []}
    reply = read("responses", json.dumps({"output": [bare, *RESPONSE["output"][1:]]}).encode())
    items = write("responses", continued(reply))["input"]
    assert (items[1]["phase"], any("id" in item for item in items)) == ("commentary", False)


def test_messages_gets_its_blocks_back_unchanged_and_in_order():
    reply = read("anthropic", sse(*MESSAGES_EVENTS))
    _, said, results = write("anthropic", continued(reply), prompt_cache=False)["messages"]
    assert said["content"] == [
        {"type": "thinking", "thinking": "Two cities.", "signature": "c2ln"},
        {"type": "text", "text": "Let me "},
        {"type": "redacted_thinking", "data": "b3BhcXVl"},
        {"type": "tool_use", "id": "c1", "name": "w", "input": {"city": "Oslo"}},
        {"type": "thinking", "thinking": "", "signature": "ZW1wdHk="},
        {"type": "text", "text": "look."},
        {"type": "tool_use", "id": "c2", "name": "w", "input": {}},
    ]
    assert [result["tool_use_id"] for result in results["content"]] == ["c1", "c2"]


HALF = {"type": "response.output_text.delta", "delta": "Half"}
HALF_BLOCK = block(0, {"type": "text", "text": "Half"})


def incomplete(reason):
    return {"type": "response.incomplete", "response": {"incomplete_details": {"reason": reason}}}


def failed(code):
    return {"type": "response.failed", "response": {"error": {"code": code, "message": "No."}}}


def anthropic_error(kind, message="No.", **more):
    return sse(*HALF_BLOCK, {"type": "error", "error": {"type": kind, "message": message, **more}})


def dashscope_error(status, code, message="No."):
    data = json.dumps({"code": code, "message": message, "request_id": "r"})
    return f"id:1\nevent:error\n:HTTP_STATUS/{status}\ndata:{data}\n\n".encode()


AT_THE_LIMIT = {"status": "completed", "max_output_tokens": 9, "usage": {"output_tokens": 9}}
SPEND_LIMIT = {"error_code": "enforced_spend_limit_reached"}


@pytest.mark.parametrize(
    ("protocol", "body", "expected"),
    [
        ("responses", sse(HALF) + b"data: [DONE]\n\n", "retry"),
        ("responses", sse(HALF, incomplete("max_output_tokens")), "length"),
        (
            "responses",
            sse(HALF, {"type": "response.completed", "response": AT_THE_LIMIT}),
            "length",
        ),
        ("responses", sse(HALF, incomplete("content_filter")), "content_filter"),
        ("responses", sse(HALF, incomplete("reasoning_deadline_exceeded")), "retry"),
        ("responses", sse(HALF, {"type": "response.failed", "response": {}}), "retry"),
        ("responses", sse(HALF, failed("server_error")), "retry"),
        ("responses", sse(failed("rate_limit_exceeded")), "retry"),
        ("responses", sse(failed("invalid_prompt")), "provider"),
        ("responses", sse(failed("misalignment_policy_violation")), "content_filter"),
        ("responses", sse(failed("context_length_exceeded")), "context_overflow"),
        ("responses", sse({"type": "error", "code": "insufficient_quota"}), "billing"),
        ("responses", sse({"type": "error", "code": "project_spend_limit_exceeded"}), "billing"),
        ("anthropic", sse(*HALF_BLOCK) + b"data: [DONE]\n\n", "retry"),
        ("anthropic", sse(*HALF_BLOCK, *message_end("max_tokens")), "length"),
        ("anthropic", sse(*HALF_BLOCK, *message_end("model_context_window_exceeded")), "length"),
        ("anthropic", sse(*HALF_BLOCK, *message_end("refusal")), "content_filter"),
        ("anthropic", sse(*HALF_BLOCK, *message_end("schema_enforcement_failed")), "retry"),
        ("anthropic", sse(*HALF_BLOCK, *message_end("tool_use")), "retry"),
        ("anthropic", anthropic_error("overloaded_error"), "retry"),
        ("anthropic", anthropic_error("invalid_request_error"), "provider"),
        ("anthropic", anthropic_error("billing_error"), "billing"),
        ("anthropic", anthropic_error("rate_limit_error", details=SPEND_LIMIT), "billing"),
        (
            "anthropic",
            anthropic_error("invalid_request_error", "prompt is too long"),
            "context_overflow",
        ),
        ("dashscope", DASHSCOPE_STREAM.rpartition(b"id:")[0] + b"data: [DONE]\n\n", "retry"),
        ("dashscope", dashscope_error(429, "Throttling.AllocationQuota"), "retry"),
        ("dashscope", dashscope_error(400, "DataInspectionFailed"), "content_filter"),
        ("dashscope", dashscope_error(403, "AccessDenied.Unpurchased"), "model"),
        ("dashscope", dashscope_error(400, "Other", "Range of max_tokens should be"), "provider"),
        (
            "dashscope",
            dashscope_error(400, "x", "Range of input length should be"),
            "context_overflow",
        ),
        ("dashscope", b'{"code": "Arrearage", "message": "No."}', "billing"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_each_ending_and_error(protocol, body, expected):
    with pytest.raises(ProviderError) as raised:
        read(protocol, body)
    assert ("retry" if isinstance(raised.value, TransientError) else raised.value.code) == expected


def test_a_call_that_the_server_closed_at_the_limit_is_not_complete():
    cut = {"type": "tool_use", "id": "c", "name": "w", "input": {"path": "a"}}
    document = {"type": "message", "content": [cut], "stop_reason": "max_tokens"}
    assert INVALID_ARGUMENTS in read("anthropic", json.dumps(document).encode()).calls[0].arguments


@pytest.mark.parametrize(
    ("reported", "expected"),
    [
        ({"total_tokens": 3010}, Usage(1000, 2010, 0, 2000)),
        (
            {"total_tokens": 3010, "completion_tokens_details": {"reasoning_tokens": 2000}},
            Usage(1000, 2010, 0, 2000),
        ),
        ({"total_tokens": 1010, "reasoning_tokens": 4}, Usage(1000, 10, 0, 4)),
        ({"total_tokens": 5010, "cache_read_input_tokens": 4000}, Usage(5000, 10, 4000)),
        ({"prompt_tokens_details": {"cache_write_tokens": 9}}, Usage(1000, 10, 0, 0, 9)),
    ],
)
def test_tokens_are_counted_wherever_they_are_reported(reported, expected):
    assert chat.read_usage({"prompt_tokens": 1000, "completion_tokens": 10} | reported) == expected


ADAPTIVE = {"type": "adaptive", "display": "summarized"}
FORCED = {"tool_choice": {"type": "function", "function": {"name": "w"}}}


@pytest.mark.parametrize(
    ("protocol", "model", "given", "expected"),
    [
        (
            "responses",
            "gpt-6.2-sol",
            {"temperature": 0, "reasoning_effort": "none", "max_tokens": 99, "options": FORCED},
            {
                "temperature": None,
                "reasoning": {"effort": "low", "summary": "auto"},
                "max_output_tokens": 99,
                "tool_choice": {"type": "function", "name": "w"},
                "store": False,
            },
        ),
        (
            "responses",
            "gpt-5.6-sol",
            {"temperature": 0, "thinking": False},
            {"temperature": 0, "reasoning": {"effort": "none"}},
        ),
        ("responses", "gpt-4o", {"thinking": True}, {"reasoning": None, "include": None}),
        ("chat", "gpt-6-astra", {}, {"reasoning_effort": None}),
        (
            "anthropic",
            "claude-opus-5-6",
            {"temperature": 0, "thinking": False, "options": FORCED},
            {
                "temperature": None,
                "thinking": ADAPTIVE,
                "output_config": {"effort": "low"},
                "max_tokens": 128_000,
                "tool_choice": None,
            },
        ),
        (
            "anthropic",
            "claude-sonnet-5-5",
            {"thinking": False},
            {"thinking": {"type": "between_tools"}},
        ),
        (
            "anthropic",
            "claude-haiku-4-5-20251001",
            {"reasoning_effort": "high", "max_tokens": 8000, "temperature": 0},
            {"thinking": {"type": "enabled", "budget_tokens": 6000}, "temperature": None},
        ),
        (
            "anthropic",
            "claude-sonnet-4-6",
            {"parallel_tool_calls": False, "options": FORCED | {"stop": "x", "temperature": 0.5}},
            {
                "tool_choice": {"type": "tool", "name": "w", "disable_parallel_tool_use": True},
                "stop_sequences": ["x"],
                "temperature": 0.5,
                "thinking": None,
            },
        ),
        (
            "dashscope",
            "qwen3.7-plus",
            {"max_tokens": 9, "extra_body": {"top_k": 3}, "options": {"stream": True}},
            {
                **dict.fromkeys(("parallel_tool_calls", "incremental_output"), True),
                **dict.fromkeys(("preserve_thinking", "tool_stream"), True),
                "max_completion_tokens": 9,
                "top_k": 3,
                "stream": None,
            },
        ),
    ],
)
def test_settings_and_options_in_each_protocols_words(protocol, model, given, expected):
    body = write(protocol, model=model, **given)
    assert {name: body.get("parameters", body).get(name) for name in expected} == expected


def test_what_a_model_does_not_take_is_named():
    chosen = Settings(temperature=0.0, reasoning_effort="high", search=True)
    assert unsent_settings(chosen, endpoint("responses", "gpt-5.5")) == ["temperature", "search"]
    assert unsent_settings(chosen, endpoint("dashscope", "qwen-plus")) == []


FOREIGN_ID = "functions.w:0" + "x" * 70
HISTORY = [
    Message("system", "Be brief."),
    Message("user", "Look.", images=(IMAGE,)),
    Message("assistant", " ", calls=(Call(FOREIGN_ID, "w", "{}"), Call("c2", "w", "{}"))),
    Message("tool", "Seen.", call_id=FOREIGN_ID, images=(IMAGE,)),
    Message("tool", "Failed.", call_id="c2", state="error"),
]


@every_protocol
def test_images_and_another_providers_ids_are_accepted(protocol):
    body = write(protocol, HISTORY)
    assert CODECS[protocol].history_fault(body) is None
    messages = CODECS[protocol].read_request(body).messages
    last = "tool" if protocol in ("responses", "anthropic") else "user"
    assert [(m.role, m.images) for m in messages if m.images] == [
        ("user", (IMAGE,)),
        (last, (IMAGE,)),
    ]


@pytest.mark.parametrize(
    ("protocol", "kind", "name"),
    [("responses", ResponseCreateParams, "input"), ("anthropic", MessageCreateParams, "messages")],
)
def test_a_request_has_the_sdks_types(protocol, kind, name):
    def complete(value):  # Pydantic checks an `Iterable` only as it is read.
        if isinstance(value, dict):
            return {key: complete(item) for key, item in value.items()}
        return (
            list(map(complete, value))
            if hasattr(value, "__next__") or isinstance(value, list)
            else value
        )

    events = RESPONSES_EVENTS if protocol == "responses" else MESSAGES_EVENTS
    body = write(protocol, HISTORY + continued(read(protocol, sse(*events))))
    adapter = TypeAdapter(kind)
    assert complete(adapter.validate_python(body)) == body


@every_protocol
def test_a_request_is_the_same_whatever_was_written_before_it(protocol):
    request = Request(continued(Reply("Hi", calls=(Call("c1", "w", "{}"), Call("c2", "w", "{}")))))
    for text in "One.", "Two.", "Three.":
        request.messages[0].content = text
        request.messages.append(Message("user", text))
        again, anew = (
            CODECS[protocol].write_request(each, endpoint(protocol), Settings())
            for each in (request, replace(request, written={}))
        )
        assert again == anew


def test_a_thinking_budget_is_not_begun_among_another_models_calls():
    given = {"model": "claude-haiku-4-5", "thinking": True}
    assert "thinking" not in write("anthropic", HISTORY, **given)
    assert "thinking" in write("anthropic", [*HISTORY, Message("user", "And now?")], **given)


@pytest.mark.parametrize(
    ("protocol", "provider", "model", "marks"),
    [
        ("anthropic", None, "claude-opus-5-6", 3),
        ("dashscope", None, "qwen-plus", 3),
        ("chat", "dashscope", "qwen3.7-plus", 3),
        ("chat", "dashscope", "qwen-turbo", 0),
        ("chat", "compatible", "qwen3.7-plus", 0),
    ],
)
def test_the_cache_is_asked_for_where_it_must_be(protocol, provider, model, marks):
    given = {"model": model, "provider": provider}
    assert str(write(protocol, HISTORY, **given)).count("cache_control") == marks
    assert "cache_control" not in str(write(protocol, HISTORY, **given, prompt_cache=False))


def user(*content):
    return {"role": "user", "content": list(content)}


USE = {"type": "tool_use", "id": "c", "name": "w", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "c"}
TEXT = {"type": "text", "text": "x"}
CHANGED = {"type": "thinking", "thinking": "Changed", "signature": "babi-1"}


@pytest.mark.parametrize(
    ("protocol", "history", "fault"),
    [
        ("responses", [REASONING_ITEM, user()], "following item"),
        ("responses", [RESPONSE["output"][2], user()], "without its result"),
        ("responses", [{"type": "item_reference", "id": "x"}], "stored"),
        ("anthropic", [{"role": "assistant", "content": [USE]}, user(TEXT, RESULT)], "text before"),
        ("anthropic", [{"role": "assistant", "content": [USE | {"id": "a.b"}]}], "call id"),
        ("anthropic", [{"role": "assistant", "content": [CHANGED, TEXT]}], "signature"),
        ("anthropic", [user(TEXT | {"text": " "})], "empty"),
        ("anthropic", [user(*[TEXT | MARK] * 5)], "cache_control"),
        ("dashscope", [{"role": "tool", "tool_call_id": "c"}], "without its call"),
    ],
)
def test_a_history_is_refused_as_the_provider_would(protocol, history, fault):
    given = {"messages": history} if protocol == "dashscope" else history
    assert fault in CODECS[protocol].history_fault(
        {"input": given, "messages": given, "max_tokens": 1}
    )


texts = st.text(st.characters(codec="utf-8"), max_size=12)
arguments = st.dictionaries(texts, texts | st.integers(0, 9), max_size=2).map(json.dumps)


@st.composite
def replies(draw):
    made = tuple(Call(f"c{n}", "w", a) for n, a in enumerate(draw(st.lists(arguments, max_size=3))))
    parts = draw(st.tuples(*[st.integers(0, 9)] * 3))
    reason, usage = "tool_calls" if made else "stop", Usage(99, 50, *parts)
    return Reply(draw(texts) + "x", draw(texts), made, reason, usage)


def splitter(data):
    def split(whole):
        cuts = sorted(data.draw(st.sets(st.integers(0, len(whole)), max_size=4)))
        return [whole[a:b] for a, b in zip([0, *cuts], [*cuts, len(whole)], strict=True)]

    return split


@every_protocol
@quickly
@given(replies(), st.sampled_from([b"\n", b"\r\n", b"\r"]), st.data())
def test_a_stream_gives_its_reply_however_it_is_split_and_never_a_part(protocol, reply, end, data):
    codec, split = CODECS[protocol], splitter(data)
    body = streamed(codec, reply, split, codec.PATHS[-1]).replace(b"\n", end)
    found = read(protocol, *split(body))
    assert replace(found, echo=None) == reply
    assert codec.history_fault(write(protocol, continued(found))) is None
    assert read(protocol, codec.Writer({}, "1", "").document(reply)).text == reply.text
    for length in data.draw(st.lists(st.integers(0, len(body)), min_size=5, max_size=5)):
        try:
            start = read(protocol, body[:length])
        except TransientError:
            continue
        assert (start.text, start.calls) == (reply.text, reply.calls)


junk = st.sampled_from([None, 0, 1.5, True, "", "x", "\ud83d", [], [1], [{}], {}, {"type": 1}])


def damaged(value, data):
    """With one value, at any depth, of another type."""
    if not (value and isinstance(value, dict | list) and data.draw(st.integers(0, 4))):
        return data.draw(junk)
    key = data.draw(st.sampled_from(list(value if isinstance(value, dict) else range(len(value)))))
    changed = value.copy()
    changed[key] = damaged(value[key], data)
    return changed


DASHSCOPE_EVENTS = [json.loads(line[5:]) for line in DASHSCOPE_STREAM.split(b"\n") if b"{" in line]


@pytest.mark.parametrize(
    ("protocol", "events"),
    [
        ("responses", RESPONSES_EVENTS),
        ("responses", [RESPONSE]),
        ("anthropic", MESSAGES_EVENTS),
        ("dashscope", DASHSCOPE_EVENTS),
    ],
)
@given(st.data())
def test_a_damaged_event_is_read_or_refused_as_the_providers_fault(protocol, events, data):
    at = data.draw(st.integers(0, len(events) - 1))
    events = [*events[:at], damaged(events[at], data), *events[at + 1 :]]
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()
    CODECS[protocol].Reader().read_all(body)
    try:
        reply = read(protocol, body)
    except ProviderError:
        return
    msgspec.json.encode(write(protocol, continued(reply)))


@every_protocol
@given(st.data())
def test_a_damaged_request_is_read_or_refused_with_a_cause(protocol, data):
    body = write(protocol, HISTORY, options=FORCED)
    name = data.draw(st.sampled_from(list(body)))
    with suppress(ValueError):
        fault = CODECS[protocol].history_fault(body | {name: damaged(body[name], data)})
        assert fault is None or isinstance(fault, str)


@pytest.mark.parametrize(
    ("protocol", "document"),
    [
        ("anthropic", {"content": [{"type": "tool_use", "name": "w", "input": {"a": "\ud83d"}}]}),
        ("responses", {"output": [{"type": "function_call", "arguments": {"a": "\ud83d"}}]}),
        ("responses", {"output": [{"type": "message", "content": "Hi", "phase": "\ud83d"}]}),
    ],
)
def test_half_a_surrogate_pair_in_any_field_can_be_stored(protocol, document):
    kind = {"type": "message"} if protocol == "anthropic" else {}
    reply = read(protocol, json.dumps(kind | document).encode())
    assert "\ufffd" in msgspec.json.encode(continued(reply)).decode()


@every_protocol
@pytest.mark.parametrize("tool", [1, {"function": "w"}, {"function": {"parameters": {}}}])
def test_a_malformed_tool_is_refused(protocol, tool):
    body = write(protocol)
    body.get("parameters", body)["tools"] = [tool]
    with pytest.raises(ValueError, match="malformed"):
        CODECS[protocol].read_request(body)


@pytest.mark.parametrize(
    "message",
    [
        {"role": [], "content": "Hi."},
        {
            "role": "user",
            "content": [
                {"type": "image", "source": {"type": "base64", "media_type": 1, "data": None}}
            ],
        },
    ],
)
def test_a_role_or_an_image_that_is_not_text_is_refused(message):
    with pytest.raises(ValueError, match="not text"):
        CODECS["anthropic"].read_request({"messages": [message]})
