"""The first screen, in plain words: which to use, whether the difference is real, and why."""

from collections import Counter

from babi_bench.report import metrics
from babi_bench.report.comparisons import Comparison
from babi_bench.report.figures import Figures
from babi_bench.report.metrics import Metric, counted, number
from babi_bench.report.stats import Estimate
from babi_bench.report.summary import Advice, Summary
from babi_bench.report.wire import Wire
from babi_bench.runs.records import Manifest

MAX_RIVALS = 4
FEWEST_TELLING_TASKS = 10
MAX_TASKS_WORTH_NAMING = 100_000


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
        return Advice([name], f"{name} passed {figures.passed:,} of {total}.")
    if len(scored) == 1:
        return Advice([], f"No comparison: only {listed(list(scored))} has a result.")
    if not any(figures.passed for figures in scored.values()):
        return Advice(
            [], "No contestant passed a task, so none can be advised.", [], [], _why(summary)
        )

    use, reasons = _choose(summary, scored)
    if len(use) == 1:
        headline = f"Use {use[0]}."
    elif len(use) < len(scored):
        headline = f"Use {listed(use, 'or')}: no difference that matters is shown between them."
    elif summary.tasks < FEWEST_TELLING_TASKS and not any(
        c.significant for c in summary.comparisons
    ):
        headline = "No difference is shown, but the tasks are too few to rule one out."
    else:
        headline = "No difference that matters is shown."
    return Advice(use, headline, reasons, _evidence(summary, use[0]), _why(summary))


def _choose(summary: Summary, scored: dict[str, Figures]) -> tuple[list[str], list[str]]:
    """Results first, then money, then time: at each, those that are really worse drop out."""
    left, reasons = list(scored), []
    rates = {(c.a, c.b): c for c in summary.comparisons if c.metric == "pass_rate"}
    for metric in _weighed(summary):
        among = [c for c in summary.comparisons if c.metric == metric.key and {c.a, c.b} <= {*left}]
        if metric is metrics.PASS_RATE and summary.model_kind != "live":
            # With fixed replies, a failed task is the contestant's doing and not chance.
            beaten = {c.a if c.difference < 0 else c.b for c in among if c.difference}
        else:
            leader = _leader(metric, {name: scored[name] for name in left})
            beaten = {c.worse for c in among if c.verdict == "real" and c.better == leader}
        if not beaten or beaten == set(left):
            continue
        left = [name for name in left if name not in beaten]
        best = _leader(metric, {name: scored[name] for name in left})
        left.sort(key=lambda name: name != best)
        rivals = [name for name in scored if name in beaten]
        own = _brief(metric, scored[left[0]])
        others = listed([f"{_brief(metric, scored[n])} for {n}" for n in rivals[:MAX_RIVALS]])
        per = "" if metric is metrics.PASS_RATE else " a trial"
        title = metric.label[0].upper() + metric.label[1:]
        reasons.append(f"{title}: {own}{per} for {left[0]}, against {others}.")
    for (a, b), rate in rates.items():
        ahead, behind = (a, b) if rate.difference > 0 else (b, a)
        if rate.difference and behind in left and ahead not in left and len(left) == 1:
            gap = metrics.PASS_RATE.show_gap(abs(rate.difference))
            reasons.append(f"But {ahead} passed more, by {gap}, which may or may not be chance.")
    return left, reasons


def _leader(metric: Metric, among: dict[str, Figures]) -> str | None:
    known = {name: found.value for name, f in among.items() if (found := f.estimate(metric))}
    return (max if metric is metrics.PASS_RATE else min)(known, key=known.__getitem__, default=None)


def _weighed(summary: Summary) -> list[Metric]:
    """Without a real model's wait, latency adds only the shared tools' noise to overhead."""
    all_timed = all(figures.overhead_ms is not None for figures in summary.backends.values())
    skipped = metrics.LATENCY if summary.model_kind != "live" and all_timed else None
    return [metric for metric in metrics.COMPARED if metric is not skipped]


def _brief(metric: Metric, figures: Figures) -> str:
    if metric is metrics.PASS_RATE:
        return f"{figures.passed:,} of {figures.passed + figures.failed:,}"
    estimate = figures.estimate(metric)
    return metric.show(estimate.value if estimate else None)


def _evidence(summary: Summary, pick: str) -> list[str]:
    """A sentence for each figure, on the pick and its closest rival in that figure."""
    shown: list[Comparison] = []
    same = []
    for metric in _weighed(summary):
        found = [c for c in summary.comparisons if c.metric == metric.key and pick in (c.a, c.b)]
        differing = [c for c in found if c.verdict != "identical"]
        if found and not differing:
            same.append(metric.label)
        elif differing:
            real = [c for c in differing if c.verdict == "real"]
            chosen = min(real, key=_size) if real else max(differing, key=_size)
            if metric is not metrics.CPU or (real and all(c.verdict != "real" for c in shown)):
                shown.append(chosen)
    lines = []
    for chosen in sorted(shown, key=lambda c: c.verdict != "real"):
        also = [
            c.worse
            for c in summary.comparisons
            if c is not chosen
            and (c.metric, c.verdict, c.better) == (chosen.metric, "real", chosen.better)
        ]
        lines.append(_sentence(chosen) + f" It beats {listed(also)} too." * bool(also))
    if same:
        lines.append(f"The same on every task: {listed(same)}.")
    return lines


def _size(comparison: Comparison) -> float:
    return abs(comparison.difference)


def _sentence(comparison: Comparison) -> str:
    metric = metrics.BY_KEY[comparison.metric]
    title = metric.label[0].upper() + metric.label[1:]
    flip = (comparison.difference < 0) != (metric is not metrics.PASS_RATE)
    first, second = (comparison.b, comparison.a) if flip else (comparison.a, comparison.b)
    gap = _size(comparison)
    ends = comparison.low, comparison.high
    if comparison.difference < 0 and ends[0] is not None and ends[1] is not None:
        ends = -ends[1], -ends[0]
    interval = metric.show_interval(Estimate(gap, *ends), gap=True)
    size = metric.show_gap(gap) + f" ({interval})" * bool(interval)
    if comparison.significant:
        kind = "real" if comparison.verdict == "real" else "real but trivial"
        return f"{title}: {kind}. {first} beats {second} by {size}."
    seen = f"{first} was ahead of {second} by {size}" if gap else "they were level"
    return f"{title}: no difference shown ({_needed(comparison)}). In this run {seen}."


def verdict_words(comparison: Comparison) -> str:
    """For a table's cell."""
    if comparison.significant:
        trivial = ", but trivially" * (comparison.verdict == "trivial")
        return f"{comparison.better} is better{trivial}"
    if comparison.verdict == "identical":
        return "the same on every task"
    return f"no difference shown; {_needed(comparison)}"


def _needed(comparison: Comparison) -> str:
    if comparison.tasks < 2:
        return "one task cannot show one"
    if comparison.more_tasks is None or comparison.more_tasks > MAX_TASKS_WORTH_NAMING:
        return "any gap is too small to measure"
    return f"about {counted(comparison.more_tasks, 'more task')} would be needed"


def _why(summary: Summary) -> list[str]:
    if summary.quirks:  # What a contestant sends is not what a quirk puts to the test.
        return []
    lines = []
    alike = [w for w in summary.wire if w.requests and w.requests == w.identical_requests]
    for a in dict.fromkeys(wire.a for wire in alike):
        names = listed([a, *(wire.b for wire in alike if wire.a == a)])
        if summary.model_kind == "live":
            lines.append(f"{names} sent the same requests until the model answered differently.")
        else:
            lines.append(f"{names} sent the same requests.")
    lines += [_changes(wire) for wire in summary.wire if wire.changes][:MAX_RIVALS]
    by_model = Counter(p.task for p in summary.partings if p.cause == "model")
    if by_model and summary.model_kind == "live":
        lines.append(f"The model's own replies differed on {counted(len(by_model), 'task')}.")
    if own_work := _own_work(summary):
        lines.append(own_work)
    return lines


def _changes(wire: Wire) -> str:
    first, others = wire.changes[0], len(wire.changes) - 1
    text = f"{wire.b} {first.kind} {first.place}"
    text += f" and makes {counted(others, 'other change')}" * bool(others)
    if (extra := wire.extra_input_tokens) is None:
        return f"{text}."
    if abs(extra) < 0.5:
        return f"{text}, with no more tokens metered."
    return f"{text}: {number(abs(extra), 0)} {'more' if extra > 0 else 'fewer'} tokens a request."


def _own_work(summary: Summary) -> str:
    each_call = {
        name: figures.overhead_ms / calls.value
        for name, figures in summary.backends.items()
        if figures.overhead_ms is not None
        and (calls := figures.estimate(metrics.MODEL_CALLS))
        and calls.value
    }
    if not any(c.metric == "overhead_ms" and c.significant for c in summary.comparisons):
        return ""
    if not each_call:
        return ""
    least, most = min(each_call.values()), max(each_call.values())
    text = f"The frameworks' own work takes {number(least)} to {number(most)} ms a model call"
    if summary.model_kind == "live":
        return f"{text}."
    return (
        f"{text}: beside a model that takes a second, a gap of {number((most - least) / 10, 1)}%."
    )


def listed(items: list[str], word: str = "and") -> str:
    return f"{', '.join(items[:-1])} {word} {items[-1]}" if len(items) > 1 else "".join(items)
