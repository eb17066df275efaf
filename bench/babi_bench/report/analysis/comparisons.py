"""Paired comparisons of contestants, corrected together."""

import math
from array import array
from collections.abc import Iterable, Sequence
from statistics import fmean, median
from typing import Literal

from msgspec import Struct

from babi_bench.report.analysis import metrics, stats
from babi_bench.report.analysis.metrics import Metric
from babi_bench.report.analysis.stats import Estimate
from babi_bench.report.analysis.tally import Tally, paired, score_metrics

RESOLUTION = 0.03
"""Two processes that run the same code differ in speed by about this share, on every task."""
FEWEST_ALIKE_TASKS = 3
TRIVIAL_SHARE = 0.05
TRIVIAL_POINTS = 0.01
TRIVIAL_MS = 1.0
TRIVIAL_SHARE_OF_LATENCY = 0.01


class Comparison(Struct, kw_only=True):
    """`difference` is a minus b, for one trial, over the tasks that both have a figure for.

    For a time it is the median of the tasks' differences. Tokens and cost are paid in sum, so
    theirs is the mean, which has no interval.
    """

    a: str
    b: str
    metric: str
    difference: float
    low: float | None
    high: float | None
    significant: bool = False
    p: float | None = None
    """Corrected for every comparison in the report."""
    verdict: Literal["real", "trivial", "not shown", "alike", "identical"] = "not shown"
    better: str | None = None
    more_tasks: int | None = None
    tasks: int
    unanimous: bool
    """Whether the same one was ahead on every task."""
    mean_a: float
    mean_b: float
    median_a: float
    median_b: float

    @property
    def figure(self) -> Metric:
        return metrics.by_key(self.metric)

    @property
    def ranked(self) -> tuple[str, str]:
        """The one that was ahead, by chance or not, and then the other."""
        return (self.b, self.a) if self.figure.loss(self.difference) > 0 else (self.a, self.b)

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.difference, self.low, self.high)

    @property
    def values(self) -> tuple[float, float]:
        """The figures of a and b that go with `difference`."""
        is_time = self.figure.unit == "ms"
        return (self.median_a, self.median_b) if is_time else (self.mean_a, self.mean_b)


Pair = tuple[str, Tally, str, Tally]


def compare(pairs: Iterable[Pair], *, live: bool) -> list[Comparison]:
    found: list[Comparison] = []
    tests: list[tuple[Sequence[float], float]] = []
    pairs = list(pairs)
    scores = score_metrics({tally: None for pair in pairs for tally in (pair[1], pair[3])})
    for a, tally_a, b, tally_b in pairs:
        latencies = paired(tally_a, tally_b, metrics.LATENCY)[0]
        # A real model's wait is what a user feels, so any gap in time is measured against it.
        share = TRIVIAL_SHARE if live else TRIVIAL_SHARE_OF_LATENCY
        trivial_ms = max(share * median(latencies or [0]), TRIVIAL_MS)
        for metric in metrics.compared(scores):
            of_a, of_b = paired(tally_a, tally_b, metric)
            if not of_a:
                continue
            differences = gaps(of_a, of_b)
            estimate = Estimate(fmean(differences))
            if metric.is_bounded:
                estimate = stats.share_difference(differences)
            elif metric.unit == "ms":
                estimate = stats.typical(differences)
            comparison = Comparison(
                a=a,
                b=b,
                metric=metric.key,
                difference=estimate.value,
                low=estimate.low,
                high=estimate.high,
                p=stats.p_value(differences, continuous=metric.unit == "ms"),
                verdict="not shown" if any(differences) else "identical",
                tasks=len(differences),
                unanimous=min(differences) > 0 or max(differences) < 0,
                mean_a=fmean(of_a),
                mean_b=fmean(of_b),
                median_a=median(of_a),
                median_b=median(of_b),
            )
            found.append(comparison)
            tests.append((differences, trivial_ms))

    tested = sum(comparison.p is not None for comparison in found)
    corrected = stats.holm([comparison.p for comparison in found])
    for comparison, p, (differences, trivial_ms) in zip(found, corrected, tests, strict=True):
        comparison.p = p
        if comparison.verdict != "identical":
            _give_verdict(comparison, differences, _trivial_gap(comparison, trivial_ms), tested)
    return found


def _give_verdict(
    comparison: Comparison, differences: Sequence[float], trivial: float, tested: int
) -> None:
    unit, gap = comparison.figure.unit, abs(comparison.difference)
    least = RESOLUTION * min(comparison.values) if unit == "ms" else 0.0
    bounds = comparison.estimate if unit in ("share", "score", "ms") else stats.typical(differences)
    # With too few tasks for an interval, every task has to agree.
    low = min(differences) if bounds.low is None else bounds.low
    high = max(differences) if bounds.high is None else bounds.high
    is_clear = low > least or high < -least or unit in ("count", "usd")
    widest = max(-low, high, abs(comparison.mean_a - comparison.mean_b))
    if comparison.p is not None and comparison.p <= stats.ALPHA and is_clear:
        comparison.significant, comparison.better = True, comparison.ranked[0]
        comparison.verdict = "trivial" if gap < trivial else "real"
    elif widest < trivial and comparison.tasks >= FEWEST_ALIKE_TASKS:
        comparison.verdict = "alike"
    elif gap > least:
        scores = stats.signed_ranks(differences) if unit == "ms" else differences
        comparison.more_tasks = stats.more_tasks_needed(scores, tested, is_score=unit == "score")


def gaps(first: Iterable[float], second: Iterable[float]) -> Sequence[float]:
    """Differences, with those that only rounding makes set to zero."""
    pairs = zip(first, second, strict=True)
    return array("d", (0.0 if math.isclose(a, b) else a - b for a, b in pairs))


def _trivial_gap(comparison: Comparison, trivial_ms: float) -> float:
    """Any gap below this is too small to matter."""
    if comparison.figure.is_bounded:
        return TRIVIAL_POINTS
    gap = TRIVIAL_SHARE * max(comparison.values)
    return max(gap, trivial_ms) if comparison.figure.unit == "ms" else gap
