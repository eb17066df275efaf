"""The gate's verdict as a document, as CSV and as JUnit."""

import msgspec

from babi_bench.report.analysis.comparisons import Comparison
from babi_bench.report.analysis.gate import Gate
from babi_bench.report.analysis.metrics import counted
from babi_bench.report.analysis.regressions import Finding
from babi_bench.report.analysis.run import Run
from babi_bench.report.content.advice import model_words
from babi_bench.report.formats import exports
from babi_bench.report.formats.document import Block, Document, Section, Table, Text, limited
from babi_bench.report.formats.exports import Case
from babi_common.text import shortened

MAX_ROWS = 40


def gate_document(gate: Gate, old: Run, new: Run) -> Document:
    count = len(gate.regressions)
    opening: list[Block] = [
        Text(model_words(new.manifest), "note"),
        Text(
            f"{counted(count, 'regression')}." if count else "No regression is shown.", "headline"
        ),
        *_findings(gate.regressions),
        *(Text(note, "warning") for note in gate.notes),
    ]
    regressed = {(found.contestant, found.subject) for found in gate.regressions}
    others = [f for f in gate.changed_tasks if (f.contestant, f.subject) not in regressed]
    figures = [
        [c.a, c.figure.label, *map(c.figure.show, (c.mean_b, c.mean_a)), _change(c, regressed)]
        for c in gate.comparisons
    ]
    versions = [
        [v.name, v.old or "none", v.new or "none", ", ".join(v.contestants)] for v in gate.versions
    ]
    changed = limited(Table(["", "old", "new", "in"], versions), MAX_ROWS)
    headers = ["", "figure", "old", "new", "change (95% interval)"]
    sections = [
        Section(
            "Figures for one trial", limited(Table(headers, figures, range(2, 4), keys=2), 200)
        ),
        Section("Other tasks that changed", _findings(others)),
        Section("Versions and settings", changed or [Text("Nothing changed.")]),
    ]
    subtitle = f"from {old.folder.path.resolve().name} to {new.folder.path.resolve().name}"
    return Document("Babi gate", subtitle, opening, [s for s in sections if s.blocks])


def _findings(findings: list[Finding]) -> list[Block]:
    rows = [[found.contestant, found.subject, shortened(found.text, 300)] for found in findings]
    return limited(Table(["contestant", "what", "change"], rows, keys=2), MAX_ROWS)


def _change(comparison: Comparison, regressed: set[tuple[str, str]]) -> str:
    if comparison.verdict == "identical":
        return "none"
    metric = comparison.figure
    text = "+" * (comparison.difference > 0) + metric.with_interval(comparison.estimate, gap=True)
    return f"{text}: regression" if (comparison.a, metric.label) in regressed else text


def gate_csv(gate: Gate) -> str:
    rows = [("regression", *msgspec.structs.astuple(f), None, None) for f in gate.regressions]
    rows += [("task", *msgspec.structs.astuple(f), None, None) for f in gate.changed_tasks]
    rows += [("figure", c.a, c.metric, "", c.mean_b, c.mean_a) for c in gate.comparisons]
    rows += [("version", " ".join(v.contestants), v.name, "", v.old, v.new) for v in gate.versions]
    return exports.to_csv(["kind", "contestant", "subject", "change", "old", "new"], rows)


def gate_junit(gate: Gate) -> str:
    suites: dict[str, list[Case]] = {comparison.a: [] for comparison in gate.comparisons}
    for found in gate.regressions:
        suites.setdefault(found.contestant, []).append(Case(found.subject, "failure", found.text))
    passed = [Case("no regression")]
    return exports.to_junit(((n, cases or passed) for n, cases in suites.items()), gate.model_kind)
