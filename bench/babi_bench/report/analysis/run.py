"""A run folder, read once and tallied by contestant."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial

from msgspec import Struct

from babi_bench.report.analysis import metrics
from babi_bench.report.analysis.tally import Tally, score_metrics
from babi_bench.runs.folder import TRIALS, RunFolder
from babi_bench.runs.prices import Prices
from babi_bench.runs.records import Grader, Manifest, Trial
from babi_common.errors import InputError
from babi_common.text import count, start_and_end

BUSY = 1.5
"""The `machine_load` from which a report says so."""
LONG_REASON = 400
"""A run folder may have shortened a reason of this length or more."""
_BANNER = re.compile(r"^[=_!-]{5,} ?| [=_!-]{5,}$", re.MULTILINE)
_UNSTABLE = re.compile(r"\b\d+\.\d+ ?s\b|/\d+/workspace")


class GraderFigures(Struct):
    """Totals. None is unknown."""

    model: str
    input_tokens: int | None = 0
    output_tokens: int | None = 0
    cost: float | None = 0.0
    model_ms: float = 0.0


class Run:
    """Runs that share `tasks` can be paired with each other."""

    def __init__(
        self, folder: RunFolder, prices: Prices | None = None, tasks: dict[str, int] | None = None
    ) -> None:
        self.folder, self.manifest = folder, folder.manifest
        self.tasks = {} if tasks is None else tasks
        self.tallies = {entry.name: Tally(self.tasks) for entry in self.manifest.contestants}
        self._contestants = {entry.name: entry for entry in self.manifest.contestants}
        when = None
        with suppress(ValueError):
            when = datetime.fromisoformat(self.manifest.created).astimezone()
        self._price = partial((prices or Prices()).over(folder.manifest.prices).cost, when=when)
        self.tags: dict[str, set[int]] = defaultdict(set)
        """The places of each tag's tasks. As for `--tag`, letter case does not matter."""
        self.grading: dict[Grader, GraderFigures] = {}
        self.probe_trials: list[Trial] = []
        for trial in self.trials(with_probes=True):
            if trial.behaviour:
                self.probe_trials.append(trial)
                continue
            if trial.outcome == "skipped":
                self.tallies[trial.contestant].skip(trial)
                continue
            try:
                self.tallies[trial.contestant].add(trial, self.cost_of(trial))
                for tag in trial.tags:
                    self.tags[tag.lower()].add(self.tasks[trial.task])
                for role in trial.grading_usage:
                    self._add_grading(role, trial)
            except OverflowError:
                raise self._damaged(trial, "has a figure too large to be real") from None
        self.scores = score_metrics(self.tallies.values())
        self.finished = sum(tally.outcomes.total() for tally in self.tallies.values())
        self.planned = self.manifest.task_count * self.manifest.repeats * len(self.tallies)
        self.planned -= sum(tally.skipped.total() for tally in self.tallies.values())
        self.unfinished = ""
        finished = self.finished + len(self.probe_trials)
        probes = len(self.manifest.probes) * self.manifest.repeats * len(self.tallies)
        if self.manifest.stopped or finished < self.planned + probes:
            done = f"{finished:,} of {count(self.planned + probes, 'trial')}"
            self.unfinished = f"unfinished, with {done}"

    @property
    def deterministic(self) -> bool:
        """Whether the contestants' model answered at once, with fixed replies."""
        return self.manifest.model_kind != "live"

    @property
    def has_fixed_results(self) -> bool:
        """Whether no live model took part, so that a result is no matter of chance."""
        # A regrade keeps what the graders of its run happened to say.
        was_graded = self.manifest.regrade_of and self.manifest.graders
        return self.deterministic and not (self.has_live_grader or was_graded)

    @property
    def has_live_grader(self) -> bool:
        return any(grader.is_live for grader in self.manifest.graders.values())

    def _add_grading(self, role: Grader, trial: Trial) -> None:
        if (grader := self.manifest.graders.get(role)) is None:
            raise self._damaged(trial, f"has a {role}, which the manifest lacks")
        spent = self.grading.setdefault(role, GraderFigures(grader.model))
        spent.model_ms += trial.grading_ms.get(role, 0)
        by_model = trial.grading_usage[role]
        if by_model is None or spent.input_tokens is None or spent.output_tokens is None:
            spent.input_tokens = spent.output_tokens = spent.cost = None
            return
        for model, usage in by_model.items():
            spent.input_tokens += usage.input_tokens
            spent.output_tokens += usage.output_tokens
            if spent.cost is not None:
                cost = self._price(model, usage, grader.provider)
                spent.cost = None if cost is None else spent.cost + cost

    def trials(self, *, with_probes: bool = False) -> Iterator[Trial]:
        for trial in self.folder.trials():
            if trial.contestant not in self.tallies:
                raise self._damaged(trial, f"names {trial.contestant!r}, which the manifest lacks")
            if with_probes or not (trial.behaviour or trial.outcome == "skipped"):
                yield trial

    def cost_of(self, trial: Trial) -> float | None:
        if not trial.usage:
            return None
        provider_of = self._contestants[trial.contestant].provider_of
        total, calls = 0.0, trial.model_calls // max(len(trial.usage), 1)
        for model, usage in trial.usage.items():
            if (cost := self._price(model, usage, provider_of(model), calls=calls)) is None:
                return None
            total += cost
        return total

    def cause(self, trial: Trial) -> str:
        """The complete text that a trial's `reason` may be only a part of."""
        if len(trial.reason) < LONG_REASON:
            return trial.reason
        detail = self.folder.detail(trial)
        checks = sorted(detail.checks, key=lambda check: check.unmeasured)
        failed = (f"{check.check}: {check.detail}" for check in checks if not check.passed)
        return detail.error or next(failed, trial.reason)

    def own_tasks(self) -> set[str]:
        """Those of `tasks` that this run has a trial of."""
        places = set().union(*(t.tasks_with(metrics.ERROR_RATE) for t in self.tallies.values()))
        return {task for task, place in self.tasks.items() if place in places}

    def tasks_by_interest(self, most: int) -> list[str]:
        """Tasks on which results differ, then those that went wrong for all, then the rest."""

        def rank(task: str) -> tuple[int, str]:
            scores = [tally.score(task) for tally in self.tallies.values()]
            rates = {
                passed / (scored + errors) for passed, scored, errors in scores if scored + errors
            }
            return (0 if len(rates) > 1 else 2 if rates == {1} else 1), task

        return sorted(self.tasks, key=rank)[:most]

    def samples(self, tasks: Collection[str]) -> dict[str, dict[str, list[Trial]]]:
        """For each task and contestant, the first trial of each way to end, failures first."""

        def rank(trial: Trial) -> tuple[int, int]:
            return ("failed", "passed", "error").index(trial.outcome), trial.repeat

        chosen: dict[str, dict[str, dict[object, Trial]]] = {
            task: {name: {} for name in self.tallies} for task in tasks
        }
        for trial in self.trials():
            if trial.task in chosen:
                found = chosen[trial.task][trial.contestant]
                ending = trial.outcome, comparable(trial.reason)
                found[ending] = min(found.get(ending, trial), trial, key=rank)
        return {
            task: {name: sorted(found.values(), key=rank) for name, found in sides.items() if found}
            for task, sides in chosen.items()
        }

    def _damaged(self, trial: Trial, cause: str) -> InputError:
        path = self.folder.path / TRIALS
        return InputError(f"{path} is damaged: a trial of the task {trial.task} {cause}.")


def excerpt(cause: str, length: int = 600) -> str:
    return start_and_end(_BANNER.sub("", cause).strip(), length)


def comparable(reason: str) -> str:
    """Without what differs in every trial: how long a test took, and the workspace's number."""
    return _UNSTABLE.sub("", reason)


def machine_load(manifest: Manifest) -> float:
    """How many programs wanted each core as the run began, the run included. 0 if at most one."""
    match manifest.machine:
        case {"load": int(load) | float(load), "cores": int(cores)} if load + 1 > cores > 0:
            return (load + 1) / cores
    return 0.0
