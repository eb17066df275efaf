"""What contestants did on one task, step by step."""

from collections.abc import Iterator

from babi_bench.report.analysis.edits import compact
from babi_bench.report.analysis.losses import packed
from babi_bench.report.analysis.run import Run
from babi_bench.report.analysis.wire import ModelCall, compare_wires
from babi_bench.report.content.behaviours import probe_document
from babi_bench.report.content.causes import divergence_diff
from babi_bench.report.document import Block, Document, Output, Section, Text
from babi_bench.runs.records import ToolUse, Trial, TrialDetail
from babi_common.errors import InputError, did_you_mean


def transcript(run: Run, trial: Trial) -> list[Output]:
    """Nothing is shortened."""
    detail = run.folder.detail(trial)
    entries = [Output("row", _fields(detail.row))] if detail.row else []
    entries += _conversation(detail)
    for step in detail.steps:
        text = "\n".join(filter(None, [step.output, step.reason]))
        entries.append(Output(f"step {step.name}: {step.state}", text, step.state == "failed"))
    failed = [check for check in detail.checks if not check.passed]
    for check in detail.checks:
        if not check.passed or check.detail or check.score is not None:
            state = "not measured" if check.unmeasured else "passed" if check.passed else "failed"
            state += "" if check.score is None else f", score {check.score:g}"
            entries.append(Output(f"{state}: {check.check}", check.detail, not check.passed))
    if trial.reason and (not failed or trial.outcome == "error"):
        entries.append(Output(trial.verdict or trial.outcome, run.cause(trial), True))
    if trial.strayed:
        entries.append(Output("strayed from the recording", trial.strayed, True))
    return entries


def _conversation(detail: TrialDetail) -> Iterator[Output]:
    """The model's replies come from the wire, and the tools' results from the worker."""
    tools, turns = list(detail.tools), _turns(detail)
    answers = dict(enumerate(detail.answers)) or {len(turns) - 1: detail.answer}
    for turn, calls in enumerate(turns):
        if any(detail.prompts):
            title = f"prompt {turn + 1}" if len(turns) > 1 else "prompt"
            yield Output(title, detail.prompts[turn])
        answer = answers.get(turn, "")
        for call in calls:
            if call.failure:
                yield Output(f"model call: {call.failure}", call.response, True)
                continue
            if call.text.strip() and (call.tool_calls or call.text.strip() != answer.strip()):
                yield Output("the model said", call.text)
            for name, arguments in call.tool_calls:
                named = [use for use in tools if use.name == name]
                if use := max(named, key=lambda use: use.arguments == arguments, default=None):
                    tools.remove(use)
                yield from _tool_entries(use or ToolUse(name, arguments, "error", "(no result)"))
        if turn == len(turns) - 1:
            yield from (entry for use in tools for entry in _tool_entries(use))
        if answer or turn == len(turns) - 1:
            yield Output(f"answer {turn + 1}" if len(turns) > 1 else "answer", answer or "(none)")


def _turns(detail: TrialDetail) -> list[list[ModelCall]]:
    """Each prompt's model calls. A turn begins with a new request that ends in its prompt."""
    turns: list[list[ModelCall]] = [[] for _ in detail.prompts or [""]]
    turn, before = 0, None
    for call in map(ModelCall, detail.calls):
        if turn + 1 < len(turns) and before not in (None, call.body["messages"]):
            prompt, last = packed(detail.prompts[turn + 1]), call.request.messages[-1:]
            turn += any(m.role == "user" and prompt in packed(m.content) for m in last)
        turns[turn].append(call)
        before = call.body["messages"]
    return turns


def _fields(fields: dict[str, object]) -> str:
    def line(name: str, value: object) -> str:
        text = value if isinstance(value, str) else compact(value)
        return f"{name}:\n{text}" if "\n" in text else f"{name}: {text}"

    return "\n".join(line(*item) for item in fields.items())


def _tool_entries(use: ToolUse) -> Iterator[Output]:
    yield Output(f"call {use.name}", _fields(use.arguments))
    bad = use.state != "success"
    output = "(not sent to the model)" if use.is_output_unknown else use.output
    yield Output(f"result: {use.state}" if bad else "result", output, bad)


def trial_title(run: Run, trial: Trial) -> str:
    repeat = f", trial {trial.repeat + 1}" if run.manifest.repeats > 1 else ""
    outcome = "answered, with no check" if trial.unchecked else trial.outcome
    return f"{trial.contestant}{repeat}: {outcome}"


def task_document(run: Run, task: str) -> Document:
    if task in (probes := [probe.name for probe in run.manifest.probes]):
        return probe_document(run, task)
    if task not in run.tasks:
        hint = did_you_mean(task, [*run.tasks, *probes])
        raise InputError(f"The run has no task {task!r}.{hint}")
    found = run.samples([task])[task]
    opening: list[Block] = []
    for name in found:
        passed, scored, errors = run.tallies[name].score(task)
        text = f"{name}: {passed:,} passed, {scored - passed:,} failed, {errors:,} in error."
        opening.append(Text(text))
    sections = []
    if len(found) > 1:
        divergences: list[Block] = [divergence_diff(p) for p in compare_wires(run, [task])[1]]
        sections.append(Section("Where they part", divergences or [Text("Nowhere.")]))
    for trial in (trial for trials in found.values() for trial in trials):
        sections.append(Section(trial_title(run, trial), [*transcript(run, trial)]))
    return Document("Babi task", task, opening, sections)
