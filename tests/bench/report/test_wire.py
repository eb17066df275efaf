import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from babi_bench.contestants.sources import code_size
from babi_bench.report.analysis.edits import edits
from babi_bench.report.analysis.losses import losses
from babi_bench.report.analysis.run import Run
from babi_bench.report.analysis.wire import ModelCall, compare_wires
from babi_bench.report.render import render_report
from babi_bench.runs.records import CodeSize, ToolUse, TrialDetail, WireCall
from babi_bench.runs.wire import read_request
from tests.support.runs import call, contestant, trial

USER = {"role": "user", "content": "Go."}


def request(*messages, **fields):
    return {"messages": [USER, *messages], **fields}


def compared(run, a, b, outputs=("", "")):
    def detail(made):
        calls, output = (a, outputs[0]) if made.contestant == "a" else (b, outputs[1])
        tools = [ToolUse("shell_command", {}, "success", output)]
        return TrialDetail(prompts=[], answer="", calls=calls, tools=tools)

    (wire,), divergences = compare_wires(Run(run([trial(1, "a"), trial(1, "b")], detail)))
    return wire, divergences


def test_what_is_added_dropped_and_rewritten_with_its_tokens(run):
    def tools(**more):
        return [{"function": {"name": name, **more}} for name in "xy"]

    a = request(tools=tools(), temperature=0, max_tokens=5)
    b = request({"role": "system", "content": "Hurry."}, tools=tools(strict=True), max_tokens=6)
    wire, (divergence,) = compared(run, [call(a, tokens=100)], [call(b, tokens=118)])
    assert {(change.kind, change.place) for change in wire.changes} == {
        ("adds", "messages[system]"),
        ("adds", "tools[].function.strict"),
        ("drops", "temperature"),
        ("rewrites", "max_tokens"),
    }
    assert wire.extra_input_tokens == 18
    assert (divergence.point, divergence.cause) == ("request 1", "framework")
    assert "@ tools[x].function.strict (and 1 like it)" in divergence.diff


def test_what_follows_another_reply_is_not_the_frameworks_doing(run):
    a, b = (
        [call(request(), text), call(request({"role": "assistant", "content": text}))]
        for text in ("Yes", "No")
    )
    wire, (divergence,) = compared(run, a, b)
    assert (divergence.cause, divergence.diff, wire.changes) == ("model", ['- "Yes"', '+ "No"'], [])


@pytest.mark.parametrize(
    ("status", "response"),
    [
        (400, '{"error": {"code": "tool_use_failed"}}'),
        (200, 'data: {"error": {"message": "overloaded"}}\n\ndata: [DONE]\n\n'),
        (200, 'data: {"choices": [{"delta": {"content": "Do"}}]}\n\n'),
        (0, ""),
    ],
)
def test_a_failed_request_is_not_the_models_reply(run, status, response):
    calls = {
        "a": call(request()),
        "b": WireCall(request=request(), status=status, response=response),
    }
    folder = run(
        [trial(1, "a"), trial(1, "b", "failed")],
        lambda made: TrialDetail(prompts=[], answer="", calls=[calls[made.contestant]]),
        model_kind="live",
    )
    causes = json.loads(render_report(folder, "json"))["advice"]["causes"]
    assert causes[1:] == ["The provider refused or broke off a request from b on 1 task."]


def test_a_tools_own_output_and_call_ids_are_not_the_frameworks_doing(run):
    outputs = "Ran in 1s", "Ran in 2s"
    a, b = (
        [call(request({"role": "tool", "tool_call_id": text, "content": f"Error: {text}"}))]
        for text in outputs
    )
    wire, (divergence,) = compared(run, a, b, outputs)
    assert (divergence.cause, wire.changes) == ("tool", [])


def test_steps_that_overlap_may_arrive_in_any_order(run):
    calls = [call({"messages": [{"role": "user", "content": step}]}) for step in ("fly", "stay")]
    assert compared(run, calls, calls[::-1])[1] == []


def test_a_missing_request_is_a_divergence(run):
    _, (divergence,) = compared(run, [call(request())] * 2, [call(request())])
    assert divergence.point == "request 2, which only a sent"


KEYS = st.sampled_from(
    ["messages", "tools", "role", "function", "name", "choices", "delta", "tool_calls", "usage"]
)
VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=12,
)


@given(VALUES, VALUES)
def test_any_json_can_be_read_and_compared(old, new):
    assert not list(edits(old, old))
    assert all(edit.lines() for edit in edits({"messages": old}, {"messages": new}))
    for key in ("messages", "tools"):
        before, after = (read_request(call({"messages": [], key: v})) for v in (old, new))
        assert not list(losses(before, before, tools_varied=False))
        assert all(losses(before, after, tools_varied=False))
    response = json.dumps({"choices": [{"delta": old}], "usage": new})
    assert ModelCall(WireCall(request={}, status=200, response=response)).reply_lines()


def test_a_backends_dependencies_are_found_from_its_source():
    native, langgraph, pydanticai = map(code_size, ["native", "langgraph", "pydanticai"])
    assert 0 < native.lines < min(langgraph.lines, pydanticai.lines)
    assert "langchain-core" in langgraph.dependencies
    assert "pydantic-graph" in pydanticai.dependencies
    assert "langchain-core" not in native.dependencies


def test_a_third_partys_backend_is_read_and_not_run(tmp_path):
    source = tmp_path / "mine.py"
    source.write_text(
        "import yaml\nraise SystemExit\n\n"
        'class Mine:\n    def run(self):\n        """Loops."""\n        # Why.\n        pass\n'
    )
    assert code_size(f"{source}:Mine") == CodeSize(5, ["pyyaml"])
    assert code_size("no.such:Backend").lines is None


def test_the_first_screen_tells_changes_in_words_and_a_chosen_model_is_none(run):
    def detail(made):
        tool = {"function": {"name": "read"} | ({"strict": True} if made.contestant == "c" else {})}
        request = {"model": "other" if made.contestant == "b" else "m", "tools": [tool]}
        return TrialDetail(prompts=[], answer="", calls=[call(request)])

    models = {"a": "m", "b": "other", "c": "m"}
    entries = [contestant(n, model=m) for n, m in models.items()]
    folder = run([trial(1, name) for name in models], detail, contestants=entries)
    assert json.loads(render_report(folder, "json"))["advice"]["causes"] == [
        "a and b sent the same requests on 1 task.",
        "Compared with a on 1 task, c adds `strict` in the tools' definitions,"
        " at no cost in tokens.",
    ]
