"""The first screen, in plain words: which to use, and whether the difference is real."""

from collections import defaultdict
from collections.abc import Iterator

from babi_bench.contestants.kinds import abilities
from babi_bench.report.analysis import metrics
from babi_bench.report.analysis.choice import DOUBTFUL_POINTS, Choice, Chooser
from babi_bench.report.analysis.comparisons import Comparison
from babi_bench.report.analysis.metrics import Metric, listed, tasks_of
from babi_bench.report.analysis.regressions import MAX_UNCOMPARED
from babi_bench.report.analysis.run import Run
from babi_bench.report.analysis.stats import Estimate
from babi_bench.report.analysis.summary import Advice, Summary
from babi_bench.report.content import behaviours, faults
from babi_bench.report.content.why import MAX_OTHERS, overhead_a_call, why
from babi_bench.runs.records import Manifest
from babi_common.text import count

FEWEST_CONCLUSIVE_TASKS = 10
MAX_TASKS_WORTH_NAMING = 100_000
NEGLIGIBLE_MS_A_CALL = 10
"""1% of a model call that takes a second."""
ONLY_A_MODEL_HEEDS = {"system_prompt", "skills", "temperature", "thinking", "reasoning_effort"}


def model_words(manifest: Manifest) -> str:
    if manifest.model_kind == "scripted":
        return "Scripted model: it measures the frameworks, and says nothing of intelligence."
    models = listed(list(dict.fromkeys(entry.model for entry in manifest.contestants)))
    if manifest.model_kind == "replay":
        return f"Replay of {models}: the replies are recorded ones, and model time is not real."
    where = f" at {manifest.providers}" if manifest.providers else ""
    return f"Live model: {models}{where}."


def advise(summary: Summary, run: Run) -> Advice:
    scored = {name: f for name, f in summary.backends.items() if f.pass_rate is not None}
    if summary.manifest.faulted:
        return Advice([], faults.headline(summary))
    if summary.behaviours and not summary.manifest.task_count:
        return Advice([], behaviours.headline(summary))
    # Such a trial can fail but not pass, so the rates of the others would mislead.
    if (lacking := sum(t.incomplete for t in run.tallies.values())) > MAX_UNCOMPARED * run.finished:
        trials = count(run.finished, "trial")
        return Advice([], f"No verdict: {lacking:,} of {trials} have a check that was not made.")
    if not scored:
        cause = "every trial ended in an error" if summary.finished_trials else "no trial finished"
        return Advice([], f"No result: {cause}.")
    if len(summary.backends) == 1:
        ((name, figures),) = scored.items()
        total = count(figures.passed + figures.failed, "trial")
        tasks = tasks_of(summary.shared_tasks(metrics.PASS_RATE), summary.tasks)
        errors = f", and {figures.errors:,} more ended in an error" if figures.errors else ""
        verb = "answered in" if figures.unchecked == figures.passed > 0 else "passed"
        headline = f"{name} {verb} {figures.passed:,} of {total} on {tasks}{errors}."
        means = [(metrics.score(score), mean) for score, mean in figures.scores.items()]
        return Advice([name], headline, [f"{m.title}: {m.with_interval(e)}." for m, e in means])
    if len(scored) == 1:
        return Advice([], f"No comparison: only {listed(list(scored))} has a result.")
    causes = list(why(summary))
    if not any(f.passed or any(e.value for e in f.scores.values()) for f in scored.values()):
        headline = f"No contestant passed any of {count(summary.tasks, 'task')}."
        return Advice([], f"{headline} None can be advised.", causes=causes)

    chooser = Chooser(summary, run)
    choice = chooser.choose(list(scored))
    evidence = list(_evidence(summary, chooser, choice.use[0]))
    reasons = [*_reasons(summary, choice), *_with_errors(summary)]
    is_for_a_model = any(ONLY_A_MODEL_HEEDS & own.keys() for own in summary.chosen.values())
    is_on_results = any(metric.is_quality for metric in choice.lost_on.values())
    if summary.is_scripted and is_for_a_model and not is_on_results:
        headline = "No advice: a script answers alike whatever the prompt or setting. Add --model."
        return Advice([], headline, reasons, evidence, causes)
    if doubted := chooser.doubted(choice):
        use = chooser.safer(list(scored), doubted)
        whose = "its" if len(doubted) == 1 else "their"
        headline = (
            f"No clear choice: the case for {listed(doubted)} rests on leaving out {whose} errors."
        )
        reasons += [f"The safer choice is {listed(use, 'or')}."] if use else []
        return Advice(use, headline, reasons, evidence, causes)

    if lead := _unproven_lead(summary, choice.use):
        ahead, pick = lead.ranked
        gap = f"{lead.figure.show_gap(_size(lead))} over {tasks_of(lead.tasks, summary.tasks)}"
        is_score = lead.figure.unit == "score"
        did = f"had a higher {lead.figure.label}" if is_score else "passed more"
        is_sure = lead.significant or chooser.is_fact(lead)
        chance = "" if is_sure else ", which may or may not be chance"
        reasons.append(f"But {ahead} {did}, by {gap}{chance}.")
        if _size(lead) >= DOUBTFUL_POINTS and not choice.lost_on[ahead].is_quality:
            merit = "is faster" if choice.lost_on[ahead].unit == "ms" else "is cheaper"
            better = "score higher" if is_score else "pass more tasks"
            headline = f"No clear choice: {pick} {merit}, but {ahead} may {better}."
            strict = chooser.strict_lead(ahead, pick)
            use = [*choice.use, ahead] if strict > 0 or (is_score and strict == 0) else choice.use
            return Advice(use, headline, reasons, evidence, causes)
    if len(choice.use) > 1 and any(
        c.verdict == "real" and c.figure in (metrics.OVERHEAD, metrics.CPU) and not chooser.fixed
        for c in summary.comparisons
    ):
        reasons.append("With a live model, overhead or CPU time alone picks no winner.")
    return Advice(choice.use, _headline(summary, choice), reasons, evidence, causes)


def _headline(summary: Summary, choice: Choice) -> str:
    use, lost_on = choice
    among = [
        c for c in summary.comparisons if c.figure is metrics.PASS_RATE and {c.a, c.b} <= {*use}
    ]
    compared = min((c.tasks for c in among), default=0)
    few, tasks = compared < FEWEST_CONCLUSIVE_TASKS, tasks_of(compared, summary.tasks)
    if len(use) > 1 and any(
        c.figure.unit == "score" and c.verdict == "real" and {c.a, c.b} <= {*use}
        for c in summary.comparisons
    ):
        return f"No clear choice: {listed(use)} each lead on another score."
    if not lost_on:
        if few and not any(c.significant for c in summary.comparisons):
            return f"No difference is shown on {tasks}, too few to rule one out."
        return f"No difference that matters is shown on {tasks}."
    if len(use) > 1:
        why_not = f"no gap that matters is shown between them on {tasks}"
        return f"Use {listed(use, 'or')}: {why_not}{', which is few' if few else ''}."
    # A live run weighs a gap against the model's real wait. Here that wait has to be supposed.
    own = overhead_a_call(summary)
    # Without Babi's repair it can lose data, which only the fault suite would show.
    protected = {c.name for c in summary.manifest.contestants if abilities(c).has_babi_recovery}
    close = [
        name
        for name, metric in lost_on.items()
        if metric.unit == "ms"
        and name in protected
        and summary.backends[name].errors <= summary.backends[use[0]].errors
        and {name, use[0]} <= own.keys()
        and own[name] - own[use[0]] < NEGLIGIBLE_MS_A_CALL
    ]
    if close and summary.model_kind != "live":
        return (
            f"{use[0]} is the fastest, but {listed(close, 'or')} will do as well:"
            " the gap is under 1% of a one-second model call."
        )
    return f"Use {use[0]}."


def _unproven_lead(summary: Summary, use: list[str]) -> Comparison | None:
    """The most by which one that dropped out passed or scored more than the first that is left."""
    leads = [
        c
        for c in summary.comparisons
        if c.figure.is_quality and c.difference and c.ranked[0] not in use and c.ranked[1] == use[0]
    ]
    return max(leads, key=_size, default=None)


def _reasons(summary: Summary, choice: Choice) -> Iterator[str]:
    """Why each dropped out. Others share a sentence if the pick's figure is the same for them."""
    rivals: dict[tuple[Metric, int, float], list[str]] = defaultdict(list)
    pick = choice.use[0]
    for name, metric in choice.lost_on.items():
        for c in summary.comparisons:
            if c.figure is metric and {c.a, c.b} == {pick, name}:
                own, other = c.values if c.a == pick else c.values[::-1]
                rivals[metric, c.tasks, own].append(f"{metric.show(other)} for {name}")
    for (metric, compared, own), others in rivals.items():
        title = f"Median {metric.label}" if metric.unit == "ms" else metric.title
        unit = "" if metric.is_bounded else " a trial"
        yield (
            f"{title}, on {tasks_of(compared, summary.tasks)}: {metric.show(own)}{unit}"
            f" for {pick}, against {listed(others[:MAX_OTHERS])}."
        )


def _with_errors(summary: Summary) -> Iterator[str]:
    metric = metrics.STRICT_PASS_RATE
    spreads = summary.same_tasks[metric.key]
    if spreads and any(figures.errors for figures in summary.backends.values()):
        rates = [f"{metric.show(spread.mean.value)} for {name}" for name, spread in spreads.items()]
        tasks = tasks_of(summary.shared_tasks(metric), summary.tasks)
        yield f"{metric.title}, on {tasks}: {listed(rates)}."


def _evidence(summary: Summary, chooser: Chooser, pick: str) -> Iterator[str]:
    """A sentence for each figure, on the pick and its closest rival in that figure."""
    shown: list[Comparison] = []
    same: dict[tuple[str, int], list[str]] = defaultdict(list)
    for metric in chooser.shown:
        found = [c for c in summary.comparisons if c.figure is metric and pick in (c.a, c.b)]
        if real := [c for c in found if c.verdict == "real"]:
            if metric is not metrics.CPU or all(c.verdict != "real" for c in shown):
                shown.append(min(real, key=_size))
        elif metric is metrics.CPU or not found:
            continue
        elif open_ones := [c for c in found if c.verdict not in ("identical", "alike")]:
            shown.append(max(open_ones, key=_size))
        else:
            compared, words = min(c.tasks for c in found), "The same on every task"
            if any(c.verdict == "alike" for c in found):
                words = "No gap large enough to matter"
            elif compared < summary.tasks or any(f.errors for f in summary.backends.values()):
                words = "Equal where all have a result"
            same[words, compared].append(metric.label)
    for chosen in sorted(shown, key=lambda c: c.verdict != "real" and not chooser.is_fact(c)):
        also = [
            c.ranked[1]
            for c in summary.comparisons
            if c is not chosen
            and (c.metric, c.verdict, c.better) == (chosen.metric, "real", chosen.better)
            and c.tasks == chosen.tasks
        ]
        sentence = _sentence(chosen, summary.tasks, is_fact=chooser.is_fact(chosen))
        yield sentence + (f" It beats {listed(also)} too." if also else "")
    for (words, compared), labels in same.items():
        yield f"{words}: {listed(labels)} ({tasks_of(compared, summary.tasks)})."


def _size(comparison: Comparison) -> float:
    return abs(comparison.difference)


def _sentence(comparison: Comparison, all_tasks: int, *, is_fact: bool) -> str:
    metric, (first, second) = comparison.figure, comparison.ranked
    low, high = comparison.low, comparison.high
    if comparison.difference < 0 and low is not None and high is not None:
        low, high = -high, -low
    size = metric.with_interval(Estimate(_size(comparison), low, high), gap=True)
    tasks = tasks_of(comparison.tasks, all_tasks)
    kind = {"ms": "the median", "share": "measured"}.get(metric.unit, "the mean")
    size += f", {kind} over {tasks}"
    if comparison.significant:
        kind = "real" if comparison.verdict == "real" else "real but trivial"
        mean = comparison.mean_a - comparison.mean_b
        if mean * comparison.difference < 0:
            size += f", but its mean is {metric.show(abs(mean))} higher"
        return f"{metric.title}: {kind}. {first} beats {second} by {size}."
    if is_fact:
        return (
            f"{metric.title}: not chance, as the replies were fixed. {first} beats {second}"
            f" by {metric.show_gap(_size(comparison))}, measured over {tasks}."
        )
    always = " each time," if comparison.unanimous and comparison.tasks > 1 else ""
    seen = f"{first} was ahead of {second}{always} by {size}"
    seen = seen if comparison.difference else f"{first} and {second} were level on {tasks}"
    return f"{metric.title}: no difference shown ({_needed(comparison)}). In this run {seen}."


def verdict_words(comparison: Comparison) -> str:
    """For a table's cell."""
    if comparison.significant:
        trivial = ", but trivially" if comparison.verdict == "trivial" else ""
        return f"{comparison.better} is better{trivial}"
    if comparison.verdict == "identical":
        return "equal on these tasks"
    if comparison.verdict == "alike":
        return "no gap large enough to matter"
    return f"no difference shown; {_needed(comparison)}"


def _needed(comparison: Comparison) -> str:
    if comparison.tasks < 2:
        return "one task cannot show one"
    if comparison.more_tasks is None or comparison.more_tasks > MAX_TASKS_WORTH_NAMING:
        return "the gap seen is too small to test"
    return f"about {count(comparison.more_tasks, 'more task')} would be needed"
