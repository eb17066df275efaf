"""Takes a prepared run to its end: hands pairings to hosts, and saves each trial as it ends."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain

from babi_bench.command.prepare import Run
from babi_bench.command.refusals import refuse_changes
from babi_bench.contestants.messages import Ready
from babi_bench.execution.budget import Limits
from babi_bench.execution.host import Host
from babi_bench.execution.plan import Pairing, Plan, pairings
from babi_bench.execution.recording import Recording
from babi_bench.execution.trial import Finished
from babi_bench.runs.folder import MANIFEST, RunFolder, TrialSet
from babi_bench.runs.records import Trial, TrialKey
from babi_bench.runs.writer import RunWriter, as_stored, open_run
from babi_common.errors import BabiError, InputError, first_cause

MAX_RUN_ALONE = 20
UNFINISHED = "It is still running, or was killed."

Lane = Callable[[Pairing], AsyncIterator[Finished]]
"""Runs one pairing at a time."""


class HostLostError(BabiError):
    """Raised by a lane that has yielded none of its pairing's trials."""


@dataclass
class Hosts:
    lanes: Sequence[Lane]
    ready: dict[str, Ready]


Executor = Callable[[Plan], AbstractAsyncContextManager[Hosts]]


@asynccontextmanager
async def this_machine(plan: Plan) -> AsyncIterator[Hosts]:
    async with Host(plan) as host:
        yield Hosts([host.run] * plan.jobs, host.ready)


async def execute(
    run: Run,
    limits: Limits,
    on_trial: Callable[[Trial], None] = lambda _: None,
    executor: Executor = this_machine,
) -> None:
    """`on_trial` sees each trial once, beginning with the results that the run already has."""
    manifest = run.manifest
    models = {c.model for c in manifest.contestants} | {run.settings.fallback_model or ""}
    limits.begin(models - {""}, manifest.provider)
    recording = _recording(run)
    async with executor(_plan(run)) as hosts:
        _note_versions(run, hosts.ready)
        with open_run(run.path, run.settings.keys) as writer:
            if run.resumed:  # Another resume may have changed it since it was read.
                refuse_changes(
                    run.path, RunFolder(run.path).manifest, as_stored(manifest, run.settings.keys)
                )
            elif (run.path / MANIFEST).exists():
                raise InputError(f"Another `babi bench` has just saved a run in {run.path}.")
            todo = _missing(run, writer, limits, on_trial)

            def save(result: Finished) -> None:
                trial, detail = result
                writer.add(trial, detail)
                limits.spend(trial)
                limits.note_outcome(trial)
                on_trial(trial)

            manifest.stopped, manifest.prices = UNFINISHED, limits.prices.own
            writer.save_manifest(manifest)
            try:
                todo = map(recording.fill, todo) if recording else todo
                manifest.stopped = await _drain(todo, hosts.lanes, limits, save)
            except asyncio.CancelledError:
                manifest.stopped = "It was interrupted."
                raise
            except (BabiError, OSError) as error:
                manifest.stopped = str(error)
                raise
            finally:
                writer.save_manifest(manifest)


def _missing(
    run: Run, writer: RunWriter, limits: Limits, on_trial: Callable[[Trial], None]
) -> Iterator[Pairing]:
    """Trials that never ran, then those that ended in an error, which may well do so again."""
    saved, errors = TrialSet(), set[TrialKey]()
    if run.resumed:
        folder = RunFolder(run.path)
        for trial in folder.saved_trials():
            writer.require_detail(trial)
            limits.spend(trial)
        for trial in folder.trials():
            saved.add(trial.key)
            if trial.outcome == "error":
                errors.add(trial.key)
            else:
                on_trial(trial)
    names = [contestant.name for contestant in run.manifest.contestants]
    order = partial(pairings, run.tasks, names, run.manifest.repeats, run.manifest.seed)
    again = order(errors.__contains__) if errors else ()
    return chain(order(lambda key: key not in saved), again)


def _plan(run: Run) -> Plan:
    manifest = run.manifest
    # Running alone costs little with a model that answers at once, and much with a live one.
    share = 10 if manifest.model_kind == "live" else 2
    run_alone = min(math.ceil(len(run.tasks) * manifest.repeats / share), MAX_RUN_ALONE)
    if all(task.quirk for task in run.tasks):
        run_alone = 0
    kind, contestants = manifest.model_kind, manifest.contestants
    return Plan(kind, contestants, run.settings, manifest.jobs, manifest.timeout, run_alone)


def _recording(run: Run) -> Recording | None:
    if run.replayed is None:
        return None
    recording = Recording(run.replayed, run.manifest.contestants)
    if not any(task.name in recording.tasks for task in run.tasks):
        raise InputError(f"{run.replayed.path} has no recording of any of these tasks.")
    return recording


def _note_versions(run: Run, ready: dict[str, Ready]) -> None:
    manifest = run.manifest
    if run.resumed:
        for contestant in manifest.contestants:
            for package, old in contestant.versions.items():
                if (new := ready[contestant.name].versions.get(package, old)) != old:
                    raise InputError(f"Cannot resume {run.path}: {package} was {old}, now {new}.")
        return
    from babi_bench.report.layers import describe_layers

    for contestant in manifest.contestants:
        found = ready[contestant.name]
        contestant.versions, contestant.startup_ms = found.versions, found.startup_ms
    backends = [c.backend for c in manifest.contestants if c.kind == "backend"]
    manifest.layers = describe_layers(list(dict.fromkeys(backends)))


async def _drain(
    todo: Iterator[Pairing], lanes: Iterable[Lane], limits: Limits, save: Callable[[Finished], None]
) -> str:
    """Returns why it stopped early, if it did. A lost host's pairings go to the others."""
    alive, orphans, stopped = list(lanes), list[Pairing](), ""

    async def work(lane: Lane) -> None:
        nonlocal stopped
        while not stopped and (pairing := orphans.pop() if orphans else next(todo, None)):
            if stopped := limits.reached():
                return
            try:
                async for result in lane(pairing):
                    save(result)
            except HostLostError as error:
                orphans.append(pairing)
                alive.remove(lane)
                if not alive:
                    raise BabiError(f"Every host is lost. The last: {error}") from None
                return

    while True:
        try:
            async with asyncio.TaskGroup() as group:
                for lane in list(alive):
                    group.create_task(work(lane))
        except ExceptionGroup as errors:
            raise first_cause(errors) from None
        if stopped or not orphans:
            return stopped
