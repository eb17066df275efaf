"""Everything that a run's report says, as data. The JSON report is this, encoded."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations

import msgspec
from msgspec import Struct

from babi_bench.report import stats
from babi_bench.report.comparisons import Comparison, compare
from babi_bench.report.edits import clip
from babi_bench.report.figures import Figures, figures_of
from babi_bench.report.layers import BackendLayers
from babi_bench.report.metrics import counted, listed
from babi_bench.report.stats import Estimate
from babi_bench.report.tally import Run
from babi_bench.report.wire import Parting, Wire, compare_wires
from babi_bench.runs.folder import MANIFEST
from babi_bench.runs.records import Manifest
from babi_common.errors import InputError

FORMAT = 1
MAX_STEPS = 300


class Problem(Struct):
    task: str
    contestant: str
    kind: str
    """failed, error or strayed."""
    reason: str


class Step(Struct, kw_only=True):
    """One step of a workflow on one contestant. Figures are means over the repeats."""

    task: str
    step: str
    contestant: str
    states: dict[str, int]
    latency_ms: Estimate
    model_calls: float
    tokens: float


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
    comparisons: list[Comparison]
    wire: list[Wire]
    partings: list[Parting]
    problems: list[Problem]
    quirks: dict[str, dict[str, dict[str, int]]]
    """Quirk, contestant, verdict, and how many trials had it."""
    steps: list[Step]
    layers: dict[str, BackendLayers]
    tasks: int
    finished_trials: int
    planned_trials: int
    manifest: Manifest


def summarise(run: Run) -> Summary:
    manifest, tallies = run.manifest, run.tallies
    wires, partings = compare_wires(run)
    quirks = sorted({quirk for tally in tallies.values() for quirk in tally.verdicts})
    try:
        layers = msgspec.convert(manifest.layers, dict[str, BackendLayers])
    except msgspec.ValidationError as error:
        raise InputError(f"{run.folder.path / MANIFEST} is damaged in `layers`: {error}") from None
    return Summary(
        model_kind=manifest.model_kind,
        warnings=list(_warnings(run)),
        backends=all_figures(run),
        comparisons=compare((*a, *b) for a, b in combinations(tallies.items(), 2)),
        wire=wires,
        partings=partings,
        problems=[
            Problem(task, name, kind, reason)
            for name, tally in tallies.items()
            for kind, examples in tally.examples.items()
            for task, reason in sorted(examples.items())
        ],
        quirks={
            quirk: {
                name: dict(t.verdicts[quirk]) for name, t in tallies.items() if quirk in t.verdicts
            }
            for quirk in quirks
        },
        steps=_steps(run),
        layers=layers,
        tasks=len(run.tasks),
        finished_trials=run.finished,
        planned_trials=run.planned,
        manifest=msgspec.structs.replace(manifest, layers={}),
    )


def all_figures(run: Run) -> dict[str, Figures]:
    return {c.name: figures_of(c, run.tallies[c.name]) for c in run.manifest.contestants}


def _warnings(run: Run) -> Iterator[str]:
    if run.unfinished:
        done = f"{run.finished:,} of {counted(run.planned, 'trial')}"
        yield f"The run is unfinished, with {done}. {run.manifest.stopped}".strip()
    yield from caveats(run)


def caveats(run: Run) -> Iterator[str]:
    """What a reader must know before trusting the figures."""
    fallback = str(run.manifest.settings.get("fallback_model"))
    for model in dict.fromkeys(c.model for c in run.manifest.contestants if c.model != fallback):
        own = {c.name: run.tallies[c.name] for c in run.manifest.contestants if c.model == model}
        if names := [name for name, tally in own.items() if fallback in tally.usage]:
            share = "Some" if any(model in own[name].usage for name in names) else "All"
            source = f"the fallback model {fallback}, not from {model}"
            yield f"{share} replies to {listed(names)} came from {source}."
    for kind, what in (
        ("error", "ended in an error and count as neither passed nor failed"),
        ("strayed", "strayed from the recording"),
    ):
        if found := {name: tally for name, tally in run.tallies.items() if tally.troubles[kind]}:
            who = ", ".join(f"{name} {tally.troubles[kind]:,}" for name, tally in found.items())
            reasons = Counter(r for tally in found.values() for r in tally.examples[kind].values())
            such_as = clip(reasons.most_common(1)[0][0], 200)
            yield f"Trials that {what}: {who}." + f" Such as: {such_as}" * bool(such_as)


def _steps(run: Run) -> list[Step]:
    keys = dict.fromkeys(key for tally in run.tallies.values() for key in tally.steps)
    steps = []
    for task, name in sorted(keys, key=lambda key: key[0])[:MAX_STEPS]:
        for contestant, tally in run.tallies.items():
            if found := tally.steps.get((task, name)):
                count = found.states.total()
                step = Step(
                    task=task,
                    step=name,
                    contestant=contestant,
                    states=dict(found.states),
                    latency_ms=stats.mean(found.latencies).within(0),
                    model_calls=found.model_calls / count,
                    tokens=(found.usage.input_tokens + found.usage.output_tokens) / count,
                )
                steps.append(step)
    return steps
