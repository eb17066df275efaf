import json
import random
import re
import subprocess
import sys

import pytest

from babi_bench.report.render import render_report
from babi_bench.runs.records import FlowStep
from babi_common.events import Usage
from babi_common.settings import Role
from tests.support.runs import contestant, simulated_trials, trial


def data(folder):
    return json.loads(render_report(folder, "json"))


def words(folder):
    return " ".join(render_report(folder).split())


def race(extra, tasks=20, **fields):
    rng = random.Random(0)
    for task in range(tasks):
        yield trial(task, "quick", overhead=10 + task + rng.random(), **fields)
        yield trial(task, "slow", overhead=10 + task + extra + rng.random(), **fields)


def test_a_planted_delay_is_found_measured_and_advised_on(run):
    folder = run(race(40))
    (found,) = (c for c in data(folder)["comparisons"] if c["metric"] == "overhead_ms")
    assert (found["a"], found["b"], found["significant"]) == ("quick", "slow", True)
    assert found["low"] < -40 < found["high"]
    first_screen = "\n".join(render_report(folder).splitlines()[:24])
    for expected in ("Use quick.", "Overhead: real. quick beats slow", "nothing of intelligence"):
        assert expected in first_screen


@pytest.mark.parametrize("form", ["table", "md"])
def test_each_count_of_tokens_stands_under_its_own_heading(run, form, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    folder = run([trial(1, "a", usage={"m": Usage(900, 80, 700, 60, 50)})], model_kind="live")
    lines = render_report(folder, form).replace("|", "  ").splitlines()
    at = next(at for at, line in enumerate(lines) if "answered by" in line)
    headings, cells = (re.split(r"\s{2,}", lines[n].strip()) for n in (at, at + 2))
    assert dict(zip(headings, cells[1:], strict=True)) == {
        "answered by": "m",
        "tokens in": "900",
        "cached, of in": "700",
        "cache writes, of in": "50",
        "tokens out": "80",
        "reasoning, of out": "60",
    }


def test_one_pause_of_the_machine_does_not_move_the_overhead(run):
    trials = [trial(1, "a", repeat=r, overhead=ms) for r, ms in enumerate([10.0, 900.0, 12.0])]
    figures = data(run(trials))["backends"]["a"]
    assert figures["overhead_ms"] == pytest.approx(12)
    assert figures["latency_ms"] == pytest.approx(12 + figures["model_ms"] + figures["tool_ms"])


def test_a_gap_that_a_real_model_would_hide_is_not_oversold(run):
    assert "quick is the fastest, but slow will do as well" in words(run(race(4)))


def test_a_stock_agent_is_not_said_to_do_as_well(run):
    trials = list(race(4))
    for slow in trials[1::2]:
        slow.contestant = "slow:stock"
    assert "Use quick." in words(run(trials))


@pytest.mark.parametrize(("kind", "use"), [("scripted", []), ("live", ["short"])])
def test_a_script_does_not_choose_between_prompts(run, kind, use):
    sizes = {"short": 1000, "long": 2000}
    trials = [trial(t, name, tokens=size + t) for name, size in sizes.items() for t in range(30)]
    entries = [contestant(name, role=Role(prompt=name)) for name in sizes]
    assert data(run(trials, contestants=entries, model_kind=kind))["advice"]["use"] == use


def test_an_erratic_contestant_is_not_advised_over_a_steadier_and_faster_one(run):
    times = {"a": [10, 11, 12], "b": [50, 51.1, 52], "erratic": [20, 90, 400]}
    trials = [trial(t, name, overhead=ms) for name in times for t, ms in enumerate(times[name])]
    assert data(run(trials))["advice"]["use"] == ["a"]


def test_a_large_unproven_lead_in_results_is_not_sold_for_tokens(run):
    trials = [trial(t, "good", tokens=2000 + t) for t in range(10)]
    trials += [trial(t, "cheap", "passed" if t < 6 else "failed") for t in range(10)]
    headline = data(run(trials, model_kind="live"))["advice"]["headline"]
    assert headline == "No clear choice: cheap is cheaper, but good may pass more tasks."


def test_a_stray_token_does_not_ask_for_more_tasks(run):
    trials = [trial(t, n, tokens=1000 + (t == 0) * (n == "a")) for t in range(8) for n in "ab"]
    assert "No gap large enough to matter: tokens (8 tasks)." in words(run(trials))


def test_a_fallback_that_answered_is_named_before_the_advice(run):
    folder = run(
        [trial(1, "a", usage={"spare": Usage(1, 1)})],
        contestants=[contestant("a", fallback_model="spare")],
    )
    assert "fallback model spare, not from m" in words(folder).partition("a passed")[0]


def test_a_reason_is_given_once(run):
    assert (
        words(run([trial(t, "a", "error", reason="bad key") for t in "xy"])).count("bad key") == 1
    )
    assert "x, y (a) failed: no" in words(run([trial(t, "a", "failed", reason="no") for t in "xy"]))


def test_with_a_live_model_overhead_alone_picks_no_winner(run):
    def advice(extra, felt):
        trials = list(race(extra))
        for made in trials:
            made.latency_ms = 900 + felt * made.overhead_ms
        return data(run(trials, model_kind="live"))["advice"]

    small, hidden, felt = advice(19, felt=1), advice(200, felt=0), advice(200, felt=1)
    assert small["use"] == hidden["use"] == ["quick", "slow"]
    assert any(line.startswith("Overhead: real but trivial") for line in small["evidence"])
    assert felt["use"] == ["quick"]


def weak_and_strong(errors, tasks=20, error_tokens=1000):
    for t in range(tasks):
        yield trial(t, "strong", tokens=2000 + t)
        yield trial(t, "weak", "error", tokens=error_tokens) if t < errors else trial(t, "weak")


@pytest.mark.parametrize(
    ("trials", "kind"),
    [
        (list(weak_and_strong(8)), "live"),
        (list(weak_and_strong(1)), "live"),
        (list(weak_and_strong(19)), "scripted"),
        (list(weak_and_strong(1, tasks=40)), "replay"),
        (list(weak_and_strong(1, tasks=40, error_tokens=90_000)), "live"),
    ],
)
def test_a_lead_that_rests_on_errors_is_not_advised(run, trials, kind):
    folder = run(trials, model_kind=kind)
    assert data(folder)["advice"]["use"] == ["strong"]
    text = " ".join(render_report(folder, full=True).split())
    assert "No clear choice: the case for weak rests on leaving out its errors." in text
    assert "same on every task" not in text.lower()


def test_errors_that_could_not_change_the_advice_do_not(run):
    outage = list(weak_and_strong(3))
    for strong in outage[:6:2]:
        strong.outcome = "error"
    for trials in (outage, weak_and_strong(1, tasks=40)):
        assert data(run(trials, model_kind="live"))["advice"]["headline"] == "Use weak."


def test_a_doubted_lead_does_not_pass_to_a_contestant_that_is_no_better(run):
    trials = [trial(t, "a", "passed" if t < 10 else "error") for t in range(20)]
    trials += [trial(t, "b", "passed" if t >= 10 else "failed") for t in range(20)]
    assert data(run(trials))["advice"]["use"] == []


def test_charts_and_sentences_compare_the_same_tasks_and_count_them(run):
    trials = [trial(t, "a", tokens=150 if t < 12 else 9950) for t in range(20)]
    trials += [trial(t, "b", "passed" if t < 12 else "error", tokens=450) for t in range(20)]
    for made in trials[1:20]:
        made.latency_ms = None
    folder = run(trials, model_kind="live")
    assert "Tokens, on 12 of 20 tasks: 200 a trial for a, against 500 for b." in words(folder)
    page = render_report(folder, "html")
    charts = dict(re.findall(r"<h3>([^<]*) <small>[^<]* on ([^<,]*)", page))
    assert charts.pop("pass rate with errors as failures") == "20 tasks"
    assert ("latency" in charts, {*charts.values()}) == (False, {"12 of 20 tasks"})
    assert re.findall(r'"value">([\d,]+) <', page) == ["200", "500"]


def test_a_gap_in_time_is_the_typical_one_and_a_mean_has_no_interval(run):
    trials = list(race(40, tasks=30))
    trials[0].overhead_ms, trials[0].usage = 9000.0, {"m": Usage(7000, 50)}
    report = data(run(trials))
    found = {c["metric"]: c for c in report["comparisons"]}
    assert found["overhead_ms"]["difference"] == pytest.approx(-40, abs=1)
    assert "but its mean is 260 ms higher" in report["advice"]["evidence"][0]
    assert (found["tokens"]["difference"], found["tokens"]["low"]) == (200, None)
    assert report["backends"]["quick"]["per_trial"]["tokens"]["mean"]["low"] is None


def test_a_gap_within_what_two_equal_workers_show_is_no_verdict(run):
    trials = [
        trial(t, n, overhead=(50 + t) * k) for t in range(200) for n, k in [("a", 1), ("b", 1.02)]
    ]
    assert not any(c["significant"] for c in data(run(trials))["comparisons"])


def test_repeats_of_one_task_are_not_evidence(run):
    sides = [("a", "passed"), ("b", "failed")]
    trials = [trial(t, *side, repeat=r) for t in range(2) for r in range(50) for side in sides]
    folder = run(trials, model_kind="live")
    assert not any(c["significant"] for c in data(folder)["comparisons"])
    assert "more tasks would be needed" in words(folder)


def test_a_scripted_failure_outweighs_speed(run):
    trials = list(race(30))
    trials[0].outcome = "failed"
    assert data(run(trials))["advice"]["use"] == ["slow"]


def test_errors_count_apart_and_stay_out_of_the_times(run):
    trials = [
        trial(1, "a"),
        trial(2, "a", "failed"),
        trial(3, "a", "error", overhead=9000.0, reason="HTTP 503"),
    ]
    folder = run(trials)
    expected = {"trials": 3, "passed": 1, "errors": 1, "pass_rate": 0.5, "overhead_ms": 10.0}
    expected |= {"model_calls": 6, "input_tokens": 3000, "output_tokens": 150}
    assert data(folder)["backends"]["a"].items() >= expected.items()
    assert "neither passed nor failed: a 1. Such as: HTTP 503" in words(folder)


def test_what_was_not_metered_is_unknown_not_zero(run):
    figures = data(run([trial(1, "a", usage=None)], model_kind="live"))["backends"]["a"]
    assert (figures["input_tokens"], figures["cost"]) == (None, None)


def test_pass_at_k_over_repeats(run):
    outcomes = enumerate(["passed", "failed", "passed"])
    figures = data(run(trial(1, "a", o, repeat=r) for r, o in outcomes))["backends"]["a"]
    assert (figures["pass_at_k"]["3"]["value"], figures["pass_all_k"]["3"]["value"]) == (1, 0)


def test_strays_and_an_early_stop_come_before_the_advice(run):
    trials = [trial(1, "a", strayed="request 2 is new")]
    text = words(run(trials, model_kind="replay", task_count=5, stopped="Out of tokens."))
    opening = text.partition("a passed 1")[0]
    assert "unfinished, with 1 of 5 trials. Out of tokens." in opening
    assert "strayed from the recording: a 1. Such as: request 2 is new" in opening


def test_the_matrix_of_quirks_with_totals(run):
    trials = [
        trial("cut", "native", verdict="right"),
        trial("cut", "stock", "failed", verdict="silently wrong"),
    ]
    folder = run(trials)
    text = words(folder)
    assert re.findall(r"<h3>([^<]*) <small>", render_report(folder, "html")) == ["pass rate"]
    assert "native 1 0 0 0 stock 0 0 1 0" in text
    assert "cut right wrong" in text


def test_workflows_are_compared_step_by_step(run):
    def flow(name, ms):
        step = FlowStep(name="plan", state="done", latency_ms=ms, model_calls=2, usage=Usage(7, 3))
        return trial("trip", name, flow_steps=[step])

    text = words(run([flow("a", 12.0), flow("b", 34.0)]))
    assert "plan done 2 10 12 ms 34 ms" in text


def test_a_report_is_a_function_of_the_trials_not_of_the_moment(run):
    first, second = (run(simulated_trials(random.Random(1), 20)) for _ in range(2))
    assert render_report(first, "json") == render_report(second, "json")


def test_one_task_loads_no_heavy_library(run):
    code = (
        "import sys, pathlib; from babi_bench.report.render import *;"
        "from babi_bench.contestants.sources import code_size;"
        "list(map(code_size, ['native', 'langgraph', 'pydanticai']));"
        "render_report(RunFolder(pathlib.Path(sys.argv[1]))); print(*sys.modules)"
    )
    command = [sys.executable, "-c", code, run([trial(1, "a")]).path]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    heavy = {"numpy", "scipy", "jinja2", "genai_prices", "openai", "langgraph", "pydantic_ai"}
    heavy.add("aiohttp")
    assert not heavy & set(loaded)


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("manifest.json", '"format":2', '"format":99', "newer Babi"),
        ("manifest.json", '"layers":{}', '"layers":{"a":1}', "$.layers"),
        ("trials.jsonl", '"task"', "task", "trials.jsonl:1 is damaged"),
        ("trials.jsonl", '"contestant":"a"', '"contestant":"z"', "names 'z'"),
        ("trials.jsonl", '"tool_ms":20.0', '"tool_ms":1e308', "too large"),
        ("details.jsonl", "prompts", "p", "details.jsonl is damaged"),
    ],
)
def test_a_damaged_folder_gets_its_cause(run, report, file, old, new, cause):
    path = run([trial(1, "a"), trial(1, "b")]).path / file
    path.write_text(path.read_text().replace(old, new))
    result = report(path.parent)
    assert (result.exit_code, cause in result.stderr) == (2, True)
