"""Whether one contestant got worse from an old run to a new one."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean, median

from msgspec import Struct

from babi_bench.report.analysis import metrics, stats
from babi_bench.report.analysis.choice import DOUBTFUL_POINTS
from babi_bench.report.analysis.comparisons import gaps
from babi_bench.report.analysis.metrics import Metric
from babi_bench.report.analysis.run import Run, excerpt, machine_load
from babi_bench.report.analysis.stats import Split
from babi_bench.report.analysis.tally import paired, score_metrics
from babi_common.text import count

FEWEST_TIMED_TASKS = 3
LEAST_MS_A_CALL = 1.0
NOTABLE_SLOWDOWN = 1.25
MAX_UNCOMPARED = 0.1
"""The share of results that may be missing before the gate has no verdict."""
TESTS_PER_CONTESTANT = 6
"""The ways for a live contestant to regress, which share the 5% of false alarms."""


class Thresholds(Struct, frozen=True):
    """How much worse is allowed: the pass rate in points, scores from 0 to 1, others in percent."""

    pass_drop: float = 0
    token_rise: float = 10
    cost_rise: float = 10
    slowdown: float = 25
    min_pass_rate: float | None = None
    allow_lost_content: bool = False
    score_drop: float = 0


LIMITED_BY = {
    metrics.TOKENS: "token_rise",
    metrics.COST: "cost_rise",
    metrics.CPU: "slowdown",
    metrics.OVERHEAD: "slowdown",
}


def limit_of(metric: Metric) -> str:
    """The name of its threshold."""
    return "score_drop" if metric.unit == "score" else LIMITED_BY[metric]


class Finding(Struct):
    contestant: str
    subject: str
    """A task, or a figure."""
    text: str


def _are_same_trials(old: Run, new: Run) -> bool:
    """One is a regrade, with no live judge, so only the checks can have changed a result."""
    regrades = [run for run in (old, new) if run.manifest.regrade_of]
    is_same = bool(regrades) and old.manifest.created == new.manifest.created
    return is_same and not any(run.has_live_grader for run in regrades)


class OldAndNew:
    """One contestant in the old run and in the new."""

    def __init__(
        self, old: Run, new: Run, was: str, name: str, limits: Thresholds, contestants: int
    ) -> None:
        self.before, self.after = old.tallies[was], new.tallies[name]
        self.was, self.name, self._limits, self._new = was, name, limits, new
        # A replay has only one reply for each step, even where the recording was live.
        self._fixed = new.has_fixed_results or _are_same_trials(old, new)
        self.scores = score_metrics([self.before, self.after])
        # A live model's stream is read while it is waited for, and a recorded one is not.
        self._same_timing = old.deterministic == new.deterministic
        self._level = stats.ALPHA / ((TESTS_PER_CONTESTANT + len(self.scores)) * contestants)
        self._machine_load = machine_load(new.manifest)

        self._splits: dict[str, Split] = {}
        for task in new.tasks:
            old_passed, old_tries, old_errors = self.before.score(task)
            passed, tries, errors = self.after.score(task)
            if self._fixed and old_tries:  # Only a live provider excuses an error.
                old_tries, tries = old_tries + old_errors, tries + errors
            if old_tries and tries:
                self._splits[task] = Split(old_passed, old_tries, passed, tries)

        # The machine's speed differs between runs, which shows in time that no framework causes.
        # Tools wait for a core, as overhead does, and a local model only computes. CPU time lies
        # between the two: it counts no wait, but grows as programs empty each other's caches.
        tools = self._slowing(metrics.TOOL_TIME)
        local_model = old.deterministic and new.deterministic
        computing = self._slowing(metrics.MODEL_TIME) if local_model else tools
        waiting = max(tools, computing)
        self._drift = {
            metrics.CPU: math.sqrt(waiting * computing),
            metrics.OVERHEAD: waiting,
        }

    def regressions(self) -> Iterator[Finding]:
        yield from self._fixed_results() if self._fixed else self._live_results()
        for metric in filter(self.is_worse, self.scores):
            yield self.moved(metric, "" if self._fixed else ", more than chance")
        for metric in filter(self.is_worse, LIMITED_BY):
            limit = getattr(self._limits, LIMITED_BY[metric])
            yield self.moved(metric, f", more than {limit:g}%")

    def is_worse(self, metric: Metric) -> bool:
        """Past its threshold, and not by chance."""
        if metric is metrics.PASS_RATE:
            splits = list(self._splits.values())
            return self._fall() > 0 and (self._fixed or stats.chance_of_drop(splits) <= self._level)
        if metric.unit == "score":
            falls = self._score_falls(metric)
            return sum(falls) > 1e-9 and (self._fixed or self._is_real(falls))
        if metric in self._drift:
            return self._same_timing and self._is_slower(metric)
        allowed = 1 + getattr(self._limits, LIMITED_BY[metric]) / 100
        before, after = paired(self.before, self.after, metric)
        excess = gaps(after, (value * allowed for value in before))
        return sum(excess) > 0 and (self._fixed or self._is_real(excess))

    def changed_tasks(self) -> Iterator[Finding]:
        return (self._task_finding(task) for task, split in self._splits.items() if split.drop)

    def unproven_fall(self, *, large: bool = False) -> Finding | None:
        """In a live pass rate. Without this, no regression would be taken for an all-clear."""
        if self._fixed or not self._fall() or self.is_worse(metrics.PASS_RATE):
            return None
        if large and self._fall() < DOUBTFUL_POINTS - 1e-9:
            return None
        return self.moved(metrics.PASS_RATE)

    def unproven_scores(self) -> Iterator[Finding]:
        for metric in self.scores:
            fall = fmean(self._score_falls(metric) or [0])
            is_large = fall > 0 and fall + self._limits.score_drop >= DOUBTFUL_POINTS - 1e-9
            if is_large and not self.is_worse(metric):
                yield self.moved(metric)

    def _score_falls(self, metric: Metric) -> Sequence[float]:
        """On each task, beyond what is allowed."""
        before, after = paired(self.before, self.after, metric)
        return gaps(before, (value + min(self._limits.score_drop, 1) for value in after))

    def unjudged(self) -> Iterator[tuple[Metric, str]]:
        """The figures that the runs do not allow to judge, each with the reason."""
        scored = len(paired(self.before, self.after, metrics.PASS_RATE)[0])
        for metric in (metrics.TOKENS, metrics.COST):
            lacking = scored - len(paired(self.before, self.after, metric)[0])
            if lacking > MAX_UNCOMPARED * scored:
                where = metrics.tasks_of(lacking, scored)
                yield metric, f"{metric.title} cannot be judged: a run has no figure on {where}."
        for metric in self.scores:
            had = len(self.before.tasks_with(metric) & self.after.tasks_with(metrics.PASS_RATE))
            kept = len(paired(self.before, self.after, metric)[0])
            if not kept or had - kept > MAX_UNCOMPARED * had:
                yield metric, f"The {metric.label} cannot be judged: one of the runs lacks it."
        if not self._same_timing:
            yield metrics.CPU, "Speed is not judged between a live run and a replay."
        elif len(paired(self.before, self.after, metrics.CPU)[0]) < FEWEST_TIMED_TASKS:
            needed = f"{FEWEST_TIMED_TASKS} timed tasks in both runs"
            yield metrics.CPU, f"Speed is not judged: that needs {needed}."

    @property
    def machine_slowed(self) -> bool:
        return self._same_timing and max(self._drift.values()) >= NOTABLE_SLOWDOWN

    def _broken_tasks(self) -> list[str]:
        """If more broke than is allowed. A task that is fixed makes up for none of them."""
        drops = {task: split.drop for task, split in self._splits.items() if split.drop > 0}
        allowed = self._limits.pass_drop / 100 * len(self._splits)
        return list(drops) if sum(drops.values()) > allowed + 1e-9 else []

    def _fall(self) -> float:
        """In the pass rate, if it is more than is allowed."""
        fall = fmean([split.drop for split in self._splits.values()] or [0])
        return fall if fall > self._limits.pass_drop / 100 + 1e-9 else 0.0

    def _fixed_results(self) -> Iterator[Finding]:
        return map(self._task_finding, self._broken_tasks())

    def _live_results(self) -> Iterator[Finding]:
        splits = self._splits
        if (
            not splits
            and self.before.tasks_with(metrics.PASS_RATE)
            and self.after.outcomes["error"]
        ):
            yield Finding(self.name, "error rate", "every trial now ends in an error")
        elif self._is_real(gaps(*paired(self.after, self.before, metrics.ERROR_RATE))):
            yield self.moved(metrics.ERROR_RATE, ", more than chance")
        if self.is_worse(metrics.PASS_RATE):
            yield self.moved(metrics.PASS_RATE, ", more than chance")
        for task in self._broken_tasks():
            if stats.chance_of_drop([splits[task]]) <= self._level / len(splits):
                yield self._task_finding(task)

    def _is_real(self, rises: Sequence[float], *, continuous: bool = False) -> bool:
        p = stats.p_value(rises, continuous=continuous) if sum(rises) > 0 else None
        return p is not None and p / 2 <= self._level

    def _is_slower(self, metric: Metric) -> bool:
        stretch = self._machine_load if metric is metrics.OVERHEAD else 0
        rises, excess = [], []
        for before, after, cpu, calls in zip(
            self.before.task_values(metric),
            self.after.task_values(metric),
            self.before.task_values(metrics.CPU),
            self.after.task_values(metrics.MODEL_CALLS),
            strict=True,
        ):
            if not math.isnan(before + after):
                # `max` ignores a NaN in second place.
                expected = max(before * self._drift[metric], cpu * stretch)
                margin = max(expected * self._limits.slowdown / 100, LEAST_MS_A_CALL * calls)
                rises.append(after - expected)
                excess.append(after - expected - margin)
        # A burst of other work slows a few tasks, and slower code slows most.
        most = len(excess) >= FEWEST_TIMED_TASKS and median(excess) > 0
        return most and self._is_real(rises, continuous=True)

    def _slowing(self, metric: Metric) -> float:
        before, after = paired(self.before, self.after, metric)
        ratios = [now / was for was, now in zip(before, after, strict=True) if was > 0]
        return max(median(ratios or [1.0]), 1.0)

    def _task_finding(self, task: str) -> Finding:
        text = "passed {}/{}, now {}/{}".format(*self._splits[task])
        trial = self.after.examples["failed"].get(task) or self.after.examples["error"].get(task)
        reason = excerpt(self._new.cause(trial)) if trial else ""
        return Finding(self.name, task, f"{text}: {reason}" if reason else text)

    def moved(self, metric: Metric, how_far: str = "") -> Finding:
        sides = paired(self.before, self.after, metric)
        before, after = (metric.show((median if metric.unit == "ms" else fmean)(v)) for v in sides)
        tasks = count(len(sides[0]), "task")
        return Finding(
            self.name, metric.label, f"went from {before} to {after} on {tasks}{how_far}"
        )
