"""Paired comparisons of contestants, corrected together."""

import math
from array import array
from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from babi_bench.report import metrics, stats
from babi_bench.report.metrics import Metric
from babi_bench.report.stats import Estimate
from babi_bench.report.tally import Tally, paired

RESOLUTION = 0.03
"""Two processes that run the same code differ in speed by about this share, on every task."""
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
    verdict: Literal["real", "trivial", "not shown", "identical"] = "not shown"
    better: str | None = None
    more_tasks: int | None = None
    tasks: int
    mean_a: float
    mean_b: float

    @property
    def worse(self) -> str:
        return self.b if self.better == self.a else self.a

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.difference, self.low, self.high)


Pair = tuple[str, Tally, str, Tally]


def compare(
    pairs: Iterable[Pair], compared: Sequence[Metric] = metrics.COMPARED
) -> list[Comparison]:
    found: list[Comparison] = []
    tests: list[tuple[Sequence[float], float]] = []
    for a, tally_a, b, tally_b in pairs:
        latencies = paired(tally_a, tally_b, metrics.LATENCY)[0]
        latency = stats.average(latencies) if latencies else 0.0
        for metric in compared:
            of_a, of_b = paired(tally_a, tally_b, metric)
            if not of_a:
                continue
            differences = gaps(of_a, of_b)
            estimate = (stats.share_difference if metric.unit == "share" else stats.mean)(
                differences
            )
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
                mean_a=stats.average(of_a),
                mean_b=stats.average(of_b),
            )
            found.append(comparison)
            tests.append((differences, latency))

    tested = sum(comparison.p is not None for comparison in found)
    corrected = stats.holm([comparison.p for comparison in found])
    for comparison, p, (differences, latency) in zip(found, corrected, tests, strict=True):
        comparison.p = p
        if p is not None and p <= stats.ALPHA and _is_resolved(comparison):
            comparison.significant = True
            comparison.verdict = "trivial" if _is_trivial(comparison, latency) else "real"
            a_is_better = (comparison.difference > 0) == (comparison.metric == "pass_rate")
            comparison.better = comparison.a if a_is_better else comparison.b
        elif abs(comparison.difference) > _resolution(comparison):
            comparison.more_tasks = stats.more_tasks_needed(differences, tested)
    return found


def gaps(first: Iterable[float], second: Iterable[float]) -> Sequence[float]:
    """Differences, with those that only rounding makes set to zero."""
    pairs = zip(first, second, strict=True)
    return array("d", (0.0 if math.isclose(a, b) else a - b for a, b in pairs))


def _resolution(comparison: Comparison) -> float:
    is_time = metrics.BY_KEY[comparison.metric].unit == "ms"
    return RESOLUTION * min(comparison.mean_a, comparison.mean_b) if is_time else 0.0


def _is_resolved(comparison: Comparison) -> bool:
    low, high, least = comparison.low, comparison.high, _resolution(comparison)
    return low is not None and high is not None and (low > least or high < -least)


def _is_trivial(comparison: Comparison, latency: float) -> bool:
    gap, unit = abs(comparison.difference), metrics.BY_KEY[comparison.metric].unit
    if unit == "share":
        return gap < TRIVIAL_POINTS
    if unit == "ms" and gap < max(TRIVIAL_MS, TRIVIAL_SHARE_OF_LATENCY * latency):
        return True
    return gap < TRIVIAL_SHARE * max(comparison.mean_a, comparison.mean_b)
