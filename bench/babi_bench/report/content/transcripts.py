"""What contestants did on one task, step by step."""

from typing import NamedTuple

from babi_bench.report.analysis.edits import clip, compact
from babi_bench.report.analysis.run import Run
from babi_bench.report.analysis.wire import compare_wires
from babi_bench.report.content.causes import parting_diff
from babi_bench.report.formats.document import Block, Diff, Document, Section, Text
from babi_bench.runs.records import Trial
from babi_common.errors import InputError, did_you_mean
from babi_common.text import shortened

MAX_TOOL_CALLS = 30
MAX_CHARACTERS = 600
MAX_LINES = 12


class Entry(NamedTuple):
    title: str
    body: str
    bad: bool = False


class Transcript(NamedTuple):
    trial: Trial
    prompts: list[str]
    entries: list[Entry]


def transcript(run: Run, trial: Trial) -> Transcript:
    detail = run.folder.detail(trial)
    entries = [
        Entry(
            clip(f"{use.name} {compact(use.arguments)}"), _cut(use.output), use.state != "success"
        )
        for use in detail.tools[:MAX_TOOL_CALLS]
    ]
    if (more := len(detail.tools) - MAX_TOOL_CALLS) > 0:
        entries.append(Entry(f"and {more:,} more tool calls", ""))
    entries.append(Entry("answer", _cut(detail.answer) or "(none)"))
    failed = [check for check in detail.checks if not check.passed]
    entries += [Entry(clip(f"failed: {check.check}"), _cut(check.detail), True) for check in failed]
    if trial.reason and not failed:
        entries.append(Entry(trial.verdict or trial.outcome, _cut(trial.reason), True))
    if trial.strayed:
        entries.append(Entry("strayed from the recording", _cut(trial.strayed), True))
    return Transcript(trial, [shortened(prompt, 2000) for prompt in detail.prompts[:10]], entries)


def _cut(text: str) -> str:
    lines = text.rstrip().split("\n", MAX_LINES)
    return shortened(
        "\n".join(lines[:MAX_LINES] + ["…"] * (len(lines) > MAX_LINES)), MAX_CHARACTERS
    )


def task_document(run: Run, task: str) -> Document:
    if task not in run.tasks:
        raise InputError(f"The run has no task {task!r}.{did_you_mean(task, run.tasks)}")
    found = {name: transcript(run, trial) for name, trial in run.samples([task])[task].items()}
    opening: list[Block] = [Text(prompt) for prompt in next(iter(found.values())).prompts]
    sections = []
    if len(found) > 1:
        partings: list[Block] = [parting_diff(p) for p in compare_wires(run, [task])[1]]
        sections.append(Section("Where they part", partings or [Text("Nowhere.")]))
    for name, (trial, _, entries) in found.items():
        steps: list[Block] = [
            Diff(entry.title, [f"  {line}" for line in entry.body.splitlines()])
            for entry in entries
        ]
        sections.append(Section(f"{name}: {trial.outcome}", steps))
    return Document("Babi task", task, opening, sections)
