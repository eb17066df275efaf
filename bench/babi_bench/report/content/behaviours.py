"""The probes in a report: the first screen, the table by layer, and each cell's evidence."""

from collections import defaultdict
from collections.abc import Iterator

from babi_bench.contestants.kinds import abilities
from babi_bench.report.analysis import metrics
from babi_bench.report.analysis.behaviours import (
    NOT_OFFERED,
    UNKNOWN,
    ProbeResults,
    behaviours,
    cells,
    severity,
)
from babi_bench.report.analysis.metrics import listed
from babi_bench.report.analysis.run import Run
from babi_bench.report.analysis.summary import Summary
from babi_bench.report.document import Block, Document, Output, Points, Section, Table, Text
from babi_bench.runs.records import NOT_APPLICABLE, Behaviour, ProbeInfo, Trial
from babi_common.text import count

TABLE_TITLES = {"probe": "Behaviour, by layer", "fault": "Verdicts, by fault"}
FIXED = "*"
FIXED_NOTE = f"{FIXED} An option fixes it: see Options."
FAILURES = {"silently wrong": "Silently wrong on", "crash": "Crashes on", "hang": "Hangs on"}
_SHORT = {"silently wrong": "wrong", NOT_OFFERED: "–", NOT_APPLICABLE: "–"}

Results = list[tuple[ProbeInfo, Behaviour]]


def headline(summary: Summary) -> str:
    """How many probes each gets wrong. One that was not run, or not offered, counts for nothing."""
    told = []
    for names, results in _groups(summary):
        taken = [found for _, found in results if found.verdict not in (UNKNOWN, NOT_OFFERED)]
        wrong = sum(found.is_wrong for found in taken)
        score = f"{wrong} of {len(taken)}" if taken else "no result"
        told.append(f"{_title(summary, names, short=True)} {score}")
    return f"Probes that go wrong by default: {', '.join(told)}."


def first_screen(summary: Summary) -> list[Block]:
    """What each gets wrong, what it offers and what it costs."""
    groups = _groups(summary)
    blocks: list[Block] = [
        Points(_title(summary, names), [*_findings(results), *_costs(summary, names)])
        for names, results in groups
    ]
    notes = [FIXED_NOTE] if any(is_fixed(f) for _, results in groups for _, f in results) else []
    if not all(abilities(each).has_babi_recovery for each in summary.manifest.contestants):
        notes.append("A stock agent is a framework as its documentation teaches it.")
    if any(len(names) > 1 for names, _ in groups):
        notes.append("The backends share Babi's storage and repair, so theirs is one result.")
    return [*blocks, Text(" ".join(notes), "note")] if notes else blocks


def _groups(summary: Summary) -> list[tuple[list[str], Results]]:
    """Stock agents one by one, and then together the backends whose findings are the same."""
    groups: dict[object, tuple[list[str], Results]] = {}
    backends = {c.name for c in summary.manifest.contestants if abilities(c).has_babi_recovery}
    for name in sorted(summary.backends, key=backends.__contains__):
        found = (probe.results[name] for probe in summary.behaviours)
        results = list(zip(summary.manifest.probes, found, strict=True))
        key = tuple(_findings(results)) if name in backends else name
        groups.setdefault(key, ([], results))[0].append(name)
    return list(groups.values())


def _title(summary: Summary, names: list[str], *, short: bool = False) -> str:
    if len(names) == 1:
        return names[0]
    backends = sum(abilities(each).has_babi_recovery for each in summary.manifest.contestants)
    if short and len(names) == backends:
        return "Babi's backends"
    return listed(names) if short else f"Babi's backends {listed(names)}"


def is_fixed(found: Behaviour) -> bool:
    return found.with_option is not None and not severity(found.with_option)


def _findings(results: Results) -> Iterator[str]:
    def marked(text: str, found: Behaviour) -> str:
        return text + (FIXED if is_fixed(found) else "")

    for verdict, lead in FAILURES.items():
        if topics := [marked(p.topic, found) for p, found in results if found.verdict == verdict]:
            yield f"{lead} {listed(topics)}."
    known = [found for _, found in results if found.verdict not in (UNKNOWN, NOT_OFFERED)]
    if known and not any(found.is_wrong for found in known):
        yield f"Gets none of {count(len(known), 'probe')} wrong."
    if concerns := [marked(found.concern, found) for found in known if found.concern]:
        yield f"It {listed(concerns)}."
    verdicts = defaultdict(set)
    for probe, found in results:
        if probe.feature and found.verdict != UNKNOWN:
            verdicts[probe.feature].add(found.verdict)
    if offered := [feature for feature, seen in verdicts.items() if seen != {NOT_OFFERED}]:
        yield f"Offers {listed(offered)}."
    if lacking := [feature for feature in verdicts if feature not in offered]:
        yield f"Does not itself offer {listed(lacking, 'or')}."
    if unknown := [probe.name for probe, found in results if found.verdict == UNKNOWN]:
        yield f"Unknown, since {count(len(unknown), 'probe')} did not run, such as {unknown[0]}."


def _costs(summary: Summary, names: list[str]) -> Iterator[str]:
    def each(values: list[str]) -> str:
        return values[0] if len(set(values)) == 1 else " / ".join(values)

    figures = [summary.backends[name] for name in names]
    costs = []
    for metric, words in ((metrics.CPU, "of CPU"), (metrics.TOKENS, "tokens a task")):
        spreads = [summary.same_tasks[metric.key].get(name) for name in names]
        if all(spreads):
            means = [f"{spread.mean.value:,.0f}" for spread in spreads if spread]
            costs.append(f"{each(means)}{' ms' if metric.unit == 'ms' else ''} {words}")
    costs = [" and ".join(costs)] if costs else []
    if all(f.startup_ms for f in figures):
        costs.append(f"{each([f'{(f.startup_ms or 0) / 1000:.1f}' for f in figures])} s to start")
    if all(f.peak_memory_mb for f in figures):
        costs.append(f"{each([f'{f.peak_memory_mb:,.0f}' for f in figures])} MB")
    if costs:
        yield f"Costs {', '.join(costs)}."
    for name, f in zip(names, figures, strict=True):
        if f.failed:
            whose = f"{name} fails" if len(names) > 1 else "Fails"
            yield f"{whose} {f.failed:,} of {count(f.passed + f.failed, 'trial')} of the tasks."


def cell(found: Behaviour, *, short: bool = False) -> str:
    verdict = found.verdict
    if short:  # So that six contestants fit 80 columns.
        verdict = _SHORT.get(verdict, verdict).removesuffix(" calls").removesuffix(" call")
    return verdict + (FIXED if is_fixed(found) else "")


def tone(found: Behaviour) -> str:
    """A class of the page."""
    if found.verdict == "right":
        return "pass"
    return "fail" if found.is_wrong else "mixed" if found.concern else "plain"


def table_section(summary: Summary, *, is_page: bool) -> Section:
    names, rows = list(summary.backends), list[list[str]]()
    for layer, probes in by_layer(summary.behaviours).items():
        rows += [] if is_page else [[layer.upper(), *[""] * len(names)]]
        for probe in probes:
            verdicts = [cell(probe.results[name], short=not is_page) for name in names]
            rows.append([layer, probe.name, *verdicts] if is_page else [probe.name, *verdicts])
    if not rows:
        return Section("")
    noun = "fault" if summary.manifest.faulted else "probe"
    note = f"For a {noun}'s evidence: babi report RUN --task {_example(summary.behaviours)}"
    if is_page:
        table = Table(["layer", noun, *names], rows, keys=2)
    else:
        table = Table(["", *(name.replace(":", " ") for name in names)], rows)
        dash = "does not apply" if summary.manifest.faulted else "is not offered"
        note = f"wrong is silently wrong, and – {dash}. {note}"
    return Section(TABLE_TITLES[noun], [table, Text(note, "note")])


def by_layer(probes: list[ProbeResults]) -> dict[str, list[ProbeResults]]:
    layers = defaultdict(list)
    for probe in probes:
        layers[probe.layer].append(probe)
    return layers


def _example(probes: list[ProbeResults]) -> str:
    return max(probes, key=lambda probe: sum(f.is_wrong for f in probe.results.values())).name


def options_section(summary: Summary) -> Section:
    """The default and the option side by side."""
    blocks: list[Block] = []
    for name in summary.backends:
        tried = [
            f"{probe.name}: {found.verdict} by default, and {found.with_option.verdict} with "
            f"{found.option}."
            for probe in summary.behaviours
            if (found := probe.results[name]).with_option
        ]
        blocks += [Points(name, tried)] if tried else []
    return Section("Options", blocks)


def verdict_lines(found: Behaviour) -> list[Output]:
    lines = [Output(found.verdict, found.evidence, found.is_wrong)]
    if second := found.with_option:
        title = f"with {found.option}: {second.verdict}"
        lines.append(Output(title, second.evidence, second.is_wrong))
    return lines


def timelines(run: Run, only: str = "") -> dict[tuple[str, str], list[Output]]:
    """By probe and contestant."""

    def entries(trial: Trial) -> Iterator[Output]:
        if trial.behaviour and len(tasks := trial.behaviour.tasks) > 1:
            lines = (f"{task}: {case.verdict}. {case.evidence}" for task, case in tasks.items())
            yield Output("on each task", "\n".join(lines))
        for each in run.folder.detail(trial).timeline:
            yield Output(each.title, each.text, each.bad)

    return {
        key: list(entries(trial)) for key, trial in cells(run).items() if only in ("", trial.task)
    }


def probe_document(run: Run, name: str) -> Document:
    probe = next(probe for probe in behaviours(run) if probe.name == name)
    told = [
        f"{contestant}: " + " ".join(f"{line.title}. {line.text}" for line in verdict_lines(found))
        for contestant, found in probe.results.items()
    ]
    evidence = timelines(run, name)
    sections = [
        Section(f"{contestant}: {found.verdict}", [*moments])
        for contestant, found in probe.results.items()
        if (moments := evidence.get((name, contestant)))
    ]
    opening: list[Block] = [Text(probe.about), Points("Verdicts", told)]
    title = "Babi fault" if run.manifest.faulted else "Babi probe"
    return Document(title, f"{name} ({probe.layer})", opening, sections)
