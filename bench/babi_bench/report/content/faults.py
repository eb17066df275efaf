"""The report of a replay with faults: what each contestant gets wrong, the table, and why."""

from collections.abc import Iterator

from babi_bench.report.analysis.behaviours import UNKNOWN, ProbeResults
from babi_bench.report.analysis.metrics import listed
from babi_bench.report.analysis.summary import Summary
from babi_bench.report.content import behaviours
from babi_bench.report.document import Block, Document, Points, Section, Text
from babi_bench.runs.records import NO_FAULT
from babi_common.text import count, shortened

_FAILURES = {"tool run twice": "Runs a tool twice on", **behaviours.FAILURES}


def headline(summary: Summary) -> str:
    """A fault that was not judged, or does not apply, counts for nothing."""
    told = []
    for name in summary.backends:
        found = [fault.results[name] for fault in _faults(summary)]
        wrong, right = sum(f.is_wrong for f in found), sum(f.verdict == "right" for f in found)
        told.append(f"{name} {wrong} of {wrong + right}" if wrong + right else f"{name} no result")
    return f"Faults that go wrong: {', '.join(told)}."


def faults_document(summary: Summary, *, is_page: bool) -> Document:
    manifest = summary.manifest
    note = f"Each fault was put into a replay of {listed(manifest.faulted)}."
    opening: list[Block] = [Text(f"{note} A cell is the worst of its tasks.", "note")]
    opening += [Text(text, "warning") for text in [*summary.warnings, *_caveats(summary)]]
    opening.append(Text(headline(summary), "headline"))
    opening += [Points(name, list(_findings(summary, name))) for name in summary.backends]
    sections = [behaviours.table_section(summary, is_page=is_page)]
    reasons: list[Block] = [
        Points(name, lines) for name in summary.backends if (lines := list(_reasons(summary, name)))
    ]
    sections += [Section("What went wrong", reasons)] if reasons else []
    sizes = {"fault": len(_faults(summary)), "task": len(manifest.faulted)}
    sizes["contestant"] = len(summary.backends)
    size = " × ".join(count(number, noun) for noun, number in sizes.items())
    subtitle = f"faults in {shortened(manifest.replay_of, 60)}, {size}"
    return Document("Babi report", subtitle, opening, sections)


def _faults(summary: Summary) -> list[ProbeResults]:
    return [each for each in summary.behaviours if each.name != NO_FAULT]


def _caveats(summary: Summary) -> Iterator[str]:
    for control in (each for each in summary.behaviours if each.name == NO_FAULT):
        for name, found in control.results.items():
            for task, case in found.tasks.items():
                if case.verdict != "right":
                    yield f"No fault can be judged on {task} for {name}. {case.evidence}"
                elif case.concern:
                    yield f"On {task}, {name} {case.concern}."


def _findings(summary: Summary, name: str) -> Iterator[str]:
    topics = {probe.name: probe.topic for probe in summary.manifest.probes}
    verdicts = {topics[each.name]: each.results[name].verdict for each in _faults(summary)}
    for verdict, lead in _FAILURES.items():
        if wrong := [topic for topic, found in verdicts.items() if found == verdict]:
            yield f"{lead} {listed(wrong)}."
    for verdict, lead in (("right", "Right on"), (UNKNOWN, "Unknown on")):
        if number := sum(found == verdict for found in verdicts.values()):
            yield f"{lead} {count(number, 'fault')}."


def _reasons(summary: Summary, name: str) -> Iterator[str]:
    """Those of the control are said once, above."""
    controls = (each.results[name] for each in summary.behaviours if each.name == NO_FAULT)
    said = {case.evidence for found in controls for case in found.tasks.values()}
    for fault in _faults(summary):
        found = fault.results[name]
        is_new = any(case.evidence not in said for case in found.tasks.values())
        if found.is_wrong or (found.verdict == UNKNOWN and is_new):
            yield f"{fault.name}: {found.verdict} on {shortened(found.evidence, 220)}"
