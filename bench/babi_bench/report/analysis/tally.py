"""One contestant's trials, as columns of numbers: about 140 bytes a trial."""

import copy
import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import compress
from statistics import median

from babi_bench.report.analysis import metrics
from babi_bench.report.analysis.flows import StepTally
from babi_bench.report.analysis.metrics import Metric
from babi_bench.runs.records import NOT_APPLICABLE, Trial
from babi_common.events import Usage

MAX_EXAMPLES = 200
"""Of failures, errors and strays, for each contestant. The rest are only counted."""
MAX_SCORES = 20
MAX_VALUE = 1e15
_OF_ERRORS = (metrics.ERROR_RATE, metrics.STRICT_PASS_RATE)
_DISTURBED_BY = {
    metrics.OVERHEAD: metrics.OVERHEAD,
    metrics.OVERHEAD_A_CALL: metrics.OVERHEAD_A_CALL,
    metrics.CPU: metrics.CPU,
    metrics.LATENCY: metrics.OVERHEAD,
}
"""Overhead and CPU time are so small that one pause of the machine would outweigh a task's other
repeats. A pause that is left out of the overhead leaves the latency too, so that the parts sum."""


class Tally:
    """NaN stands for a figure that was not measured. Trials that ended in an error are left out."""

    def __init__(self, tasks: dict[str, int]) -> None:
        self._tasks = tasks
        self._task_of_trial = array("I")
        self._columns = {metric: array("d") for metric in metrics.ALL}
        self._scores: dict[str, tuple[array[int], array[float]]] = {}
        """Trials and their values. Sparse, since each task may have a function of its own."""
        self._errors_are_failures = False
        self._by_task: dict[Metric, tuple[Sequence[float], Sequence[int]]] = {}
        self._task_values: dict[Metric, Sequence[float]] = {}
        self.outcomes: Counter[str] = Counter()
        self.scored: Counter[str] = Counter()
        """How many trials were given each score. An implied one does not count."""
        self.unchecked = self.incomplete = 0
        """Trials with no check, and trials with a check that was not made."""
        self.unmeasured: Counter[str] = Counter()
        self.verdicts: dict[str, Counter[str]] = defaultdict(Counter)
        self.steps: dict[tuple[str, str], StepTally] = defaultdict(StepTally)
        self.usage: dict[str, Usage] = defaultdict(Usage)
        self.model_calls = self.unmetered = 0
        self.cost: float | None = 0.0
        self.peak_memory_mb: float | None = None
        self.notes: Counter[str] = Counter()
        self.skipped: Counter[str] = Counter()
        """By task."""
        self.problem_counts: Counter[str] = Counter()
        self.examples: dict[str, dict[str, Trial]] = {"failed": {}, "error": {}, "strayed": {}}

    def add(self, trial: Trial, cost: float | None) -> None:
        self._task_of_trial.append(self._tasks.setdefault(trial.task, len(self._tasks)))
        self.outcomes[trial.outcome] += 1
        self.model_calls += trial.model_calls
        self.unchecked += trial.unchecked
        if trial.scores or trial.implied_scores or trial.unmeasured:
            self._add_grades(trial)
        tokens = None
        if trial.usage is not None:
            tokens = sum(used.input_tokens + used.output_tokens for used in trial.usage.values())
            for model, used in trial.usage.items():
                self.usage[model] += used
        # A request that a provider refused is not billed, so it leaves the totals known.
        if trial.usage or (trial.usage is None and trial.model_calls):
            self.unmetered += trial.usage is None
            self.cost = None if cost is None or self.cost is None else self.cost + cost
        if trial.peak_memory_mb is not None:
            self.peak_memory_mb = max(self.peak_memory_mb or 0, trial.peak_memory_mb)
        for note in trial.notes:
            self.notes[note] += 1
        if trial.verdict:
            self.verdicts[trial.task][trial.verdict] += 1
        if trial.outcome != "passed":
            self._keep(trial.outcome, trial)
        if trial.strayed:
            self._keep("strayed", trial)
        if trial.outcome != "error":
            for step in trial.flow_steps:
                self.steps[trial.task, step.name].add(step)

        passed = trial.outcome == "passed"
        values: dict[Metric, float | None] = {
            metrics.PASS_RATE: passed,
            metrics.STRICT_PASS_RATE: passed,
            metrics.ERROR_RATE: trial.outcome == "error",
            metrics.TOKENS: tokens,
            metrics.COST: cost,
        }
        for metric in (metrics.MODEL_CALLS, metrics.TOOL_CALLS, *metrics.TIMES):
            values[metric] = getattr(trial, metric.key)
        if trial.overhead_ms is not None and trial.model_calls:
            values[metrics.OVERHEAD_A_CALL] = trial.overhead_ms / trial.model_calls
        for metric, column in self._columns.items():
            value = values.get(metric)
            if value is not None and abs(value) > MAX_VALUE:
                raise OverflowError(metric.key)
            column.append(math.nan if value is None else value)

    def skip(self, trial: Trial) -> None:
        self.skipped[trial.task] += 1
        self.verdicts[trial.task][NOT_APPLICABLE] += 1

    def _add_grades(self, trial: Trial) -> None:
        self.scored.update(trial.scores.keys())
        self.unmeasured.update(trial.unmeasured)
        self.incomplete += bool(trial.unmeasured)
        for name, value in (trial.implied_scores | trial.scores).items():
            if name not in self._scores:
                self._scores[name] = array("I"), array("d")
            self._scores[name][0].append(len(self._task_of_trial) - 1)
            self._scores[name][1].append(value)

    def _keep(self, kind: str, trial: Trial) -> None:
        self.problem_counts[kind] += 1
        if len(self.examples[kind]) < MAX_EXAMPLES:
            self.examples[kind].setdefault(trial.task, trial)

    def with_errors_as_failures(self) -> "Tally":
        """The same trials, with the errors and what they spent in each task's figures."""
        strict = copy.copy(self)
        strict._errors_are_failures, strict._by_task, strict._task_values = True, {}, {}
        return strict

    def values(self, metric: Metric, tasks: Container[int]) -> list[float]:
        """Each trial's figure, on the tasks in these places."""
        return [value for task, value in self._measured(metric) if task in tasks]

    def tasks_with(self, metric: Metric) -> set[int]:
        """The places of the tasks that have this figure."""
        return set(compress(range(len(self._tasks)), self.sums(metric)[1]))

    def sums(self, metric: Metric) -> tuple[Sequence[float], Sequence[int]]:
        """For each task of the run, the sum over its repeats and how many were measured."""
        if metric not in self._by_task:
            sums, counts = array("d", [0]) * len(self._tasks), array("I", [0]) * len(self._tasks)
            for task, value in self._measured(metric):
                sums[task] += value
                counts[task] += 1
            self._by_task[metric] = sums, counts
        return self._by_task[metric]

    def task_values(self, metric: Metric) -> Sequence[float]:
        """One figure for each task of the run: the mean of its repeats, less any pause."""
        if metric not in self._task_values:
            sums, counts = self.sums(metric)
            pauses = self._pauses(_DISTURBED_BY[metric]) if metric in _DISTURBED_BY else {}
            means = (
                (total - pauses.get(task, 0)) / count if count else math.nan
                for task, (total, count) in enumerate(zip(sums, counts, strict=True))
            )
            self._task_values[metric] = array("d", means)
        return self._task_values[metric]

    def _pauses(self, metric: Metric) -> dict[int, float]:
        """For each task, what to take from the sum of its repeats to leave their median."""
        repeats: dict[int, list[float]] = defaultdict(list)
        if max(self.sums(metric)[1], default=0) > 2:
            for task, value in self._measured(metric):
                repeats[task].append(value)
        return {task: sum(found) - median(found) * len(found) for task, found in repeats.items()}

    def _measured(self, metric: Metric) -> Iterator[tuple[int, float]]:
        errors = self._columns[metrics.ERROR_RATE]
        counts_errors = self._errors_are_failures or metric in _OF_ERRORS
        column = self._score_column(metric) if metric.unit == "score" else self._columns[metric]
        for task, value, error in zip(self._task_of_trial, column, errors, strict=True):
            if (counts_errors or not error) and not math.isnan(value):
                yield task, value

    def _score_column(self, metric: Metric) -> Sequence[float]:
        """Where errors count, they score 0."""
        errors = self._columns[metrics.ERROR_RATE]
        column = array("d", (0.0 if error else math.nan for error in errors))
        for trial, value in zip(*self._scores.get(metric.score_name, ((), ())), strict=True):
            column[trial] = 0.0 if errors[trial] else value
        return column

    def score(self, task: str) -> tuple[int, int, int]:
        """A task's trials that passed, that were scored, and that ended in an error."""
        if (place := self._tasks.get(task)) is None:
            return 0, 0, 0
        passed, scored = self.sums(metrics.PASS_RATE)
        return int(passed[place]), scored[place], int(self.sums(metrics.ERROR_RATE)[0][place])


def score_metrics(tallies: Iterable[Tally]) -> list[Metric]:
    """The scores that the most trials have, by name."""
    counts = sum((tally.scored for tally in tallies), Counter[str]())
    names = sorted(counts, key=lambda name: (-counts[name], name))[:MAX_SCORES]
    return [metrics.score(name) for name in sorted(names)]


def paired(a: Tally, b: Tally, metric: Metric) -> tuple[list[float], list[float]]:
    """Each one's figure for each task that both have a figure for."""
    both = zip(a.task_values(metric), b.task_values(metric), strict=True)
    pairs = [(first, second) for first, second in both if not math.isnan(first + second)]
    return [first for first, _ in pairs], [second for _, second in pairs]
