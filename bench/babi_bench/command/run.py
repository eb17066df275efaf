"""Takes a prepared run to its end: hands pairings to hosts, and saves each trial as it ends."""

import asyncio
import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

from babi_bench.command.earlier import refuse_changes
from babi_bench.command.prepare import PreparedRun
from babi_bench.contestants.kinds import abilities
from babi_bench.contestants.messages import Ready
from babi_bench.contestants.sources import code_size
from babi_bench.execution.budget import Budget
from babi_bench.execution.plan import Pairing, Plan, pairings
from babi_bench.execution.recording import Recording
from babi_bench.execution.schedule import Executor, run_pairings, run_side_by_side, this_machine
from babi_bench.execution.trial import Finished
from babi_bench.runs.folder import MANIFEST, RunFolder, TrialSet
from babi_bench.runs.records import Trial, TrialKey
from babi_bench.runs.writer import RunWriter, open_run
from babi_bench.suites.task import Task
from babi_common.errors import BabiError, InputError

MAX_RUN_ALONE = 20
PROBES_AT_ONCE = 2
"""For each contestant. Some probes mostly wait."""
UNFINISHED = "It is still running, or was killed."

Missing = Callable[[list[Task], list[str]], Iterator[Pairing]]
"""The trials still to run, of these tasks and contestants."""


async def execute(
    run: PreparedRun,
    budget: Budget,
    on_trial: Callable[[Trial], None] = lambda _: None,
    executor: Executor = this_machine,
) -> None:
    """`on_trial` sees each trial once, beginning with the results that the run already has."""
    manifest = run.manifest
    budget.begin(manifest.contestants, manifest.graders)
    recording = _recording(run)
    async with executor(_plan(run)) as hosts:
        _note_versions(run, hosts.ready)
        with open_run(run.path, run.settings.keys) as writer:
            if run.resumed:  # Another resume may have changed it since it was read.
                refuse_changes(run.path, RunFolder(run.path).manifest, manifest, run.settings.keys)
            elif (run.path / MANIFEST).exists():
                raise InputError(f"Another `babi bench` has just saved a run in {run.path}.")
            missing = _missing(run, writer, budget, on_trial)
            names = [contestant.name for contestant in manifest.contestants]
            todo = missing([task for task in run.tasks if not task.probe], names)

            def save(result: Finished) -> None:
                trial, detail = result
                writer.add(trial, detail)
                budget.spend(trial)
                budget.note_outcome(trial)
                on_trial(trial)

            manifest.stopped, manifest.prices = UNFINISHED, budget.prices.own
            writer.save_manifest(manifest)
            try:
                todo = map(recording.fill, todo) if recording else todo
                manifest.stopped = await run_pairings(todo, hosts.jobs, budget, save)
                # Last, so that probes disturb no task's time or memory.
                for lanes in _probe_lanes(run, missing, names):
                    if not manifest.stopped:
                        manifest.stopped = await run_side_by_side(lanes, hosts.jobs, budget, save)
            except asyncio.CancelledError:
                manifest.stopped = "It was interrupted."
                raise
            except (BabiError, OSError) as error:
                manifest.stopped = str(error)
                raise
            finally:
                writer.save_manifest(manifest)


def _probe_lanes(
    run: PreparedRun, missing: Missing, names: list[str]
) -> Iterator[list[Iterator[Pairing]]]:
    """The timed probes alone. Then the others, by contestant, so that each needs few workers."""
    is_timed = {probe.name: probe.timed for probe in run.manifest.probes}
    probes = [task for task in run.tasks if task.probe]
    yield [missing([task for task in probes if is_timed[task.name]], names)]
    others = [task for task in probes if not is_timed[task.name]]
    yield [missing(others, [name]) for name in names] * PROBES_AT_ONCE


def _missing(
    run: PreparedRun, writer: RunWriter, budget: Budget, on_trial: Callable[[Trial], None]
) -> Missing:
    """Trials that never ran, then those that ended in an error, which may well do so again."""
    saved, errors = TrialSet(), set[TrialKey]()
    if run.resumed:
        folder = RunFolder(run.path)
        for trial in folder.saved_trials():
            writer.require_detail(trial)
            budget.spend(trial)
        for trial in folder.trials():
            saved.add(trial.key)
            if trial.outcome == "error":
                errors.add(trial.key)
            else:
                on_trial(trial)

    def missing(tasks: list[Task], names: list[str]) -> Iterator[Pairing]:
        order = partial(pairings, tasks, names, run.manifest.repeats, run.manifest.seed)
        again = order(errors.__contains__) if errors else ()
        return chain(order(lambda key: key not in saved), again)

    return missing


def _plan(run: PreparedRun) -> Plan:
    manifest = run.manifest
    # Running alone costs little with a model that answers at once, and much with a live one.
    share = 10 if manifest.model_kind == "live" else 2
    run_alone = min(math.ceil(manifest.task_count * manifest.repeats / share), MAX_RUN_ALONE)
    if all(task.quirk for task in run.tasks):
        run_alone = 0
    kind, contestants = manifest.model_kind, manifest.contestants
    jobs, timeout = manifest.jobs, manifest.timeout
    return Plan(kind, contestants, run.settings, jobs, timeout, run_alone, manifest.graders)


def _recording(run: PreparedRun) -> Recording | None:
    if run.replayed is None:
        return None
    recording = Recording(run.replayed, run.manifest.contestants)
    if not any(task.replays or task.name in recording.tasks for task in run.tasks):
        raise InputError(f"{run.replayed.path} has no recording of any of these tasks.")
    return recording


def _note_versions(run: PreparedRun, ready: dict[str, Ready]) -> None:
    manifest = run.manifest
    if run.resumed:
        for contestant in manifest.contestants:
            for package, old in contestant.versions.items():
                if (new := ready[contestant.name].versions.get(package, old)) != old:
                    raise InputError(f"Cannot resume {run.path}: {package} was {old}, now {new}.")
        return
    for contestant in manifest.contestants:
        found = ready[contestant.name]
        contestant.versions, contestant.startup_ms = found.versions, found.startup_ms
        contestant.tool_names = found.tool_names
    backends = [c.agent.backend for c in manifest.contestants if abilities(c).has_babi_recovery]
    manifest.layers = {name: code_size(name) for name in dict.fromkeys(backends)}
