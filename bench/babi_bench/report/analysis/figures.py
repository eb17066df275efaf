"""Each contestant's own figures, as the JSON report has them."""

from collections import Counter

from msgspec import Struct

from babi_bench.report.analysis import metrics, stats
from babi_bench.report.analysis.metrics import Metric
from babi_bench.report.analysis.stats import Estimate
from babi_bench.report.analysis.tally import Tally, measured
from babi_bench.runs.records import Contestant
from babi_common.events import Usage


class Spread(Struct):
    """A figure for one trial. In the mean, every task weighs the same."""

    trials: int
    mean: Estimate
    p50: Estimate
    p95: Estimate


class Figures(Struct, kw_only=True):
    """Counts, tokens and cost are totals. Times are means for one trial. None is unknown."""

    trials: int
    passed: int
    failed: int
    errors: int
    strayed: int
    pass_rate: float | None
    pass_rate_interval: Estimate | None
    pass_at_k: dict[int, Estimate]
    pass_all_k: dict[int, Estimate]
    model_calls: int
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    reasoning_tokens: int | None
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

    def estimate(self, metric: Metric) -> Estimate | None:
        if metric is metrics.PASS_RATE:
            return self.pass_rate_interval
        return self.per_trial[metric.key].mean if metric.key in self.per_trial else None


def figures_of(contestant: Contestant, tally: Tally) -> Figures:
    spreads = {m.key: spread for m in metrics.PER_TRIAL if (spread := _spread(tally, m))}
    times = {m.key: spreads[m.key].mean.value if m.key in spreads else None for m in metrics.TIMES}
    used = sum(tally.usage.values(), Usage())
    known = bool(tally.usage) or not tally.unmetered
    tokens = {name: getattr(used, name) if known else None for name in Usage.__struct_fields__}
    rates = measured(tally.task_values(metrics.PASS_RATE))
    pass_rate = stats.share(rates) if rates else None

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
        strayed=tally.troubles["strayed"],
        pass_rate=pass_rate.value if pass_rate else None,
        pass_rate_interval=pass_rate,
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


def _spread(tally: Tally, metric: Metric) -> Spread | None:
    if not (means := measured(tally.task_values(metric))):
        return None
    ordered = sorted(tally.values(metric))
    p50, p95 = (stats.quantile(ordered, level, len(means)) for level in (0.5, 0.95))
    return Spread(len(ordered), stats.mean(means).within(min(ordered[0], 0)), p50, p95)
