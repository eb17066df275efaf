"""Each contestant's figures: on its own tasks, and on those that all have a figure for."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from msgspec import Struct

from babi_bench.report.analysis import metrics, stats
from babi_bench.report.analysis.metrics import Metric
from babi_bench.report.analysis.stats import Estimate
from babi_bench.report.analysis.tally import Tally
from babi_bench.runs.records import Contestant
from babi_common.events import Usage


class Spread(Struct):
    """A figure for one trial. In `mean` and `typical`, every task weighs the same."""

    tasks: int
    trials: int
    mean: Estimate
    typical: Estimate | None = None
    """The median task. A rate has only its mean."""
    p50: Estimate | None = None
    p95: Estimate | None = None


class Figures(Struct, kw_only=True):
    """Counts, tokens and cost are totals. Times are means for one trial. None is unknown."""

    trials: int
    passed: int
    failed: int
    errors: int
    strayed: int
    unchecked: int
    """Of `passed`, those whose task has no check."""
    pass_rate: float | None
    pass_rate_interval: Estimate | None
    scores: dict[str, Estimate]
    pass_at_k: dict[int, Estimate]
    pass_all_k: dict[int, Estimate]
    model_calls: int
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    reasoning_tokens: int | None
    cache_write_tokens: int | None
    unmetered_trials: int
    usage_by_model: dict[str, Usage]
    cost: float | None
    first_token_ms: float | None
    latency_ms: float | None
    model_ms: float | None
    tool_ms: float | None
    overhead_ms: float | None
    cpu_ms: float | None
    peak_memory_mb: float | None
    startup_ms: float | None
    per_trial: dict[str, Spread]
    verdicts: dict[str, int]


def figures_of(contestant: Contestant, tally: Tally, graded: Sequence[Metric] = ()) -> Figures:
    spreads = {
        m.key: _spread(tally, m, own) for m in metrics.PER_TRIAL if (own := tally.tasks_with(m))
    }
    times = {m.key: spreads[m.key].mean.value if m.key in spreads else None for m in metrics.TIMES}
    used = sum(tally.usage.values(), Usage())
    known = bool(tally.usage) or not tally.unmetered
    tokens = {name: getattr(used, name) if known else None for name in Usage.__struct_fields__}
    scored = tally.tasks_with(metrics.PASS_RATE)
    pass_rate = _spread(tally, metrics.PASS_RATE, scored).mean if scored else None

    scores = [(int(p), n) for p, n in zip(*tally.sums(metrics.PASS_RATE), strict=True)]
    repeats = max((scored for _, scored in scores), default=0)
    ks = sorted(k for k in {2, 3, 5, 10, repeats} if 2 <= k <= repeats)
    at_k, all_k = (
        {k: stats.share([chance(k, p, n) for p, n in scores if n >= k]) for k in ks}
        for chance in (stats.pass_at, stats.pass_all)
    )
    return Figures(
        trials=tally.outcomes.total(),
        passed=tally.outcomes["passed"],
        failed=tally.outcomes["failed"],
        errors=tally.outcomes["error"],
        strayed=tally.problem_counts["strayed"],
        pass_rate=pass_rate.value if pass_rate else None,
        pass_rate_interval=pass_rate,
        unchecked=tally.unchecked,
        scores={
            m.score_name: _spread(tally, m, own).mean
            for m in graded
            if (own := tally.tasks_with(m))
        },
        pass_at_k=at_k,
        pass_all_k=all_k,
        model_calls=tally.model_calls,
        unmetered_trials=tally.unmetered,
        usage_by_model=dict(sorted(tally.usage.items())),
        cost=tally.cost if tally.usage else None,
        peak_memory_mb=tally.peak_memory_mb,
        startup_ms=contestant.startup_ms,
        per_trial=spreads,
        verdicts=dict(sum(tally.verdicts.values(), Counter[str]())),
        **tokens,
        **times,  # type: ignore[arg-type]
    )


def side_by_side(
    tallies: dict[str, Tally], figures: dict[str, Figures], metric: Metric
) -> dict[str, Spread]:
    """For each contestant that has this figure, over the tasks on which they all have it."""
    own = {name: tasks for name, tally in tallies.items() if (tasks := tally.tasks_with(metric))}
    shared = set.intersection(*own.values()) if own else set()

    def spread(name: str) -> Spread:
        known = figures[name].per_trial.get(metric.key) if own[name] == shared else None
        return known or _spread(tallies[name], metric, shared)

    return {name: spread(name) for name in own if shared}


def _spread(tally: Tally, metric: Metric, tasks: set[int]) -> Spread:
    by_task = [value for task, value in enumerate(tally.task_values(metric)) if task in tasks]
    ordered = sorted(tally.values(metric, tasks))
    if metric.is_bounded:
        return Spread(len(tasks), len(ordered), stats.share(by_task))
    p50, p95 = (stats.quantile(ordered, level, len(tasks)) for level in (0.5, 0.95))
    mean, typical = Estimate(fmean(by_task)), stats.typical(by_task)
    return Spread(len(tasks), len(ordered), mean, typical, p50, p95)
