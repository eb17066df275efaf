"""Results by tag. They get intervals but no verdict, since some of many tags differ by chance."""

from msgspec import Struct

from babi_bench.report.analysis import metrics, stats
from babi_bench.report.analysis.metrics import Metric
from babi_bench.report.analysis.run import Run
from babi_bench.report.analysis.stats import Estimate
from babi_bench.report.analysis.tally import Tally

MAX_TAGS = 200


class TagFigures(Struct, kw_only=True):
    """Counts are of all its trials. Rates and scores are over the tasks that all have."""

    tasks: int
    passed: int
    failed: int
    errors: int
    pass_rate: Estimate | None
    scores: dict[str, Estimate]


def by_tag(run: Run) -> dict[str, dict[str, TagFigures]]:
    """For the tags with the most tasks, each contestant's figures."""
    largest = sorted(run.tags, key=lambda tag: (-len(run.tags[tag]), tag))[:MAX_TAGS]
    shared = {}
    for metric in (metrics.PASS_RATE, *run.scores) if largest else ():
        own = [tasks for tally in run.tallies.values() if (tasks := tally.tasks_with(metric))]
        shared[metric] = set.intersection(*own) if own else set()
    return {
        tag: {name: _figures(t, run.tags[tag], shared) for name, t in run.tallies.items()}
        for tag in sorted(largest)
    }


def _figures(tally: Tally, tasks: set[int], shared: dict[Metric, set[int]]) -> TagFigures:
    def mean(metric: Metric) -> Estimate | None:
        values, counts = tally.task_values(metric), tally.sums(metric)[1]
        found = [values[task] for task in tasks & shared[metric] if counts[task]]
        return stats.share(found) if found else None

    (passes, tries), errors = tally.sums(metrics.PASS_RATE), tally.sums(metrics.ERROR_RATE)[0]
    passed = int(sum(passes[task] for task in tasks))
    return TagFigures(
        tasks=len(tasks & shared[metrics.PASS_RATE]),
        passed=passed,
        failed=sum(tries[task] for task in tasks) - passed,
        errors=int(sum(errors[task] for task in tasks)),
        pass_rate=mean(metrics.PASS_RATE),
        scores={m.score_name: found for m in shared if m.unit == "score" and (found := mean(m))},
    )
