import csv
import json
from xml.etree import ElementTree

import pytest

from babi_bench.runs.records import GraderModel
from tests.support.runs import score_calibration, trial


def scored(name, score, tasks=30, **fields):
    return [
        trial(f"t{t}", name, scores={"tone": score + t % 3 / 100}, **fields) for t in range(tasks)
    ]


def as_json(report, *runs):
    return json.loads(report(*runs, "--format", "json").stdout)


def test_a_better_score_outweighs_tokens_and_is_in_every_format(run, report):
    trials = scored("a", 0.4, tags=("x",)) + scored("b", 0.9, tokens=2000, tags=("x",))
    folder = run(trials, model_kind="live")
    summary = as_json(report, folder)
    assert summary["advice"]["use"] == ["b"]
    assert summary["backends"]["b"]["scores"]["tone"]["value"] == pytest.approx(0.91)
    (gap,) = (c for c in summary["comparisons"] if c["metric"] == "score:tone")
    assert (gap["verdict"], gap["low"] < -0.5 < gap["high"] < 0) == ("real", True)
    for form in ("table", "md", "html"):
        assert "Tone score: real. b beats a by 0.50" in report(folder, "--format", form).stdout
    row = next(csv.DictReader(report(folder, "--format", "csv").stdout.splitlines()))
    assert (row["score:tone"], row["tags"]) == ("0.4", "x")
    case = ElementTree.fromstring(report(folder, "--format", "junit").stdout).find(".//testcase")
    assert [p.get("value") for p in case.iter("property")] == ["x", "0.4"]


def test_an_unproven_lead_in_a_score_keeps_the_cheaper_one_from_winning(run, report):
    folder = run(scored("a", 0.8, 12) + scored("b", 0.9, 12, tokens=2000), model_kind="live")
    headline = as_json(report, folder)["advice"]["headline"]
    assert headline == "No clear choice: a is cheaper, but b may score higher."


def test_no_score_outweighs_another(run, report):
    sides = {"a": {"x": 0.9, "y": 0.1}, "b": {"x": 0.1, "y": 0.9}}
    trials = [trial(t, name, scores=scores) for t in range(30) for name, scores in sides.items()]
    assert as_json(report, run(trials, model_kind="live"))["advice"]["use"] == ["a", "b"]


def test_a_crash_scores_zero_and_a_plain_function_is_no_score(run, report):
    crash = trial("t9", "a", "failed", implied_scores={"tone": 0, "is_right": 0})
    scores = as_json(report, run([*scored("a", 0.8, 1), crash]))["backends"]["a"]["scores"]
    assert {name: found["value"] for name, found in scores.items()} == {"tone": 0.4}


def test_the_gate_judges_scores(run, report):
    old, new = run(scored("a", 0.9, 4)), run(scored("a", 0.8, 4))
    assert [f["subject"] for f in as_json(report, old, new)["regressions"]] == ["tone score"]
    assert [f["subject"] for f in as_json(report, new, old)["improvements"]] == ["tone score"]
    assert report(old, new, "--max-score-drop", 0.1).exit_code == 0
    unscored = run([trial(f"t{t}", "a") for t in range(4)])
    assert report(old, unscored, "--max-score-drop", 0.1).exit_code == 2

    # With a live judge, even a scripted run's scores vary by chance.
    graders = {"judge": GraderModel("j", "host", is_live=True)}
    gate = as_json(report, old, run(scored("a", 0.8, 4), graders=graders))
    assert (gate["verdict"], gate["unproven"][0]["subject"]) == ("passed", "tone score")
    assert report(run(scored("a", 0.9)), run(scored("a", 0.8), graders=graders)).exit_code == 1


def test_results_by_tag_are_on_the_same_tasks(run, report):
    results = {"a": ["passed", "failed", "passed"], "b": ["passed", "error", "failed"]}
    tags = [("refund",), ("Refund",), ("status",)]
    folder = run([trial(t, n, r[t], tags=tags[t]) for n, r in results.items() for t in range(3)])
    found = as_json(report, folder)["tags"]
    refund = found["refund"]["a"]
    assert (refund["tasks"], refund["failed"], refund["pass_rate"]["value"]) == (1, 1, 1)
    assert (found["refund"]["b"]["errors"], found["status"]["b"]["pass_rate"]["value"]) == (1, 0)
    assert "status 1 100% (0–100%) 0% (0–100%)" in " ".join(report(folder).stdout.split())


def test_a_task_with_no_check_is_no_silent_pass(run, report):
    folder = run([trial(t, "a", unchecked=True) for t in range(3)])
    assert "a answered in 3 of 3 trials" in report(folder).stdout
    assert "3 trials had no check" in as_json(report, folder)["warnings"][0]
    assert report(folder, "--format", "junit").stdout.count("<skipped") == 3
    assert report(folder, "--min-pass-rate", 50).exit_code == 2


def test_intervals_of_scores_cover_despite_rare_zeros():
    assert min(score_calibration(150, 20, "rare zeros").values()) >= 0.93
