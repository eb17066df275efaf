"""The probes' results as one table."""

from msgspec import Struct

from babi_bench.report.analysis.run import Run
from babi_bench.runs.records import SEVERITY, Behaviour, Trial

UNKNOWN, NOT_OFFERED = "unknown", "not offered"
NOT_RUN = Behaviour(verdict=UNKNOWN, evidence="It was not run.")


class ProbeResults(Struct):
    name: str
    layer: str
    about: str
    results: dict[str, Behaviour]
    """By contestant."""


def severity(found: Behaviour) -> int:
    """0 for right, or for a value that needs no care."""
    return SEVERITY.get(found.verdict, 1 if found.concern else 0)


def cells(run: Run) -> dict[tuple[str, str], Trial]:
    """For each probe and contestant, the worst of its repeats, or the fastest if it is timed."""
    timed = {probe.name for probe in run.manifest.probes if probe.timed}

    def rank(trial: Trial) -> tuple[int, float]:
        assert trial.behaviour
        amount = trial.behaviour.amount or 0
        return severity(trial.behaviour), -amount if trial.task in timed else amount

    return {(t.task, t.contestant): t for t in sorted(run.probe_trials, key=rank)}


def behaviours(run: Run) -> list[ProbeResults]:
    found = {key: trial.behaviour for key, trial in cells(run).items()}
    return [
        ProbeResults(
            probe.name,
            probe.layer,
            probe.about,
            {name: found.get((probe.name, name)) or NOT_RUN for name in run.tallies},
        )
        for probe in run.manifest.probes
    ]
