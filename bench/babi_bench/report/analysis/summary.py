"""Everything that a run's report says, as data. The JSON report is this, encoded."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import combinations
from typing import Any

import msgspec
from msgspec import Struct

from babi_bench.report.analysis import metrics
from babi_bench.report.analysis.behaviours import ProbeResults, behaviours
from babi_bench.report.analysis.chosen import differences
from babi_bench.report.analysis.comparisons import Comparison, compare
from babi_bench.report.analysis.figures import Figures, Spread, figures_of, side_by_side
from babi_bench.report.analysis.flows import StepFigures
from babi_bench.report.analysis.metrics import listed
from babi_bench.report.analysis.run import GraderFigures, Run, excerpt
from babi_bench.report.analysis.tags import TagFigures, by_tag
from babi_bench.report.analysis.tally import Tally
from babi_bench.report.analysis.wire import Divergence, Wire, compare_wires
from babi_bench.runs.records import SCRIPTED, CodeSize, Grader, Manifest, Trial
from babi_common.text import count

FORMAT = 1
MAX_STEPS = 300
MAX_CHECKS_NAMED = 5
MAX_NOTES = 5


class Problem(Struct):
    task: str
    contestant: str
    kind: str
    """failed, error or strayed."""
    reason: str


class Advice(Struct):
    """The first screen."""

    use: list[str]
    """One contestant, or those that the evidence does not tell apart."""
    headline: str
    reasons: list[str] = []
    evidence: list[str] = []
    causes: list[str] = []


class Summary(Struct, kw_only=True):
    format: int = FORMAT
    model_kind: str
    warnings: list[str]
    advice: Advice | None = None
    backends: dict[str, Figures]
    same_tasks: dict[str, dict[str, Spread]]
    """By figure and contestant, over the tasks on which they all have that figure."""
    comparisons: list[Comparison]
    tags: dict[str, dict[str, TagFigures]]
    grading: dict[Grader, GraderFigures]
    chosen: dict[str, dict[str, Any]] = {}
    """For each contestant, its own value of all that the user chose to vary."""
    wire: list[Wire]
    divergences: list[Divergence] = msgspec.field(name="partings")
    problems: list[Problem]
    quirks: dict[str, dict[str, dict[str, int]]]
    """Quirk, contestant, verdict, and how many trials had it."""
    behaviours: list[ProbeResults]
    steps: list[StepFigures]
    layers: dict[str, CodeSize]
    tasks: int
    finished_trials: int
    planned_trials: int
    manifest: Manifest

    def shared_tasks(self, metric: metrics.Metric) -> int:
        """How many tasks the figure rests on in `same_tasks`."""
        return next((spread.tasks for spread in self.same_tasks[metric.key].values()), 0)

    @property
    def is_scripted(self) -> bool:
        """Also for a replay of a scripted run."""
        models = {each.model for each in self.manifest.contestants}
        return self.model_kind == "scripted" or models == {SCRIPTED}

    @property
    def only_quirks(self) -> bool:
        return len(self.quirks) >= self.tasks

    @property
    def compared_metrics(self) -> list[metrics.Metric]:
        """The figures worth comparing. A quirk's usage is canned, and its waits are planted."""
        return [metrics.PASS_RATE] if self.only_quirks else metrics.compared(self.scores)

    @property
    def scores(self) -> list[metrics.Metric]:
        return [metric for metric in map(metrics.by_key, self.same_tasks) if metric.unit == "score"]


def summarise(run: Run) -> Summary:
    manifest, tallies = run.manifest, run.tallies
    wires, divergences = compare_wires(run)
    quirks = sorted({quirk for tally in tallies.values() for quirk in tally.verdicts})
    figures = all_figures(run)
    return Summary(
        model_kind=manifest.model_kind,
        warnings=list(caveats(run)),
        backends=figures,
        same_tasks={m.key: side_by_side(tallies, figures, m) for m in (*metrics.ALL, *run.scores)},
        comparisons=all_pairs(tallies, live=not run.deterministic),
        tags=by_tag(run),
        grading=run.grading,
        chosen=differences(manifest.contestants),
        wire=wires,
        divergences=divergences,
        problems=[
            Problem(task, name, kind, _reason(run, kind, trial))
            for name, tally in tallies.items()
            for kind, examples in tally.examples.items()
            for task, trial in sorted(examples.items())
        ],
        quirks={
            quirk: {
                name: dict(t.verdicts[quirk]) for name, t in tallies.items() if quirk in t.verdicts
            }
            for quirk in quirks
        },
        behaviours=behaviours(run),
        steps=_steps(run),
        layers=manifest.layers,
        tasks=len(run.tasks),
        finished_trials=run.finished,
        planned_trials=run.planned,
        manifest=msgspec.structs.replace(manifest, layers={}),
    )


def all_pairs(tallies: dict[str, Tally], *, live: bool) -> list[Comparison]:
    return compare(((*a, *b) for a, b in combinations(tallies.items(), 2)), live=live)


def all_figures(run: Run) -> dict[str, Figures]:
    return {
        c.name: figures_of(c, run.tallies[c.name], run.scores) for c in run.manifest.contestants
    }


def caveats(run: Run) -> Iterator[str]:
    """What a reader must know before trusting the figures."""
    if run.unfinished:
        yield f"The run is {run.unfinished}. {run.manifest.stopped}".strip()
    yield from _on_grading(run)
    groups: dict[tuple[str, str], dict[str, Tally]] = defaultdict(dict)
    for c in run.manifest.contestants:
        if c.agent.fallback_model and c.agent.fallback_model != c.model:
            groups[c.model, c.agent.fallback_model][c.name] = run.tallies[c.name]
    for (model, fallback), own in groups.items():
        if names := [name for name, tally in own.items() if fallback in tally.usage]:
            share = "Some" if any(model in own[name].usage for name in names) else "All"
            source = f"the fallback model {fallback}, not from {model}"
            yield f"{share} replies to {listed(names)} came from {source}."
    for name, tally in run.tallies.items():
        for note, times in tally.notes.most_common(MAX_NOTES):
            yield f"{name} {note} ({count(times, 'trial')})."
    for kind, what in (
        ("error", "ended in an error and count as neither passed nor failed"),
        ("strayed", "strayed from the recording"),
    ):
        if found := {
            name: tally for name, tally in run.tallies.items() if tally.problem_counts[kind]
        }:
            who = ", ".join(
                f"{name} {tally.problem_counts[kind]:,}" for name, tally in found.items()
            )
            trials = [t for tally in found.values() for t in tally.examples[kind].values()]
            reasons = Counter(_reason(run, kind, trial) for trial in trials)
            such_as = excerpt(reasons.most_common(1)[0][0], 300)
            yield f"Trials that {what}: {who}." + (f" Such as: {such_as}" if such_as else "")


def _on_grading(run: Run) -> Iterator[str]:
    manifest, tallies = run.manifest, run.tallies.values()
    if manifest.regrade_of:
        yield f"A regrade of {manifest.regrade_of}: the answers, times and tokens are that run's."
    if unchecked := sum(tally.unchecked for tally in tallies):
        trials = count(unchecked, "trial")
        yield f"Unchecked: {trials} had no check. There, a pass only means that the agent answered."
    if unmeasured := sum((tally.unmeasured for tally in tallies), Counter[str]()):
        what = "cannot be redone" if manifest.regrade_of else "were not made"
        yield f"These checks {what}, so their trials cannot pass: {_named(unmeasured)}."
    if names := manifest.judged_by_themselves:
        judge = manifest.graders["judge"].model
        yield f"The judge, {judge}, is the model under test for {listed(names)}, and may favour it."
    if (left_out := len({name for t in tallies for name in t.scored}) - len(run.scores)) > 0:
        yield f"The report leaves out the {count(left_out, 'score')} that the fewest trials have."


def _named(checks: Counter[str]) -> str:
    """A task with rows has a check for each, so many checks are told by their kind."""
    if len(checks) <= MAX_CHECKS_NAMED:
        return listed([f"`{excerpt(c, 80)}` ({count(n, 'trial')})" for c, n in checks.items()])
    kinds = defaultdict(list)
    for check in sorted(checks):
        kinds[check.partition(":")[0]].append(check)
    others = {found[0]: len(found) - 1 for found in kinds.values()}
    return listed(
        [f"`{excerpt(c, 80)}`" + (f" ({n:,} more like it)" if n else "") for c, n in others.items()]
    )


def _reason(run: Run, kind: str, trial: Trial) -> str:
    return excerpt(trial.strayed if kind == "strayed" else run.cause(trial))


def _steps(run: Run) -> list[StepFigures]:
    keys = dict.fromkeys(key for tally in run.tallies.values() for key in tally.steps)
    return [
        found.summarised(task, step, contestant)
        for task, step in sorted(keys, key=lambda key: key[0])[:MAX_STEPS]
        for contestant, tally in run.tallies.items()
        if (found := tally.steps.get((task, step)))
    ]
