import json
import random

import pytest

from babi_bench.report.render import render_gate
from tests.support.runs import simulated_trials, trial


def steady(tasks=20, failing=(), outcome="failed", overhead=10.0, **fields):
    return [
        trial(
            f"t{t}",
            "a",
            outcome if t in failing else "passed",
            overhead=overhead + t / 10,
            **fields,
        )
        for t in range(tasks)
    ]


def regressions(old, new):
    text, regressed = render_gate(old, new, "json")
    found = [finding["subject"] for finding in json.loads(text)["regressions"]]
    assert regressed == bool(found)
    return found


@pytest.mark.parametrize("outcome", ["failed", "error"])
def test_one_task_that_a_deterministic_run_newly_fails_is_caught(run, report, outcome):
    old = run(steady(failing=[0]), versions={"langgraph": "1.0"})
    new = run(steady(failing=[7], outcome=outcome, reason="no edit"), versions={"langgraph": "2.0"})
    result = report(old, new)
    text = " ".join(result.stdout.split())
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
    assert (result.exit_code, "went from 100% to 0%" in result.stdout) == (0, True)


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
    assert regressions(run(steady()), run(steady(5), task_count=20)) == ["the run"]


def test_runs_that_cannot_be_compared_are_refused(run, report):
    old = run(steady())
    for new, cause in (
        (run(steady(), model_kind="live"), "measure different things"),
        (run([trial("other", "a")]), "no task in common"),
        (run([trial("t1", "x"), trial("t1", "y")]), "share no contestant"),
    ):
        result = report(old, new)
        assert (result.exit_code, cause in result.stderr) == (2, True)
