"""The gate's verdict as a document."""

from collections import defaultdict

from babi_bench.report.analysis.comparisons import Comparison
from babi_bench.report.analysis.gate import Gate
from babi_bench.report.analysis.metrics import listed
from babi_bench.report.analysis.regressions import Finding
from babi_bench.report.analysis.run import Run
from babi_bench.report.content.advice import model_words
from babi_bench.report.content.why import in_words
from babi_bench.report.document import Block, Document, Section, Table, Text, limited
from babi_common.text import count, first_few

MAX_ROWS = 40
MAX_REQUEST_CHANGES = 10
MAX_IN_HEADLINE = 3


def gate_document(gate: Gate, old: Run, new: Run) -> Document:
    opening: list[Block] = [
        Text(model_words(new.manifest), "note"),
        Text(_headline(gate), "headline"),
        *(Text(reason, "warning") for reason in gate.inconclusive[1:]),
        *_requests(gate),
        *_findings(gate.regressions),
        *(Text(note, "warning") for note in gate.notes),
    ]
    regressed = {(found.contestant, found.subject) for found in gate.regressions}
    others = [f for f in gate.changed_tasks if (f.contestant, f.subject) not in regressed]
    figures = [
        [
            c.a,
            c.figure.label,
            f"{c.tasks:,}",
            *map(c.figure.show, c.values[::-1]),
            _change(c, regressed),
        ]
        for c in gate.comparisons
    ]
    versions = [
        [v.name, v.old or "none", v.new or "none", ", ".join(v.contestants)] for v in gate.versions
    ]
    changed = limited(Table(["", "old", "new", "in"], versions), MAX_ROWS)
    headers = ["", "figure", "tasks", "old", "new", "change (95% interval)"]
    table = limited(Table(headers, figures, range(2, 5), keys=2), 200)
    note = Text("Times are medians over the tasks, and the other figures are means.", "note")
    sections = [
        Section("Figures for one trial", [*table, note] if table else []),
        Section("Tags whose passes changed", _tags(gate)),
        Section("Other tasks that changed", _findings(others)),
        Section("Versions and settings", changed or [Text("Nothing changed.")]),
    ]
    subtitle = f"from {old.folder.path.resolve().name} to {new.folder.path.resolve().name}"
    return Document("Babi gate", subtitle, opening, [s for s in sections if s.blocks])


def _headline(gate: Gate) -> str:
    def named(findings: list[Finding]) -> str:
        told = [f"{found.subject} of {found.contestant} {found.text}" for found in findings]
        return "; ".join(first_few(told, MAX_IN_HEADLINE))

    if gate.inconclusive:
        return f"No verdict. {gate.inconclusive[0]}"
    if gate.regressions:
        text = f"{count(len(gate.regressions), 'regression')}."
        text += f" Not proven yet: the {named(gate.unproven)}." if gate.unproven else ""
    elif gate.unproven:
        text = f"The {named(gate.unproven)}, but this fall is not proven."
    else:
        sizes = {"task": gate.tasks, "probe": gate.probes}
        compared = [count(size, noun) for noun, size in sizes.items() if size] or ["0 tasks"]
        text = f"No regression is shown on {listed(compared)}."
    return text + (f" Improved: the {named(gate.improvements)}." if gate.improvements else "")


def _requests(gate: Gate) -> list[Block]:
    """A change that several contestants share is one row."""
    shared = defaultdict(list)
    for wire in gate.requests:
        for change in [*wire.changes, *wire.chosen]:
            what = f"{change.kind} {in_words(change.place)}"
            what += ", as you chose" if change in wire.chosen else ""
            extent = f"{change.requests:,} of {wire.requests:,}, on {count(wire.tasks, 'task')}"
            shared[what, change.example, extent].append(wire.b)
    rows = [[listed(names), *change] for change, names in shared.items()]
    table = Table(["contestant", "change in its requests", "such as", "requests"], rows)
    return limited(table, MAX_REQUEST_CHANGES)


def _tags(gate: Gate) -> list[Block]:
    rows = []
    for tag, by_name in gate.tags.items():
        for name, now in by_name.items():
            was = gate.old_tags.get(tag, {}).get(name, now)
            old, new = (f"{f.passed:,}/{f.passed + f.failed:,}" for f in (was, now))
            if was.passed * now.failed != now.passed * was.failed:
                rows.append([name, tag, old, new])
    return limited(Table(["", "tag", "old", "new"], rows, range(2, 4), keys=2), MAX_ROWS)


def _findings(findings: list[Finding]) -> list[Block]:
    rows = [[found.contestant, found.subject, found.text] for found in findings]
    return limited(Table(["contestant", "what", "change"], rows, keys=2), MAX_ROWS)


def _change(comparison: Comparison, regressed: set[tuple[str, str]]) -> str:
    if comparison.verdict == "identical":
        return "none"
    metric = comparison.figure
    sign = "+" if comparison.difference > 0 else ""
    text = sign + metric.with_interval(comparison.estimate, gap=True)
    return f"{text}: regression" if (comparison.a, metric.label) in regressed else text
