"""A trial's scores, from the checks that can give one."""

from collections import defaultdict
from statistics import fmean
from typing import Any

from babi_bench.runs.records import CheckResult, Trial
from babi_bench.suites.task import Task


def note_scores(trial: Trial, task: Task, results: list[CheckResult]) -> None:
    """With no `results`, the agent failed before its checks. Checks of one name are averaged."""
    values, scored = defaultdict[str, list[float]](list), set[str]()
    for index, check in enumerate(task.checks):
        result = results[index] if results else CheckResult("", False)
        if (name := _score_name(check)) and not result.unmeasured:
            values[name].append(float(result.passed) if result.score is None else result.score)
            if result.score is not None:
                scored.add(name)
    trial.scores = {name: fmean(found) for name, found in values.items() if name in scored}
    trial.implied_scores = {n: fmean(found) for n, found in values.items() if n not in scored}


def _score_name(check: dict[str, Any]) -> str:
    own = "judge" if "judge" in check else check.get("function", "").rpartition(":")[2]
    return str(check.get("name") or own)
