"""Properties of wire repair, which no backend has a part in."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from babi_common.events import Token
from babi_common.messages import INVALID_ARGUMENTS
from babi_common.provider import chat
from babi_common.provider.failures import (
    AnswerCutError,
    MalformedCallError,
    ProviderError,
    TransientError,
)
from tests.support.provider import chunk

texts = st.text(st.characters(codec="utf-8"), max_size=20)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**40), 2**40) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
calls = st.tuples(
    st.sampled_from(["read_file", "write_file"]), st.dictionaries(texts, values, max_size=3)
)


def split(draw, whole):
    cuts = sorted(draw(st.sets(st.integers(0, len(whole)), max_size=6)))
    return [whole[a:b] for a, b in zip([0, *cuts], [*cuts, len(whole)], strict=True)]


@st.composite
def streams(draw):
    """A valid reply's text and calls, and its bytes as some provider might frame them."""
    text = draw(texts) + "x"
    made = draw(st.lists(calls, max_size=3))
    escaped = draw(st.booleans())
    with_index, repeats_head = draw(st.booleans()), draw(st.booleans())
    chunks = [chunk({"content": piece}) for piece in split(draw, text)]
    for index, (name, arguments) in enumerate(made):
        for number, piece in enumerate(split(draw, json.dumps(arguments, ensure_ascii=escaped))):
            fragment = {"function": {"arguments": piece}} | ({"index": index} if with_index else {})
            if number == 0 or repeats_head:
                fragment["id"], fragment["function"]["name"] = f"c{index}", name
            chunks.append(chunk({"tool_calls": [fragment]}))
    chunks.append(chunk({}, "tool_calls" if made else "stop"))
    end, space = draw(st.sampled_from(["\n", "\r\n", "\r"])), draw(st.sampled_from(["", " "]))
    between = draw(st.sampled_from(["", f": ping{end}{end}", f"data: keep-alive{end}{end}"]))
    events = [json.dumps(item, ensure_ascii=escaped) for item in chunks] + ["[DONE]"]
    return text, made, "".join(f"{between}data:{space}{e}{end}{end}" for e in events).encode()


def repaired(pieces, problem=""):
    reader = chat.Reader(lambda error: TransientError(str(error)))
    deltas = [delta for piece in [*filter(None, pieces), b""] for delta in reader.feed(piece)]
    reply = reader.result(problem)
    assert "".join(delta.text for delta in deltas if isinstance(delta, Token)) == reply.text
    return reply.text, [(call.name, json.loads(call.arguments)) for call in reply.calls]


@given(streams(), st.data())
def test_however_a_stream_is_split_the_result_is_the_same(stream, data):
    text, made, body = stream
    assert repaired(split(data.draw, body)) == (text, made)
    assert repaired([body[at : at + 1] for at in range(len(body))]) == (text, made)


@given(streams(), st.data())
def test_no_prefix_of_a_stream_gives_a_partial_reply(stream, data):
    text, made, body = stream
    for length in data.draw(st.lists(st.integers(0, len(body)), min_size=10, max_size=10)):
        try:
            result = repaired([body[:length]])
        except TransientError:
            continue
        assert result == (text, made)


@given(st.dictionaries(texts, values, min_size=1), st.sampled_from(["length", "stop"]), st.data())
def test_arguments_cut_anywhere_are_never_completed(arguments, finish, data):
    whole = json.dumps(arguments)
    cut = whole[: data.draw(st.integers(1, len(whole) - 1))]
    fragments = [
        {"index": 0, "function": {"name": "w", "arguments": p}} for p in split(data.draw, cut)
    ]
    chunks = [*(chunk({"tool_calls": [fragment]}) for fragment in fragments), chunk({}, finish)]
    _, made = repaired([f"data: {json.dumps(item)}\n\n".encode() for item in chunks])
    assert made == [("w", {INVALID_ARGUMENTS: cut[:2000]})]


KEYS = ["choices", "delta", "message", "content", "tool_calls", "function", "arguments", "name"]
KEYS += ["index", "id", "usage", "finish_reason", "reasoning", "reasoning_details", "type", "text"]
nonsense = st.recursive(
    values,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=8,
)


@given(st.lists(st.dictionaries(st.sampled_from(KEYS), nonsense, max_size=3), max_size=4))
def test_any_chunk_is_read_or_refused_as_the_providers_fault(deltas):
    chunks = [
        item for delta in deltas for item in (chunk(delta), delta, chunk({"tool_calls": [delta]}))
    ]
    try:
        _, made = repaired(
            [*(f"data: {json.dumps(c)}\n\n".encode() for c in chunks), b"data: [DONE]"]
        )
    except ProviderError:
        return
    assert all(isinstance(arguments, dict) for _, arguments in made)


def test_a_damaged_chunk_fails_the_reply_instead_of_leaving_a_gap():
    good = f"data: {json.dumps(chunk({'content': 'a'}, 'stop'))}\n\n".encode()
    with pytest.raises(TransientError, match="not JSON"):
        repaired([b'data: {"choices": [{"delta": {"cont\n\n', good])


def test_a_completion_in_place_of_a_stream_may_be_indented():
    completion = {"choices": [{"message": {"content": "a\n\nb"}, "finish_reason": "stop"}]}
    assert repaired([json.dumps(completion, indent=2).encode()]) == ("a\n\nb", [])


def events(*items):
    return [
        f"data: {item if isinstance(item, str) else json.dumps(item)}\n\n".encode()
        for item in items
    ]


HALF = chunk({"content": "Half"})


@pytest.mark.parametrize(
    ("ending", "failure"),
    [
        (chunk({}, "model_context_window_exceeded"), AnswerCutError),
        (chunk({}, "MAX_COMPLETION_TOKENS"), AnswerCutError),
        (
            {"choices": [{"finish_reason": "stop", "native_finish_reason": "MAX_TOKENS"}]},
            AnswerCutError,
        ),
        (chunk({}, "guardrail_intervened"), ProviderError),
        (chunk({}, "failed"), TransientError),
        (chunk({}, "tool_use"), MalformedCallError),
        ({"base_resp": {"status_code": 1002, "status_msg": "Busy"}}, TransientError),
        ({"error_code": 336100, "error_msg": "Busy"}, TransientError),
        ({"type": "error", "code": 500}, TransientError),
        ({"code": 500, "msg": "Busy"}, TransientError),
        ({"message": "Internal server error"}, TransientError),
        ("[ERROR] Upstream went away", TransientError),
    ],
)
def test_done_does_not_make_a_failed_reply_whole(ending, failure):
    with pytest.raises(ProviderError) as raised:
        repaired(events(HALF, ending, "[DONE]"))
    assert raised.type is failure


@pytest.mark.parametrize(
    "harmless",
    [
        {"code": 200, "message": "ok"},
        {"base_resp": {"status_code": 0, "status_msg": "success"}},
        {"error": {"code": None, "message": ""}},
        {"choices": [], "prompt_filter_results": [{"error": {"code": "not_filtered"}}]},
    ],
)
def test_a_status_chunk_is_not_an_error(harmless):
    assert repaired(events(HALF, harmless, "[DONE]")) == ("Half", [])


def test_a_finish_reason_on_each_chunk_does_not_hide_a_cut():
    body = events(chunk({"content": "a"}, "stop"), chunk({"content": "b"}, "stop"))
    assert repaired(body) == ("ab", [])
    with pytest.raises(TransientError, match="was cut off"):
        repaired(body, "was cut off")


def calling(arguments):
    return {
        "tool_calls": [{"index": 0, "id": "c", "function": {"name": "w", "arguments": arguments}}]
    }


@pytest.mark.parametrize(
    "chunks",
    [
        [{"choices": [{"message": {"content": "Half"}}, {"message": calling('{"a":1}')}]}],
        [
            chunk({"role": "assistant"}),
            {"choices": [{"message": {"content": "Half", **calling('{"a":1}')}}]},
        ],
        [HALF, chunk(calling('{"a":1}')), chunk(calling('{"a": 1}'))],
    ],
    ids=["in a second choice", "in a closing message", "repeated with other spacing"],
)
def test_a_call_comes_out_once(chunks):
    assert repaired(events(*chunks, "[DONE]")) == ("Half", [("w", {"a": 1})])


def test_late_usage_and_split_vendor_text_are_kept():
    repair = chat.Reader(TransientError)
    halves = (chunk({"reasoning_details": [{"index": 0, "text": h}]}) for h in "\ud83d\ude00")
    usage = {"x_groq": {"usage": {"prompt_tokens": 7}}}
    repair.feed(b"".join(events(*halves, HALF, "[DONE]", usage)))
    ending = repair.result()
    assert ending.usage.input_tokens == 7
    assert ending.echo.message_fields == {"reasoning_details": [{"index": 0, "text": "😀"}]}
