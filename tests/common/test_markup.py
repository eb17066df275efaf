"""Reasoning and tool calls that open models leave in their text."""

import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from babi_common.events import Token
from babi_common.messages import INVALID_ARGUMENTS, Message
from babi_common.provider.calls import CallAssembler
from babi_common.provider.codec import Request
from babi_common.provider.failures import MalformedCallError
from babi_common.provider.markup import MarkupFilter, split_reasoning, without_reasoning
from babi_common.provider.text_calls import calls_in_text

TAGGED = [
    "<think>Oslo?</think>Bergen",
    "\n<thinking>Oslo?</thinking>\n\nBergen",
    "<think>Os</think><think>lo?</think> Bergen",
    "[THINK]Oslo?[/THINK]Bergen",
    "◁think▷Oslo?◁/think▷Bergen",
    "<seed:think>Oslo?</seed:think>Bergen",
    "<|channel>thoughtOslo?<channel|>Bergen",
]


@pytest.mark.parametrize(
    "text",
    [
        *TAGGED,
        "Oslo?</think>\nBergen",
        "<think>Os</think>lo?</think>Bergen",
        "<|channel|>analysis<|message|>Oslo?<|end|>"
        "<|start|>assistant<|channel|>final<|message|>Bergen",
    ],
)
def test_reasoning_is_taken_out(text):
    assert split_reasoning(text) == ("Oslo?", "Bergen")


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("<think>Oslo, or", ""),
        ("Well.\n<think>Oslo?</think>\nBergen", "Well.\nBergen"),
        ("Well.<think>Oslo?</think>Bergen", "Well.Bergen"),
        ("<think>```\nOslo</think>Use `</think>`", "Use `</think>`"),
        ('Not "Oslo"</think>Bergen', "Bergen"),
        ('Oslo?</think>{"a": "b</think>c"}', '{"a": "b</think>c"}'),
    ],
)
def test_the_answer_is_what_remains(text, answer):
    assert without_reasoning(text) == answer


@pytest.mark.parametrize(
    "text",
    [
        "Strip `<think>x</think>` and `</think>`.",
        "Like so:\n```\n<think>x</think>\n</think>\n```",
        "It ends with </think>, or with </think> and a line.",
        "A <think> tag needs a\n</think>",
        '{"tag": "</think>"}',
        "Tags:\n<think>\nis the first.",
        "  <b>Bold</b>",
    ],
)
def test_a_quoted_tag_stays(text):
    assert without_reasoning(text) == text


@given(st.sampled_from(TAGGED), st.sets(st.integers(1, 50)))
def test_reasoning_streams_as_reasoning_however_it_is_split(text, cuts):
    edges, sorter = [0, *sorted(cuts), None], MarkupFilter()
    pieces = [text[start:end] for start, end in pairwise(edges)]
    deltas = [delta for piece in pieces if piece for delta in sorter.feed(Token(piece))]
    assert "".join(d.text for d in deltas if type(d) is Token) == "Bergen"
    assert "".join(d.text for d in deltas if type(d) is not Token) == "Oslo?"


SCHEMA = {"properties": {"text": {"type": "string"}, "times": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "say", "parameters": SCHEMA}}]
ARGUMENTS = '{"text": "12", "times": 2}'
OBJECT = f'{{"name": "say", "arguments": {ARGUMENTS}}}'
HERMES = f"<tool_call>\n{OBJECT}\n</tool_call>"
QWEN = "<function=say>\n<parameter=text>\n12\n</parameter>\n<parameter=times>\n2\n</parameter>\n"
INVOKE = (
    '<{0}invoke name="say"><{0}parameter name="text" string="true">12</{0}parameter>\n'
    '<{0}parameter name="times">2</{0}parameter></{0}invoke>'
)
DIALECTS = [
    HERMES,
    f"<tool_call>\n{QWEN}</function>\n</tool_call>",
    f"{QWEN}</function>\n</tool_call>",
    f"<seed:tool_call>{QWEN}</function></seed:tool_call>",
    f"<function_calls>{INVOKE.format('')}</function_calls>",
    f"<minimax:tool_call>{INVOKE.format('')}</minimax:tool_call>",
    f"<｜DSML｜tool_calls>{INVOKE.format('｜DSML｜')}</｜DSML｜tool_calls>",
    "<tool_call>say\n<arg_key>text</arg_key><arg_value>12</arg_value>\n"
    "<arg_key>times</arg_key><arg_value>2</arg_value></tool_call>",
    f"[TOOL_CALLS][{OBJECT}]",
    f"[TOOL_CALLS]say[ARGS]{ARGUMENTS}",
    f"<function=say>{ARGUMENTS}</function>",
    f'<|python_tag|>{{"name": "say", "parameters": {ARGUMENTS}}}',
    "<|tool_calls_section_begin|><|tool_call_begin|>functions.say:0<|tool_call_argument_begin|>"
    f"{ARGUMENTS}<|tool_call_end|><|tool_calls_section_end|>",
    f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>say<｜tool▁sep｜>{ARGUMENTS}<｜tool▁call▁end｜>",
    f"<|channel|>commentary to=functions.say <|constrain|>json<|message|>{ARGUMENTS}<|call|>",
]


def outcome(text, seen="Go.", asked_again=False, wants_json=False):
    request = Request([Message("tool", seen)], TOOLS)
    try:
        calls = calls_in_text(text, request, (), asked_again=asked_again, wants_json=wants_json)
    except MalformedCallError:
        return "ask"
    return [(call.name, json.loads(call.arguments)) for call in calls] or "answer"


SAID = [("say", json.loads(ARGUMENTS))]


@pytest.mark.parametrize("written", DIALECTS)
def test_a_call_runs_only_if_it_is_the_whole_reply(written):
    assert outcome(written) == SAID
    assert outcome(f"{written}\n{written}") == SAID * 2
    assert outcome(f"Now this.\n{written}") == outcome(f"{written}\nDone.") == "ask"
    assert outcome(f"Now this.\n{written}", asked_again=True) == "ask"
    assert outcome(f"For example:\n```\n{written}\n```") == "answer"
    numbered = "\n".join(f"{n}\t{line}" for n, line in enumerate(written.split("\n")))
    assert outcome(written, seen=numbered) == "answer"
    assert outcome(written, seen=written.replace("12", "13")) == "ask"


@given(st.sampled_from(DIALECTS), st.integers(0, 200))
def test_a_part_of_a_call_never_runs(written, length):
    assert outcome(written[:length]) in (SAID, "ask", "answer")


@pytest.mark.parametrize(
    ("text", "first", "second"),
    [
        (OBJECT, "ask", SAID),
        (f"```json\n{OBJECT}\n```", "ask", "answer"),
        (f"Like this:\n{HERMES}\nThat is all.", "ask", "answer"),
        ('[say(text="12")]', "ask", "ask"),
        (f"I will say it.\n{OBJECT}", "ask", "ask"),
        ("<say>\n<text>12</text>\n</say>", "ask", "ask"),
        (f"Thought: Say it.\nAction: say\nAction Input: {ARGUMENTS}", "ask", "ask"),
        (f"Like this:\n```json\n{OBJECT}\n```", "answer", "answer"),
        ("<ul>\n<li>say</li>\n</ul>", "answer", "answer"),
        ('```tool_code\nprint(default_api.say(text="12"))\n```', "ask", "ask"),
        ('<|tool_call>call:say{text:<|"|>12<|"|>}<tool_call|>', "ask", "ask"),
        ("<function=say><parameter=text>1<parameter=times>2</parameter></function>", "ask", "ask"),
        (f"Qwen writes <tool_call>{OBJECT}</tool_call> for a call.", "answer", "answer"),
        (f"> <tool_call>{OBJECT}</tool_call>", "answer", "answer"),
        (f"`<tool_call>{OBJECT}</tool_call>`", "answer", "answer"),
        ('{"name": "Ann", "arguments": {}}', "answer", "answer"),
        ("<tool_call> is a tag.", "answer", "answer"),
    ],
)
def test_what_is_doubtful_is_asked_for_again(text, first, second):
    assert (outcome(text), outcome(text, asked_again=True)) == (first, second)


@pytest.mark.parametrize("schema", [True, {"anyOf": [True]}, {"anyOf": None}, {"type": None}])
def test_a_call_is_read_whatever_its_schema_holds(schema):
    function = {"name": "say", "parameters": {"properties": {"n": schema}}}
    request = Request([], [{"type": "web_search"}, {"function": function}])
    text = "<function=say><parameter=n>1</parameter></function>"
    [call] = calls_in_text(text, request, (), asked_again=False, wants_json=False)
    assert json.loads(call.arguments) == {"n": 1}


def test_an_answer_to_a_schema_is_not_a_call():
    assert outcome(OBJECT, wants_json=True) == "answer"


@pytest.mark.parametrize(
    ("name", "has_lost_arguments"),
    [
        ("say<|channel|>commentary", False),
        ("assistant<|channel|>commentary to=functions.say", False),
        ("<tool_call>\nsay", False),
        ("<function=say>", False),
        ('say" ', False),
        ("functions.say:0", False),
        ("default_api:say", False),
        ("[TOOL_CALLS]say", False),
        ("say()", False),
        ("say\n<parameter=text", True),
        ("say<arg_key>text</arg_key>", True),
        ('say{"text": "12"}', True),
    ],
)
def test_markup_is_taken_out_of_a_name(name, has_lost_arguments):
    calls = CallAssembler()
    calls.add({"name": name, "arguments": ""})
    [(call, _)] = calls.finish((), cut_short=False)
    assert (call.name, INVALID_ARGUMENTS in call.arguments) == ("say", has_lost_arguments)
