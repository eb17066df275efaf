"""The instrument itself: the strict player, the judge, and the stock agents that it shows up."""

import json
from pathlib import Path

import pytest

from babi_bench.contestants.stock import StockSession
from babi_bench.model.translation import has_counterpart
from babi_bench.report.render import check_minimum, render_gate, render_report
from babi_bench.runs.records import Selection
from babi_bench.suites.faults import judge, load_quirks
from babi_common.errors import InputError
from babi_common.provider.chat import history_fault
from babi_common.settings import load_settings
from tests.support.agent import Events
from tests.support.bench import run_bench
from tests.support.quirks import serving, verdict_on

QUIRKS = {task.name: task for task in load_quirks()}


@pytest.mark.parametrize(
    ("stock", "name", "verdict", "reason"),
    [
        ("native", "control-tools", "right", ""),
        ("langgraph", "control-tools", "right", ""),
        ("pydanticai", "control-tools", "right", ""),
        ("langgraph", "length-mid-args", "silently wrong", "it ran write_file"),
        ("langgraph", "reasoning-echo", "crash", "lost its reasoning_content"),
        ("pydanticai", "eof-mid-text", "silently wrong", "it answered"),
        ("pydanticai", "usage-cumulative", "silently wrong", "it counted"),
    ],
)
async def test_stock_agents_get_no_help(native_agent, workspace, stock, name, verdict, reason):
    task, runner, events = QUIRKS[name], native_agent.runner, Events()
    async with serving(task, workspace) as url:
        with runner.bus.listen(lambda _, event: events.append(event)):
            await StockSession(runner, runner.settings.replace(base_url=url), stock, "s").run("Go.")
    found, why = verdict_on(task, events)
    assert found == verdict
    assert reason in why


def calling(*ids, arguments="{}"):
    calls = [{"id": id_, "function": {"name": "f", "arguments": arguments}} for id_ in ids]
    return {"role": "assistant", "tool_calls": calls}


RESULT = {"role": "tool", "tool_call_id": "a"}


@pytest.mark.parametrize(
    ("messages", "fault"),
    [
        ([RESULT], "a result without its call"),
        ([calling("a"), {"role": "user"}, RESULT], "a call without its result"),
        ([calling("a", "a")], "an empty or repeated call id"),
        (
            [calling("a", arguments="[1]"), RESULT],
            "arguments that are not the text of a JSON object",
        ),
        ([calling("a"), RESULT], None),
    ],
)
def test_the_player_refuses_what_a_strict_provider_would(messages, fault):
    assert history_fault({"messages": messages}) == fault


def test_a_users_quirk_file_loads_and_a_bad_one_is_named(tmp_path):
    half_pair = {"delta": {"content": "\ud83d"}}
    quirk = {"name": "mine", "responses": [{"sse": [half_pair]}], "expect": {"outcome": "error"}}
    (tmp_path / "a.JSON").write_text(json.dumps(quirk), encoding="utf-8-sig")
    (task,) = load_quirks(tmp_path)
    assert '"content": "\\ud83d"' in task.quirk.responses[0].sse[0]
    assert judge(task.quirk, None, [])[0] == "hang"
    (tmp_path / "b.json").write_text(json.dumps(quirk | {"expect": {"outcome": "fine"}}))
    with pytest.raises(InputError, match=r"b\.json.*expect\.outcome"):
        load_quirks(tmp_path)


@pytest.mark.parametrize(
    ("name", "protocol", "streamed", "exists"),
    [
        ("index-all-zero", "anthropic", True, False),
        ("usage-cumulative", "responses", True, False),
        ("stop-with-tools", "responses", True, False),
        ("stop-with-tools", "anthropic", False, True),
        ("invalid-json", "anthropic", True, True),
        ("invalid-json", "anthropic", False, False),
        ("args-cumulative", "chat", False, False),
        ("sse-comments", "dashscope", True, True),
        ("sse-comments", "chat", False, False),
    ],
)
def test_a_quirk_is_played_only_where_it_exists(name, protocol, streamed, exists):
    assert has_counterpart(QUIRKS[name].quirk, protocol, streamed=streamed) is exists


async def test_each_contestant_meets_the_quirks_in_its_own_form(tmp_path, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1] / "support/own")
    only = ("control-text", "control-tools", "length-mid-text", "delta-null", "usage-trailing")
    folder = await run_bench(
        tmp_path,
        settings=load_settings(protocol="anthropic"),
        suites=("faults",),
        selection=Selection(only),
        backends=("native",),
        agents=("functions.py:agent",),
    )
    trials = {(trial.contestant, trial.task): trial for trial in folder.trials()}
    assert [[trials[name, task].verdict for task in only] for name in ("native", "functions")] == [
        ["right", "right", "right", "does not apply", "right"],
        ["right", "does not apply", "silently wrong", "does not apply", "right"],
    ]
    assert folder.detail(trials["native", "control-text"]).calls[0].protocol == "anthropic"
    assert "needs the tool read_file" in trials["functions", "control-tools"].reason
    report = json.loads(render_report(folder, "json"))
    assert [(f["passed"], f["failed"]) for f in report["backends"].values()] == [(4, 0), (2, 1)]
    assert report["warnings"] == []
    assert render_report(folder, "junit").count("<skipped") == 3
    assert "does not apply" in render_report(folder, "html")
    assert render_gate(folder, folder)[1] == check_minimum(folder, 60)[0] == "passed"
