"""Paired comparisons of contestants, corrected together."""

import math
from array import array
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Literal

from msgspec import Struct

from babi_bench.report.analysis import metrics, stats
from babi_bench.report.analysis.metrics import Metric
from babi_bench.report.analysis.stats import Estimate
from babi_bench.report.analysis.tally import Tally, paired

RESOLUTION = 0.03
"""Two processes that run the same code differ in speed by about this share, on every task."""
FEWEST_ALIKE_TASKS = 3
TRIVIAL_SHARE = 0.05
TRIVIAL_POINTS = 0.01
TRIVIAL_MS = 1.0
TRIVIAL_SHARE_OF_LATENCY = 0.01


class Comparison(Struct, kw_only=True):
    """`difference` is a minus b, for one trial, over the tasks that both have a figure for."""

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

    @property
    def figure(self) -> Metric:
        return metrics.BY_KEY[self.metric]

    @property
    def ranked(self) -> tuple[str, str]:
        """The one that was ahead, by chance or not, and then the other."""
        return (self.b, self.a) if self.figure.loss(self.difference) > 0 else (self.a, self.b)

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.difference, self.low, self.high)


Pair = tuple[str, Tally, str, Tally]


def compare(pairs: Iterable[Pair]) -> list[Comparison]:
    found: list[Comparison] = []
    tests: list[tuple[Sequence[float], float]] = []
    for a, tally_a, b, tally_b in pairs:
        latencies = paired(tally_a, tally_b, metrics.LATENCY)[0]
        latency = fmean(latencies) if latencies else 0.0
        for metric in metrics.COMPARED:
            of_a, of_b = paired(tally_a, tally_b, metric)
            if not of_a:
                continue
            differences = gaps(of_a, of_b)
            estimator = stats.share_difference if metric.unit == "share" else stats.mean
            estimate = estimator(differences)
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
            )
            found.append(comparison)
            tests.append((differences, latency))

    tested = sum(comparison.p is not None for comparison in found)
    corrected = stats.holm([comparison.p for comparison in found])
    for comparison, p, (differences, latency) in zip(found, corrected, tests, strict=True):
        comparison.p = p
        gap, least = abs(comparison.difference), _resolution(comparison)
        trivial = _trivial_gap(comparison, latency)
        low = -math.inf if comparison.low is None else comparison.low
        high = math.inf if comparison.high is None else comparison.high
        if p is not None and p <= stats.ALPHA and (low > least or high < -least):
            comparison.significant, comparison.better = True, comparison.ranked[0]
            comparison.verdict = "trivial" if gap < trivial else "real"
        elif comparison.verdict == "identical":
            continue
        elif max(-low, high) < trivial and comparison.tasks >= FEWEST_ALIKE_TASKS:
            comparison.verdict = "alike"
        elif gap > least:
            comparison.more_tasks = stats.more_tasks_needed(differences, tested)
    return found


def gaps(first: Iterable[float], second: Iterable[float]) -> Sequence[float]:
    """Differences, with those that only rounding makes set to zero."""
    pairs = zip(first, second, strict=True)
    return array("d", (0.0 if math.isclose(a, b) else a - b for a, b in pairs))


def _resolution(comparison: Comparison) -> float:
    is_time = comparison.figure.unit == "ms"
    return RESOLUTION * min(comparison.mean_a, comparison.mean_b) if is_time else 0.0


def _trivial_gap(comparison: Comparison, latency: float) -> float:
    """Any gap below this is too small to matter."""
    if comparison.figure.unit == "share":
        return TRIVIAL_POINTS
    gap = TRIVIAL_SHARE * max(comparison.mean_a, comparison.mean_b)
    if comparison.figure.unit == "ms":
        return max(gap, TRIVIAL_MS, TRIVIAL_SHARE_OF_LATENCY * latency)
    return gap
