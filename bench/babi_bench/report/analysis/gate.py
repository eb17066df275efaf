"""What changed from one run to another, and whether any of it is a regression."""

from collections.abc import Iterator

from msgspec import Struct

from babi_bench.report.analysis.comparisons import Comparison, compare
from babi_bench.report.analysis.figures import Figures
from babi_bench.report.analysis.metrics import counted
from babi_bench.report.analysis.regressions import Finding, Rivals, Thresholds
from babi_bench.report.analysis.run import BUSY, Run, crowding
from babi_bench.report.analysis.summary import FORMAT, all_figures, caveats
from babi_bench.runs.records import Contestant
from babi_common.errors import InputError


class Version(Struct):
    name: str
    old: str | None
    new: str | None
    contestants: list[str]


class Gate(Struct, kw_only=True):
    format: int = FORMAT
    regressed: bool
    model_kind: str
    regressions: list[Finding]
    changed_tasks: list[Finding]
    notes: list[str]
    versions: list[Version]
    comparisons: list[Comparison]
    """a is the new run and b the old, so a difference is new minus old."""
    backends: dict[str, Figures]
    old_backends: dict[str, Figures]
    thresholds: Thresholds


def judge(old: Run, new: Run, limits: Thresholds) -> Gate:
    """The two runs share their `tasks`."""
    kinds = old.manifest.model_kind, new.manifest.model_kind
    if set(kinds) == {"scripted", "live"}:
        raise InputError(f"A {kinds[0]} run and a {kinds[1]} run measure different things.")
    matches = _matches(old, new)
    rivals = [Rivals(old, new, was.name, now.name, limits, len(matches)) for was, now in matches]
    regressions = [found for rival in rivals for found in rival.regressions()]
    doubts = dict.fromkeys(doubt for rival in rivals for doubt in rival.doubts())
    if new.unfinished:
        regressions.append(Finding("all", "the run", f"is {new.unfinished}"))
    elif not old.own_tasks() & new.own_tasks():
        raise InputError("The two runs have no task in common.")
    return Gate(
        regressed=bool(regressions),
        model_kind=kinds[1],
        regressions=regressions,
        changed_tasks=[found for rival in rivals for found in rival.changed_tasks()],
        notes=[*doubts, *_notes(old, new, matches)],
        versions=_versions(old, new, matches),
        comparisons=compare((r.name, r.after, r.was, r.before) for r in rivals),
        backends=all_figures(new),
        old_backends=all_figures(old),
        thresholds=limits,
    )


def _matches(old: Run, new: Run) -> list[tuple[Contestant, Contestant]]:
    before, after = old.manifest.contestants, new.manifest.contestants
    if len(before) == len(after) == 1:
        return [(before[0], after[0])]
    if matches := [(b, a) for a in after for b in before if a.name == b.name]:
        return matches
    names = [", ".join(run.tallies) for run in (old, new)]
    raise InputError(f"The runs share no contestant: one has {names[0]}, the other {names[1]}.")


def _notes(old: Run, new: Run, matches: list[tuple[Contestant, Contestant]]) -> Iterator[str]:
    matched = {entry.name for match in matches for entry in match}
    for first, second, word in ((old, new, "old"), (new, old, "new")):
        if names := [name for name in first.tallies if name not in matched]:
            yield f"Only the {word} run has {', '.join(names)}."
        if tasks := sorted(first.own_tasks() - second.own_tasks()):
            yield f"Only the {word} run has {counted(len(tasks), 'task')}, such as {tasks[0]}."
    if old.manifest.suite_digest != new.manifest.suite_digest:
        yield "The suite changed between the runs. Tasks are paired by name."
    yield from (f"In the new run: {caveat}" for caveat in caveats(new))
    if crowding(new.manifest) >= BUSY:
        yield "The machine was busy during the new run, so a small slowdown may not show."


def _versions(old: Run, new: Run, matches: list[tuple[Contestant, Contestant]]) -> list[Version]:
    def facts(run: Run, contestant: Contestant) -> dict[str, str]:
        manifest = run.manifest
        machine = {k: v for k, v in manifest.machine.items() if k not in ("load", "host")}
        own = {"model": contestant.model, "provider": manifest.provider, "jobs": manifest.jobs}
        known = machine | manifest.settings | own | contestant.versions
        return {name: str(value) for name, value in known.items() if value is not None}

    found: dict[tuple[str, str | None, str | None], list[str]] = {}
    for before, after in matches:
        was, now = facts(old, before), facts(new, after)
        for name in sorted(was | now):
            if was.get(name) != now.get(name):
                found.setdefault((name, was.get(name), now.get(name)), []).append(after.name)
    return [Version(*key, names) for key, names in found.items()]
