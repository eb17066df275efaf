"""The first screen, in plain words: which to use, and whether the difference is real."""

from collections.abc import Iterator

from babi_bench.report.analysis import metrics
from babi_bench.report.analysis.comparisons import Comparison
from babi_bench.report.analysis.figures import Figures
from babi_bench.report.analysis.metrics import Metric, counted, listed
from babi_bench.report.analysis.stats import Estimate
from babi_bench.report.analysis.summary import Advice, Summary
from babi_bench.report.content.why import MAX_RIVALS, overhead_a_call, why
from babi_bench.runs.records import Manifest

FEWEST_TELLING_TASKS = 10
MAX_TASKS_WORTH_NAMING = 100_000
DOUBTFUL_POINTS = 0.05
"""An unproven lead in the pass rate that is too large to give up for money or time."""
UNFELT_MS_A_CALL = 10
"""1% of a model call that takes a second."""


def model_words(manifest: Manifest) -> str:
    if manifest.model_kind == "scripted":
        return "Scripted model: it measures the frameworks, and says nothing of intelligence."
    models = listed(list(dict.fromkeys(entry.model for entry in manifest.contestants)))
    if manifest.model_kind == "replay":
        return f"Replay of {models}: the replies are recorded ones, and model time is not real."
    return f"Live model: {models}{f' at {manifest.provider}' * bool(manifest.provider)}."


def advise(summary: Summary) -> Advice:
    scored = {name: f for name, f in summary.backends.items() if f.pass_rate is not None}
    if not scored:
        cause = "every trial ended in an error" if summary.finished_trials else "no trial finished"
        return Advice([], f"No result: {cause}.")
    if len(summary.backends) == 1:
        ((name, figures),) = scored.items()
        total = counted(figures.passed + figures.failed, "trial")
        errors = f", and {figures.errors:,} more ended in an error" * bool(figures.errors)
        return Advice([name], f"{name} passed {figures.passed:,} of {total}{errors}.")
    if len(scored) == 1:
        return Advice([], f"No comparison: only {listed(list(scored))} has a result.")
    causes = list(why(summary))
    if not any(figures.passed for figures in scored.values()):
        return Advice([], "No contestant passed a task, so none can be advised.", causes=causes)

    use, reasons = list(scored), []
    lost_on: dict[str, Metric] = {}
    for metric in _weighed(summary):  # At each, those that are really worse drop out.
        if beaten := _beaten(summary, metric, use):
            use = [name for name in use if name not in beaten]
            leader = _ranking(summary, metric, use)[0]
            use.sort(key=lambda name: name != leader)
            lost_on |= dict.fromkeys(beaten, metric)
            reasons.append(_reason(scored, metric, leader, beaten))
    evidence = list(_evidence(summary, use[0]))

    if lead := _unproven_lead(summary, use):
        ahead, pick = lead.ranked
        gap = metrics.PASS_RATE.show_gap(abs(lead.difference))
        reasons.append(f"But {ahead} passed more, by {gap}, which may or may not be chance.")
        if abs(lead.difference) >= DOUBTFUL_POINTS and lost_on[ahead] is not metrics.PASS_RATE:
            merit = "is faster" if lost_on[ahead].unit == "ms" else "is cheaper"
            headline = f"No clear choice: {pick} {merit}, but {ahead} may pass more tasks."
            return Advice([*use, ahead], headline, reasons, evidence, causes)
    return Advice(use, _headline(summary, use, lost_on), reasons, evidence, causes)


def _headline(summary: Summary, use: list[str], lost_on: dict[str, Metric]) -> str:
    few = summary.tasks < FEWEST_TELLING_TASKS
    if not lost_on:
        if few and not any(c.significant for c in summary.comparisons):
            return "No difference is shown, but the tasks are too few to rule one out."
        return "No difference that matters is shown."
    if len(use) > 1:
        why_not = "the tasks are too few to choose" if few else "no gap that matters is shown"
        return f"Use {listed(use, 'or')}: {why_not} between them."
    # A live run weighs a gap against the model's real wait. Here that wait has to be supposed.
    own = overhead_a_call(summary.backends[use[0]])
    close = [
        name
        for name, metric in lost_on.items()
        if metric.unit == "ms"
        and ":stock" not in name  # It can lose data, which only the fault suite would show.
        and own is not None
        and (other := overhead_a_call(summary.backends[name])) is not None
        and other - own < UNFELT_MS_A_CALL
    ]
    if close and summary.model_kind != "live":
        return (
            f"{use[0]} is the fastest, but {listed(close, 'or')} will do as well:"
            " the gap is under 1% of a one-second model call."
        )
    return f"Use {use[0]}."


def _weighed(summary: Summary) -> list[Metric]:
    """Without a real model's wait, latency adds only the shared tools' noise to overhead."""
    all_timed = all(figures.overhead_ms is not None for figures in summary.backends.values())
    skipped = metrics.LATENCY if summary.model_kind != "live" and all_timed else None
    return [metric for metric in metrics.COMPARED if metric is not skipped]


def _is_fact(summary: Summary, comparison: Comparison) -> bool:
    """With fixed replies, a failed task is the contestant's doing and not chance."""
    fixed = summary.model_kind != "live" and comparison.figure is metrics.PASS_RATE
    return fixed and bool(comparison.difference)


def _ranking(summary: Summary, metric: Metric, names: list[str]) -> list[str]:
    """Best first, and last those that lack the figure."""
    found = {name: summary.backends[name].estimate(metric) for name in names}
    losses = {name: metric.loss(known.value) for name, known in found.items() if known}
    return sorted(names, key=lambda name: losses.get(name, float("inf")))


def _beaten(summary: Summary, metric: Metric, names: list[str]) -> list[str]:
    ranking = _ranking(summary, metric, names)
    among = [c for c in summary.comparisons if c.figure is metric and {c.a, c.b} <= {*names}]
    beaten = {c.ranked[1] for c in among if _is_fact(summary, c)}
    if not beaten:
        beaten = {c.ranked[1] for c in among if c.verdict == "real" and c.better == ranking[0]}
        # One that did worse than a proven loser is not to be advised for being erratic too.
        first = min(map(ranking.index, beaten), default=len(ranking))
        beaten |= {name for name in ranking[first:] if summary.backends[name].estimate(metric)}
    return [name for name in ranking if name in beaten] if len(beaten) < len(names) else []


def _unproven_lead(summary: Summary, use: list[str]) -> Comparison | None:
    """The most by which one that dropped out passed more often than the first that is left."""
    leads = [
        c
        for c in summary.comparisons
        if c.figure is metrics.PASS_RATE
        and c.difference
        and c.ranked[0] not in use
        and c.ranked[1] == use[0]
    ]
    return max(leads, key=_size, default=None)


def _reason(scored: dict[str, Figures], metric: Metric, leader: str, beaten: list[str]) -> str:
    def brief(figures: Figures) -> str:
        if metric is metrics.PASS_RATE:
            return f"{figures.passed:,} of {figures.passed + figures.failed:,}"
        estimate = figures.estimate(metric)
        return metric.show(estimate.value if estimate else None)

    others = listed([f"{brief(scored[name])} for {name}" for name in beaten[:MAX_RIVALS]])
    own = brief(scored[leader]) + " a trial" * (metric is not metrics.PASS_RATE)
    return f"{metric.title}: {own} for {leader}, against {others}."


def _evidence(summary: Summary, pick: str) -> Iterator[str]:
    """A sentence for each figure, on the pick and its closest rival in that figure."""
    shown: list[Comparison] = []
    same: dict[str, list[str]] = {"No gap large enough to matter": [], "The same on every task": []}
    alike, identical = same.values()
    for metric in _weighed(summary):
        found = [c for c in summary.comparisons if c.figure is metric and pick in (c.a, c.b)]
        if real := [c for c in found if c.verdict == "real"]:
            if metric is not metrics.CPU or all(c.verdict != "real" for c in shown):
                shown.append(min(real, key=_size))
        elif metric is metrics.CPU or not found:
            continue
        elif open_ones := [c for c in found if c.verdict not in ("identical", "alike")]:
            shown.append(max(open_ones, key=_size))
        else:
            (alike if any(c.verdict == "alike" for c in found) else identical).append(metric.label)
    for chosen in sorted(shown, key=lambda c: c.verdict != "real" and not _is_fact(summary, c)):
        also = [
            c.ranked[1]
            for c in summary.comparisons
            if c is not chosen
            and (c.metric, c.verdict, c.better) == (chosen.metric, "real", chosen.better)
        ]
        yield _sentence(summary, chosen) + f" It beats {listed(also)} too." * bool(also)
    yield from (f"{words}: {listed(labels)}." for words, labels in same.items() if labels)


def _size(comparison: Comparison) -> float:
    return abs(comparison.difference)


def _sentence(summary: Summary, comparison: Comparison) -> str:
    metric, (first, second) = comparison.figure, comparison.ranked
    low, high = comparison.low, comparison.high
    if comparison.difference < 0 and low is not None and high is not None:
        low, high = -high, -low
    size = metric.with_interval(Estimate(_size(comparison), low, high), gap=True)
    if comparison.tasks < summary.tasks:
        size += f", on the {counted(comparison.tasks, 'task')} with a figure for both"
    if comparison.significant:
        kind = "real" if comparison.verdict == "real" else "real but trivial"
        return f"{metric.title}: {kind}. {first} beats {second} by {size}."
    if _is_fact(summary, comparison):
        return (
            f"{metric.title}: not chance, as the replies were fixed. {first} beats {second}"
            f" on these tasks, by {metric.show_gap(_size(comparison))}."
        )
    always = " on every task," * (comparison.unanimous and comparison.tasks > 1)
    seen = f"{first} was ahead of {second}{always} by {size}"
    seen = seen if comparison.difference else "they were level"
    return f"{metric.title}: no difference shown ({_needed(comparison)}). In this run {seen}."


def verdict_words(comparison: Comparison) -> str:
    """For a table's cell."""
    if comparison.significant:
        trivial = ", but trivially" * (comparison.verdict == "trivial")
        return f"{comparison.better} is better{trivial}"
    if comparison.verdict == "identical":
        return "the same on every task"
    if comparison.verdict == "alike":
        return "no gap large enough to matter"
    return f"no difference shown; {_needed(comparison)}"


def _needed(comparison: Comparison) -> str:
    if comparison.tasks < 2:
        return "one task cannot show one"
    if comparison.more_tasks is None or comparison.more_tasks > MAX_TASKS_WORTH_NAMING:
        return "the gap seen is too small to test"
    return f"about {counted(comparison.more_tasks, 'more task')} would be needed"
