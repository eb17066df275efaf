"""What changed from one run to another, and whether any of it is a regression."""

from collections.abc import Iterator, Sequence
from statistics import median

from msgspec import Struct

from babi_bench.report import metrics, stats
from babi_bench.report.comparisons import Comparison, compare, gaps
from babi_bench.report.figures import Figures
from babi_bench.report.metrics import Metric, counted
from babi_bench.report.summary import FORMAT, all_figures
from babi_bench.report.tally import BUSY, Run, Tally, crowding, paired
from babi_bench.runs.records import Contestant
from babi_common.errors import InputError

FEWEST_TIMED_TASKS = 3
LEAST_MS_A_CALL = 1.0
NOTABLE_PACE = 1.25
CHANCES_TAKEN = 6
"""The ways for a live contestant to regress, which share the 5% of false alarms."""


class Thresholds(Struct, frozen=True):
    """How much worse is allowed: the pass rate in points, the others in percent."""

    pass_drop: float = 0
    token_rise: float = 10
    cost_rise: float = 10
    slowdown: float = 50


class Finding(Struct):
    contestant: str
    subject: str
    """A task, or a figure."""
    text: str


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
    regressions: list[Finding] = []
    changed: list[Finding] = []
    comparisons, paces = [], []
    for before, after in matches:
        rival = _Rivals(old, new, before.name, after.name, limits, len(matches))
        regressions += rival.regressions()
        changed += rival.changed_tasks()
        paces.append(rival.pace)
        comparisons.append((after.name, rival.after, before.name, rival.before))
    if new.manifest.stopped or new.finished < new.planned:
        done = f"{new.finished:,} of {counted(new.planned, 'trial')}"
        regressions.append(Finding("all", "the run", f"is unfinished, with {done}"))
    elif not old.own_tasks() & new.own_tasks():
        raise InputError("The two runs have no task in common.")
    return Gate(
        regressed=bool(regressions),
        model_kind=kinds[1],
        regressions=regressions,
        changed_tasks=changed,
        notes=[*_notes(old, new, matches), *_pace_note(max(paces))],
        versions=_versions(old, new, matches),
        comparisons=compare(comparisons),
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


class _Rivals:
    """One contestant in the old run and in the new."""

    def __init__(
        self, old: Run, new: Run, was: str, name: str, limits: Thresholds, contestants: int
    ) -> None:
        self.before: Tally = old.tallies[was]
        self.after: Tally = new.tallies[name]
        self._new, self._name, self._limits = new, name, limits
        # A replay has only one reply for each step, even where the recording was live.
        self._fixed = new.deterministic
        self._level = stats.ALPHA / (CHANCES_TAKEN * contestants)
        # The runs did not share a moment. What no framework has a part in shows the machine's pace.
        controls = [metrics.TOOL_TIME, *[metrics.MODEL_TIME] * (old.deterministic and self._fixed)]
        self.pace = max(1.0, *map(self._pace, controls))

    def regressions(self) -> Iterator[Finding]:
        yield from self._results()
        limits = self._limits
        for metric, rise in ((metrics.TOKENS, limits.token_rise), (metrics.COST, limits.cost_rise)):
            before, after = paired(self.before, self.after, metric)
            excess = gaps(after, (value * (1 + rise / 100) for value in before))
            if sum(excess) > 0 and (self._fixed or self._is_real(excess)):
                yield self._moved(metric, f"more than {rise:g}%")
        for metric in (metrics.CPU, metrics.OVERHEAD):
            if self._is_slower(metric):
                yield self._moved(metric, f"more than {limits.slowdown:g}%")

    def _scores(self) -> Iterator[tuple[str, int, int, int, int]]:
        """Each task's passes and tries, before and after. Only a live provider excuses an error."""
        for task in self._new.tasks:
            old_passed, old, _ = self.before.score(task)
            new_passed, new, errors = self.after.score(task)
            if old and (new := new + errors * self._fixed):
                yield task, old_passed, old, new_passed, new

    def changed_tasks(self) -> Iterator[Finding]:
        for task, old_passed, old, new_passed, new in self._scores():
            if old_passed * new != new_passed * old:
                yield self._task_finding(task, old_passed, old, new_passed, new)

    def _task_finding(self, task: str, *score: int) -> Finding:
        text = "passed {}/{}, now {}/{}".format(*score)
        reason = self.after.examples["failed"].get(task) or self.after.examples["error"].get(task)
        return Finding(self._name, task, f"{text}: {reason}" if reason else text)

    def _results(self) -> Iterator[Finding]:
        scores, allowed = list(self._scores()), self._limits.pass_drop / 100
        drops = [
            old_passed / old - new_passed / new for _, old_passed, old, new_passed, new in scores
        ]
        worse = [score for score, drop in zip(scores, drops, strict=True) if drop > 0]
        if self._fixed:  # A task that is mended does not make up for one that broke.
            if sum(max(drop, 0) for drop in drops) > allowed * len(drops) + 1e-9:
                yield from (self._task_finding(*score) for score in worse)
            return
        if not scores and self.before.values(metrics.PASS_RATE) and self.after.outcomes["error"]:
            yield Finding(self._name, "error rate", "every trial now ends in an error")
        elif self._is_real(gaps(*paired(self.after, self.before, metrics.ERROR_RATE))):
            yield self._moved(metrics.ERROR_RATE, "more than chance")
        if drops and self._is_real(drops) and stats.average(drops) > allowed:
            yield self._moved(metrics.PASS_RATE, "more than chance")
        if sum(max(drop, 0) for drop in drops) > allowed * len(drops):
            for task, *score in worse:
                if stats.chance_of_split(*score) <= self._level / len(scores):
                    yield self._task_finding(task, *score)

    def _is_real(self, rises: Sequence[float]) -> bool:
        if sum(rises) <= 0:
            return False
        p = stats.p_value(rises, continuous=False)
        return p is not None and p / 2 <= self._level

    def _is_slower(self, metric: Metric) -> bool:
        crowded = crowding(self._new.manifest) if metric is metrics.OVERHEAD else 0
        excess = []
        for before, after, cpu, calls in zip(
            self.before.task_values(metric),
            self.after.task_values(metric),
            self.before.task_values(metrics.CPU),
            self.after.task_values(metrics.MODEL_CALLS),
            strict=True,
        ):
            if before == before and after == after:
                expected = max(
                    before * self.pace, cpu * crowded
                )  # max ignores a NaN in second place.
                margin = max(expected * self._limits.slowdown / 100, LEAST_MS_A_CALL * calls)
                excess.append(after - expected - margin)
        # A burst of other work slows a few tasks, and slower code slows most.
        if len(excess) < FEWEST_TIMED_TASKS or median(excess) <= 0:
            return False
        return (stats.mean(excess).low or 0) > 0

    def _pace(self, metric: Metric) -> float:
        before, after = paired(self.before, self.after, metric)
        ratios = [now / was for was, now in zip(before, after, strict=True) if was > 0]
        return median(ratios) if ratios else 1.0

    def _moved(self, metric: Metric, how_far: str) -> Finding:
        before, after = (
            metric.show(stats.average(v)) for v in paired(self.before, self.after, metric)
        )
        return Finding(self._name, metric.label, f"went from {before} to {after}, {how_far}")


def _notes(old: Run, new: Run, matches: list[tuple[Contestant, Contestant]]) -> Iterator[str]:
    matched = {entry.name for match in matches for entry in match}
    for first, second, word in ((old, new, "old"), (new, old, "new")):
        if names := [name for name in first.tallies if name not in matched]:
            yield f"Only the {word} run has {', '.join(names)}."
        if tasks := sorted(first.own_tasks() - second.own_tasks()):
            yield f"Only the {word} run has {counted(len(tasks), 'task')}, such as {tasks[0]}."
    if old.manifest.suite_digest != new.manifest.suite_digest:
        yield "The suite changed between the runs. Tasks are paired by name."
    if strayed := sum(tally.strayed for tally in new.tallies.values()):
        yield f"In the new run, {counted(strayed, 'trial')} strayed from the recording."
    if crowding(new.manifest) >= BUSY:
        yield "The machine was busy during the new run, so only a large slowdown can show."


def _pace_note(pace: float) -> Iterator[str]:
    if pace >= NOTABLE_PACE:
        yield (
            f"The tools or the model server took {pace:.1f} times as long. That is put down to the"
            " machine, and times are judged against it."
        )


def _versions(old: Run, new: Run, matches: list[tuple[Contestant, Contestant]]) -> list[Version]:
    def facts(run: Run, contestant: Contestant) -> dict[str, object]:
        manifest = run.manifest
        machine = {k: v for k, v in manifest.machine.items() if k not in ("load", "host")}
        own = {"model": contestant.model, "provider": manifest.provider, "jobs": manifest.jobs}
        return machine | manifest.settings | own | contestant.versions

    found: dict[tuple[str, str | None, str | None], list[str]] = {}
    for before, after in matches:
        was, now = facts(old, before), facts(new, after)
        for name in sorted(was | now):
            if was.get(name) != now.get(name):
                first, second = (
                    None if v is None else str(v) for v in (was.get(name), now.get(name))
                )
                found.setdefault((name, first, second), []).append(after.name)
    return [Version(*key, names) for key, names in found.items()]
