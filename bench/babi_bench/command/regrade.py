"""`--regrade`: a suite's checks on a stored run, without its agents, their tools or their model."""

import asyncio
import dataclasses
from collections.abc import Callable, Iterator
from pathlib import PurePath

from msgspec.structs import replace

from babi_bench.behaviour.catalog import probe_tasks
from babi_bench.command.graders import Named, choose_graders, grading_notices
from babi_bench.command.prepare import Options, PreparedRun, require_suites, run_path, suite_place
from babi_bench.execution.budget import Budget
from babi_bench.execution.graders import GraderModels, Graders
from babi_bench.execution.outcome import grade, known_tools, shorten_reason
from babi_bench.execution.plan import require_sandbox, suite_digest
from babi_bench.runs import wire
from babi_bench.runs.folder import MANIFEST, RunFolder, TrialSet
from babi_bench.runs.records import Contestant, Fault, Selection, Trial, TrialDetail
from babi_bench.runs.redaction import Secrets, blank_trial, blanked
from babi_bench.runs.writer import open_run
from babi_bench.suites.loading import load_suites
from babi_bench.suites.scores import note_scores
from babi_bench.suites.task import Evidence, Task
from babi_bench.suites.tools import parameters_offered
from babi_common.envfiles import ENV_FILE
from babi_common.errors import BabiError, InputError, first_cause
from babi_common.events import Usage
from babi_common.provider.client import ModelClient
from babi_common.redaction import MARK
from babi_common.text import count

_OPTIONS = ("given", "suites", "selection", "jobs", "out", "resume", "regrade", "judge_model")


def prepare_regrade(options: Options) -> PreparedRun:
    assert options.regrade
    unset, settings = Options(options.settings), options.settings
    for name in (each.name for each in dataclasses.fields(options) if each.name not in _OPTIONS):
        if getattr(options, name) != getattr(unset, name):
            raise InputError(
                "--regrade runs no agent. It takes a suite, a choice of tasks, --judge-model, "
                "--jobs, --out, --resume and a budget."
            )
    source, path = RunFolder(options.regrade), run_path(options)
    stored = source.manifest
    earlier = RunFolder(path).manifest if options.resume else None
    if not options.suites:
        require_suites(stored)
    suites = list(options.suites) or stored.suites
    chosen = options.selection
    loaded = load_suites(
        suites, only=chosen.only, tags=chosen.tags, limit=chosen.limit, probes=probe_tasks
    )
    in_run = {trial.task for trial in source.trials()}
    if not (tasks := [task for task in loaded if task.name in in_run]):
        raise InputError(f"{source.path} has no trial of any of these tasks. Names must match.")
    if any("function" in check for task in tasks for check in task.checks):
        if settings.sandbox == "off" and not options.suites:
            raise InputError("With --sandbox off, name the suite whose functions are to run.")
        require_sandbox(settings)

    named: Named = {"judge": options.judge_model}
    graders = choose_graders(tasks, named, settings, live=[], earlier=earlier, recorded=stored)
    if user := stored.graders.get("user"):
        graders["user"] = replace(user, is_live=False)
    probed = {task.name for task in tasks if task.probe}  # Their verdicts are kept as they are.
    manifest = replace(
        stored,
        suites=list(map(suite_place, suites)),
        selection=stored.selection if chosen == Selection() else chosen,
        suite_digest=suite_digest(tasks),
        task_count=stored.task_count if len(tasks) == len(in_run) else len(tasks) - len(probed),
        probes=[probe for probe in stored.probes if probe.name in probed],
        graders=graders,
        regrade_of=str(source.path.resolve()),
    )
    if earlier and any(
        getattr(earlier, name) != getattr(manifest, name)
        for name in ("regrade_of", "suite_digest", "graders")
    ):
        raise InputError(f"Cannot resume {path}: it has another run, suite or judge.")
    notices = list(grading_notices(tasks, manifest, named))
    if left_out := len(in_run) - len(tasks):
        notices.append(f"Left out: {count(left_out, 'task')} of the run, not among these tasks.")
    if (absent := len(loaded) - len(tasks)) and stored.selection == Selection():
        notices.append(f"Left out: {count(absent, 'task')} with no trial in the run.")
    return PreparedRun(path, manifest, tasks, settings, earlier is not None, source, notices)


async def regrade(
    run: PreparedRun, budget: Budget, on_trial: Callable[[Trial], None], jobs: int | None
) -> None:
    assert run.replayed
    source, manifest, settings = run.replayed, run.manifest, run.settings
    tasks, done = {task.name: task for task in run.tasks}, TrialSet()
    budget.begin([], manifest.graders)
    secrets = Secrets(settings.keys, manifest.contestants)
    contestants = {each.name: each for each in manifest.contestants}
    stopped = ""

    async def work(todo: Iterator[Trial], models: GraderModels) -> None:
        nonlocal stopped
        for trial in todo:
            if stopped := stopped or budget.reached():
                return
            detail, task = source.detail(trial), tasks[trial.task]
            redactor = secrets.redactor()
            for path, text in task.files.items():
                if ENV_FILE.fullmatch(PurePath(path).name):
                    redactor.add_file(path, text)
            graders = Graders(models, redactor, detail.grading_calls)
            confined, contestant = settings.sandbox != "off", contestants.get(trial.contestant)
            if contestant is None:
                raise InputError(f"{source.path} is damaged: it lacks {trial.contestant}.")
            await _again(trial, detail, task, graders, confined, contestant)
            blank_trial(redactor, trial)
            shorten_reason(trial, detail)
            writer.add(trial, blanked(redactor, detail))
            budget.spend_on_graders(trial)
            budget.note_outcome(trial)
            on_trial(trial)
            await asyncio.sleep(0)  # Most checks wait for nothing, and Ctrl-C must be heard.

    with open_run(run.path, settings.keys) as writer:
        if not run.resumed and (run.path / MANIFEST).exists():
            raise InputError(f"Another `babi bench` has just saved a run in {run.path}.")
        for trial in RunFolder(run.path).trials() if run.resumed else ():
            if trial.outcome != "error":
                done.add(trial.key)
                on_trial(trial)
        todo = (t for t in source.trials() if t.task in tasks and t.key not in done)
        manifest.stopped, manifest.prices = "The regrade did not finish.", budget.prices.own
        writer.save_manifest(manifest)
        try:
            async with ModelClient() as client, asyncio.TaskGroup() as group:
                models = GraderModels(client, settings, manifest.graders)
                for _ in range(jobs or 1):
                    group.create_task(work(todo, models))
        except ExceptionGroup as errors:
            raise first_cause(errors) from None
        manifest.stopped = stopped
        writer.save_manifest(manifest)


async def _again(
    trial: Trial,
    detail: TrialDetail,
    task: Task,
    graders: Graders,
    confined: bool,
    contestant: Contestant,
) -> None:
    """A trial that never reached its checks keeps its outcome."""
    trial.tags, detail.row = task.tags, task.row or {}
    if task.quirk or trial.verdict or trial.behaviour:
        return
    # Format 1 does not say whether the agent answered.
    was_answered = detail.was_answered or bool(detail.checks) or trial.outcome == "passed"
    outage = None
    if trial.outcome == "error" and detail.checks and not trial.unmeasured:
        outage = Fault("provider", trial.reason)
    trial.scores, trial.implied_scores, trial.unmeasured = {}, {}, []
    trial.unchecked = False
    for by_grader in (trial.grading_usage, trial.grading_ms, detail.grading_calls):
        by_grader.pop("judge", None)
    if not was_answered:
        if trial.outcome == "failed":
            note_scores(trial, task, [])
        return
    detail.checks, detail.error, detail.was_answered = [], "", True
    try:
        if not _has_same_prompts(task, detail):
            raise BabiError("The task's prompt has changed, and the stored answer is to another.")
        evidence = _evidence(trial, detail, contestant)
        await grade(
            trial, detail, task, evidence, None, graders.judge, confined=confined, outage=outage
        )
    except BabiError as error:
        trial.outcome, trial.reason = "error", error.message
    graders.note(trial, detail)


def _has_same_prompts(task: Task, detail: TrialDetail) -> bool:
    """A stored prompt may have a secret blanked."""
    stored = detail.prompts[: len(task.prompts)] if task.user else detail.prompts
    return len(stored) == len(task.prompts) and all(
        old == new or MARK in old for old, new in zip(stored, task.prompts, strict=True)
    )


def _evidence(trial: Trial, detail: TrialDetail, contestant: Contestant) -> Evidence:
    steps = [
        call
        for call in detail.calls
        if 200 <= call.status < 300
        and not call.fault
        and (call.ending == "complete" if call.ending else wire.read_reply(call).finish_reason)
    ]
    offered = [tool for call in detail.calls for tool in wire.read_request(call).tools]
    return Evidence(
        prompts=detail.prompts,
        answer=detail.answer,
        answers=detail.answers,
        tools=detail.tools,
        model_calls=len(steps),
        usage=sum((trial.usage or {}).values(), Usage()),
        known_tools=known_tools(contestant, offered, made_calls=bool(detail.calls)),
        parameters=parameters_offered(offered),
    )
