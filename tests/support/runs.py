"""Run folders made from given or simulated trials, for the tests and benchmarks of reports."""

import json
import random
from itertools import combinations

import msgspec

from babi_bench.report.analysis import stats
from babi_bench.report.analysis.comparisons import compare
from babi_bench.report.analysis.tally import Tally
from babi_bench.runs.folder import DETAILS, MANIFEST, TRIALS, RunFolder
from babi_bench.runs.records import Contestant, Manifest, Trial, TrialDetail, WireCall
from babi_common.events import Usage


def trial(task, contestant, outcome="passed", *, repeat=0, overhead=10.0, tokens=1000, **fields):
    measured = {
        "model_calls": 2,
        "usage": {"m": Usage(tokens, 50)},
        "latency_ms": overhead + 25,
        "model_ms": 5.0,
        "tool_ms": 20.0,
        "overhead_ms": overhead,
        "cpu_ms": overhead,
    }
    return Trial(
        task=str(task), contestant=contestant, repeat=repeat, outcome=outcome, **measured | fields
    )


def call(request, text="Done.", tokens=100):
    usage = {"prompt_tokens": tokens, "completion_tokens": 1}
    chunk = {"choices": [{"delta": {"content": text}}], "usage": usage}
    return WireCall(request=request, status=200, response=f"data: {json.dumps(chunk)}\n\n")


def write_run(path, trials, detail=None, *, versions=None, **manifest):
    """`detail` gives a trial's `TrialDetail`."""
    path.mkdir(parents=True)
    names, tasks, repeats = {}, set(), 1
    with (path / TRIALS).open("wb") as lines, (path / DETAILS).open("wb") as details:
        details.write(msgspec.json.encode(TrialDetail(prompts=["Go."], answer="Done.")) + b"\n")
        for made in trials:
            names[made.contestant], repeats = None, max(repeats, made.repeat + 1)
            tasks.add(made.task)
            if detail:
                made.detail_offset = details.tell()
                details.write(msgspec.json.encode(detail(made)) + b"\n")
            lines.write(msgspec.json.encode(made) + b"\n")
    fields = {
        "created": "2027-01-01T00:00:00+00:00",
        "model_kind": "scripted",
        "suites": ["suite"],
        "suite_digest": "0",
        "task_count": len(tasks),
        "repeats": repeats,
        "seed": 0,
        "jobs": 1,
        "contestants": [
            Contestant(name=name, kind="backend", backend=name, model="m", versions=versions or {})
            for name in names
        ],
    }
    (path / MANIFEST).write_bytes(msgspec.json.encode(Manifest(**fields | manifest)))
    return RunFolder(path)


SHAPES = {
    "normal": lambda rng: rng.gauss(1, 0.15),
    "skewed": lambda rng: rng.lognormvariate(-0.5, 1),
    "outliers": lambda rng: rng.uniform(0.45, 0.55) + 25 * (rng.random() < 0.02),
    "ties": lambda rng: 0.9 + (rng.random() < 0.1),
}
"""Noise with a mean of 1."""


def simulated_trials(rng, tasks, repeats=1, shape="skewed", names=("a", "b", "c")):
    """Contestants that are alike on average, though each has tasks that suit it."""
    noise = SHAPES[shape]
    for task in range(tasks):
        size, ease = rng.lognormvariate(0, 0.5), rng.random()
        for name in names:
            knack, chance = noise(rng), (ease + rng.random()) / 2
            for repeat in range(repeats):
                yield trial(
                    f"task-{task}",
                    name,
                    "passed" if rng.random() < chance else "failed",
                    repeat=repeat,
                    overhead=10 * size * knack * noise(rng),
                    tokens=round(1000 * size * noise(rng)),
                    latency_ms=500 * size * noise(rng),
                    cpu_ms=10 * size * noise(rng),
                )


def false_verdict_rate(runs, tasks, repeats, shape):
    """The share of reports on three equal contestants that call any difference real."""
    rng, wrong = random.Random(0), 0
    for _ in range(runs):
        places = {}
        tallies = {name: Tally(places) for name in "abc"}
        for made in simulated_trials(rng, tasks, repeats, shape):
            tallies[made.contestant].add(made, None)
        pairs = [(*a, *b) for a, b in combinations(tallies.items(), 2)]
        wrong += any(comparison.significant for comparison in compare(pairs))
    return wrong / runs


def coverage(runs, tasks, shape):
    """For each kind of interval, the share that hold the true value."""
    rng, noise, held = random.Random(0), SHAPES[shape], {}
    true_median = sorted(noise(rng) for _ in range(20_001))[10_000]
    for _ in range(runs):
        first, second = ([noise(rng) for _ in range(tasks)] for _ in range(2))
        good, fair = ([float(rng.random() < p) for _ in range(tasks)] for p in (0.95, 0.8))
        for name, found, truth in (
            ("mean", stats.mean(first), 1),
            (
                "difference",
                stats.mean([1.2 * a - b for a, b in zip(first, second, strict=True)]),
                0.2,
            ),
            ("p50", stats.quantile(sorted(first), 0.5, tasks), true_median),
            ("pass rate", stats.share(good), 0.95),
            (
                "pass gap",
                stats.share_difference([a - b for a, b in zip(good, fair, strict=True)]),
                0.15,
            ),
        ):
            above = found.low is None or found.low <= truth
            below = found.high is None or truth <= found.high
            held[name] = held.get(name, 0) + (above and below)
    return {name: count / runs for name, count in held.items()}
