"""What a run is to do, and the seeded order in which it does it."""

import hashlib
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from babi_bench.runs.records import (
    Contestant,
    Grader,
    GraderModel,
    ModelKind,
    Trial,
    TrialKey,
    WireCall,
)
from babi_bench.suites.task import Task
from babi_bench.suites.workspace import list_entries
from babi_common import sandbox
from babi_common.errors import InputError
from babi_common.provider.endpoint import Endpoint, resolve_endpoint
from babi_common.settings import Provider, Settings

TIMEOUT_SECONDS = 600.0


@dataclass(frozen=True)
class Plan:
    """All that a host needs in order to run trials."""

    model_kind: ModelKind
    contestants: list[Contestant]
    settings: Settings
    """The machine's. Each contestant has its own agent."""
    jobs: int
    timeout: float
    run_alone: int
    """This many pairings run one at a time first, so that some timings are free of contention."""
    graders: dict[Grader, GraderModel] = field(default_factory=dict)


def settings_for(settings: Settings, contestant: Contestant) -> Settings:
    """A base URL that is not the user's own came from a file, and is sent no key."""
    own = settings.with_agent(contestant.agent)
    if own.base_url in (None, settings.base_url):
        return own
    providers = own.providers | {"of the file": Provider(own.base_url)}
    return msgspec.structs.replace(
        own, base_url=None, providers=providers, default_provider="of the file"
    )


def endpoints(settings: Settings, contestant: Contestant) -> list[Endpoint]:
    """Where its live model is served, and then its fallback. Raises if one has no provider."""
    own = settings_for(settings, contestant)
    return [resolve_endpoint(own, model) for model in filter(None, [own.model, own.fallback_model])]


def require_sandbox(settings: Settings) -> None:
    if settings.sandbox != "off" and (problem := sandbox.sandbox_problem()):
        raise InputError(
            f"This run would execute a model's or a suite's code, so it needs a sandbox. {problem}"
        )


@dataclass
class Recorded:
    trial: Trial
    calls: list[WireCall]
    grading_calls: dict[Grader, list[WireCall]] = field(default_factory=dict)
    prompts: list[str] = field(default_factory=list)
    was_answered: bool = False


@dataclass
class Pairing:
    """One task for several contestants. They run one after another, on one host."""

    task: Task
    repeat: int
    contestants: list[str]
    recordings: dict[str, Recorded] = field(default_factory=dict)
    replays: "list[Pairing]" = field(default_factory=list)
    """For a fault, one for each of its task's `replays`."""


def pairings(
    tasks: Sequence[Task],
    contestants: Sequence[str],
    repeats: int,
    seed: int,
    is_wanted: Callable[[TrialKey], bool] = lambda _: True,
) -> Iterator[Pairing]:
    """Every task once, in random order, before any is repeated."""
    order = random.Random(seed)
    for repeat in range(repeats):
        for task in order.sample(tasks, len(tasks)):
            names = order.sample(contestants, len(contestants))
            if names := [name for name in names if is_wanted((task.name, name, repeat))]:
                yield Pairing(task, repeat, names)


def _flow_digest(path: Path) -> bytes:
    from babi_common.flows.loading import load_flow

    steps = [step for _, step in load_flow(path).walk()]
    files = [path, *(step.nested.path for step in steps if step.nested)]
    return msgspec.json.encode([[file.read_bytes() for file in files], [s.schema for s in steps]])


def suite_digest(tasks: Sequence[Task]) -> str:
    """Covers the folders and workflows that tasks name by what they hold, not where they are."""
    digest = hashlib.sha256()
    seen: set[str] = set()
    for task in tasks:
        placeless = msgspec.structs.replace(task, workspace=None, flow=None, sources=msgspec.UNSET)
        digest.update(msgspec.json.encode(placeless))
        if task.flow:
            digest.update(_flow_digest(Path(task.flow)))
        if task.workspace:
            digest.update(Path(task.workspace).name.encode(errors="replace"))
        if task.workspace and task.workspace not in seen:
            seen.add(task.workspace)
            for name, entry in sorted(list_entries(Path(task.workspace)).items()):
                if entry.is_file(follow_symlinks=False) and not name.startswith(".git/"):
                    with open(entry.path, "rb") as file:
                        digest.update(name.encode(errors="replace"))
                        digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
