import json
import random

import pytest
from msgspec.structs import replace

from babi_bench.report.render import render_gate
from babi_bench.runs.records import CheckResult, Selection, TrialDetail
from tests.support.runs import call, contestant, simulated_trials, trial


def steady(tasks=20, failing=(), outcome="failed", overhead=10.0, name="a", **fields):
    return [
        trial(
            f"t{t}",
            name,
            outcome if t in failing else "passed",
            overhead=overhead + t / 10,
            **fields,
        )
        for t in range(tasks)
    ]


def errors(count, **fields):
    return steady(failing=range(count), outcome="error", **fields)


def regressions(old, new):
    gate = json.loads(render_gate(old, new, "json")[0])
    assert gate["regressed"] == bool(gate["regressions"])
    return [finding["subject"] for finding in gate["regressions"]]


def words(result):
    return " ".join(result.stdout.split())


@pytest.mark.parametrize("outcome", ["failed", "error"])
def test_one_task_that_a_deterministic_run_newly_fails_is_caught(run, report, outcome):
    old = run(steady(failing=[0]), versions={"langgraph": "1.0"})
    new = run(steady(failing=[7], outcome=outcome, reason="no edit"), versions={"langgraph": "2.0"})
    result = report(old, new)
    text = words(result)
    assert result.exit_code == 1
    assert "t7 passed 1/1, now 0/1: no edit" in text
    assert "langgraph 1.0 2.0" in text
    assert report(old, new, "--max-pass-drop", 5).exit_code == 0


def test_a_live_model_may_be_unlucky_but_not_worse(run):
    old, unlucky, worse, down = (
        run(trials, model_kind="live")
        for trials in (
            steady(),
            steady(failing=[1, 2]),
            steady(failing=range(9)),
            steady(failing=range(20), outcome="error"),
        )
    )
    found = [regressions(old, new) for new in (unlucky, worse, down)]
    assert found == [[], ["pass rate"], ["error rate"]]


def test_a_live_task_that_always_passed_and_now_never_does_is_caught(run):
    old, new = (
        run([made for r in range(10) for made in steady(5, failing, repeat=r)], model_kind="live")
        for failing in ([], [3])
    )
    assert regressions(old, new) == ["pass rate", "t3"]


def test_a_small_live_suite_that_collapses_is_caught_or_else_doubted(run, report):
    def runs(repeats):
        for failing in ([], range(4)):
            trials = [made for r in range(repeats) for made in steady(4, failing, repeat=r)]
            yield run(trials, model_kind="live")

    assert regressions(*runs(3)) == ["pass rate"]
    result = report(*runs(1))
    assert result.exit_code == 0
    assert "from 100% to 0% on 4 tasks, but this fall is not proven." in words(result)
    assert "No regression" not in result.stdout


def test_noise_between_equal_live_runs_rarely_fails_the_gate(run):
    trials = list(simulated_trials(random.Random(0), 12, names=[str(n) for n in range(120)]))
    runs = [
        run([t for t in trials if t.contestant == str(n)], model_kind="live") for n in range(120)
    ]
    assert sum(bool(regressions(*pair)) for pair in zip(runs[::2], runs[1::2], strict=True)) <= 3


def test_slower_code_is_caught_and_a_slower_machine_is_not(run, report):
    old, slower = run(steady()), run(steady(overhead=25))
    assert regressions(old, slower) == ["CPU time", "overhead"]
    assert report(old, slower, "--max-slowdown", 200).exit_code == 0
    assert regressions(old, run(steady(overhead=25, tool_ms=50.0, model_ms=12.0))) == []
    busy = run(steady(overhead=25, cpu_ms=11.0), machine={"load": 4.0, "cores": 2})
    assert regressions(old, busy) == []
    burst = steady()
    for made in burst[:5]:
        made.overhead_ms *= 30
    assert regressions(old, run(burst)) == []


def test_a_wait_for_a_core_does_not_excuse_more_computing(run):
    crowded = {"overhead": 25, "tool_ms": 50.0}
    old = run(steady(cpu_ms=10.0))
    assert regressions(old, run(steady(cpu_ms=14.0, **crowded))) == []
    assert regressions(old, run(steady(cpu_ms=22.0, **crowded))) == ["CPU time"]


def test_the_gate_says_when_it_could_not_judge_speed(run, report):
    assert "Speed is not judged" in report(run(steady(2)), run(steady(2, overhead=99))).stdout


def test_more_tokens_are_a_regression_past_the_threshold(run):
    old = run(steady(2))
    assert regressions(old, run(steady(2, tokens=1050))) == []
    assert regressions(old, run(steady(2, tokens=1200))) == ["tokens"]


def test_an_unfinished_run_does_not_pass(run):
    assert regressions(run(steady()), run(steady(19), task_count=20)) == ["the run"]


@pytest.mark.parametrize("kind", ["live", "scripted"])
@pytest.mark.parametrize(
    ("old", "fields", "new", "cause"),
    [
        (errors(20), {}, errors(20), "The new run has an error in 20 of 20 trials."),
        (errors(20), {}, steady(failing=range(20)), "The old run has an error in 20 of 20"),
        (steady(), {}, errors(3), "15% of the results cannot be compared"),
        (steady(2), {"task_count": 20}, steady(failing=range(20)), "The old run is unfinished"),
        (steady(), {}, steady(1), "The new run lacks 19 of 20 tasks"),
        (steady(1), {}, steady(), "The old run has only 1 of 20 tasks"),
        (steady(15), {"selection": Selection(limit=15)}, steady(), "has only 15 of 20 tasks"),
        (steady() + steady(name="b"), {}, steady(), "The new run lacks b."),
        (
            [t for n in "abcdefghijk" for t in steady(2, name=n)],
            {},
            [t for n in "abcdefghij" for t in steady(2, name=n)],
            "lacks k.",
        ),
        (steady() + errors(20, repeat=1), {}, steady(), "50% of the results"),
    ],
)
def test_too_little_to_compare_is_no_verdict(run, report, kind, old, fields, new, cause):
    result = report(run(old, model_kind=kind, **fields), run(new, model_kind=kind))
    assert (result.exit_code, cause in result.stderr, cause in words(result)) == (2, True, True)
    assert "No regression" not in result.stdout


def test_tasks_that_lost_their_checks_are_not_compared(run, report):
    checked = TrialDetail(prompts=["Go."], answer="Done.", checks=[CheckResult("c", True)])
    old, new = run(steady(), lambda _: checked), run(steady(unchecked=True))
    result = report(old, new)
    assert (result.exit_code, "lost the checks of 20 tasks" in words(result)) == (2, True)
    assert report(new, new).exit_code == 0


def test_no_format_shows_no_verdict_as_a_pass(run, report):
    runs = run(errors(20)), run(errors(20))
    expected = {"json": '"verdict": "inconclusive"', "csv": "\ninconclusive,", "junit": "<error "}
    for form, sign in expected.items():
        result = report(*runs, "--format", form)
        assert (result.exit_code, sign in result.stdout) == (2, True)


def test_a_tenth_may_be_missing_and_a_suite_may_grow(run, report):
    for old, new in ((steady(), errors(2)), (steady(), steady(18)), (steady(12), steady())):
        assert report(run(old, model_kind="live"), run(new, model_kind="live")).exit_code == 0


def test_a_threshold_that_was_asked_for_needs_its_figure(run, report):
    runs = run(steady()), run(steady(usage=None))
    assert "Tokens cannot be judged" in words(report(*runs))
    for option in ("--max-token-rise", "--max-cost-rise"):
        assert [report(*runs, option, limit).exit_code for limit in (5, "inf")] == [2, 0]


def test_a_replay_with_errors_is_no_worse_than_itself_or_its_recording(run):
    trials = steady() + errors(13, repeat=1)
    replay = run(trials, model_kind="replay")
    for made in trials:
        made.overhead_ms = made.cpu_ms = 1.0
    assert regressions(replay, replay) == regressions(run(trials, model_kind="live"), replay) == []


def test_the_headline_names_an_improvement(run, report):
    result = report(run(steady(failing=range(5))), run(steady(tokens=450)))
    assert (
        "No regression is shown on 20 tasks. Improved: the pass rate of a went from 75% to 100%"
        " on 20 tasks; tokens of a went from 1,050 to 500 on 20 tasks."
    ) in words(result)
    assert "Improved" not in report(run(steady()), run(steady(failing=[1], tokens=450))).stdout


@pytest.mark.parametrize(
    ("trials", "minimum", "status"),
    [
        (steady(failing=range(4)), 80, 0),
        (steady(failing=range(5)), 80, 1),
        (steady() + steady(failing=range(5), name="b"), 80, 1),
        (errors(2), 90, 0),
        (errors(2), 95, 1),
        (errors(3), 50, 2),
        (steady(), 0.8, 2),
        (steady(), "nan", 2),
    ],
)
def test_the_minimum_pass_rate_of_one_run_or_two(run, report, trials, minimum, status):
    folder = run(trials, model_kind="live")
    for runs in ([folder], [folder, folder]):
        result = report(*runs, "--min-pass-rate", minimum)
        assert (result.exit_code, "below the minimum" in words(result)) == (status, status == 1)


SYSTEM = {"role": "system", "content": "Work with care. Check your work."}
USER = {"role": "user", "content": "Fix it."}
CALL = {
    "role": "assistant",
    "tool_calls": [{"function": {"name": "read", "arguments": '{"a": 1}'}}],
}
RESULT = {"role": "tool", "content": "The file's text."}
READ = {"name": "read", "description": "Reads.", "parameters": {"properties": {"path": {}}}}


@pytest.mark.parametrize(
    ("messages", "tool", "lost"),
    [
        ([SYSTEM | {"content": ""}, USER, CALL, RESULT], READ, "the system prompt"),
        ([SYSTEM | {"content": "Work."}, USER, CALL, RESULT], READ, "the system prompt"),
        ([USER, CALL, RESULT], READ, "the system prompt"),
        ([SYSTEM, CALL, RESULT], READ, "a user's message"),
        ([SYSTEM, USER, RESULT], READ, "one of the model's tool calls"),
        ([SYSTEM, USER, CALL, RESULT | {"content": None}], READ, "a tool's result"),
        ([SYSTEM, USER, CALL, RESULT], None, "the tool read"),
        ([SYSTEM, USER, CALL, RESULT], READ | {"description": ""}, "the description of the tool"),
        ([SYSTEM, USER, CALL, RESULT], READ | {"parameters": {}}, "a parameter of the tool read"),
        ([SYSTEM | {"content": "Be careful. Test it all."}, USER, CALL, RESULT], READ, ""),
        ([SYSTEM | {"role": "developer"}, USER, CALL | {"content": ""}, RESULT], READ, ""),
        ([SYSTEM, USER | {"content": [{"text": "Fix "}, {"text": "it."}]}, CALL, RESULT], READ, ""),
        ([USER | {"content": f"{SYSTEM['content']}\nFix it."}, CALL, RESULT], READ, ""),
    ],
)
def test_changed_requests_come_first_and_lost_content_regresses(run, report, messages, tool, lost):
    def sending(messages, tool):
        request = {"messages": messages, "tools": [{"function": tool}] if tool else []}
        return run(
            steady(2), lambda _: TrialDetail(prompts=["Fix it."], answer="", calls=[call(request)])
        )

    runs = sending([SYSTEM, USER, CALL, RESULT], READ), sending(messages, tool)
    result = report(*runs, "--format=md")
    top = result.stdout.partition("##")[0]
    assert "change in its requests" in top
    assert (result.exit_code, f"lost {lost}" in top) == (bool(lost), bool(lost))
    assert report(*runs, "--allow-lost-content").exit_code == 0


def test_another_variable_does_not_excuse_a_lost_prompt(run):
    def sending(build, *messages):
        detail = TrialDetail(prompts=["Fix it."], answer="", calls=[call({"messages": messages})])
        own = replace(contestant("a"), kind="agent", env=[f"BUILD={build}"])
        return run(steady(2), lambda _: detail, contestants=[own])

    assert regressions(sending(1, SYSTEM, USER), sending(2, USER)) == ["requests"]


def test_runs_that_cannot_be_compared_are_refused(run, report):
    old = run(steady())
    for new, cause in (
        (run(steady(), model_kind="live"), "measure different things"),
        (run([trial("other", "a")]), "no task in common"),
        (run([trial("t1", "x"), trial("t1", "y")]), "share no contestant"),
    ):
        result = report(old, new)
        assert (result.exit_code, cause in result.stderr) == (2, True)
