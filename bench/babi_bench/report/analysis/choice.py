"""Which contestants the evidence leaves, and whether that depends on leaving their errors out."""

from collections import Counter
from typing import NamedTuple

from babi_bench.report.analysis import metrics
from babi_bench.report.analysis.comparisons import Comparison
from babi_bench.report.analysis.metrics import Metric
from babi_bench.report.analysis.run import Run
from babi_bench.report.analysis.summary import Summary, all_pairs

DOUBTFUL_POINTS = 0.05
"""An unproven gap in the pass rate that is too large to ignore."""


class Choice(NamedTuple):
    use: list[str]
    """The leader first."""
    lost_on: dict[str, Metric]
    """The figure on which each of the others dropped out."""


class Chooser:
    """Uses paired comparisons only, so that no contestant gains from a task that it lacks."""

    def __init__(self, summary: Summary, run: Run) -> None:
        self._tallies, self._comparisons = run.tallies, summary.comparisons
        self._strict_comparisons: dict[str, list[Comparison]] = {}
        self.fixed, self._are_facts = run.deterministic, run.has_fixed_results
        # Without a real model's wait, latency adds only the shared tools' noise to overhead.
        # With one, overhead and CPU time matter only as far as they show in the latency.
        all_timed = all(figures.overhead_ms is not None for figures in summary.backends.values())
        skipped = metrics.LATENCY if self.fixed and all_timed else None
        self.shown = [metric for metric in summary.compared_metrics if metric is not skipped]
        negligible = () if self.fixed else (metrics.OVERHEAD, metrics.CPU)
        self._weighed = [metric for metric in self.shown if metric not in negligible]

    def is_fact(self, comparison: Comparison) -> bool:
        """With fixed replies, a failed task is the contestant's doing and not chance."""
        return self._are_facts and comparison.figure.is_quality and bool(comparison.difference)

    def _holds(self, comparison: Comparison) -> bool:
        return comparison.verdict == "real" or self.is_fact(comparison)

    def choose(self, names: list[str], comparisons: list[Comparison] | None = None) -> Choice:
        """At each figure in turn, those that are really worse drop out."""
        use, lost_on, comparisons = names, dict[str, Metric](), comparisons or self._comparisons
        for metric in self._weighed:
            gaps = [
                c
                for c in comparisons
                if c.figure is metric and c.difference and {c.a, c.b} <= {*use}
            ]
            if metric.unit == "score":  # No score outweighs another.
                won = {c.ranked for c in comparisons if c.figure.unit == "score" and self._holds(c)}
                gaps = [c for c in gaps if c.ranked[::-1] not in won]
            beaten = {c.ranked[1] for c in gaps if self._holds(c)}
            # One that did worse than a proven loser is not to be advised for being erratic too.
            beaten |= {c.ranked[1] for c in gaps if c.ranked[0] in beaten}
            if 0 < len(beaten) < len(use):
                leads = Counter(c.ranked[0] for c in gaps)
                ranking = sorted(use, key=leads.__getitem__, reverse=True)
                use = [name for name in ranking if name not in beaten]
                lost_on |= {name: metric for name in ranking if name in beaten}
        return Choice(use, lost_on)

    def doubted(self, choice: Choice) -> list[str]:
        """Those that would lose their place or their lead if their own errors were failures."""

        def holds(name: str) -> bool:
            use = self.choose([*choice.use, *choice.lost_on], self._strict(name)).use
            overtaken = any(
                self.strict_lead(name, rival) < -DOUBTFUL_POINTS + 1e-9
                and self.strict_lead(name, rival) < _lead(self._comparisons, name, rival)
                for rival in choice.lost_on
            )
            return name in use and {*use} <= {*choice.use} and not overtaken

        return [n for n in choice.use if self._tallies[n].outcomes["error"] and not holds(n)]

    def safer(self, names: list[str], doubted: list[str]) -> list[str]:
        """The choice among those that pass more than the doubted, errors being failures."""
        ahead = [n for n in names if all(self.strict_lead(other, n) < 0 for other in doubted)]
        choice = self.choose(ahead)
        doubted = self.doubted(choice)
        return self.safer(ahead, doubted) if doubted else choice.use

    def strict_lead(self, name: str, rival: str) -> float:
        """How much more often `name` passes, if its own errors are failures."""
        return _lead(self._strict(name), name, rival)

    def _strict(self, name: str) -> list[Comparison]:
        if not self._tallies[name].outcomes["error"]:
            return self._comparisons
        if name not in self._strict_comparisons:
            tallies = self._tallies | {name: self._tallies[name].with_errors_as_failures()}
            self._strict_comparisons[name] = all_pairs(tallies, live=not self.fixed)
        return self._strict_comparisons[name]


def _lead(comparisons: list[Comparison], name: str, rival: str) -> float:
    for c in comparisons:
        if c.figure is metrics.PASS_RATE and {c.a, c.b} == {name, rival}:
            return c.difference if c.a == name else -c.difference
    return 0.0
