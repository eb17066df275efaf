"""Run folders made from given or simulated trials, for the tests and benchmarks of reports."""

import json
import random
from collections import Counter

import msgspec

from babi_bench.report.analysis import metrics
from babi_bench.report.analysis.figures import figures_of, side_by_side
from babi_bench.report.analysis.summary import all_pairs
from babi_bench.report.analysis.tally import Tally
from babi_bench.runs.folder import DETAILS, MANIFEST, TRIALS, RunFolder
from babi_bench.runs.records import Contestant, Manifest, Trial, TrialDetail, WireCall
from babi_common.events import Usage
from babi_common.settings import AgentSpec

DONE = "data: [DONE]\n\n"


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


def contestant(name, *, versions=None, **agent):
    spec = AgentSpec(**{"backend": name, "model": "m"} | agent)
    kind = "stock" if name.endswith(":stock") else "backend"
    return Contestant(name=name, kind=kind, agent=spec, versions=versions or {})


def call(request, text="Done.", tokens=100):
    usage = {"prompt_tokens": tokens, "completion_tokens": 1}
    chunk = {"choices": [{"delta": {"content": text}}], "usage": usage}
    return WireCall(request=request, status=200, response=f"data: {json.dumps(chunk)}\n\n{DONE}")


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
        "contestants": [contestant(name, versions=versions) for name in names],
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
        tallies = tallied(simulated_trials(rng, tasks, repeats, shape))
        wrong += any(comparison.significant for comparison in all_pairs(tallies, live=True))
    return wrong / runs


def tallied(trials):
    places, tallies = {}, {}
    for made in trials:
        if made.contestant not in tallies:
            tallies[made.contestant] = Tally(places)
        tallies[made.contestant].add(made, None)
    return tallies


def unequal_trials(rng, tasks, repeats, shape):
    """a is a fifth slower and dearer than b, and passes 95% to b's 80%. Repeats are related."""
    noise = SHAPES[shape]
    for task in range(tasks):
        for name, scale, chance in (("a", 1.2, 0.95), ("b", 1, 0.8)):
            knack, luck = noise(rng) if repeats > 1 else 1, rng.random()
            for repeat in range(repeats):
                outcome = "passed" if rng.choice([luck, rng.random()]) < chance else "failed"
                size = scale * knack * noise(rng)
                fields = {"overhead": 10 * size, "tokens": round(1000 * size)}
                yield trial(task, name, outcome, repeat=repeat, **fields)


def estimates(trials):
    """Every estimate that a report on these trials can show, by its kind and then its place."""
    tallies = tallied(trials)
    entry = contestant("")
    own, found = {name: figures_of(entry, tally) for name, tally in tallies.items()}, {}
    for c in all_pairs(tallies, live=True):
        found["pass gap" if c.figure is metrics.PASS_RATE else "gap", c.metric] = c.estimate
    for metric in (metrics.PASS_RATE, metrics.TOKENS, metrics.OVERHEAD, metrics.LATENCY):
        for name, spread in side_by_side(tallies, own, metric).items():
            for field in ("mean", "typical", "p50", "p95"):
                kind = "pass rate" if metric is metrics.PASS_RATE else field
                if estimate := getattr(spread, field):
                    found[kind, metric.key, name] = estimate
    for name, figures in own.items():
        found |= {("pass@k", k, name): estimate for k, estimate in figures.pass_at_k.items()}
        found |= {("pass^k", k, name): estimate for k, estimate in figures.pass_all_k.items()}
    return found


def coverage(runs, tasks, repeats, shape, population=20_000):
    """For each kind of interval that is shown, the lowest share that held the true value."""
    rng, shown, held = random.Random(0), Counter(), Counter()
    truths = estimates(unequal_trials(rng, population, repeats, shape))
    for _ in range(runs):
        for key, found in estimates(unequal_trials(rng, tasks, repeats, shape)).items():
            if found.low is not None or found.high is not None:
                truth = truths[key].value
                shown[key] += 1
                held[key] += (found.low is None or found.low <= truth + 1e-9) and (
                    found.high is None or truth - 1e-9 <= found.high
                )
    return {
        kind: min(held[key] / shown[key] for key in shown if key[0] == kind) for kind, *_ in shown
    }


SCORE_SHAPES = {
    "spread": (lambda rng: rng.betavariate(4, 2), lambda rng: rng.betavariate(2, 1)),
    "rare zeros": (lambda rng: 0.9 * (rng.random() > 0.05), lambda _: 0.855),
    "two ends": (lambda rng: float(rng.random() < 0.9), lambda rng: rng.choice([0.8, 1.0])),
}
"""For two contestants, unlike scores with one mean."""
SCORE_MEANS = {"spread": 2 / 3, "rare zeros": 0.855, "two ends": 0.9}


def score_calibration(runs, tasks, shape):
    """How often the mean's and the gap's intervals cover, and the gap gets no verdict."""
    rng, held, metric = random.Random(0), Counter(), metrics.score("s")
    for _ in range(runs):
        sides = zip("ab", SCORE_SHAPES[shape], strict=True)
        tallies = tallied(
            trial(task, name, scores={"s": draw(rng)})
            for name, draw in sides
            for task in range(tasks)
        )
        mean = figures_of(contestant(""), tallies["a"], [metric]).scores["s"]
        (gap,) = (c for c in all_pairs(tallies, live=True) if c.figure is metric)
        held["mean"] += mean.low <= SCORE_MEANS[shape] <= mean.high
        held["gap"] += gap.low <= 0 <= gap.high
        held["no verdict"] += not gap.significant
    return {kind: count / runs for kind, count in held.items()}
