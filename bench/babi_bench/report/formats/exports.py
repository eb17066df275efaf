"""Formats for other programs: JSON, CSV and JUnit."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from babi_bench.report.analysis.gate import Gate
from babi_bench.report.analysis.regressions import Finding
from babi_bench.report.analysis.run import Run, excerpt
from babi_bench.runs.records import Trial
from babi_common.events import Usage
from babi_common.text import printable

MAX_JUNIT_OUTPUT = 10_000
_TRIAL_COLUMNS = (
    *("task", "contestant", "repeat", "outcome", "reason", "verdict", "strayed"),
    *("model_calls", "tool_calls", "first_token_ms", "latency_ms", "model_ms", "tool_ms"),
    *("overhead_ms", "cpu_ms", "peak_memory_mb"),
)
# JSON lets these through raw, and a terminal would act on them.
_RAW_CONTROLS = re.compile("[\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def to_json(report: object) -> str:
    text = msgspec.json.format(msgspec.json.encode(report)).decode()
    return _RAW_CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text) + "\n"


def to_csv(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def cell(value: Any) -> Any:
        if not isinstance(value, str) or not value:
            return value
        text = printable(value)  # A spreadsheet would run a cell that begins like a formula.
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text

    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(headers)
    writer.writerows([cell(value) for value in row] for row in rows)
    return output.getvalue()


def trials_csv(run: Run) -> str:
    """A row for each trial. An empty cell is a figure that is not known."""

    def row(trial: Trial) -> list[Any]:
        used = None if trial.usage is None else sum(trial.usage.values(), Usage())
        tokens = [getattr(used, name, None) for name in Usage.__struct_fields__]
        trial.reason = excerpt(run.cause(trial))
        own = [getattr(trial, name) for name in _TRIAL_COLUMNS]
        if trial.behaviour:
            own[_TRIAL_COLUMNS.index("verdict")] = trial.behaviour.verdict
        own += [*tokens, run.cost_of(trial), run.manifest.model_kind]
        own += [", ".join(trial.tags), trial.unchecked or None]
        for role in run.grading:
            spent = (trial.grading_usage.get(role) or {}).values()
            own.append(sum(each.input_tokens + each.output_tokens for each in spent) or None)
        scores = _scores(run, trial)
        return own + [scores.get(metric.key) for metric in run.scores]

    headers = [*_TRIAL_COLUMNS, *Usage.__struct_fields__, "cost", "model_kind", "tags", "unchecked"]
    headers += [*(f"{role}_tokens" for role in run.grading), *(m.key for m in run.scores)]
    return to_csv(headers, map(row, run.trials(with_probes=True)))


def _scores(run: Run, trial: Trial) -> dict[str, float]:
    found = trial.implied_scores | trial.scores
    return {m.key: found[m.score_name] for m in run.scores if m.score_name in found}


class Case(NamedTuple):
    name: str
    problem: str = ""
    """failure, error or skipped, or nothing for a pass."""
    message: str = ""
    seconds: float = 0
    output: str = ""
    properties: Sequence[tuple[str, object]] = ()


def to_junit(suites: Iterable[tuple[str, Iterable[Case]]], model_kind: str) -> str:
    from xml.etree.ElementTree import Element, SubElement, indent, tostring

    root = Element("testsuites", name="babi")
    for name, cases in suites:
        suite, seconds = SubElement(root, "testsuite", name=name), 0.0
        SubElement(SubElement(suite, "properties"), "property", name="model_kind", value=model_kind)
        for case in cases:
            seconds += case.seconds
            time = f"{case.seconds:.3f}"
            element = SubElement(suite, "testcase", classname=name, name=case.name, time=time)
            if case.properties:
                properties = SubElement(element, "properties")
                for key, value in case.properties:
                    SubElement(properties, "property", name=key, value=str(value))
            if case.problem:
                SubElement(element, case.problem, message=case.message).text = case.output or None
        suite.set("time", f"{seconds:.3f}")
    for group in (root, *root):
        for total, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            group.set(total, str(len(group.findall(f".//{tag}"))))
    for suite in root:
        suite.set("skipped", str(len(suite.findall(".//skipped"))))
    indent(root)
    text = printable(tostring(root, "unicode", xml_declaration=True))
    return re.sub("[\ufffe\uffff]", "\ufffd", text) + "\n"  # XML allows neither.


def trials_junit(run: Run) -> str:
    """A suite for each contestant, and a case for each trial."""

    def cases(contestant: str) -> Iterator[Case]:
        for trial in run.trials(with_probes=True):
            if trial.contestant == contestant:
                name = f"{trial.task} [{trial.repeat}]" if run.manifest.repeats > 1 else trial.task
                problem = {"passed": "", "failed": "failure"}.get(trial.outcome, trial.outcome)
                cause, seconds = run.cause(trial), (trial.latency_ms or 0) / 1000
                if trial.unchecked:
                    problem, cause = "skipped", "The agent answered, but the task has no check."
                facts = [*(("tag", tag) for tag in trial.tags), *_scores(run, trial).items()]
                yield Case(name, problem, excerpt(cause), seconds, cause[-MAX_JUNIT_OUTPUT:], facts)

    return to_junit(((name, cases(name)) for name in run.tallies), run.manifest.model_kind)


def gate_csv(gate: Gate) -> str:
    findings = {
        "inconclusive": [Finding("all", "the runs", reason) for reason in gate.inconclusive],
        "regression": gate.regressions,
        "unproven": gate.unproven,
        "improvement": gate.improvements,
        "request": [Finding(w.b, c.place, c.kind) for w in gate.requests for c in w.changes],
        "task": gate.changed_tasks,
    }
    rows = [
        (kind, *msgspec.structs.astuple(f), None, None)
        for kind, found in findings.items()
        for f in found
    ]
    rows += [("figure", c.a, c.metric, "", c.mean_b, c.mean_a) for c in gate.comparisons]
    rows += [("version", " ".join(v.contestants), v.name, "", v.old, v.new) for v in gate.versions]
    return to_csv(["kind", "contestant", "subject", "change", "old", "new"], rows)


def gate_junit(gate: Gate) -> str:
    suites: dict[str, list[Case]] = {comparison.a: [] for comparison in gate.comparisons}
    for found in gate.regressions:
        suites.setdefault(found.contestant, []).append(Case(found.subject, "failure", found.text))
    if gate.inconclusive:
        suites.setdefault("all", []).append(
            Case("no verdict", "error", " ".join(gate.inconclusive))
        )
    passed = [] if gate.inconclusive else [Case("no regression")]
    return to_junit(((n, cases or passed) for n, cases in suites.items()), gate.model_kind)
