"""Turns the options of a run into its manifest and tasks, or refuses it before anything runs."""

import os
import platform
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from babi_bench.behaviour.catalog import PROBES, probe_tasks
from babi_bench.command import faults
from babi_bench.command.contestants import (
    disclosures,
    left_out,
    own_contestants,
    take_stored_models,
)
from babi_bench.command.earlier import (
    allow_unconfined,
    refuse_changes,
    refuse_unconfined,
    stored_contestants,
    with_stored_settings,
)
from babi_bench.command.graders import Named, choose_graders, grading_notices
from babi_bench.command.refusals import refuse_unfit
from babi_bench.contestants.kinds import abilities
from babi_bench.contestants.naming import (
    check_variable,
    parse_contestants,
)
from babi_bench.execution.plan import TIMEOUT_SECONDS, endpoints, suite_digest
from babi_bench.runs.folder import MANIFEST, RunFolder, new_run_path
from babi_bench.runs.records import SCRIPTED, Contestant, Manifest, ModelKind, Selection
from babi_bench.suites.loading import BEHAVIOUR_SUITE, DEFAULT_SUITE, FAULT_SUITE, load_suites
from babi_bench.suites.task import Task
from babi_common.errors import InputError
from babi_common.settings import AgentSpec, Settings

BUILT_IN = (DEFAULT_SUITE, FAULT_SUITE, BEHAVIOUR_SUITE)
FIRST_SUITES = [DEFAULT_SUITE, BEHAVIOUR_SUITE]
FIRST_JOBS = 2
"""The first command must be quick. Half of its tasks still run alone, and give its timings."""
FAULT_JOBS = 4
"""A fault's trial mostly waits, for a retry or for a hang to show."""


@dataclass
class Options:
    """What the user asked for. What is empty comes from the run resumed or replayed, if any."""

    settings: Settings
    given: Collection[str] = ()
    """The settings that the user named, even if with their default values."""
    suites: tuple[str, ...] = ()
    selection: Selection = field(default_factory=Selection)
    backends: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    agents: tuple[str, ...] = ()
    contestants: Path | None = None
    python: str | None = None
    env: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    stock: bool = False
    repeats: int | None = None
    seed: int | None = None
    jobs: int | None = None
    timeout: float | None = None
    out: Path | None = None
    resume: bool = False
    replay: Path | None = None
    faults: bool = False
    regrade: Path | None = None
    judge_model: str | None = None
    user_model: str | None = None


@dataclass
class PreparedRun:
    path: Path
    manifest: Manifest
    tasks: list[Task]
    settings: Settings
    """The machine's. Each contestant in the manifest has its own agent."""
    resumed: bool
    replayed: RunFolder | None
    notices: list[str] = field(default_factory=list)


def prepare(options: Options) -> PreparedRun:
    path = run_path(options)
    earlier = RunFolder(path).manifest if options.resume else None
    if earlier and earlier.regrade_of:
        raise InputError(f"{path} is a regrade. To finish it, add --regrade {earlier.regrade_of}.")
    replay = options.replay or (Path(earlier.replay_of) if earlier and earlier.replay_of else None)
    replayed = RunFolder(replay) if replay else None
    base = earlier or (replayed.manifest if replayed else None)
    has_faults = options.faults or bool(earlier and earlier.faulted)
    if has_faults and not replayed:
        raise InputError("--faults puts faults into a recording. Name one with --replay RUN.")
    if replayed and replayed.manifest.faulted:
        source = replayed.manifest.replay_of
        raise InputError(f"{replay} is a replay with faults. Name its recording: --replay {source}")

    suites, selection = list(options.suites), options.selection
    if base and selection == Selection() and (earlier or not suites):
        selection = base.selection
    if base and not suites:
        require_suites(base)
    suites = suites or (base.suites if base else _default_suites(options))
    limit = None if has_faults else selection.limit
    tasks = load_suites(
        suites, only=selection.only, tags=selection.tags, limit=limit, probes=probe_tasks
    )
    probes = [PROBES[task.name].info for task in tasks if task.probe]
    if suites == FIRST_SUITES and len(probes) in (0, len(tasks)):  # A selection left one out.
        suites = [BEHAVIOUR_SUITE if probes else DEFAULT_SUITE]
    all_faults = all(task.quirk for task in tasks)
    others = own_contestants(options.agents, options.contestants, options.python, options.settings)
    has_model = options.models or any(each.agent.model for each in others)
    is_live = has_model or (earlier and earlier.model_kind == "live")
    kind: ModelKind = "replay" if replayed else "live" if is_live else "scripted"
    is_built_in = all(suite in BUILT_IN for suite in suites)
    settings = _settings(options, kind, is_built_in)
    # A run folder holds the output of checks, and the solutions of earlier trials.
    runs = [folder.resolve() for folder in (path, replay, settings.home) if folder]
    settings = settings.replace(sandbox_hide=(*settings.sandbox_hide, *runs))
    folder = path if earlier else replay
    wants_stock = all_faults or bool(probes)
    contestants = _contestants(options, others, settings.agent, base, folder, wants_stock)
    timeout = options.timeout or (base and base.timeout) or TIMEOUT_SECONDS
    repeats, faulted = options.repeats or (base.repeats if base else 1), []
    if has_faults and replayed:
        most = options.selection.limit or (len(earlier.faulted) if earlier else 0) or faults.TASKS
        tasks = faults.choose_tasks(tasks, replayed, contestants, most)
    refuse_unfit(tasks, contestants, kind, settings)
    if has_faults:
        faulted = [task.name for task in tasks]
        tasks, probes = faults.fault_tasks(tasks), faults.FAULTS
        # The user's own tools may share a file or a database, so their trials do not overlap.
        all_faults = all(abilities(each).has_babi_tools for each in contestants)
        if not earlier:
            timeout, repeats = options.timeout or faults.HANG_SECONDS, options.repeats or 1
    for each in contestants:
        if kind == "scripted":
            each.agent = replace(each.agent, fallback_model=None)
        elif kind == "live":
            if each.model == SCRIPTED:
                raise InputError(
                    f"Some contestants name a real model, and {each.name} names none. Give it a "
                    "`model`, or add --model."
                )
            found = endpoints(settings, each)
            each.provider, each.fallback_provider = found[0].host, found[-1].host
    named: Named = {"judge": options.judge_model, "user": options.user_model}
    live, recorded = contestants if kind == "live" else [], replayed.manifest if replayed else None
    graders = choose_graders(tasks, named, settings, live=live, earlier=earlier, recorded=recorded)

    jobs = FAULT_JOBS if all_faults else FIRST_JOBS if suites == FIRST_SUITES else 1
    manifest = Manifest(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        model_kind=kind,
        suites=[suite_place(name) for name in suites],
        selection=selection,
        suite_digest=suite_digest(tasks),
        task_count=len(tasks) - len(probes),
        probes=probes,
        repeats=repeats,
        seed=options.seed if options.seed is not None else base.seed if base else 0,
        jobs=options.jobs or (earlier.jobs if earlier else jobs),
        timeout=timeout,
        contestants=contestants,
        graders=graders,
        sandbox=settings.sandbox,
        machine=_machine(),
        left_out=left_out(contestants, settings),
        replay_of=str(replay.resolve()) if replay else "",
        faulted=faulted,
    )
    if earlier:
        refuse_changes(path, earlier, manifest, settings.keys)
    if settings.sandbox == "off" and (replayed or not is_built_in):
        is_named = (options.suites or is_built_in) and (options.replay or not replayed)
        if earlier and not is_named:
            refuse_unconfined(path, manifest, settings.home)
        allow_unconfined(manifest, settings.home)
    manifest = _continued(earlier, manifest) if earlier else manifest
    notices = list(disclosures(manifest, options.settings, from_file=bool(options.contestants)))
    notices += [manifest.left_out_note] if manifest.left_out else []
    if any(each.requirements for each in manifest.contestants):
        notices.append("uv downloads other package versions on their first use.")
    if not (options.suites or base) and any(abilities(c).is_users_code for c in contestants):
        notices.append(
            f"With no suite, it runs `{DEFAULT_SUITE}`, whose tasks need tools for files and "
            "commands. To test your agent on its own work, name a CSV file or a suite."
        )
    if has_faults:
        notices.append(faults.fault_notice(manifest))
    elif replayed and not all(abilities(each).has_babi_tools for each in contestants):
        notices.append("The agent's tools really run again. To run only the checks, use --regrade.")
    notices += grading_notices(tasks, manifest, named)
    return PreparedRun(path, manifest, tasks, settings, earlier is not None, replayed, notices)


def require_suites(earlier: Manifest) -> None:
    """A run names them by their full paths, and may have been made on another machine."""
    for suite in earlier.suites:
        if suite not in BUILT_IN and not os.path.exists(suite):
            raise InputError(
                f"The run's suite is no longer at {suite}. Name it where it is now, as in: "
                f"babi bench {os.path.basename(suite)} …"
            )


def _default_suites(options: Options) -> list[str]:
    """A plain `babi bench` adds the probes. One that names a model or contestants does not."""
    plain = ("given", "selection", "repeats", "seed", "jobs", "timeout", "out")
    is_plain = options == Options(options.settings, **{n: getattr(options, n) for n in plain})
    return FIRST_SUITES if is_plain else [DEFAULT_SUITE]


def _continued(earlier: Manifest, now: Manifest) -> Manifest:
    """With the new contestants, since the stored ones have their secrets blanked."""
    for contestant, stored in zip(now.contestants, earlier.contestants, strict=True):
        contestant.versions, contestant.startup_ms = stored.versions, stored.startup_ms
        contestant.tool_names = stored.tool_names
    return replace(
        earlier,
        contestants=now.contestants,
        graders=now.graders,
        repeats=now.repeats,
        jobs=now.jobs,
        timeout=now.timeout,
    )


def run_path(options: Options) -> Path:
    runs = options.settings.home / "runs"
    if options.resume:
        found = sorted(runs.glob(f"*/{MANIFEST}"), key=lambda path: path.stat().st_mtime)
        if not (options.out or found):
            raise InputError(f"There is no run to resume in {runs}. Name one with --out.")
        return options.out or found[-1].parent
    if options.out is None:
        return new_run_path(options.settings.home)
    if (options.out / MANIFEST).exists():
        raise InputError(f"{options.out} already holds a run. Add --resume, or choose another.")
    if options.out.exists() and (not options.out.is_dir() or any(options.out.iterdir())):
        raise InputError(f"{options.out} is not an empty folder. Choose another --out.")
    return options.out


def suite_place(suite: str) -> str:
    return suite if suite in BUILT_IN else os.path.abspath(os.path.expanduser(suite))


def _contestants(
    options: Options,
    others: list[Contestant],
    agent: AgentSpec,
    base: Manifest | None,
    folder: Path | None,
    wants_stock: bool,
) -> list[Contestant]:
    """`base` is the manifest of `folder`, the run that is resumed or replayed."""
    defaults = agent.without_extensions()
    env = [check_variable(text, options.settings.keys) for text in options.env]
    named = options.backends or options.commands or others
    if base and folder and not (named or options.stock or options.models):
        contestants = stored_contestants(folder, base, defaults)
    else:
        models = options.models or (take_stored_models(others, base) if base else ())
        stock = options.stock or (wants_stock and not named)
        contestants = parse_contestants(
            options.backends, options.commands, models, defaults, stock=stock, others=others
        )
    for each in contestants:
        each.env = [*env, *each.env]
    if base:
        for each in contestants:
            each.agent = with_stored_settings(each, base, options.given)
    return contestants


def _settings(options: Options, kind: ModelKind, is_built_in: bool) -> Settings:
    settings = options.settings
    wants_sandbox = settings.sandbox == "auto" and "sandbox" in options.given
    if kind != "scripted" or not is_built_in or wants_sandbox:
        return settings
    # These calls are Babi's own, and run the same for every user.
    allowed = tuple(rule for rule in settings.permissions if rule.action == "allow")
    return settings.replace(sandbox="off", permissions=allowed)


def _machine() -> dict[str, Any]:
    return {
        "host": platform.node(),
        "system": f"{platform.system()} {platform.release()}",
        "architecture": platform.machine(),
        "cores": os.cpu_count(),
        "memory_gb": round(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30, 1),
        "load": round(os.getloadavg()[0], 2),
        "python": platform.python_version(),
    }
