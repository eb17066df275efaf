"""How long a report takes, and how well its statistics are calibrated."""

import random
import subprocess
import sys

import pytest

from babi_bench.contestants.sources import code_size
from babi_bench.report.render import FORMATS, render_gate, render_report
from babi_bench.runs.records import TrialDetail
from tests.support.runs import (
    SCORE_SHAPES,
    call,
    coverage,
    false_verdict_rate,
    score_calibration,
    simulated_trials,
    write_run,
)


def detail(trial):
    tools = [{"function": {"name": f"tool{n}", "description": "Does it. " * 20}} for n in range(15)]
    settings = {"tools": tools, "tool_choice": trial.contestant}
    message = {"role": "user", "content": "Fix it. " * 50}
    calls = [call({"messages": [message] * steps, **settings}) for steps in range(1, 5)]
    return TrialDetail(prompts=["Fix it."], answer="Done.", calls=calls)


@pytest.fixture(scope="module", params=[24, 240])
def folder(request, tmp_path_factory):
    trials = simulated_trials(random.Random(0), request.param)
    return write_run(tmp_path_factory.mktemp("runs") / "run", trials, detail)


@pytest.mark.parametrize("form", FORMATS)
def test_report(benchmark, folder, form):
    benchmark.pedantic(render_report, (folder, form), rounds=3, warmup_rounds=1)


def test_gate(benchmark, folder):
    benchmark.pedantic(render_gate, (folder, folder), rounds=3)


def test_code_sizes(benchmark):
    benchmark.pedantic(lambda: [*map(code_size, ["native", "langgraph", "pydanticai"])], rounds=5)


def test_100_000_trials(benchmark, tmp_path):
    trials = simulated_trials(random.Random(0), 25_000, names="abcd")
    code = (
        "import pathlib, resource, sys; from babi_bench.report.render import *;"
        "render_report(RunFolder(pathlib.Path(sys.argv[1])), 'html');"
        "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    )
    command = [sys.executable, "-c", code, write_run(tmp_path / "run", trials).path]
    peak = benchmark.pedantic(subprocess.check_output, (command,))
    benchmark.extra_info["peak_mb"] = int(peak) // (2**20 if sys.platform == "darwin" else 2**10)


@pytest.mark.parametrize(
    ("tasks", "repeats", "shape"),
    [(3, 5, "normal"), (8, 3, "skewed"), (12, 1, "ties"), (24, 1, "outliers"), (24, 1, "skewed")],
)
def test_calibration(benchmark, tasks, repeats, shape):
    rate = benchmark.pedantic(false_verdict_rate, (300, tasks, repeats, shape))
    covered = coverage(2000, tasks, repeats, shape)
    benchmark.extra_info.update(false_verdicts=rate, coverage=covered)
    assert rate <= 0.05
    assert min(covered.values()) >= 0.93


@pytest.mark.parametrize("tasks", [8, 30, 100])
@pytest.mark.parametrize("shape", SCORE_SHAPES)
def test_calibration_of_scores(benchmark, tasks, shape):
    held = benchmark.pedantic(score_calibration, (1000, tasks, shape))
    benchmark.extra_info.update(held)
    assert min(held.values()) >= 0.93
