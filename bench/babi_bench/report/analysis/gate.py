"""What changed from one run to another, and whether any of it is a regression."""

import math
from collections.abc import Collection, Iterator
from typing import Literal

from msgspec import Struct

from babi_bench.report.analysis import metrics
from babi_bench.report.analysis.behaviour_changes import probe_changes
from babi_bench.report.analysis.chosen import description
from babi_bench.report.analysis.comparisons import Comparison, compare
from babi_bench.report.analysis.figures import Figures
from babi_bench.report.analysis.metrics import listed, tasks_of
from babi_bench.report.analysis.regressions import (
    MAX_UNCOMPARED,
    Finding,
    OldAndNew,
    Thresholds,
    limit_of,
)
from babi_bench.report.analysis.run import BUSY, Run, machine_load
from babi_bench.report.analysis.summary import FORMAT, all_figures, caveats
from babi_bench.report.analysis.tags import TagFigures, by_tag
from babi_bench.report.analysis.wire import MAX_TASKS, PairReader, Wire, WireLog
from babi_bench.runs.records import Contestant, Selection
from babi_common.errors import InputError
from babi_common.text import count

Verdict = Literal["passed", "regressed", "inconclusive"]
Matches = list[tuple[Contestant, Contestant]]


class Version(Struct):
    name: str
    old: str | None
    new: str | None
    contestants: list[str]


class Gate(Struct, kw_only=True):
    format: int = FORMAT
    verdict: Verdict
    regressed: bool
    model_kind: str
    tasks: int
    """How many have a result in both runs."""
    probes: int = 0
    inconclusive: list[str]
    """Why the runs allow no verdict, if they do not."""
    regressions: list[Finding]
    unproven: list[Finding]
    """Large falls that chance could explain."""
    improvements: list[Finding]
    requests: list[Wire]
    """a is the contestant in the old run, and b in the new."""
    changed_tasks: list[Finding]
    notes: list[str]
    versions: list[Version]
    comparisons: list[Comparison]
    """a is the new run and b the old, so a difference is new minus old."""
    backends: dict[str, Figures]
    old_backends: dict[str, Figures]
    tags: dict[str, dict[str, TagFigures]]
    old_tags: dict[str, dict[str, TagFigures]]
    thresholds: Thresholds


def judge(old: Run, new: Run, limits: Thresholds, required: Collection[str] = ()) -> Gate:
    """The two runs share their `tasks`. The `required` thresholds must have figures to judge."""
    kinds = old.manifest.model_kind, new.manifest.model_kind
    if set(kinds) == {"scripted", "live"}:
        raise InputError(f"A {kinds[0]} run and a {kinds[1]} run measure different things.")
    matches = _matches(old, new)
    probes = probe_changes(old, new, [(was.name, now.name) for was, now in matches])
    has_probes = old.probe_trials and new.probe_trials
    if not (old.unfinished or new.unfinished or old.own_tasks() & new.own_tasks() or has_probes):
        raise InputError("The two runs have no task in common.")
    pairs = [OldAndNew(old, new, was.name, now.name, limits, len(matches)) for was, now in matches]
    readers = _read_requests(old, new, matches)
    regressions = [found for pair in pairs for found in pair.regressions()]
    if not limits.allow_lost_content:
        regressions[:0] = (found for reader in readers for found in _lost_content(reader))
    regressions += probes.worse
    if new.unfinished:
        regressions.append(Finding("all", "the run", f"is {new.unfinished}"))
    inconclusive = list(_uncompared(old, new, matches)) if old.manifest.task_count else []
    inconclusive += probes.lost
    if limits.min_pass_rate is not None:
        regressions += below_minimum(new, limits.min_pass_rate)
        inconclusive = inconclusive or list(unscored(new))

    notes = []
    for pair in pairs if old.manifest.task_count or required else ():
        if fall := pair.unproven_fall():
            chance = "which chance could explain. More --trials would tell."
            notes.append(f"The pass rate of {fall.contestant} {fall.text}, {chance}")
        for metric, reason in pair.unjudged():
            if limit_of(metric) in required and getattr(limits, limit_of(metric)) < math.inf:
                inconclusive.append(reason)
            elif metric is metrics.CPU or pair.before.tasks_with(metric):
                notes.append(reason)
        if "score_drop" in required and limits.score_drop < math.inf and not pair.scores:
            inconclusive.append("Scores cannot be judged: the runs have none.")
        if pair.machine_slowed:
            notes.append("The tools or the model server ran slower too, so that is allowed for.")

    comparisons = compare(
        ((r.name, r.after, r.was, r.before) for r in pairs), live=not new.deterministic
    )
    unproven = [fall for pair in pairs if (fall := pair.unproven_fall(large=True))]
    unproven += (fall for pair in pairs for fall in pair.unproven_scores())
    qualities = {metrics.PASS_RATE.label, *(metric.label for metric in new.scores)}
    # To fail early, or to drop a prompt, also saves tokens and time.
    worse = {found.contestant for found in regressions + unproven}
    improvements = [
        f
        for f in _improvements(old, new, pairs, comparisons)
        if f.contestant not in worse or f.subject in qualities
    ]
    return Gate(
        verdict="inconclusive" if inconclusive else "regressed" if regressions else "passed",
        regressed=bool(regressions),
        model_kind=kinds[1],
        tasks=min((c.tasks for c in comparisons if c.figure is metrics.PASS_RATE), default=0),
        inconclusive=list(dict.fromkeys(inconclusive)),
        regressions=regressions,
        unproven=unproven,
        probes=probes.compared,
        improvements=improvements + probes.better,
        requests=[reader.finish() for reader in readers],
        changed_tasks=[found for pair in pairs for found in pair.changed_tasks()],
        notes=[*dict.fromkeys(notes), *_notes(old, new, matches)],
        versions=_versions(old, new, matches),
        comparisons=comparisons,
        backends=all_figures(new),
        old_backends=all_figures(old),
        tags=by_tag(new),
        old_tags=by_tag(old),
        thresholds=limits,
    )


def below_minimum(run: Run, percent: float) -> Iterator[Finding]:
    """A trial that ended in an error, had no check or did not run, did not pass."""
    for name, tally in run.tallies.items() if run.manifest.task_count else ():
        passed, errors = tally.outcomes["passed"] - tally.unchecked, tally.outcomes["error"]
        planned = run.manifest.task_count * run.manifest.repeats - tally.skipped.total()
        planned = max(planned, tally.outcomes.total(), 1)
        if passed * 100 < percent * planned - 1e-9:
            text = f"is below the minimum of {percent:g}%: {passed:,} of {count(planned, 'trial')}"
            text += f" passed, and {errors:,} ended in an error" if errors else " passed"
            text += f", and {tally.unchecked:,} had no check" if tally.unchecked else ""
            yield Finding(name, metrics.PASS_RATE.label, text)


def unscored(run: Run) -> Iterator[str]:
    """Why one run has too few results for a verdict, if it has."""
    errors = sum(tally.outcomes["error"] for tally in run.tallies.values())
    planned = max(run.planned, run.finished)
    if not planned:
        yield "The run has only probes, which have no pass rate."
    unchecked = sum(tally.unchecked for tally in run.tallies.values())
    if (lacking := planned - run.finished + errors + unchecked) > MAX_UNCOMPARED * planned:
        yield f"{lacking:,} of {count(planned, 'trial')} have no result, which is over a tenth."
        yield from _without_results(run, "The run")
        if unchecked:
            yield f"The run has no check in {count(unchecked, 'trial')}."


def _uncompared(old: Run, new: Run, matches: Matches) -> Iterator[str]:
    """Why too little of the old run can be compared with the new, if that is so."""
    old_tasks, new_tasks = old.own_tasks(), new.own_tasks()
    tasks = max(old.manifest.task_count, len(old_tasks))
    # A suite may grow. But a run of only a part of it is no baseline for the rest.
    added = len(new_tasks - old_tasks)
    narrowed = old.manifest.selection not in (Selection(), new.manifest.selection)
    if is_partial := bool(added) and not old.unfinished and (narrowed or added > tasks):
        tasks += added
    unchecked = _lost_their_checks(old, new)
    comparable = old_tasks - unchecked

    def share(run: Run, name: str, task: str) -> float:
        return min(run.tallies[name].score(task)[1] / run.manifest.repeats, 1)

    compared = dict.fromkeys(old.tallies, 0.0)
    for was, now in matches:
        shares = (min(share(old, was.name, t), share(new, now.name, t)) for t in comparable)
        compared[was.name] = math.fsum(shares)
    skipped = sum(len(tally.skipped) for tally in old.tallies.values())
    lacking = 1 - sum(compared.values()) / max(tasks * len(compared) - skipped, 1)
    absent = [name for name, size in compared.items() if not size]
    if lacking > MAX_UNCOMPARED + 1e-9:
        size = metrics.ERROR_RATE.show(lacking)
        yield f"{size} of the results cannot be compared, which is over a tenth."
    elif absent:
        yield f"No result of {listed(absent)} can be compared."
    else:
        return
    if names := [name for name in old.tallies if all(was.name != name for was, _ in matches)]:
        yield f"The new run lacks {listed(names)}."
    if missing := sorted(old_tasks - new_tasks):
        yield f"The new run lacks {tasks_of(len(missing), len(old_tasks))}, such as {missing[0]}."
    if unchecked:
        which = f"{tasks_of(len(unchecked), len(old_tasks))}, such as {min(unchecked)}"
        yield f"The new run has lost the checks of {which}."
    if is_partial:
        yield f"The old run has only {tasks_of(tasks - added, tasks)}."
    yield from _without_results(old, "The old run")
    yield from _without_results(new, "The new run")


def _lost_their_checks(old: Run, new: Run) -> set[str]:
    """Such a task now passes with any answer, as when a column of the suite was renamed."""
    if not any(tally.unchecked for tally in new.tallies.values()):
        return set()
    tasks = {trial.task for trial in new.trials() if trial.unchecked}
    before = (trial for trial in old.trials() if trial.task in tasks and not trial.unchecked)
    return {trial.task for trial in before if old.folder.detail(trial).checks}


def _without_results(run: Run, called: str) -> Iterator[str]:
    if run.unfinished:
        yield f"{called} is {run.unfinished}."
    if errors := sum(tally.outcomes["error"] for tally in run.tallies.values()):
        yield f"{called} has an error in {errors:,} of {count(run.finished, 'trial')}."


def _read_requests(old: Run, new: Run, matches: Matches) -> list[PairReader]:
    readers = [PairReader(was, now, across_runs=True) for was, now in matches]
    shared = old.own_tasks() & new.own_tasks()
    tasks = [task for task in new.tasks_by_interest(len(new.tasks)) if task in shared][:MAX_TASKS]
    before, after = old.samples(tasks), new.samples(tasks)
    for task in tasks:
        for reader in readers:
            if (was := before[task].get(reader.wire.a)) and (now := after[task].get(reader.wire.b)):
                a, b = old.folder.detail(was[0]), new.folder.detail(now[0])
                if a.prompts == b.prompts:  # Otherwise the suite changed it, not the contestant.
                    reader.read(task, WireLog(a), WireLog(b))
    return readers


def _lost_content(reader: PairReader) -> Iterator[Finding]:
    for what, tasks in reader.losses.items():
        where = f"{tasks_of(len(tasks), reader.wire.tasks)}, such as {min(tasks)}"
        yield Finding(reader.wire.b, "requests", f"lost {what} on {where}")


def _improvements(
    old: Run, new: Run, pairs: list[OldAndNew], comparisons: list[Comparison]
) -> Iterator[Finding]:
    """What would be a regression from the new run to the old."""
    better = {(c.a, c.figure) for c in comparisons if c.figure.loss(c.difference) < 0}
    for pair in pairs:
        back = OldAndNew(new, old, pair.name, pair.was, Thresholds(), len(pairs))
        for metric in metrics.compared(pair.scores):
            if (pair.name, metric) not in better or metric is metrics.LATENCY:
                continue
            if back.is_worse(metric):
                yield pair.moved(metric)
            elif metric is metrics.PASS_RATE and back.unproven_fall(large=True):
                yield pair.moved(metric, ", which chance could explain")


def _matches(old: Run, new: Run) -> Matches:
    before, after = old.manifest.contestants, new.manifest.contestants
    if len(before) == len(after) == 1:
        return [(before[0], after[0])]
    if matches := [(b, a) for a in after for b in before if a.name == b.name]:
        return matches
    names = [", ".join(run.tallies) for run in (old, new)]
    raise InputError(f"The runs share no contestant: one has {names[0]}, the other {names[1]}.")


def _notes(old: Run, new: Run, matches: Matches) -> Iterator[str]:
    matched = {entry.name for match in matches for entry in match}
    for first, second, word in ((old, new, "old"), (new, old, "new")):
        if names := [name for name in first.tallies if name not in matched]:
            yield f"Only the {word} run has {', '.join(names)}."
        if tasks := sorted(first.own_tasks() - second.own_tasks()):
            yield f"Only the {word} run has {count(len(tasks), 'task')}, such as {tasks[0]}."
    if old.manifest.suite_digest != new.manifest.suite_digest:
        yield "The suite changed between the runs. Tasks are paired by name."
    yield from (f"In the old run: {caveat}" for caveat in caveats(old))
    yield from (f"In the new run: {caveat}" for caveat in caveats(new))
    if machine_load(new.manifest) >= BUSY:
        yield "The machine was busy during the new run, so a small slowdown may not show."


def _versions(old: Run, new: Run, matches: Matches) -> list[Version]:
    def facts(run: Run, contestant: Contestant) -> dict[str, str]:
        manifest = run.manifest
        machine = {k: v for k, v in manifest.machine.items() if k not in ("load", "host")}
        own = {"provider": contestant.provider, "jobs": manifest.jobs, "sandbox": manifest.sandbox}
        own |= {f"{role} model": each.model for role, each in manifest.graders.items()}
        known = machine | description(contestant) | own | contestant.versions
        return {
            name: ", ".join(map(str, value)) if isinstance(value, list) else str(value)
            for name, value in known.items()
            if value not in (None, "", [])
        }

    found: dict[tuple[str, str | None, str | None], list[str]] = {}
    for before, after in matches:
        was, now = facts(old, before), facts(new, after)
        for name in before.versions.keys() ^ after.versions.keys():
            for own in (was, now):  # It may be installed, and only not imported at start-up.
                own.setdefault(name, "not recorded")
        for name in sorted(was | now):
            if was.get(name) != now.get(name):
                found.setdefault((name, was.get(name), now.get(name)), []).append(after.name)
    return [Version(*key, names) for key, names in found.items()]
